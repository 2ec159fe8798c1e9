# A discounted choice that no amount of data determines.
_target_: torch_offrl.instances.UnidentifiableControl
