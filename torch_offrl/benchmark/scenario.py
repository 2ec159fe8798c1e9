"""A job's MDP, sampler and target policy, built and checked against each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from torch_offrl.benchmark.job import Job
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.policy_tables import as_policy, read_policy
from torch_offrl.errors import InputError
from torch_offrl.instances.base import ControlInstance, MDPInstance
from torch_offrl.mdp.continuous import ContinuousMDP
from torch_offrl.mdp.noise import GaussianNoise
from torch_offrl.mdp.solver import optimal_policy, start_values
from torch_offrl.memory import require_memory
from torch_offrl.sampling.behaviors import Native
from torch_offrl.sampling.continuous import UNIFORM, LoggerRollouts, logger_sampler
from torch_offrl.sampling.played import played
from torch_offrl.sampling.samplers import BestRollouts, Mixture, Recorded, Rollouts, Sampler
from torch_offrl.settings import Choice, Settings

if TYPE_CHECKING:
    from torch_offrl.logs.reading import Log


_Kept = TypeVar("_Kept")
SMALL_NUMBERS = 10**5


def _store(instance: str) -> dict[str, tuple[str, Any]]:
    """What earlier jobs worked out about an instance: by name, the settings and the result."""
    return {}


# A control problem's store holds its MDP, which is large.
_light_store, _control_store = lru_cache(1024)(_store), lru_cache(2)(_store)


def _is_plain(setting: object) -> bool:
    """Whether its repr says all, as it does not of a file, an array or a user's code."""
    if isinstance(setting, Choice) and not setting.is_built_in():
        return False
    if isinstance(setting, Settings | dict):
        setting = list(dict(setting).values())
    if isinstance(setting, list | tuple):
        return all(map(_is_plain, setting))
    return isinstance(setting, str | int | float | None)


class Scenario:
    """Where a job's data comes from, on the CPU. `instance` is the job's, at one size."""

    def __init__(self, job: Job, instance: MDPInstance) -> None:
        self.job, self.instance = job, instance
        numbers, self._is_control = instance.numbers(), isinstance(instance, ControlInstance)
        require_memory(numbers, f"instance={instance.name}", _largest_key(instance))
        store = _control_store if self._is_control else _light_store
        self._store = store(repr(instance)) if _is_plain(instance) else {}
        is_kept = self._is_control or (job.data.instance_per_seed and numbers <= SMALL_NUMBERS)
        self.mdp = self.kept("mdp", instance.build) if is_kept else instance.build()
        if self.mdp.problem.is_continuous:
            job.check_continuous()

    def kept(self, name: str, make: Callable[[], _Kept], *settings: object) -> _Kept:
        """What `make` gives, or gave the last job on this instance if that had these `settings`.

        A sweep's jobs meet the same MDPs and logs, which take longer to solve than a table to fit.
        """
        if not all(map(_is_plain, settings)):
            return make()
        if name not in self._store or self._store[name][0] != repr(settings):
            self._store[name] = repr(settings), make()
        found: _Kept = self._store[name][1]
        return found

    def draw(self, size: int, seeds: Sequence[int]) -> Dataset:
        data, told = self.sampler.draw(size, seeds), self.told_behavior
        return data if told is None else replace(data, behavior_policy=told)

    @cached_property
    def uniform_value(self) -> float:
        if isinstance(self.mdp, ContinuousMDP):
            return LoggerRollouts(self.mdp, UNIFORM).behavior_value
        policy = self.mdp.problem.uniform_policy()
        return self.kept("uniform", lambda: float(start_values(self.mdp, lambda _: policy)))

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
        if self._is_control:  # a sampler keeps its behavior's value
            return self.kept("source", self._source, self.job.behavior)
        return self._source()

    def _source(self) -> Sampler:
        behavior, mdp = self.job.behavior_used, self.mdp
        if isinstance(mdp, ContinuousMDP):
            return logger_sampler(mdp, behavior.loggers())
        return self.instance.native(mdp) if isinstance(behavior, Native) else behavior.source(mdp)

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
