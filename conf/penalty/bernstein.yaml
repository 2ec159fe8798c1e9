# The elliptical penalty, scaled by the estimated deviation of the targets.
_target_: torch_offrl.Bernstein
