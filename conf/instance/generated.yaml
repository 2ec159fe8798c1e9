# A new smooth control problem on a grid for each instance.seed.
_target_: torch_offrl.instances.Generated
