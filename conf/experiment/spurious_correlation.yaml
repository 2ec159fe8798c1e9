# @package _global_
# Greedy picks a lucky rare arm, and pessimism does not. With the log reversed, pessimism loses.
seeds: 2000
learner: { ridge: 0 }
penalty: { beta: [0, 0.5, 1, 1.5, 2, 3, 4] }
sweeps:
  usual: instance=bandit
  reversed: instance=bandit instance.reversed=true
