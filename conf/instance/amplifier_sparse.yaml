# An amplifier with random transitions and sparse rewards.
_target_: torch_offrl.instances.AmplifierSparse
