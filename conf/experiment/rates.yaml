# @package _global_
# The worst suboptimality over shrinking action gaps falls as 1/sqrt(K).
seeds: 60
traced_seeds: 0
instance: { states: 10, actions: 4, horizon: 4 }
learner: { pool_steps: false }
penalty: { beta: 1 }
lower_bound: false
# Sizes grow 16-fold and gaps shrink 4-fold, so each size meets its hardest gap equally well.
data: { size: [2e5, 3.2e6, 5.12e7, 8.192e8] }
hydra:
  sweeper:
    params:
      instance.reward_spread: 0.1,0.025,0.00625,0.0015625,0.000390625,0.00009765625
sweeps:
  tabular_explored: instance=random_tabular learner=tabular behavior=uniform
  # Each state logs its optimal action and one other.
  tabular_optimal_only: instance=random_tabular learner=tabular behavior=habit behavior.epsilon=0
  linear_explored: instance=linear_mdp instance.dim=20 learner=linear behavior=uniform
  linear_optimal_only: >-
    instance=linear_mdp instance.dim=20 learner=linear behavior=habit behavior.epsilon=0
  concentrability: >-
    instance=random_tabular learner=tabular data.size=1e8
    behavior=habit behavior.epsilon=0 behavior.optimal=0.1,0.03,0.01,0.003
    instance.reward_spread=0.04,0.02,0.01,0.005,0.0025,0.00125
  horizon: >-
    instance=random_tabular learner=tabular data.size=1e8
    behavior=uniform instance.horizon=2,4,8,16 instance.reward_spread=0.002,0.001,0.0005,0.00025
