# Random transitions to a few successors, with Bernoulli rewards.
_target_: torch_offrl.instances.RandomTabular
