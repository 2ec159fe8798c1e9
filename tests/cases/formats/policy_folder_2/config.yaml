horizon: null
discount: 0.5
reward_range:
- -0.5
- 2.0
learner: tabular
learner.ridge: 0.0
learner.ridge_toward: null
learner.clip: true
learner.pool_steps: null
learner.tolerance: 1.0e-10
learner.max_iterations: null
penalty: shrinkage
penalty.beta:
- auto
penalty.theory_constant: 1.0
penalty.delta: 0.05
penalty.allowance: null
learner.revision: 1
seed: 0
columns: {}
