# A discounted value that no amount of data determines.
_target_: torch_offrl.instances.Unidentifiable
