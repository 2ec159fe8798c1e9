# @package _global_
# LSPE works when the data is near the target policy, or when the features are complete.
defaults:
  - override /instance: amplifier
  - override /learner: linear
  - override /penalty: none
task: evaluation
target: first_action
seeds: 200
instance: { horizon: 6, signal: 1 }
learner: { ridge: 0, clip: false }
data: { size: 1e14 }
sweeps:
  shift: data.target_share=0,0.03,0.1,0.2,0.4,0.7,0.9
  # The ridge of Theorem 4: H sqrt(d log(d H / delta) N), with delta = 0.05.
  theorem: data.target_share=0,0.03,0.1,0.2,0.4,0.7,0.9 learner.ridge=4.447e8
  complete: >-
    instance=linear_mdp instance.states=10 instance.actions=4 instance.dim=4
    instance.horizon=2,4,8,16,32 behavior=uniform data.size=1e6
  incomplete: instance.horizon=2,4,8,16,32 data.size=1e6
  identity: instance=linear_mdp behavior=uniform learner.ridge=1 data.size=100
