# In proportion to exp(Q* / behavior.temperature).
_target_: torch_offrl.Softmax
