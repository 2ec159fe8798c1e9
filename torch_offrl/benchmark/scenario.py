"""A job's MDP, sampler and target policy, built and checked against each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from torch_offrl.benchmark.job import Job
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.policy_tables import as_policy, read_policy
from torch_offrl.errors import InputError
from torch_offrl.instances.base import ControlInstance, MDPInstance
from torch_offrl.mdp.continuous import ContinuousMDP
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.noise import GaussianNoise
from torch_offrl.mdp.solver import optimal_policy, start_values
from torch_offrl.memory import require_memory
from torch_offrl.sampling.behaviors import Behavior, Native
from torch_offrl.sampling.continuous import UNIFORM, LoggerRollouts, logger_sampler
from torch_offrl.sampling.played import played
from torch_offrl.sampling.samplers import BestRollouts, Mixture, Recorded, Rollouts, Sampler

if TYPE_CHECKING:
    from torch_offrl.logs.reading import Log


def _build(instance: MDPInstance) -> MDP:
    return instance.build()


# The jobs of a sweep meet the same MDPs, and these take longer to solve than a table to fit.
_build_small, _build_control = lru_cache(1024)(_build), lru_cache(2)(_build)
SMALL_NUMBERS = 10**5
_UNIFORM_VALUES: WeakKeyDictionary[MDP, float] = WeakKeyDictionary()


def _source(instance: MDPInstance, behavior: Behavior, mdp: MDP) -> Sampler:
    if isinstance(mdp, ContinuousMDP):
        return logger_sampler(mdp, behavior.loggers())
    return instance.native(mdp) if isinstance(behavior, Native) else behavior.source(mdp)


_control_source = lru_cache(2)(_source)  # a sampler keeps its behavior's value


class Scenario:
    """Where a job's data comes from, on the CPU. `instance` is the job's, at one size."""

    def __init__(self, job: Job, instance: MDPInstance) -> None:
        self.job, self.instance = job, instance
        build: Callable[[MDPInstance], MDP]
        numbers, build = instance.numbers(), _build
        require_memory(numbers, f"instance={instance.name}", _largest_key(instance))
        if instance.is_built_in() and isinstance(instance, ControlInstance):
            build = _build_control
        elif instance.is_built_in() and job.data.instance_per_seed and numbers <= SMALL_NUMBERS:
            build = _build_small
        self.mdp = build(instance)
        if self.mdp.problem.is_continuous:
            job.check_continuous()

    def draw(self, size: int, seeds: Sequence[int]) -> Dataset:
        data, told = self.sampler.draw(size, seeds), self.told_behavior
        return data if told is None else replace(data, behavior_policy=told)

    @property
    def uniform_value(self) -> float:
        if isinstance(self.mdp, ContinuousMDP):
            return LoggerRollouts(self.mdp, UNIFORM).behavior_value
        if self.mdp not in _UNIFORM_VALUES:
            policy = self.mdp.problem.uniform_policy()
            _UNIFORM_VALUES[self.mdp] = float(start_values(self.mdp, lambda _: policy))
        return _UNIFORM_VALUES[self.mdp]

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed or left out in reading the log."""
        if not self.job.data.path:
            return ()
        log, (low, high) = self.log, self.mdp.problem.reward_range
        outside = int(((log.reward < low) | (log.reward > high)).sum())
        if outside and not isinstance(self.mdp.noise, GaussianNoise):
            span = f"[{low:g}, {high:g}]"
            return (*log.notes, f"{outside:,} logged rewards are outside the instance's {span}")
        return log.notes

    @cached_property
    def sampler(self) -> Sampler:
        data, sampler = self.job.data, self._collected
        if data.keep_best < 1:
            if type(sampler) is not Rollouts:
                raise InputError("data.keep_best needs a behavior that plays one fixed policy")
            sampler = BestRollouts(self.mdp, sampler.policy, data.keep_best)
        if data.target_share > 0:
            sampler = Mixture(self.mdp, sampler, Rollouts(self.mdp, self.target), data.target_share)
        return played(sampler) if self.job.learner.needs_episodes else sampler

    @cached_property
    def told_behavior(self) -> Tensor | None:
        """[T, S, A] the behavior policy, if the job says that the learner knows it."""
        if not self.job.data.known_behavior:
            return None
        if (policy := self.sampler.fixed_policy()) is None:
            raise InputError("data.known_behavior needs a behavior that is one fixed policy")
        return policy

    @cached_property
    def target(self) -> Tensor:
        """[T, S, A]"""
        problem = self.mdp.problem
        order = torch.arange(problem.actions).double().expand_as(problem.available)
        match self.job.target:
            case Path() as path:
                return as_policy(read_policy(path), problem, "target", self.mdp.terminal)
            case "uniform":
                return problem.uniform_policy()[None]
            case "optimal":
                return optimal_policy(self.mdp)
            case "first_action":
                return problem.greedy(-order * problem.reward_scale)[None]
            case "last_action":
                return problem.greedy(order * problem.reward_scale)[None]
            case "behavior":
                policy = self._collected.fixed_policy()
                if policy is None:
                    raise InputError("target=behavior needs a behavior that is one fixed policy")
                return policy

    @cached_property
    def _collected(self) -> Sampler:
        if self.job.data.path:
            from torch_offrl.sampling.recorded import instance_rows

            log = self.log
            has_episodes = log.kind != "transitions" and not log.step[log.is_first].any()
            rows = instance_rows(log, self.mdp.problem, self.mdp.terminal)
            return Recorded(self.mdp, rows, has_episodes)
        instance, behavior = self.instance, self.job.behavior_used
        is_kept = isinstance(instance, ControlInstance) and instance.is_built_in()
        source = _control_source if is_kept and behavior.is_built_in() else _source
        return source(instance, behavior, self.mdp)

    @cached_property
    def log(self) -> "Log":
        # The readers are slow to load, and few jobs have a log.
        from torch_offrl.sampling.recorded import read_for

        assert self.job.data.path
        return read_for(self.mdp.problem, self.job.data.path)


def _largest_key(instance: MDPInstance) -> str:
    """The setting most likely to blame for an instance that is too large."""
    sizes = {key: value for key, value in instance if type(value) is int and key != "seed"}
    return f"instance.{max(sizes, key=sizes.__getitem__)}" if sizes else "the size of the MDP"
