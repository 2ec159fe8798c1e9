"""The values of any policies on one log, with the same nuisance fits, so that they are paired."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.fits import Estimate
from torch_offrl.algorithms.rules import Rule
from torch_offrl.applied import encoding
from torch_offrl.applied.comparison import MAX_UNTRIED, Comparison, episodes_or_decisions
from torch_offrl.applied.evidence import balanced
from torch_offrl.applied.step_effects import doubts_about_pooling
from torch_offrl.applied.verdict import Verdict
from torch_offrl.applied.weighting import take
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.estimators import amounts
from torch_offrl.estimators.amounts import MOST_NUMBERS
from torch_offrl.estimators.base import Value
from torch_offrl.estimators.catalog import USUAL_ESTIMATOR, by_unit, estimate, reward_tails
from torch_offrl.estimators.groups import Flags, crossed, rows_by, totals
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.estimators.methods.importance_sampling import on_policy
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.estimators.tails import Tails
from torch_offrl.logs.reading import Log
from torch_offrl.penalties.base import Penalty
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints, stream
from torch_offrl.tensors import moved

ABOUT = (
    "No policy is judged on rows that it learned from: the learner ran again on each half of the "
    "log, and was judged on the other half. The interval is stretched toward the saved policy."
)
FEWEST = 4  # units, for two in each half
# Kernels, and pooled steps with a horizon, are slow. There a part is judged on at most so many
# rows, or rows times steps. Labels get more, if that share of the rows would lose their pair.
MAX_DECISIONS, MAX_VECTOR_ROWS, MAX_ROW_STEPS, MOST_LOST = 250_000, 25_000, 20_000_000, 0.01
Action = int | tuple[float, ...]  # its number, or a continuous one
# Passes on a fit's estimates, and is told at most how many there will be.
Watch = Callable[[Iterable[Estimate], int], Iterable[Estimate]]


class NoVerdict(InputError):
    """Its text is the reason, as a sentence."""


def require_an_estimator(problem: Problem) -> None:
    if problem.is_continuous and (problem.horizon != 1 or problem.action_dim > MOST_NUMBERS):
        fault = "have later effects" if problem.horizon != 1 else "have too many parts"
        raise NoVerdict(
            f"The actions are continuous and {fault}, so no estimate from the log can be trusted. "
            "Test the policy in a simulator or a small trial."
        )


class Judge:
    """Of a `log`, or of parts of it that share no unit. Each has its own nuisance fits.

    Args:
        doubts: Reasons not to trust any verdict on this log.
        has_errors: False if its units are too few to show any, so that intervals hold every value.
        part: [E] that of each episode, numbered from 0.
    """

    def __init__(
        self,
        log: Log,
        problem: Problem,
        pooled: bool,
        seed: int,
        doubts: Sequence[str] = (),
        estimator: str = USUAL_ESTIMATOR,
        has_errors: bool = True,
        part: Ints | None = None,
    ) -> None:
        self.log, self.problem, self.pooled, self.seed = log, problem, pooled, seed
        self.doubts, self.estimator, self._has_errors = doubts, estimator, has_errors
        self._part = part = np.zeros(log.episodes, dtype=np.int64) if part is None else part
        sizes = totals(part[log.episode[log.is_first]], encoding.first_weights(log))
        self._shares = sizes / sizes.sum()
        self._compared: dict[tuple[Value, Value | None, int], Comparison] = {}

    @cached_property
    def models(self) -> list[LogModel]:
        return [
            encoding.log_model(p, self.problem, self.pooled, self.seed) for p in self._samples()
        ]

    @cached_property
    def _tails(self) -> Tails:
        return reward_tails(self.models)

    @classmethod
    def of_halves(
        cls, log: Log, problem: Problem, pooled: bool, seed: int, is_vouched_for: bool = False
    ) -> "Judge":
        """For policies that are learned from `log`. The user may have vouched for pooling."""
        require_an_estimator(problem)
        doubts = doubts_about_pooling(log, is_vouched_for) if pooled else []
        units = log.episodes if log.unit is None else len(np.unique(log.unit))
        if units < FEWEST <= log.episodes:
            log = dataclasses.replace(log, unit=None)
            doubts.append(
                f"The log has too few parts that stand apart: {units}. It cannot tell what the "
                "actions did from how those units or periods differ anyway. If units are only "
                "copies of one environment, name their column as columns.environment instead."
            )
        unit = log.episode if log.unit is None else log.unit
        has_start = np.bincount(unit, encoding.known_starts(log, pooled)) > 0
        if (count := has_start.sum()) < FEWEST:
            what = episodes_or_decisions(problem) if log.unit is None else "units"
            raise NoVerdict(
                f"There are too few {what} to learn from some and judge on the rest: {count}. "
                "About 30 are needed."
            )
        half = np.zeros(log.episodes, dtype=np.int64)
        half[log.episode] = _deal(has_start, 2, stream("halves", seed))[unit]
        return cls(log, problem, pooled, seed, doubts, has_errors=units >= FEWEST, part=half)

    @cached_property
    def logger(self) -> Value:
        """What its episodes earned, and would have gone on to earn."""
        return Value.joined(self._loggers, self._shares)

    @cached_property
    def _loggers(self) -> list[Value]:
        return [by_unit(on_policy(QEvaluation.of_logger(m)), m, self._tails) for m in self.models]

    def fixed(self, table: Floats, at_worst: bool = False) -> Value:
        """Of a policy [T or 1, S, A], or continuous actions [1, S, m], that no row here shaped.

        `at_worst`, any value may follow an action that the log did not try.
        """
        parts = range(len(self.models))
        return Value.joined([self._on(part, table, at_worst) for part in parts], self._shares)

    def _on(self, part: int, table: Floats, at_worst: bool = False) -> Value:
        model = self.models[part]
        if self.problem.is_continuous:
            return by_unit(amounts.estimate(model, table[0, model.states]), model, self._tails)
        fqe = QEvaluation(model, table.take(model.states, 1))
        # A policy that acts as the logger does has the logger's value, however that is estimated.
        if fqe.table.max(0)[model.counts > 0].all() and (
            (fqe.chance > 1 - 1e-6).all() or np.allclose(fqe.chance, model.propensity, 1e-3)
        ):
            return self._loggers[part]
        return estimate(self.estimator, fqe, self._tails, at_worst)

    def learned(
        self,
        saved: Rule,
        learner: Learner,
        penalty: Penalty,
        beta: float,
        data: Dataset,
        watch: Watch,
    ) -> Value:
        """Of the `saved` rule, which `learner` made of the whole log's `data` with that `beta`.

        The learner runs again on each half, and is judged on the other. The saved rule learned from
        twice as much, so there is room for Burman's (1989) correction: its lead over those two
        policies on all rows.
        """
        seeds = stream("refits", self.seed).integers(2**31, size=2).tolist()
        halves = encoding.in_parts(data.rows(), balanced(self.log), self._part, self.problem, seeds)
        learner = learner.for_halves(data, penalty)
        try:
            fit = learner.begin_fit(moved(halves, data.problem.device), penalty.settled(beta))
            first, second = _tables(watch(fit, fit.length), self.problem)
            del fit, halves  # their matrices are as large as the log
        except InputError as error:
            raise NoVerdict(f"The learner failed on half of the episodes: {error}.") from None
        whole = encoding.tabulate(saved, self.problem, np.arange(self.problem.states))
        return self.cross_fitted(whole, first, second)

    def cross_fitted(self, whole: Floats, first: Floats, second: Floats) -> Value:
        """For the policies [T, S, A] that were learned from the whole log, and from each half."""
        each = []
        for part, tables in enumerate([(second, first, whole), (first, second, whole)]):
            values: list[Value] = []
            for table in tables:
                same = (v for v, t in zip(values, tables, strict=False) if np.array_equal(t, table))
                value = next(same, None) or self._on(part, table)
                # Only the held-out value is given an interval, which needs the rows' weights.
                values.append(dataclasses.replace(value, weights=np.zeros(0)) if values else value)
            each.append(values)
        held_out, own, saved = (Value.joined(v, self._shares) for v in zip(*each, strict=True))
        # Each half trains one policy and judges the other, so their errors can move together,
        # but only where noise decides the policy. There the saved one differs from them, too.
        change = saved.influence - held_out.influence
        unsteady = dataclasses.replace(held_out, unsteady=float(change @ change))
        return unsteady.widened(saved.estimate - (held_out.estimate + own.estimate) / 2)

    @cached_property
    def single_looks(self) -> dict[Action, float]:
        """A quick value of always taking each action that was tried enough."""
        if self.problem.is_continuous:
            return self._amount_looks()
        available, looks = self.problem.available.numpy(), dict[Action, float]()
        states = np.flatnonzero(np.bincount(self.log.state))
        for action in np.flatnonzero(available[states].all(0)).tolist():
            found = [self._look(model, action) for model in self.models]
            if np.isfinite(found).all():
                looks[action] = self._shares @ found
        return looks

    def _amount_looks(self) -> dict[Action, float]:
        """Of round amounts, on finer and finer grids around the best so far."""
        log, looks = self.log, dict[Action, float]()
        (low, high), best = log.action_range, np.median(log.actions[log.action], 0)
        digits = (2 - np.floor(np.log10(high - low))).astype(int).tolist()
        for step in (1 / 3, 1 / 9, 1 / 27):
            for move in itertools.product((-step, 0, step), repeat=len(best)):
                point = (best + (high - low) * move).tolist()
                action = tuple(np.clip(list(map(round, point, digits)), low, high).tolist())
                if action not in looks and (value := self._always(action)).untried <= MAX_UNTRIED:
                    looks[action] = value.estimate
            best = np.array(max(looks, key=looks.__getitem__, default=best))
        return looks

    def _always(self, action: Action) -> Value:
        row = (
            np.array(action) if isinstance(action, tuple) else np.eye(self.problem.actions)[action]
        )
        return self.fixed(np.tile(row, (1, self.problem.states, 1)))

    def label(self, action: Action) -> str:
        if not isinstance(action, tuple):
            return str(self.log.actions[action])
        columns = zip(self.log.roles.found["action"], action, strict=True)
        return ", ".join(f"{name} {amount:z.12g}" for name, amount in columns)

    @cached_property
    def single_actions(self) -> dict[Action, Value]:
        """The value of always taking the action that looks best, if one was tried enough."""
        if not (looks := self.single_looks):
            return {}
        value = self._always(best := max(looks, key=looks.__getitem__))
        return {best: value} if value.untried <= MAX_UNTRIED else {}

    def _look(self, model: LogModel, action: int) -> float:
        """A quick value of always taking `action`. NaN if too many states never had it."""
        counts = model.counts
        if model.features is not None:
            untried = model.is_rare[:, action].mean()
        else:
            untried = counts[counts[:, action] == 0].sum() / len(model.state)
        is_known = model.rows.propensity is not None or untried <= MAX_UNTRIED
        if not (is_known and counts[:, action].any()):
            return np.nan
        if self.problem.horizon == 1:
            is_taken = model.action == action
            weights = (model.rows.samples / model.propensity)[is_taken]
            residuals = model.reward[is_taken] - model.mean_rewards[model.state[is_taken], action]
            fitted = model.mean_rewards[model.state, action]
            return float(
                np.average(fitted, weights=model.rows.samples) + weights @ residuals / weights.sum()
            )
        table = np.tile(np.eye(model.actions)[action], (1, len(model.states), 1))
        values = QEvaluation(model, table, is_rough=True).values
        return float(values[0, model.state[model.first_rows]].mean())

    def comparison(self, value: Value, rival: Value | None = None, among: int = 1) -> Comparison:
        """Against a `rival` or the logger. `value` may have been the best `among` several."""
        if (key := (value, rival, among)) not in self._compared:
            against = "the other policy" if rival else "the logger"
            value = value if self._has_errors else value.widened(-math.inf).widened(math.inf)
            found = Comparison(
                value, rival or self.logger, against, self.models, self.doubts, among
            )
            self._compared = {key: found}  # the latest, since each has a number for every row
        return self._compared[key]

    def verdict(self, value: Value, among: int = 1) -> Verdict:
        """Against the logger, and beside the best single action."""
        comparison, about = self.comparison(value, among=among), {}
        for action, single in () if comparison.has_diverged else self.single_actions.items():
            lead = self.comparison(value, single)
            about = {
                "best_action": self.label(action),
                "best_action_value": lead.rival_value,
                **dict(zip(("lead", "lead_low", "lead_high"), lead.gain_figures, strict=True)),
            }
        return comparison.verdict(about=ABOUT, **about)

    def lower_bound(self, value: Value, among: int = 1) -> float:
        return self.comparison(value, among=among).lower_bound

    def _samples(self) -> Iterator[Log]:
        """Of each part, as many episodes as can be judged quickly."""
        log = dataclasses.replace(self.log, times={}, groupings={})
        lengths = np.bincount(log.episode)
        has_start = np.bincount(log.episode, encoding.known_starts(log, self.pooled)) > 0
        for own in rows_by(self._part, self._part.max() + 1):
            is_judged = np.zeros(len(lengths), dtype=bool)
            is_judged[own] = True
            every = len(own) // max(100, len(own) * self._most_rows // lengths[own].sum())
            if every > 1 and not (log.has_vectors or log.is_continuous):
                every = _keeping_pairs(log, is_judged[log.episode], every)
            if every > 1:
                is_judged[own] = _deal(has_start[own], every, stream("judged", self.seed)) == 0
            yield log if is_judged.all() else take(log, np.flatnonzero(is_judged[log.episode]))

    @property
    def _most_rows(self) -> int:
        log, horizon, most = self.log, self.problem.horizon or 1, len(self.log.state)
        if log.has_vectors or log.is_continuous:
            most = MAX_DECISIONS if self.problem.horizon == 1 else MAX_VECTOR_ROWS
        return min(most, MAX_ROW_STEPS // horizon) if self.pooled and horizon > 1 else most


def _keeping_pairs(log: Log, rows: Flags, every: int) -> int:
    """One in how many episodes will do, up to `every`, for these `rows` to keep their pairs."""
    counts = np.bincount(crossed(log.state[rows], log.action[rows]))
    while every > 1 and counts @ (1 - 1 / every) ** counts > MOST_LOST * counts.sum():
        every = every * 2 // 3
    return every


def _deal(has_start: Flags, parts: int, rng: np.random.Generator) -> Ints:
    """[U] a random part for each unit. Those that have an episode's start are dealt out evenly."""
    order = rng.permutation(len(has_start))
    order = order[np.argsort(~has_start[order], kind="stable")]
    return order.argsort() % parts


def _tables(estimates: Iterable[Estimate], problem: Problem) -> Floats:
    """[2, T, S, A] the policy of each half."""
    columns = problem.action_dim or problem.actions
    tables = np.zeros((2, problem.horizon or 1, problem.states, columns))
    for found in estimates:
        table = found.policy if found.action is None else found.action
        tables[:, found.step] = table[:, 0].cpu().numpy()
    if not np.isfinite(tables).all():
        raise InputError("it did not converge")
    return tables
