# A contextual bandit that needs a network.
_target_: torch_offrl.instances.NonlinearBandit
