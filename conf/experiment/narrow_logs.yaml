# @package _global_
# Continuous actions, where the linear learner is the theory's: what the penalty changes on lqr.
defaults:
  - override /instance: lqr
instance: { discount: 0.95, noise: 0.3, rollouts: 20 }
# A ridge would itself flatten Q along the actions of the narrowest log.
learner: { ridge: 0, tolerance: 1e-6 }
seeds: 15
sweeps:
  widths: behavior.noise=0.01,0.03,0.1,0.5 penalty.beta=[0,auto] data.size=40
  ample: behavior=uniform penalty=none instance.noise=0.03 data.size=[5,50,500]
