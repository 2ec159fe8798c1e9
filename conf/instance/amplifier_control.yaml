# The amplifier behind one choice.
_target_: torch_offrl.instances.AmplifierControl
