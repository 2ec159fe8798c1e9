"""The testbed of a Gymnasium environment without a transition table: everything is played."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torch_offrl.algorithms.custom import PolicyLearner
from torch_offrl.algorithms.fits import Fit, Learned
from torch_offrl.algorithms.rules import Preference, Rule
from torch_offrl.benchmark.exact.scorer import exact_testbed
from torch_offrl.benchmark.job import Job
from torch_offrl.benchmark.testbed import Collector, Memory, Scorer, Scores
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.data.transitions import Transitions, as_dataset
from torch_offrl.errors import InputError, UnsuitedError
from torch_offrl.instances.environment import USUAL_ROLLOUTS, Gymnasium
from torch_offrl.instances.lqr import LQR
from torch_offrl.learners.fitted import ValueLearner
from torch_offrl.problem import Problem, policy_average
from torch_offrl.randomness import Floats, Ints, categorical, stream
from torch_offrl.sampling.behaviors import Behavior
from torch_offrl.sampling.environments import Environment, Masks, on_offer, uniform_value
from torch_offrl.sampling.samplers import NUMBERS_PER_ROW
from torch_offrl.sampling.trained import Trained

if TYPE_CHECKING:
    from torch_offrl.logs.log import Log

DRAFT_ROLLOUTS = 10
REFERENCE_EPISODES = 100
TABLE_CELLS = 2**22  # in a table of values for all seeds that are fitted side by side


def gymnasium_testbed(
    instance: Gymnasium, job: Job, device: torch.device
) -> tuple[Collector, Scorer]:
    if instance.has_table:
        return exact_testbed(instance, job, device)
    collector = (LogReader if job.data.path else Player)(instance, job)
    return collector, RolloutScorer(collector)


class EnvironmentCollector(Collector, ABC):
    """The learner is told the spaces and the discount. All else it takes from its own log."""

    def __init__(self, instance: Gymnasium | LQR, job: Job) -> None:
        super().__init__(job)
        self.instance, self.environment = instance, instance.environment()
        learner, where = job.learner, f"{instance.id} has no transition table"
        if job.task != "control" or not learner.offline:
            raise UnsuitedError(f"{where}, which task=evaluation and learner=lspi need")
        for key, value in job.data.model_dump(exclude_defaults=True).items():
            if value and key not in ("size", "path"):
                raise InputError(f"{where}, which data.{key} needs")
        is_table = learner.wants_labels() or isinstance(learner, PolicyLearner)
        if self.problem.observations is not None and is_table:
            raise UnsuitedError(
                f"learner={learner.name} gives a table of states, and this environment shows "
                "vectors; use learner=neural"
            )

    @cached_property
    def problem(self) -> Problem:
        return self.environment.problem(self.instance.discount)

    def told(self, logs: Sequence["Transitions | Log"]) -> Problem:
        """The range of rewards is rounded outward, so that most seeds' logs give the same one."""
        low, high = min(log.reward.min() for log in logs), max(log.reward.max() for log in logs)
        unit = 2 ** (math.ceil(math.log2(max(-low, high) or 1)) - 1)
        span = float(math.floor(low / unit) * unit), float(math.ceil(high / unit) * unit)
        ends = any(log.terminated.any() for log in logs)
        return replace(self.problem, reward_range=span, can_terminate=ends)

    def rows_memory(self, rows: int) -> Memory:
        if self.environment.labels:
            return Memory(NUMBERS_PER_ROW * rows)
        fits = self.job.learner.fit_count(self.problem, self.job.penalty)
        width = NUMBERS_PER_ROW + 6 * self.environment.columns
        return Memory(width * rows, 8 * fits * self.environment.actions * rows)

    @abstractmethod
    def returns(self, size: int, seed: int) -> Floats:
        """What the episodes of a log earned."""

    def published(self) -> dict[str, float]:
        """The references that come with the data."""
        return {}

    @cached_property
    def reference(self) -> tuple[str, float | Trained | None]:
        """What scores 1: its name, and its return or the agent that has it."""
        behavior = self.job.behavior
        stated = {
            "instance.reference": self.instance.reference,
            "the dataset's ref_max_score": self.published().get("ref_max_score"),
            "the trained expert": behavior if isinstance(behavior, Trained) else None,
            "the environment's reward_threshold": self.environment.spec.reward_threshold,
        }
        known = ((name, value) for name, value in stated.items() if value is not None)
        return next(known, ("the logger's best episode; instance.reference sets another", None))

    def reference_values(self) -> tuple[float, float | None]:
        """The returns that score 0 and 1. The latter is None if only `best_return` is known."""
        least, top = self.published().get("ref_min_score"), self.reference[1]
        return (
            uniform_value(self.environment) if least is None else least,
            top.expert_value(self.environment) if isinstance(top, Trained) else top,
        )

    @cached_property
    def best_return(self) -> float:
        """That of one fixed log, so that all seeds and sizes are scored on the same scale."""
        return float(self.returns(REFERENCE_EPISODES, 0).max())

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"{self.instance.id} is scored by rollouts, and 1 stands for {self.reference[0]}",)


