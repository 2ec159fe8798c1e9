# One Slurm array for the sweep: offrl run -m ... hydra/launcher=slurm hydra.launcher.partition=NAME
defaults:
  - submitit_slurm
timeout_min: 720
mem_gb: 4
cpus_per_task: 1
array_parallelism: 64
