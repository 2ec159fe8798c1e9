# beta times the standard deviation of an ensemble.
_target_: torch_offrl.Ensemble
