# Reach a goal, with data from a corridor only.
_target_: torch_offrl.instances.Gridworld
