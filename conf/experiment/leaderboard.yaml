# @package _global_
# Every learner on one fixed suite of cases. The stored rows hold only while the cases stay as they
# are. The defaults were designed on other seeds and instance seeds.
first_seed: 3000
traced_seeds: 0
lower_bound: false
# An entrant that names no learner uses the case's, and one that names sweeps meets only those.
# X_tuned has two more settings of X's main knob, on either side of its default. Hindsight picks one
# of the three for each case and size, by the true score. Lines X/a and X/b are one entrant.
entrants:
  default: ""
  default_tuned/tables: penalty=shrinkage penalty.beta=[0.3,3] sweep=tabular
  default_tuned/features: penalty=elliptical penalty.beta=[0.3,3] sweep=linear,lower_bound
  default_tuned/networks: >-
    penalty=support penalty.beta=[0.03,1] sweep=control,generated,continuous,gymnasium
  elliptical_auto: penalty=elliptical
  ensemble_auto: penalty=ensemble
  naive: penalty=none
  cloning: learner=cloning
  dqn: learner=dqn
  bcq: learner=bcq
  bcq_tuned: learner=bcq learner.threshold=0.1,0.6
  cql: learner=cql
  cql_tuned: learner=cql learner.weight=0.2,5
  iql: learner=iql
  iql_tuned: learner=iql learner={expectile:0.6,sharpness:1},{expectile:0.9,sharpness:10}
  one_step: learner=one_step
  one_step_tuned: learner=one_step learner.threshold=0.1,0.6
  spibb: learner=spibb
  spibb_tuned: learner=spibb learner.min_count=3,30
  model_based: learner=model_based
  model_based_tuned: learner=model_based learner.prior_count=5,30 # the default of 0 has one side
  td3_bc: learner=td3_bc
  td3_bc_tuned: learner=td3_bc learner.alpha=0.5,10
  rebrac: learner=rebrac learner.hidden=[64,64] # the trunk that all others have
  rebrac_tuned: learner=rebrac learner.hidden=[64,64] learner.actor_weight=0.001,0.1
  sac_n: learner=sac_n
  sac_n_tuned: learner=sac_n learner.critics=5,20
# A case is named family/case. A list stands for every combination of its parts' named lines.
sweeps:
  tabular/random_tabular_:
    - &table learner=tabular learner.model=tabular
    - instance=random_tabular instance.seed=12 data.size=[100,1000] seeds=20
    - &habits
      habit: behavior=habit
      expert: &expert behavior=epsilon_optimal behavior.epsilon=0.1
      uniform: behavior=uniform
  tabular/:
    - *table
    - garnet: instance=garnet data.instance_per_seed=true data.size=[20,200] seeds=20
      frozen_lake: instance=frozen_lake data.size=[100,1000] seeds=20
      gridworld: instance=gridworld data.size=[20,200] seeds=10
      taxi: instance=gymnasium instance.id=Taxi-v4 instance.horizon=50 data.size=[100,1000] seeds=5
      bandit: instance=bandit data.size=[1000,10000] seeds=40
      bandit_reversed: instance=bandit instance.reversed=true data.size=[1000,10000] seeds=40
      icu_sepsis: instance=icu_sepsis data.size=[2000,20000] seeds=3
  # The baselines have no linear form, so in these two families they use tables.
  linear/linear_mdp_:
    - &features learner=linear learner.model=tabular
    - instance=linear_mdp instance.seed=12 data.size=[100,1000] seeds=20
    - *habits
  # Each is run in both of its forms, and an entrant is scored on its worse one.
  lower_bound/:
    - *features
    - minimax: instance=minimax data.size=[300] seeds=40
      amplifier: instance=amplifier_control data.size=[100,10000] seeds=40
      unidentifiable: instance=unidentifiable_control data.size=[1000] seeds=40
  control/:
    - &network learner=neural seeds=2
    - mountain_car: &mountain_car instance=mountain_car data.size=100
      pendulum: &pendulum instance=pendulum data.size=100
      disguised: instance=disguised instance.seed=12 data.size=200
      retention: instance=retention instance.seed=12 data.size=1000
    - &loggers
      expert: *expert
      noisy: behavior=epsilon_optimal behavior.epsilon=0.55
      mixed: behavior=mixed
  generated/:
    - *network
    - &generated instance=generated data.instance_per_seed=true data.size=200
    - *loggers
  continuous/:
    - *network
    - instance.actions=continuous
    - { mountain_car: *mountain_car, pendulum: *pendulum, generated: *generated }
    - *loggers
  continuous/lqr_:
    - *network
    - instance=lqr data.size=100
    - { usual: "", narrow: behavior.noise=0.01 }
  gymnasium/:
    - *network
    - &played instance=gymnasium behavior=trained data.size=100
    - cartpole: instance.id=CartPole-v1
      acrobot: instance.id=Acrobot-v1
      lander: instance.id=LunarLander-v3
    - &levels
      medium: behavior.level=medium
      replay: behavior.level=replay
      expert: behavior.level=expert
  gymnasium_continuous/:
    - *network
    - *played
    - pendulum: instance.id=Pendulum-v1
      lander: instance.id=LunarLanderContinuous-v3
      hopper: instance.id=Hopper-v5
    - *levels
# What sweep=small runs, without the tuning: how the cases' names begin, and their first so many
# seeds. Even the cheap cases have few, since a user's learner may fit a network to each log.
small:
  tabular/random_tabular: 4
  tabular/garnet: 4
  tabular/frozen_lake: 4
  tabular/bandit: 4
  linear: 4
  lower_bound: 6
  control/pendulum_mixed: 1
  control/disguised_expert: 1
  control/retention_noisy: 1
  generated: 1
  continuous/pendulum_mixed: 1
  continuous/generated_expert: 1
  continuous/lqr_usual: 1
