# @package _global_
# Version 1 of the suite. Published scores depend on these cases, so they never change: a later
# suite gets a file of its own. Each case names the learner that suits it.
# beta=auto was designed on other seeds and instance seeds than these.
first_seed: 2000
traced_seeds: 0
entrants:
  # 0 is the naive learner, and the numbers are what the oracle chooses among.
  - penalty=elliptical penalty.beta=[auto,0,0.01,0.03,0.1,0.2,0.3,0.5,0.7,1,1.5,2,3,5,10,30,100]
  - penalty=ensemble penalty.beta=0
sweeps:
  random_tabular_habit: >-
    instance=random_tabular instance.seed=11 behavior=habit
    data.size=[100,1000] seeds=40
  random_tabular_expert: >-
    instance=random_tabular instance.seed=11 behavior=epsilon_optimal behavior.epsilon=0.1
    data.size=[100,1000] seeds=40
  random_tabular_uniform: >-
    instance=random_tabular instance.seed=11 behavior=uniform
    data.size=[100,1000] seeds=40
  linear_mdp_habit: >-
    instance=linear_mdp instance.seed=11 learner=linear behavior=habit
    data.size=[100,1000] seeds=40
  linear_mdp_expert: >-
    instance=linear_mdp instance.seed=11 learner=linear behavior=epsilon_optimal behavior.epsilon=0.1
    data.size=[100,1000] seeds=40
  linear_mdp_uniform: >-
    instance=linear_mdp instance.seed=11 learner=linear behavior=uniform
    data.size=[100,1000] seeds=40
  frozen_lake: instance=frozen_lake data.size=[100,1000] seeds=30
  gridworld: instance=gridworld data.size=[20,200] seeds=20
  taxi: instance=gymnasium instance.id=Taxi-v4 instance.horizon=50 data.size=[100,1000] seeds=10
  bandit: instance=bandit data.size=[1000,10000] seeds=400
  bandit_reversed: instance=bandit instance.reversed=true data.size=[1000,10000] seeds=400
  icu_sepsis: instance=icu_sepsis data.size=[2000,20000] seeds=8
  nonlinear_bandit: >-
    instance=nonlinear_bandit instance.seed=11 learner=neural data.size=[500,5000] seeds=2
  # No learner can win both instances of these two, so they are scored apart, by the worse.
  amplifier_control: >-
    instance=amplifier_control instance.signal=0,1 learner=linear data.size=[300,30000] seeds=100
  minimax: instance=minimax instance.best=0,1 learner=linear data.size=[300,30000] seeds=100
