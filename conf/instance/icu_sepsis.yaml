# A simulator of sepsis care, with the clinicians' policy. Needs the extra `icu`.
_target_: torch_offrl.instances.IcuSepsis
