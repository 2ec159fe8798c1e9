# Every available action equally often.
_target_: torch_offrl.Uniform
