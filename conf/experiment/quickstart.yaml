# @package _global_
# A naive, an elliptical and an ensemble network on a pendulum, from the log of a near-expert.
seeds: 4
lower_bound: false # it says nothing where nearly every state is seen once
sweeps:
  pendulum: >-
    instance=pendulum behavior=epsilon_optimal behavior.epsilon=0.1 data.size=30
    learner=neural learner.gradient_steps=1000 penalty=none,elliptical,ensemble
