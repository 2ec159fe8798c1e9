# Fitted value iteration with a network.
_target_: torch_offrl.Neural
