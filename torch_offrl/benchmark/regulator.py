"""The testbed of `lqr`. Logs are played as in any environment, and scores use the closed form."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_offrl.algorithms.quadratic_iteration import PenalizedQuadratic
from torch_offrl.algorithms.rules import Preference, Rule
from torch_offrl.benchmark.job import Job
from torch_offrl.benchmark.played import EnvironmentCollector, LogReader, Player, RolloutScorer
from torch_offrl.benchmark.testbed import Collector, Scorer
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.instances.lqr import FLOOR, LQR
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, stream
from torch_offrl.sampling.regulated import HEAVY_HANDED, RegulatedSystem
from torch_offrl.sampling.trained import Trained


def regulator_testbed(instance: LQR, job: Job, device: torch.device) -> tuple[Collector, Scorer]:
    if isinstance(job.behavior, Trained):
        raise InputError("lqr knows its optimal policy; use behavior=epsilon_optimal, not trained")
    collector = (_LogReader if job.data.path else _Player)(instance, job)
    return collector, RegulatorScorer(collector)


class _Regulated(EnvironmentCollector):
    @cached_property
    def reference(self) -> tuple[str, None]:
        return "the optimum", None

    @property
    def notes(self) -> tuple[str, ...]:
        *of_log, _ = super().notes
        return (
            *of_log,
            f"on lqr, a heavy-handed controller scores 0, and no policy scores below {FLOOR}",
        )


class _LogReader(_Regulated, LogReader):
    pass


class _Player(_Regulated, Player):
    def batches(self, size: int, seeds: Sequence[int]) -> list[Sequence[int]]:
        """Only networks gain by sharing a fit. A closed form would work in all logs' states."""
        if self.job.learner.uses_networks(self.problem):
            return super().batches(size, seeds)
        self._logs.clear()
        return [[seed] for seed in seeds]


class RegulatorScorer(RolloutScorer):
    """A value is the optimal one, less the mean loss along the policy's paths."""

    def __init__(self, collector: EnvironmentCollector) -> None:
        super().__init__(collector)
        assert isinstance(self.environment, RegulatedSystem)
        self.regulator = regulator = self.environment.regulator
        self.reference = regulator.linear_value(regulator.heavy_handed(HEAVY_HANDED))
        self.most_lost = (1 - FLOOR) * (regulator.optimal.value - self.reference)

    def _columns(
        self, data: Dataset, rules: dict[int, Rule], converged: Tensor, rollouts: int
    ) -> dict[str, Tensor]:
        if rules[0].inputs(data.problem).ndim == 1:
            raise InputError("the policy is a table, and lqr shows vectors")
        found = [
            self._measured(_Stack(data.problem, rules, converged.shape, place), seed, rollouts)
            for place, seed in enumerate(data.seeds)
        ]
        measured = torch.from_numpy(np.stack(found, 1)).to(converged.device)
        converged = converged & measured[0].isfinite()
        lost, error, believed, gain_error = measured.where(converged, torch.nan)
        best, logger = self.regulator.optimal.value, map(self._behavior_value, data.seeds)
        return {
            "value": best - lost,
            "value_error": error,
            "rollouts": lost.new_tensor(rollouts),
            "suboptimality": lost,
            "estimate": believed,
            "gain_error": gain_error,
            "optimal_value": lost.new_tensor(best),
            "uniform_value": lost.new_tensor(self.reference),
            "behavior_value": lost.new_tensor(list(logger))[:, None],
            "converged": converged,
        }

    def _measured(self, policies: "_Stack", seed: int, rollouts: int) -> Floats:
        """[4, B] the loss and its error, what the rule expected, and the error of its gain."""
        count, dim = policies.shape[1], self.regulator.dim
        lost, error = self._lost(policies.act, count, seed, rollouts)
        units = np.tile(np.eye(dim), (count, 1, 1))
        # The mean of a quadratic over these few states is its mean over all starts.
        believed = policies.own(dim**0.5 * np.hstack([units, -units]), 0, "q").mean((1, 2))
        gains = (policies.act(-units, 0) - policies.act(units, 0)).mT / 2
        best = self.regulator.optimal.gains[0]
        distance = np.linalg.norm(gains - best, axis=(1, 2)) / (np.linalg.norm(best) or math.nan)
        return np.stack([lost, error, believed, distance])

    def _lost(
        self, act: Callable[[Floats, int], Floats], count: int, seed: int, rollouts: int
    ) -> tuple[Floats, Floats]:
        """[P] each policy's mean loss, and its standard error."""
        rng, clip = stream("scoring", seed), self.environment.within_range
        starts = np.tile(rng.normal(size=(rollouts, self.regulator.dim)), (count, 1, 1))
        losses = self.regulator.losses(lambda *at: clip(act(*at)), starts, rng, self.most_lost)
        lost, error = losses.mean(1), losses.std(1, ddof=1) / math.sqrt(rollouts)
        return np.minimum(lost, self.most_lost), error * (lost < self.most_lost)

    def _behavior_value(self, seed: int) -> float:
        job, episodes = self.collector.job, np.arange(self.rollouts)
        if job.data.path:
            return math.nan
        actor = job.behavior_used.actor(self.environment, self.rollouts, stream("logger", seed))
        lost, _ = self._lost(
            lambda s, h: actor(s[0], episodes, h, None)[None], 1, seed, self.rollouts
        )
        return self.regulator.optimal.value - float(lost[0])


class _Stack:
    """The B policies of one `dataset`, in a stack of `shape` [D, B]."""

    def __init__(
        self, problem: Problem, rules: dict[int, Rule], shape: torch.Size, dataset: int
    ) -> None:
        self.problem, self.rules, self.shape, self.dataset = problem, rules, shape, dataset

    def act(self, states: Floats, step: int) -> Floats:
        return self.own(states, step, "action")

    @torch.no_grad()
    def own(self, states: Floats, step: int, field: str) -> Floats:
        """[B, N, .] a `field` of each policy's preference in its own `states` [B, N, k]."""
        step, device = step if self.problem.horizon else 0, self.problem.device
        inputs, now = (torch.as_tensor(x, device=device) for x in (states, step))
        rule = self.rules.get(step, self.rules[0])
        is_apart = isinstance(rule, PenalizedQuadratic)  # or each answers in the states of all
        found: Preference = rule(inputs if is_apart else inputs.flatten(0, 1), now)
        if (table := getattr(found, field)) is None:
            return np.full((*states.shape[:2], 1), math.nan)
        if not is_apart:
            crossed = table.reshape(*self.shape, *states.shape[:2], -1)
            table = crossed.diagonal(dim1=1, dim2=2).movedim(-1, 1)
        own: Floats = table[self.dataset].double().numpy(force=True)
        return own