def _play(environment: Environment, behavior: Behavior, size: int, seed: int) -> Transitions:
    rng = stream("data", seed, size)
    return environment.play(behavior.actor(environment, size, rng), size, rng)


_play_once = lru_cache(5)(_play)  # the jobs of a sweep over learners meet the same logs


class Player(EnvironmentCollector):
    """Each seed's log is played by the job's behavior."""

    def __init__(self, instance: Gymnasium | LQR, job: Job) -> None:
        super().__init__(instance, job)
        job.behavior_used.check(self.environment)
        self._logs: dict[tuple[int, int], Transitions] = {}

    def log(self, size: int, seed: int) -> Transitions:
        if (size, seed) not in self._logs:
            behavior = self.job.behavior_used
            play = _play_once if isinstance(behavior, Trained) else _play
            self._logs[size, seed] = play(self.environment, behavior, size, seed)
        return self._logs[size, seed]

    def _told(self, logs: Sequence[Transitions]) -> Problem:
        """With the masks of labelled states. Those of vectors come as the states are numbered."""
        problem = self.told(logs)
        if not self.environment.labels or logs[0].mask is None:
            return problem
        available = Transitions.join(logs).available(problem.states, problem.actions)
        return replace(problem, available=torch.from_numpy(available))

    def collect(self, size: int, seeds: Sequence[int]) -> Dataset:
        logs = [self.log(size, seed) for seed in seeds]
        return as_dataset(self._told(logs), logs, seeds, size)

    def batches(self, size: int, seeds: Sequence[int]) -> list[Sequence[int]]:
        """Seeds are fitted together only if each alone would be told the same."""
        self._logs.clear()
        alike: dict[object, list[int]] = {}
        for seed in seeds:
            told = self._told([self.log(size, seed)])
            key = told.reward_range, told.can_terminate, told.available.numpy().tobytes()
            alike.setdefault(key, []).append(seed)
        # Each dataset has a value in the states of all, so tables grow as their number squared.
        rows = max(len(log.step) for log in self._logs.values())
        cells = rows * self.problem.actions * self.job.learner.fit_count(told, self.job.penalty)
        most = len(seeds) if self.environment.labels else max(1, math.isqrt(TABLE_CELLS // cells))
        return [own[i : i + most] for own in alike.values() for i in range(0, len(own), most)]

    def memory(self, size: int) -> Memory:
        return self.rows_memory(size * self.environment.limit)

    def returns(self, size: int, seed: int) -> Floats:
        return self.log(size, seed).returns()


class LogReader(EnvironmentCollector):
    """Every seed gets the log at `data.path`."""

    def __init__(self, instance: Gymnasium | LQR, job: Job) -> None:
        # The readers are slow to load, and few jobs have a log.
        from torch_offrl.sampling.recorded import instance_rows, logged_available, read_for

        super().__init__(instance, job)
        self.environment.require_numbers_from_0()
        assert job.data.path
        self.log = log = read_for(self.problem, job.data.path, is_played=True)
        self._problem = self.told([log])
        if log.has_vectors:
            available = self.problem.available.repeat(len(log.states), 1)
            seen = torch.from_numpy(log.states.astype(float))
            self._problem = replace(self._problem, observations=seen, available=available)
        self._rows = instance_rows(log, self._problem)
        if getattr(instance, "masks", None) is not False:
            self._problem = replace(self._problem, available=logged_available(log, self._problem))

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.log.episodes,)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.log.notes, *super().notes)

    def collect(self, size: int, seeds: Sequence[int]) -> Dataset:
        parts = (self._rows._replace(dataset=self._rows.dataset + i) for i in range(len(seeds)))
        firsts = self._rows.pair[self.log.is_first[self.log.usable]] // self.problem.actions
        starts = torch.from_numpy(np.bincount(firsts, minlength=self._problem.states)).double()
        return SparseCounts.of(self._problem, seeds, size, parts, starts)

    def memory(self, size: int) -> Memory:
        return self.rows_memory(len(self.log.step))

    def returns(self, size: int, seed: int) -> Floats:
        if self.log.kind == "transitions":
            return np.array([math.nan])
        return np.bincount(self.log.episode, self.log.reward).astype(float)

    def published(self) -> dict[str, float]:
        from torch_offrl.logs.formats import minari

        assert self.job.data.path
        return minari.metadata(self.job.data.path)


