# The naive learner.
_target_: torch_offrl.NoPenalty
