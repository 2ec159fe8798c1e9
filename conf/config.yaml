# docs/reference.md describes every key. `offrl run ... --cfg job` prints them with their values.
defaults:
  - _self_
  - instance: random_tabular
  - behavior: null # the instance's usual one
  - learner: null # likewise
  - penalty: auto
  - experiment: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

data:
  size: null # the instance's usual one
  path: null
task: null # the instance's usual one
target: uniform
seeds: 5
first_seed: 0
out: null # under runs/
device: auto
threads: 1

# Jobs keep their own folders and records, so Hydra writes nothing.
hydra:
  output_subdir: null
  run:
    dir: ${out}
  sweep:
    dir: ${out}
    subdir: .
  job:
    name: offrl
    chdir: false
