# ReBRAC, for continuous actions.
_target_: torch_offrl.algorithms.rebrac.ReBRAC
