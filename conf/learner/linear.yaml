# Ridge regression on features.
_target_: torch_offrl.Linear
