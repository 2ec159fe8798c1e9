# @package _global_
# Published scores depend on these cases, so they never change. The defaults were designed on
# other seeds and instance seeds.
first_seed: 3000
traced_seeds: 0
lower_bound: false
# An entrant that names no learner uses the case's. X_tuned is the best of its settings and of X's,
# for each case and size, by the true score. One that names sweeps meets only those.
entrants:
  default: ""
  naive: penalty=none
  elliptical_auto: penalty=elliptical penalty.beta=auto
  elliptical_tuned: penalty=elliptical penalty.beta=[0,0.03,0.1,0.3,1,3,10,100]
  ensemble_auto: penalty=ensemble penalty.beta=auto
  shrinkage_tuned: penalty=shrinkage penalty.beta=[0,0.03,0.1,0.3,1,3,10,100] sweep=tabular
  support_tuned: >-
    penalty=support penalty.beta=[0,0.03,0.1,0.3,1,3,10,1000]
    sweep=control,continuous,gymnasium
  cloning: learner=cloning
  cloning_tuned: learner=cloning learner.stochastic=false,true learner.gradient_steps=200,5000
  bcq: learner=bcq
  bcq_tuned: learner=bcq learner.threshold=0.03,0.1,0.6
  cql: learner=cql
  cql_tuned: learner=cql learner.weight=0.1,0.3,3,10
  iql: learner=iql
  iql_tuned: learner=iql learner.expectile=0.7,0.9 learner.sharpness=1,10
  one_step: learner=one_step
  one_step_tuned: learner=one_step learner.threshold=0.03,0.1,0.6
  spibb: learner=spibb
  spibb_tuned: learner=spibb learner.min_count=3,30 learner.relaxed=false,true
  model_based: learner=model_based
  model_based_tuned: learner=model_based learner.min_count=1,5 learner.prior_count=0,5,30
  dqn: learner=dqn
  td3_bc: learner=td3_bc sweep=continuous,gymnasium
  rebrac: learner=rebrac sweep=continuous,gymnasium
  sac_n: learner=sac_n sweep=continuous,gymnasium
