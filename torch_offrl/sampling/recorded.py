"""A log as weighted rows."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torch_offrl.data.episodes import Episodes
from torch_offrl.errors import InputError
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import Log, read_log
from torch_offrl.memory import require_memory
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints


def log_rows(log: Log, pair: Ints, next_state: Ints, weights: Floats | None = None) -> Episodes:
    """The usable rows, given each row's `pair` and `next_state` as a problem numbers them.

    A row counts as often as the log's own weight says, times `weights` [N].
    """
    samples = _constant(1.0, len(pair)) if weights is None else weights
    if log.weight is not None:
        samples = samples * log.weight
    # The columns of a long log are shared where they can be, and not copied.
    total = log.reward if weights is None and log.weight is None else samples * log.reward
    ending = log.terminated
    next_state = next_state * ~ending if ending.any() else next_state
    columns = log.step, pair, next_state, ending, samples, total, total * log.reward
    rows = Episodes(_constant(0, len(pair)), *columns, log.episode, log.propensity)
    rows = rows._replace(action=log.actions[log.action]) if log.is_continuous else rows
    return rows if log.usable.all() else rows.select(log.usable)


def _constant(value: float, rows: int) -> np.ndarray:
    """A very long one takes no memory, and cannot be written to."""
    return np.broadcast_to(value, rows) if rows > 2**21 else np.full(rows, value)


def check_actions(log: Log, action_range: Floats, whose: str) -> None:
    """Refuse continuous actions that do not lie in `action_range` [2, m]."""
    (low, high), names = action_range, log.roles.found["action"]
    if len(names) != len(low):
        raise InputError(
            f"{log.source} has {len(names)} action columns, and {whose} has {len(low)}"
        )
    slack = 1e-6 * abs(action_range).max(0)  # for numbers that were once float32
    if (outside := (log.actions < low - slack) | (log.actions > high + slack)).any():
        row, place = np.argwhere(outside[log.action])[0]
        span = f"{whose}, [{low[place]:g}, {high[place]:g}]"
        log.places.fail(
            row, f"{names[place]} {log.actions[log.action[row], place]:g} is outside {span}"
        )


def read_for(problem: Problem, path: Path, is_played: bool = False) -> Log:
    """The log at `path`, checked against the shapes of a `problem`.

    Unless the problem `is_played`, its states have numbers, which a log may give instead.
    """
    if path.is_file():
        require_memory(3 * path.stat().st_size, f"reading {path}", "the length of the log")
    shown = problem.observations
    columns = Columns.of({"numeric" if problem.is_continuous else "categorical": "action"})
    log = read_log(path, columns, vectors=False if shown is None else is_played or None)
    if shown is not None and not log.has_vectors and len(log.state_columns) > 1:
        log = read_log(path, columns, vectors=True)
    if shown is not None and log.has_vectors:
        if (width := log.states.shape[1]) != shown.shape[1]:
            raise InputError(
                f"{log.source} has states of {width} numbers, and the instance shows "
                f"{shown.shape[1]}"
            )
        kinds = {column.kind for column in log.schema.state}
        if kinds - {"number", "flag"} or not np.isfinite(log.states).all():
            raise InputError(f"{log.source} has states that are not all finite numbers")
    return log


def instance_rows(log: Log, problem: Problem, terminal: Tensor | None = None) -> Episodes:
    """The rows of a log whose states and actions are a `problem`'s, with its `terminal` [S]."""

    def refuse(known: Flags, reason: Callable[[int], str]) -> None:
        if not known.all():
            log.places.fail(row := int(known.argmin()), reason(row))

    def numbered(names: np.ndarray, limit: int, **columns: Ints) -> Ints:
        numbers = _numbers(names, limit)
        for column, codes in columns.items():
            if (wrong := (codes >= 0) & (numbers[codes] < 0)).any():
                row = int(wrong.argmax())
                reason = f"is not a whole number from 0 to {limit - 1}"
                log.places.fail(row, f"{column} {names[codes[row]]!r} {reason}")
        return numbers

    if log.kind != "episodes" and problem.horizon not in (None, 1) and not log.step.any():
        raise InputError(f"{log.source} needs a step column, since the instance has a horizon")
    if not log.has_vectors:
        states = numbered(log.states, problem.states, state=log.state, next_state=log.next_state)
    elif terminal is None:  # the problem's states are the log's own
        states = np.arange(problem.states)
    else:
        states = _observed(log.states, problem.inputs.numpy(), terminal.numpy())
        is_known = (states[log.state] >= 0) & ((log.next_state < 0) | (states[log.next_state] >= 0))
        refuse(is_known, lambda _: "the state or the next state is none of the instance's")
    state, later = states[log.state], states[log.next_state]
    if problem.action_range is None:
        action = numbered(log.actions, problem.actions, action=log.action)[log.action]
    else:
        check_actions(log, problem.action_range.numpy(), "the instance's range")
        action = 0 * log.action
    if last := problem.horizon:
        refuse(log.step < last, lambda row: f"step {log.step[row]} is not from 0 to {last - 1}")
    allowed = problem.available.numpy()[state, action]
    refuse(allowed, lambda row: f"action {action[row]} is not available in state {state[row]}")
    if terminal is not None:
        unflagged = log.usable & ~log.terminated & terminal.numpy()[later]
        refuse(~unflagged, lambda _: "next_state is terminal, but the row is not terminated")
    return log_rows(log, state * problem.actions + action, later)


def logged_available(log: Log, problem: Problem) -> Tensor:
    """[S, A] what the log offers in the states of a played `problem`; all, where it is silent."""
    if log.available is None:
        return problem.available
    states = np.arange(problem.states) if log.has_vectors else _numbers(log.states, problem.states)
    is_action = _numbers(log.actions, problem.actions)[:, None] == np.arange(problem.actions)
    table = problem.available.numpy().copy()
    table[states[states >= 0]] = log.available[states >= 0] @ is_action
    return torch.from_numpy(table)


def _numbers(names: np.ndarray, limit: int) -> Ints:
    """The number that each name spells, or -1 if that is none below the `limit`."""
    return np.array([int(n) if n.isdecimal() and int(n) < limit else -1 for n in names])


def _observed(vectors: Floats, observations: Floats, terminal: Flags) -> Ints:
    """The state that shows each of the `vectors`, up to rounding, or -1. None is `terminal`."""
    from scipy.spatial import KDTree

    in_play = np.flatnonzero(~terminal)
    distance, nearest = KDTree(observations[in_play]).query(vectors, p=np.inf)
    return np.where(distance <= 1e-5 * np.abs(observations).max(), in_play[nearest], -1)
