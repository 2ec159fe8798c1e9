# @package _global_
# Every claim of the two talks, in one report.
experiments:
  - spurious_correlation
  - extrapolation
  - guarantee
  - oracle_property
  - rates
  - minimax
  - amplification
  - distribution_shift
  - offline_vs_rollouts
  - unidentifiable
  - hidden_pessimism
