"""A log as the problem and the data that learners and estimators take."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.rules import Rule
from torch_offrl.applied.step_effects import ends_by_the_clock, steps_differ
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.errors import InputError
from torch_offrl.estimators.groups import Flags, totals
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.logs.reading import Log
from torch_offrl.memory import require_memory
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints
from torch_offrl.sampling.recorded import check_actions, log_rows

USUAL_DISCOUNT = 0.99
_STATES_AT_ONCE = 4096


def log_problem(
    log: Log,
    horizon: int | None,
    discount: float | None,
    reward_range: tuple[float, float],
    action_range: ArrayLike | None = None,
) -> tuple[Problem, list[str]]:
    """The problem behind a log, and notes on what had to be assumed."""
    notes = []
    if log.kind == "bandit":  # nothing follows a decision, so a discount has no effect
        if (horizon or 1) > 1:
            notes.append(f"a bandit has one step, so horizon={horizon} is not used")
        horizon, discount = 1, None
    elif horizon is None and discount is None:
        discount = USUAL_DISCOUNT
        notes.append(f"neither horizon nor discount was given, so discount={discount} is assumed")
    shape = (len(log.states), 1 if log.is_continuous else len(log.actions))
    require_memory(12 * shape[0] * shape[1], f"{shape[0]:,} states", "the number of states")
    available = np.ones(shape, dtype=bool) if log.available is None else log.available
    can_fit_steps_apart = horizon is not None and not log.has_vectors and not log.step.min()
    problem = Problem(
        available=torch.from_numpy(available),
        horizon=horizon,
        discount=1.0 if discount is None else discount,
        reward_range=reward_range,
        can_terminate=bool(log.terminated.any()),
        stationary=not (can_fit_steps_apart and (ends_by_the_clock(log) or steps_differ(log))),
        observations=torch.from_numpy(log.features) if log.has_vectors else None,
        action_range=_action_range(log, action_range),
    )
    return problem, notes


def _action_range(log: Log, given: ArrayLike | None) -> Tensor | None:
    """[2, m] from the log, unless it is `given` as two numbers or as two for each column."""
    if not log.is_continuous:
        if given is not None:
            raise InputError(
                f"action_range is for continuous actions, and those of {log.source} were read as "
                "discrete; if they are amounts, set columns.numeric=[action]"
            )
        return None
    bounds = log.action_range
    if given is not None:
        bounds = np.array(given, float).reshape(2, -1)
        bounds = bounds.repeat(log.actions.shape[1], 1) if bounds.shape[1] == 1 else bounds
        check_actions(log, bounds, "action_range")
    if (is_fixed := bounds[0] == bounds[1]).any():
        name = log.roles.found["action"][is_fixed.argmax()]
        raise InputError(f"{log.source}: {name} never changes, so leave it out of columns.action")
    return torch.from_numpy(bounds)


def require_room(
    problem: Problem,
    learner: Learner,
    fits: int,
    kept_steps: int,
    device: torch.device | None = None,
) -> None:
    tables = problem.available.numel() * (12 * fits + 3 * kept_steps)
    require_memory(
        tables + learner.working_numbers(problem, fits),
        f"learner={learner.name} on {problem.states:,} distinct states",
        "the horizon or the size of the learner, or use learner=tabular",
        device,
    )


def log_data(log: Log, problem: Problem, seed: int, pooled: bool) -> SparseCounts:
    """For a learner."""
    rows = _rows(log, problem)
    # Minibatches and folds are drawn by place, and must not depend on how a file was sorted.
    when = (log.episode * (log.step.max() + 1) + log.step)[log.usable]
    if (when[1:] < when[:-1]).any():
        rows = rows.select(when.argsort(kind="stable"))
    if pooled:  # steps do not matter then, and sorting by them would copy every column
        rows = rows._replace(step=rows.dataset)
    return in_parts(rows, log, np.zeros(log.episodes, dtype=np.int64), problem, [seed])


def in_parts(
    rows: Episodes, log: Log, part: Ints, problem: Problem, seeds: Sequence[int]
) -> SparseCounts:
    """The `rows` of `log` as a dataset for each of the `seeds`, by each episode's `part` [E]."""
    assert rows.episode is not None
    first = part[log.episode[log.is_first]] * problem.states + log.state[log.is_first]
    starts = totals(first, first_weights(log), len(seeds) * problem.states).reshape(len(seeds), -1)
    episodes = starts.sum(1, keepdims=True)
    size = max(1, round(episodes.min()))
    rows = rows._replace(dataset=part[rows.episode]) if part.any() else rows
    return SparseCounts.of(
        problem, seeds, size, [rows], torch.from_numpy(starts * (size / episodes))
    )


def log_model(log: Log, problem: Problem, pooled: bool, seed: int) -> LogModel:
    """For the estimators. Where steps are pooled, an episode starts at its first row."""
    if not known_starts(log, pooled).any():
        raise InputError(f"no episode of {log.source} has a usable first step")
    rows = _rows(log, problem)
    if pooled:
        rows = rows._replace(step=_elapsed(log)[log.usable])
    unit = None if log.unit is None else log.unit[log.usable]
    return LogModel.of(problem, rows, pooled, seed, unit)


def known_starts(log: Log, pooled: bool) -> Flags:
    """[N] the rows that an estimator can start an episode from."""
    starts: Flags = log.is_first & log.usable & (pooled | (log.step == 0))
    return starts


@torch.no_grad()
def tabulate(rule: Rule, problem: Problem, states: Ints) -> Floats:
    """[T, n, A] the chances that a rule gives to the actions in n of the problem's `states`.

    Where actions are continuous, [T, n, m] those that it takes.
    """
    table = np.zeros((problem.horizon or 1, len(states), problem.action_dim or problem.actions))
    inputs, available = rule.inputs(problem)[states], problem.available[states]
    for step, chances in enumerate(table):
        for first in range(0, len(states), _STATES_AT_ONCE):
            some = slice(first, first + _STATES_AT_ONCE)
            preference = rule(inputs[some], torch.tensor(step))
            found = preference.policy(available[some], problem.reward_scale)
            found = found if preference.action is None else preference.action
            chances[some] = found.reshape(-1, table.shape[-1]).numpy()
    return table


def average_return(log: Log, horizon: int | None, discount: float) -> float:
    """What the log's own episodes earned; NaN if its rows are separate transitions."""
    if log.kind == "transitions":
        return float("nan")
    elapsed = _elapsed(log)
    counted = elapsed < horizon if horizon else discount**elapsed
    returns = totals(log.episode, counted * log.reward)[log.episode[log.is_first]]
    return float(np.average(returns, weights=first_weights(log)))


def _rows(log: Log, problem: Problem) -> Episodes:
    pair = log.state if log.is_continuous else log.state * problem.actions + log.action
    return log_rows(log, pair, log.next_state)


def first_weights(log: Log) -> Floats:
    """Of the rows that episodes start from. An episode counts as its first row does."""
    return np.ones(log.is_first.sum()) if log.weight is None else log.weight[log.is_first]


def _elapsed(log: Log) -> Ints:
    """[N] the steps since the episode's first row. A lone transition past it keeps its own."""
    first_step = np.zeros(log.episodes, dtype=np.int64)
    first_step[log.episode[log.is_first]] = log.step[log.is_first]
    return log.step - first_step[log.episode]
