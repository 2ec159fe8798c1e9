# For one step: a linear model for each action, shrunk toward their common one as the log suggests.
_target_: torch_offrl.ShrunkLinear
