# A random linear MDP in factored form.
_target_: torch_offrl.instances.LinearMDP
