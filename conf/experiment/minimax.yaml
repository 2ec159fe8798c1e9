# @package _global_
# No learner beats the two-point floor, and pessimism comes within a factor of it.
defaults:
  - override /instance: minimax
seeds: 1000
data: { size: [30, 300, 3000, 30000, 300000] }
hydra:
  sweeper:
    params:
      instance.best: 0,1
      penalty.beta: "[0,1]"
sweeps:
  tabular: learner=tabular
  linear: learner=linear
  neural: learner=neural learner.hidden=16 learner.gradient_steps=40 learner.batch_size=32 seeds=500
