# SAC with N critics, for continuous actions.
_target_: torch_offrl.algorithms.sac_n.SACN
