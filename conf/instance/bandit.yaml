# Gaussian arms with set pull counts.
_target_: torch_offrl.instances.Bandit
