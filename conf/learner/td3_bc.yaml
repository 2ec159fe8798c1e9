# TD3+BC, for continuous actions.
_target_: torch_offrl.algorithms.td3_bc.TD3BC
