# One value for each state and action.
_target_: torch_offrl.Tabular
