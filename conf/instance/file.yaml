# Your own MDP: instance.path=mdp.npz.
_target_: torch_offrl.instances.MDPFile
