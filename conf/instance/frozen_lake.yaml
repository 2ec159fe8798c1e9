# Gymnasium's slippery 8x8 lake.
_target_: torch_offrl.instances.FrozenLake
