# @package _global_
# LSPE is unbiased, but its variance grows exponentially with the horizon. So must any method's.
defaults:
  - override /instance: amplifier
  - override /learner: linear
  - override /penalty: none
task: evaluation
target: first_action
seeds: 400
instance: { signal: 1 }
learner: { ridge: 0, clip: false }
data: { size: [1e2, 1e4, 1e6, 1e8, 1e10, 1e12] }
sweeps:
  variance: instance.dim=8 instance.horizon=1,4,8,12,16 data.size=1e12 seeds=2000 traced_seeds=400
  sparse: instance=amplifier_sparse instance.horizon=3,6,10,14 target=last_action data.size=1e12
  dim_4: instance.dim=4 instance.horizon=4,12,20,28
  dim_8: instance.dim=8 instance.horizon=2,7,12,17
  dim_16: instance.dim=16 instance.horizon=2,5,8,11
  network: >-
    learner=linear,neural learner.ridge=0.001 learner.batch_size=64 seeds=16 traced_seeds=0
    instance.dim=8 instance.horizon=1,6,12 instance.signal=0,1 data.size=1e12 lower_bound=false
