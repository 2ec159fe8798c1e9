# Any toy-text environment with a transition table.
_target_: torch_offrl.instances.Gymnasium
