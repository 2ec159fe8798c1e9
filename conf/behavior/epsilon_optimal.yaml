# Uniform with probability behavior.epsilon, and otherwise optimal.
_target_: torch_offrl.EpsilonOptimal
