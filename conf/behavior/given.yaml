# Your own policy: behavior.path names anything that offrl score takes.
_target_: torch_offrl.Given
