# @package _global_
# The default network without each of its parts. On other logs it clones, and they hardly matter.
first_seed: 6000
seeds: 1
traced_seeds: 0
lower_bound: false
entrants:
  default: ""
  no_penalty: penalty=none
  one_step_targets: learner.multi_step=1
  fast_advantages: learner.advantage_scale=1
  no_shrinkage: learner.weight_decay=0 learner.sparsity=0
  no_normalization: learner.layer_norm=false
sweeps:
  mixed: instance=mountain_car,pendulum,disguised,retention behavior=mixed learner=neural
