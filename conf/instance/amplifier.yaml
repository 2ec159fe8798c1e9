# Evaluation that needs exponentially many samples.
_target_: torch_offrl.instances.Amplifier
