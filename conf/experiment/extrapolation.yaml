# @package _global_
# Values and actions go wrong off the logged corridor, and errors are carried from step to step.
defaults:
  - override /instance: gridworld
seeds: 24
traced_seeds: ${seeds}
hydra:
  sweeper:
    params:
      penalty: none,elliptical,ensemble
      penalty.beta: 3
      penalty.members: 5
sweeps:
  linear: learner=linear
  kernel: learner=linear learner.fourier_features=100
  # A network's beta counts standard errors, which are small where rewards are exact.
  neural: >-
    learner=neural learner.gradient_steps=800 learner.batch_size=64 learner.hidden=[32,32]
    penalty.beta=50
  # The same ensembles with their penalty turned off.
  kernel_ensemble: learner=linear learner.fourier_features=100 penalty=ensemble penalty.beta=0
  neural_ensemble: >-
    learner=neural learner.gradient_steps=800 learner.batch_size=64 learner.hidden=[32,32]
    penalty=ensemble penalty.beta=0
