# @package _global_
# Pessimism needs the optimal policy covered, and nothing else.
seeds: 40
penalty: { beta: [0, 1, 10000] }
data: { size: 1000 }
sweeps:
  epsilon: behavior=epsilon_optimal behavior.epsilon=0,0.03,0.1,0.2,0.4,0.6,0.8,1
  uncovered: behavior=habit behavior.optimal=0 behavior.epsilon=0 data.size=[1e3,1e9]
