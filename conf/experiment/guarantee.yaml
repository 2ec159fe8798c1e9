# @package _global_
# When the penalty is valid, suboptimality is within its bound. Only compliance is needed.
defaults:
  - override /instance: linear_mdp
  - override /learner: linear
seeds: 100
instance: { states: 20, actions: 4, dim: 5, horizon: 3 }
learner: { ridge: 1 }
penalty: { beta: [0.1, 0.3, 0.6, 1, 1.5, 2, 3, 5, 10, 20, theory] }
data: { size: 10000 }
sweeps:
  fixed: behavior=habit
  adaptive: behavior=adaptive
  filtered: behavior=habit data.keep_best=0.2
