# @package _global_
# Each estimator's error, coverage and width, against the target's exact value.
defaults:
  - override /learner: estimator
task: evaluation
target: optimal
seeds: 50
traced_seeds: 0
lower_bound: false
data: { size: 500 }
instance: { actions: 3 }
sweeps:
  horizon: >-
    learner.method=fitted_q,importance_sampling,doubly_robust,marginalized
    instance=random_tabular instance.states=10 instance.horizon=2,5,15
    behavior=epsilon_optimal behavior.epsilon=0.5
  overlap: >-
    learner.method=fitted_q,importance_sampling,doubly_robust,marginalized
    instance=random_tabular instance.states=10 instance.horizon=3 target=uniform
    behavior=epsilon_optimal behavior.epsilon=0.1,0.3,0.9
  size: >-
    learner.method=fitted_q,importance_sampling,doubly_robust,marginalized
    instance=random_tabular instance.states=10 instance.horizon=null instance.discount=0.7
    behavior=epsilon_optimal behavior.epsilon=0.5 data.size=[40,160,640]
  vectors: >-
    learner.method=fitted_q,importance_sampling,doubly_robust,marginalized
    instance=nonlinear_bandit behavior=uniform data.known_behavior=true data.size=[250,1000]
  network: >-
    learner=neural penalty=none learner.gradient_steps=400 seeds=8
    instance=nonlinear_bandit behavior=uniform data.size=[250,1000]
