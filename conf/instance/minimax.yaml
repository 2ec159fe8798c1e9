# The two-point family of the minimax lower bound.
_target_: torch_offrl.instances.Minimax