# Each is named family/case.
sweeps:
  control/mountain_car_expert: >-
    instance=mountain_car behavior=epsilon_optimal behavior.epsilon=0.1
    learner=neural data.size=[30,100] seeds=5
  control/mountain_car_noisy: >-
    instance=mountain_car behavior=epsilon_optimal behavior.epsilon=0.55
    learner=neural data.size=[30,100] seeds=5
  control/mountain_car_mixed: >-
    instance=mountain_car behavior=mixed
    learner=neural data.size=[30,100] seeds=5
  control/pendulum_expert: >-
    instance=pendulum behavior=epsilon_optimal behavior.epsilon=0.1
    learner=neural data.size=[30,100] seeds=5
  control/pendulum_noisy: >-
    instance=pendulum behavior=epsilon_optimal behavior.epsilon=0.55
    learner=neural data.size=[30,100] seeds=5
  control/pendulum_mixed: >-
    instance=pendulum behavior=mixed
    learner=neural data.size=[30,100] seeds=5
  control/disguised_expert: >-
    instance=disguised instance.seed=12 behavior=epsilon_optimal behavior.epsilon=0.1
    learner=neural data.size=[50,200] seeds=5
  control/disguised_noisy: >-
    instance=disguised instance.seed=12 behavior=epsilon_optimal behavior.epsilon=0.55
    learner=neural data.size=[50,200] seeds=5
  control/disguised_mixed: >-
    instance=disguised instance.seed=12 behavior=mixed
    learner=neural data.size=[50,200] seeds=5
  control/retention_expert: >-
    instance=retention instance.seed=12 behavior=epsilon_optimal behavior.epsilon=0.1
    learner=neural data.size=[300,1000] seeds=5
  control/retention_noisy: >-
    instance=retention instance.seed=12 behavior=epsilon_optimal behavior.epsilon=0.55
    learner=neural data.size=[300,1000] seeds=5
  control/retention_mixed: >-
    instance=retention instance.seed=12 behavior=mixed
    learner=neural data.size=[300,1000] seeds=5
  tabular/random_tabular_habit: >-
    instance=random_tabular instance.seed=12 behavior=habit
    learner=tabular learner.model=tabular data.size=[100,1000] seeds=20
  tabular/random_tabular_expert: >-
    instance=random_tabular instance.seed=12 behavior=epsilon_optimal behavior.epsilon=0.1
    learner=tabular learner.model=tabular data.size=[100,1000] seeds=20
  tabular/random_tabular_uniform: >-
    instance=random_tabular instance.seed=12 behavior=uniform
    learner=tabular learner.model=tabular data.size=[100,1000] seeds=20
  tabular/garnet: >-
    instance=garnet data.instance_per_seed=true
    learner=tabular learner.model=tabular data.size=[20,200] seeds=40
  tabular/frozen_lake: >-
    instance=frozen_lake
    learner=tabular learner.model=tabular data.size=[100,1000] seeds=20
  tabular/gridworld: >-
    instance=gridworld
    learner=tabular learner.model=tabular data.size=[20,200] seeds=10
  tabular/taxi: >-
    instance=gymnasium instance.id=Taxi-v4 instance.horizon=50
    learner=tabular learner.model=tabular data.size=[100,1000] seeds=5
  tabular/bandit: >-
    instance=bandit
    learner=tabular learner.model=tabular data.size=[1000,10000] seeds=200
  tabular/bandit_reversed: >-
    instance=bandit instance.reversed=true
    learner=tabular learner.model=tabular data.size=[1000,10000] seeds=200
  tabular/icu_sepsis: >-
    instance=icu_sepsis
    learner=tabular learner.model=tabular data.size=[2000,20000] seeds=3
  # The baselines have no linear form, so here they use tables, and miss the features.
  linear/linear_mdp_habit: >-
    instance=linear_mdp instance.seed=12 behavior=habit
    learner=linear learner.model=tabular data.size=[100,1000] seeds=20
  linear/linear_mdp_expert: >-
    instance=linear_mdp instance.seed=12 behavior=epsilon_optimal behavior.epsilon=0.1
    learner=linear learner.model=tabular data.size=[100,1000] seeds=20
  linear/linear_mdp_uniform: >-
    instance=linear_mdp instance.seed=12 behavior=uniform
    learner=linear learner.model=tabular data.size=[100,1000] seeds=20
  continuous/mountain_car_expert: >-
    instance=mountain_car instance.actions=continuous behavior=epsilon_optimal behavior.epsilon=0.1
    learner=neural data.size=[30,100] seeds=5
  continuous/mountain_car_noisy: >-
    instance=mountain_car instance.actions=continuous behavior=epsilon_optimal behavior.epsilon=0.55
    learner=neural data.size=[30,100] seeds=5
  continuous/mountain_car_mixed: >-
    instance=mountain_car instance.actions=continuous behavior=mixed
    learner=neural data.size=[30,100] seeds=5
  continuous/pendulum_expert: >-
    instance=pendulum instance.actions=continuous behavior=epsilon_optimal behavior.epsilon=0.1
    learner=neural data.size=[30,100] seeds=5
  continuous/pendulum_noisy: >-
    instance=pendulum instance.actions=continuous behavior=epsilon_optimal behavior.epsilon=0.55
    learner=neural data.size=[30,100] seeds=5
  continuous/pendulum_mixed: >-
    instance=pendulum instance.actions=continuous behavior=mixed
    learner=neural data.size=[30,100] seeds=5
  continuous/generated_expert: >-
    instance=generated instance.actions=continuous behavior=epsilon_optimal behavior.epsilon=0.1
    learner=neural data.size=[50,200] data.instance_per_seed=true seeds=5
  continuous/generated_noisy: >-
    instance=generated instance.actions=continuous behavior=epsilon_optimal behavior.epsilon=0.55
    learner=neural data.size=[50,200] data.instance_per_seed=true seeds=5
  continuous/generated_mixed: >-
    instance=generated instance.actions=continuous behavior=mixed
    learner=neural data.size=[50,200] data.instance_per_seed=true seeds=5
  # These are scored by rollouts, and 1 stands for the trained expert.
  gymnasium/cartpole_medium: >-
    instance=gymnasium instance.id=CartPole-v1 behavior=trained behavior.level=medium
    learner=neural data.size=100 seeds=3
  gymnasium/cartpole_replay: >-
    instance=gymnasium instance.id=CartPole-v1 behavior=trained behavior.level=replay
    learner=neural data.size=100 seeds=3
  gymnasium/cartpole_expert: >-
    instance=gymnasium instance.id=CartPole-v1 behavior=trained behavior.level=expert
    learner=neural data.size=100 seeds=3
  gymnasium/acrobot_medium: >-
    instance=gymnasium instance.id=Acrobot-v1 behavior=trained behavior.level=medium
    learner=neural data.size=100 seeds=3
  gymnasium/acrobot_replay: >-
    instance=gymnasium instance.id=Acrobot-v1 behavior=trained behavior.level=replay
    learner=neural data.size=100 seeds=3
  gymnasium/acrobot_expert: >-
    instance=gymnasium instance.id=Acrobot-v1 behavior=trained behavior.level=expert
    learner=neural data.size=100 seeds=3
  gymnasium/lander_medium: >-
    instance=gymnasium instance.id=LunarLander-v3 behavior=trained behavior.level=medium
    learner=neural data.size=100 seeds=3
  gymnasium/lander_replay: >-
    instance=gymnasium instance.id=LunarLander-v3 behavior=trained behavior.level=replay
    learner=neural data.size=100 seeds=3
  gymnasium/lander_expert: >-
    instance=gymnasium instance.id=LunarLander-v3 behavior=trained behavior.level=expert
    learner=neural data.size=100 seeds=3
  gymnasium/pendulum_medium: >-
    instance=gymnasium instance.id=Pendulum-v1 behavior=trained behavior.level=medium
    learner=neural data.size=100 seeds=3
  gymnasium/pendulum_replay: >-
    instance=gymnasium instance.id=Pendulum-v1 behavior=trained behavior.level=replay
    learner=neural data.size=100 seeds=3
  gymnasium/pendulum_expert: >-
    instance=gymnasium instance.id=Pendulum-v1 behavior=trained behavior.level=expert
    learner=neural data.size=100 seeds=3
  gymnasium/continuous_lander_medium: >-
    instance=gymnasium instance.id=LunarLanderContinuous-v3 behavior=trained behavior.level=medium
    learner=neural data.size=100 seeds=3
  gymnasium/continuous_lander_replay: >-
    instance=gymnasium instance.id=LunarLanderContinuous-v3 behavior=trained behavior.level=replay
    learner=neural data.size=100 seeds=3
  gymnasium/continuous_lander_expert: >-
    instance=gymnasium instance.id=LunarLanderContinuous-v3 behavior=trained behavior.level=expert
    learner=neural data.size=100 seeds=3
  gymnasium/hopper_medium: >-
    instance=gymnasium instance.id=Hopper-v5 behavior=trained behavior.level=medium
    learner=neural data.size=100 seeds=3
  gymnasium/hopper_replay: >-
    instance=gymnasium instance.id=Hopper-v5 behavior=trained behavior.level=replay
    learner=neural data.size=100 seeds=3
  gymnasium/hopper_expert: >-
    instance=gymnasium instance.id=Hopper-v5 behavior=trained behavior.level=expert
    learner=neural data.size=100 seeds=3
