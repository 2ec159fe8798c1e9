# A job on each core of this machine: offrl run -m ... hydra/launcher=cores
defaults:
  - joblib
n_jobs: -1
batch_size: 1
