# A collector that learns from its earlier episodes.
_target_: torch_offrl.Adaptive
