# @package _global_
# With a discount, realizable features and good coverage are not enough at any size.
defaults:
  - override /learner: linear
seeds: 5
learner: { ridge: 0 }
penalty: { beta: [0, 1] }
data: { size: [1e3, 1e6, 1e9, 1e12] }
hydra:
  sweeper:
    params:
      instance.reward: 0,1
sweeps:
  evaluation: instance=unidentifiable instance.dim=1,4,16 task=evaluation learner.ridge=0,1
  control: instance=unidentifiable_control instance.dim=2,8,32
  # Whole episodes also log the state that pays.
  logged: instance=unidentifiable instance.dim=4 task=evaluation behavior=uniform
