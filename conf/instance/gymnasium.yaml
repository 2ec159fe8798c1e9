# Any Gymnasium environment, by instance.id. One with a transition table is scored exactly.
_target_: torch_offrl.instances.Gymnasium
