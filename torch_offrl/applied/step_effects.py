"""Whether the same action in the same state turns out differently at different steps."""

from weakref import WeakKeyDictionary

import numpy as np

from torch_offrl.errors import Caution, InputError
from torch_offrl.estimators.groups import crossed
from torch_offrl.logs.reading import Log
from torch_offrl.randomness import Floats, Ints, stream

MAX_ROWS = 200_000
LEAST_DEVIATIONS = 5
LEAST_SHARE = 0.005  # of the variance that the state and the action leave unexplained
LEAST_SHARE_OF_CHOICES = 0.3
ENOUGH_EXCEPTIONS = 500  # rows that depart from the usual action of their state and step
POOLED_ANYWAY = (
    "The same action in the same state turns out differently at different steps, and this fit "
    "takes all steps together. Give a horizon, or add to the state what changes over time."
)
BY_THE_CLOCK = (
    "The logger acts differently in the same state at different steps, so the state may lack "
    "something that changes over time. If the step itself changes nothing, set "
    "learner.pool_steps=true."
)
_FOUND: WeakKeyDictionary[Log, bool] = WeakKeyDictionary()


def steps_differ(log: Log) -> bool:
    """For labelled states. It looks at the reward, the next state's usual reward, and endings."""
    if log not in _FOUND:
        _FOUND[log] = not log.has_vectors and log.kind == "episodes" and _differ(log)
    return _FOUND[log]


def ends_by_the_clock(log: Log) -> bool:
    """Whether every episode that reaches the log's last step ends, and its states do not say why.

    Pooling the steps would read that as a chance of ending at any step.
    """
    is_last = log.step == log.step.max()
    if log.kind != "episodes" or is_last.sum() < 5 or not log.terminated[is_last].all():
        return False
    state = 0 * log.state if log.has_vectors else log.state
    chance = np.bincount(state, log.terminated) / np.bincount(state).clip(min=1)
    return bool(np.log(chance[state[is_last]]).sum() < np.log(1e-6))


def step_notes(log: Log, horizon: int | None, pooled: bool) -> list[str]:
    """Where the log's steps do not line up with the horizon."""
    notes = []
    if ends_by_the_clock(log):
        effect = (
            "which is read as a chance of ending at any step, so values may be wrong; if it is a "
            "time limit, mark those rows as truncated"
            if pooled
            else "so each step is fitted on its own rows"
        )
        notes.append(f"all episodes that reach step {log.step.max()} terminate there, {effect}")
    elif not pooled and steps_differ(log):
        notes.append(
            "the same action in the same state turns out differently at different steps, so each "
            "step is fitted on its own rows; learner.pool_steps=true takes them together"
        )
    if horizon is None or log.kind == "bandit":
        return notes
    if first := int(log.step.min()):
        if not pooled:
            raise InputError(f"{log.source}: steps count from 0, and this log's begin at {first}")
        notes.append(f"steps count from 0, and this log's begin at {first}")
    if late := int((log.step >= horizon).sum()):
        fate = "are used like any other" if pooled else "were left out"
        notes.append(
            (str if pooled else Caution)(f"{late:,} rows lie past the horizon, and {fate}")
        )
    return notes


def doubts_about_pooling(log: Log, is_vouched_for: bool) -> list[str]:
    """Why a verdict that takes all steps together cannot be trusted, if it cannot."""
    if steps_differ(log):
        return [POOLED_ANYWAY]
    if is_vouched_for or log.has_vectors or log.kind != "episodes":
        return []
    # If each action has its own steps, then outcomes cannot show whether steps differ.
    rows = _sample(log)
    state, action = log.state[rows], log.action[rows]
    traits = stream("actions").normal(size=(len(log.actions), 4))[action]
    cell = crossed(state, log.step[rows])
    usual = np.zeros(len(rows), dtype=np.int64)
    choice = crossed(cell, action)
    np.maximum.at(usual, cell, np.bincount(choice)[choice])
    if len(rows) - usual.sum() >= ENOUGH_EXCEPTIONS:
        return []
    found = [_clusters(trait, state, cell, LEAST_SHARE_OF_CHOICES) for trait in traits.T]
    return [BY_THE_CLOCK] * (sum(found) > 2)


def _differ(log: Log) -> bool:
    rows = _sample(log)
    state, step, reward = log.state[rows], log.step[rows], log.reward[rows]
    usual = np.bincount(state, reward, len(log.states) + 1) * 1.0  # the last is for -1, an ending
    usual /= np.bincount(state, minlength=len(usual)).clip(min=1)
    pair = crossed(state, log.action[rows])
    return any(
        _clusters(outcome.astype(float), pair, cell, LEAST_SHARE)
        for cell in (crossed(pair, step), crossed(0 * pair, step))
        for outcome in (reward, usual[log.next_state[rows]], log.terminated[rows] * 1.0)
    )


def _sample(log: Log) -> Ints:
    every = 1 + len(log.step) // MAX_ROWS
    return np.flatnonzero(log.usable & (log.episode % every == 0))


def _clusters(outcome: Floats, group: Ints, cell: Ints, least_share: float) -> bool:
    """Whether two rows of one `cell` stray from their `group`'s mean in the same direction."""
    sizes = np.bincount(group)[group]
    residual = outcome - np.bincount(group, outcome)[group] / sizes
    residual[abs(residual) < 1e-9 * abs(outcome).max(initial=0)] = 0
    residual /= abs(residual).max(initial=0) or 1
    squares = residual**2

    def products(x: Floats) -> float:
        """Their sum over all ordered couples of different rows in one cell."""
        return float((np.bincount(cell, x) ** 2).sum() - x @ x)

    # Rows of one group are pushed apart by the mean that they share, which is made up for here.
    both = crossed(group, cell)
    together = products(residual) + squares @ ((np.bincount(both)[both] - 1) / (sizes - 1).clip(1))
    by_chance, if_identical = (2 * abs(products(squares))) ** 0.5, np.bincount(cell)[cell] - 1
    least = max(LEAST_DEVIATIONS * by_chance, least_share * (if_identical @ squares), 1e-9)
    return bool(together > least)
