# A weighted sum of the penalties that penalty.of names.
_target_: torch_offrl.Sum
