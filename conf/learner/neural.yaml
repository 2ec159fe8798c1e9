# A ReLU network trained with Adam.
_target_: torch_offrl.Neural
