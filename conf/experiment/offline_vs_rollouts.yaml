# @package _global_
# Offline value iteration needs exponentially many samples where rollouts need a few.
defaults:
  - override /instance: amplifier_control
seeds: 200
traced_seeds: 0
hydra:
  sweeper:
    params:
      instance.signal: 0,1
      penalty.beta: "[0,1]"
sweeps:
  linear: >-
    learner=linear instance.horizon=2,4,6,8
    data.size=[10,40,160,640,2560,10240,40960,163840,655360,2621440,10485760,41943040]
  tabular: learner=tabular data.size=[40,640,10240,163840]
  neural: >-
    learner=neural learner.hidden=16 learner.gradient_steps=200 learner.batch_size=64
    data.size=[40,640,10240,163840] seeds=50
  rollouts: learner=lspi penalty=none instance.horizon=2,4,6,8 data.size=[2,5,10,20,40]
