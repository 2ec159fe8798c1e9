# An agent that is trained in a Gymnasium environment, at behavior.level=medium, replay or expert.
_target_: torch_offrl.Trained
