# Linear regression on fresh rollouts. It needs the simulator, so it is not offline.
_target_: torch_offrl.LSPI