class RolloutScorer(Scorer):
    """A value is the mean undiscounted return. A seed's policies all meet the same episodes."""

    has_bound = False  # which would be about the discounted value

    def __init__(self, collector: EnvironmentCollector) -> None:
        self.collector, self.environment = collector, collector.environment
        self.rollouts = collector.instance.rollouts or USUAL_ROLLOUTS

    def score(self, data: Dataset, fit: Fit) -> Scores:
        problem, rules = data.problem, dict[int, Rule]()
        converged = torch.ones_like(fit.betas, dtype=torch.bool)
        changes_by_step = problem.horizon and isinstance(self.collector.job.learner, ValueLearner)
        for estimate in () if type(fit) is Learned else fit:
            converged = converged & estimate.converged if changes_by_step else estimate.converged
            if changes_by_step:
                rules[estimate.step] = _snapshot(fit.rule(), problem)
            elif problem.horizon:  # one rule serves all steps, and is trained by now
                break
        return Scores(self._columns(data, rules or {0: fit.rule()}, converged, self.rollouts))

    def score_draft(self, data: Dataset, draft: Fit) -> dict[str, Tensor]:
        converged = torch.ones_like(draft.betas, dtype=torch.bool)
        return self._columns(data, {0: draft.rule()}, converged, min(self.rollouts, DRAFT_ROLLOUTS))

    def _columns(
        self, data: Dataset, rules: dict[int, Rule], converged: Tensor, rollouts: int
    ) -> dict[str, Tensor]:
        collector, problem = self.collector, data.problem
        if rules[0].inputs(problem).ndim != problem.inputs.ndim:
            raise InputError(f"the policy is a table, and {self.environment.name} shows vectors")
        found = np.full((*converged.shape, 4), math.nan)
        for dataset, beta in converged.nonzero().tolist():
            policy = _Policy(problem, rules, converged.shape, (dataset, beta))
            found[dataset, beta] = policy.measured(self.environment, rollouts, data.seeds[dataset])
        value, error, discounted, believed = np.moveaxis(found, -1, 0)

        logged = [collector.returns(data.size, seed) for seed in data.seeds]
        uniform, stated = collector.reference_values()
        best = collector.best_return if stated is None else float(stated)
        # With a discount the learner estimates another quantity than the value, so it stands apart.
        beliefs = {"discounted_estimate": believed, "discounted_value": discounted}
        columns = {
            "value": value,
            "value_error": error,
            "rollouts": rollouts,
            "suboptimality": best - value,
            "optimal_value": best,
            "behavior_value": [[returns.mean()] for returns in logged],
            "uniform_value": float(uniform),
            "converged": np.isfinite(value),
            **({"estimate": believed} if problem.horizon else beliefs),
        }
        return {
            name: torch.tensor(np.array(x), device=problem.device) for name, x in columns.items()
        }


def _snapshot(rule: Rule, problem: Problem) -> Rule:
    """A copy that later backups leave alone. It shares the large tables about logged vectors."""
    owned = (x for part in rule.modules() for x in (*vars(part).values(), *part.buffers(False)))
    tables = [x for x in owned if isinstance(x, Tensor) and problem.states in x.shape]
    is_large = problem.observations is not None and problem.states > 1000
    return copy.deepcopy(rule, {id(x): x for x in (problem, *tables * is_large)})


class _Policy:
    """The one at `place` in a stack of `shape` [D, B]. There is a rule for all steps, or each."""

    def __init__(
        self, problem: Problem, rules: dict[int, Rule], shape: torch.Size, place: tuple[int, int]
    ) -> None:
        self.problem, self.rules, self.shape, self.place = problem, rules, shape, place

    @torch.no_grad()
    def decide(
        self, states: NDArray[Any], step: int, masks: Masks | None
    ) -> tuple[Tensor, Preference]:
        """The chances [N, A] of the actions, and the preference that they come from."""
        problem, step = self.problem, step if self.problem.horizon else 0
        inputs, now = (torch.as_tensor(x, device=problem.device) for x in (states, step))
        offered = np.ones((len(states), problem.actions), bool) if masks is None else masks
        available = torch.as_tensor(offered, device=problem.device)
        found = self.rules.get(step, self.rules[0]).among(inputs, now, available)
        own: dict[str, Any] = {
            name: x.reshape(*self.shape, len(states), -1)[self.place]
            for name in ("score", "q", "action", "resolution")
            if (x := getattr(found, name)) is not None
        }
        found = found._replace(**own)
        return found.policy(available, problem.reward_scale), found

    def measured(self, environment: Environment, rollouts: int, seed: int) -> list[float]:
        """The mean return and its error, the discounted return, and what the rule expected."""
        rng = stream("scoring", seed)

        def act(states: NDArray[Any], _: Ints, step: int, masks: Masks | None) -> NDArray[Any]:
            chances, found = self.decide(states, step, masks)
            if not chances.isfinite().all():
                raise FloatingPointError
            if found.action is not None:
                return found.action.double().numpy(force=True)
            rows = np.arange(len(states))
            return categorical(chances.numpy(force=True), rows, rng.random(len(rows)))

        try:
            log = environment.play(act, rollouts, rng)
        except FloatingPointError:  # the fit has diverged where its log did not show that
            return [math.nan] * 4
        returns, starts = log.returns(), log.select(log.step == 0)
        chances, first = self.decide(starts.state, 0, on_offer(starts.mask))
        q = torch.nan if first.q is None else first.q.where(chances > 0, 0)
        return [
            returns.mean(),
            returns.std(ddof=1) / math.sqrt(rollouts),
            log.returns(self.problem.discount).mean(),
            float(policy_average(chances, torch.as_tensor(q)).mean()),
        ]
