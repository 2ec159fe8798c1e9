# Linear dynamics and quadratic costs, with continuous states and actions.
_target_: torch_offrl.instances.LQR
