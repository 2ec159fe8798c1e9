# The instance's own data distribution.
_target_: torch_offrl.Native
