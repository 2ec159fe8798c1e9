"""The same logger, with every episode played out, for methods that need whole episodes."""

import dataclasses

from torch_offrl.errors import InputError
from torch_offrl.sampling.continuous import LoggerRollouts
from torch_offrl.sampling.samplers import BestRollouts, Mixture, Recorded, Rollouts, Sampler


def played(sampler: Sampler) -> Sampler:
    if isinstance(sampler, BestRollouts | LoggerRollouts) or (
        isinstance(sampler, Recorded) and sampler.has_episodes
    ):
        return sampler
    if isinstance(sampler, Mixture):
        return dataclasses.replace(sampler, base=played(sampler.base), extra=played(sampler.extra))
    policy = sampler.fixed_policy()
    if policy is None or not (isinstance(sampler, Rollouts) or sampler.mdp.problem.horizon == 1):
        raise InputError("an estimator needs whole episodes, and this behavior plays none")
    return Rollouts(sampler.mdp, policy, may_count=False)
