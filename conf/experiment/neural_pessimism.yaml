# @package _global_
# Are a network's widths valid, and do they help? Nothing here was used to design the learner.
first_seed: 5000
seeds: 1
traced_seeds: 0
lower_bound: false
entrants:
  naive: penalty=none
  elliptical: penalty=elliptical
  ensemble: penalty=ensemble
  support: penalty=support
  cloning: learner=cloning instance=generated
  bcq: learner=bcq learner.threshold=0.1,0.3 instance=generated
  cql: learner=cql learner.weight=0.3,1 instance=generated
  iql: learner=iql learner.sharpness=3,10 instance=generated
  one_step: learner=one_step learner.threshold=0.1 instance=generated
sweeps:
  generated/expert: >-
    instance=generated data.instance_per_seed=true first_seed=5000 seeds=10
    behavior=epsilon_optimal behavior.epsilon=0.1 learner=neural
  generated/noisy: >-
    instance=generated data.instance_per_seed=true first_seed=5010 seeds=10
    behavior=epsilon_optimal behavior.epsilon=0.55 learner=neural
  generated/mixed: >-
    instance=generated data.instance_per_seed=true first_seed=5020 seeds=10
    behavior=mixed learner=neural
  control/epsilon: >-
    instance=mountain_car,pendulum,disguised,retention
    behavior=epsilon_optimal behavior.epsilon=0.1,0.55 learner=neural
  control/mixed: instance=mountain_car,pendulum,disguised,retention behavior=mixed learner=neural
  growth: >-
    instance=random_tabular,linear_mdp,disguised,pendulum behavior=mixed data.size=[100,10000]
    learner=neural penalty.beta=1
  lower_bound: >-
    instance=minimax instance.best=0,1 seeds=200 penalty.beta=1
    learner=neural learner.hidden=16 learner.gradient_steps=40 learner.batch_size=32
