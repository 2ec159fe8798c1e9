"""What the audit asks of a sample of rows: do other inputs explain a target better than its own?"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.logs import regression
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.log import Log
from torch_offrl.logs.regression import Input, errors, evidence, predictions
from torch_offrl.logs.schema import LABEL_JOINER
from torch_offrl.randomness import Floats, Ints, stream

# Standard errors of a gain on held-out rows. Chance gives a loss there, so both are strict. The
# lesser serves for the rows next to a row, where most faults are.
SURE, NEARLY_SURE = 4.0, 2.5
MOST_LAG, PERIODS = 5, 12
LEAST_ROWS, LABEL_ROWS, VECTOR_ROWS = 20, 30_000, 4_000  # the size of the sample


class Finding(NamedTuple):
    """`doubted` is what `columns.trust` must list for the log to be read as it is."""

    doubted: str
    cause: str
    repair: str


def where(offset: int) -> str:
    if abs(offset) == 1:
        return "the previous row" if offset < 0 else "the next row"
    return f"the row {abs(offset)} {'earlier' if offset < 0 else 'later'}"


class Question:
    """What explains a `target` [n, m] on some `rows`. Their `own` inputs come in some forms."""

    def __init__(
        self, target: Floats, own: Sequence[list[Input]], rows: Flags, episode: Ints
    ) -> None:
        self.target, self.own, self.rows, self.episode = target, own, rows, episode
        misses = [(target - predictions(target, form, rows)) * rows[:, None] for form in own]
        self.errors = [float(np.square(found).sum()) for found in misses]
        self.misses = misses[np.argmin(self.errors)]

    def advantage(
        self, rival: list[Input], rows: Flags, margin: float = 0.01, sure: float = SURE
    ) -> float:
        """The share of the error that the `rival` inputs save, against the best of the own.

        It is 0 unless it is sure, and over the `margin`.
        """
        rows, target = rows & self.rows, self.target
        if (
            rows.sum() < LEAST_ROWS
            or regression.association(self.misses * rows[:, None], rival) < 3
        ):
            return 0
        lower, share = errors(target, rival, rows)[rows], 1.0
        for inputs in self.own:
            usual = errors(target, inputs, rows)[rows]
            share = min(
                share, 1 - (lower.sum() + 1e-3 * self._spread(rows)) / (usual.sum() + 1e-300)
            )
            if evidence(usual, lower, self.episode[rows]) < sure or share < margin:
                return 0
        return share

    def saves(self, extra: Input, known: list[Input], rows: Flags) -> float:
        """The share of the own inputs' error that `extra` saves beside `known`; 0 if unsure."""
        rows = rows & self.rows
        without, with_it = (errors(self.target, x, rows)[rows] for x in (known, [*known, extra]))
        if evidence(without, with_it) < NEARLY_SURE:
            return 0
        whole = max(np.square(self.misses[rows]).sum(), without.sum(), 0.01 * self._spread(rows))
        return float((without - with_it).sum() / whole)

    def _spread(self, rows: Flags) -> float:
        """The error with no inputs. Beside it, what a near-exact fit leaves is no error."""
        return float(self.target[rows].var(0).sum() * rows.sum())


class Sample:
    """n rows of a log, as inputs and targets of regressions. `offset` counts rows below them."""

    def __init__(self, log: Log, columns: Columns) -> None:
        self.log, self.columns, size = log, columns, len(log.state)
        # Vectors that often come back are as good as labels, and a table fits them exactly.
        self.are_labels = not log.has_vectors or len(log.states) < min(size, LABEL_ROWS) / 20
        count = min(size, LABEL_ROWS if self.are_labels else VECTOR_ROWS)
        self.rows = np.sort(stream("audit").choice(size, count, replace=False))
        self.every = np.ones(count, dtype=bool)
        self.episode = pd.factorize(log.episode[self.rows])[0]
        self.next_state = log.next_state[self.rows]
        self.moves = self.next_state >= 0
        # A bandit has periods for steps, or in a drift any row nearby would explain a reward.
        self.step: Input = (
            self.rows * PERIODS // size if log.kind == "bandit" else log.step[self.rows]
        )
        if not self.are_labels:
            since_start = np.log1p(self.step)[:, None]
            self.step = regression.features(since_start / (since_start.std() or 1))
        self._states: dict[int, Input] = {}

    @cached_property
    def reward(self) -> Question:
        """A later row knows the successor, and a reward may rightly depend on that."""
        own, after = [self.state(), self.action()], self.outcome()
        forms = [own, [self.step, *own], after, [after[0], *own, after[1]], [own[0], after[1]]]
        recurs = self.every
        if self.are_labels:  # a table has nothing to say about a pair that it meets once
            pair = own[0] if self.log.is_continuous else own[0] * len(self.log.actions) + own[1]
            recurs = pd.Series(pair).duplicated(keep=False).to_numpy()
        return Question(self.log.reward[self.rows, None], forms, recurs, self.episode)

    @cached_property
    def successor(self) -> Question:
        own = [self.state(), self.action()]
        return Question(
            self.as_target(self.next_state), [own, [self.step, *own]], self.moves, self.episode
        )

    @cached_property
    def choice(self) -> Question:
        """What explains the action."""
        taken = self.log.action[self.rows]
        target = self._amounts(taken) if self.log.is_continuous else regression.indicators(taken)
        return Question(
            target, [[self.state()], [self.step, self.state()]], self.every, self.episode
        )

    def at(self, offset: int) -> Ints:
        rows: Ints = (self.rows + offset).clip(0, len(self.log.state) - 1)
        return rows

    def has(self, offset: int, across_episodes: bool = False) -> Flags:
        """Which rows have such a neighbor. Rows that stand alone have those in the file."""
        log, other = self.log, self.at(offset)
        found: Flags = other == self.rows + offset
        if log.kind == "episodes" and not across_episodes:
            found &= log.episode[other] == log.episode[self.rows]
            found &= log.step[other] == log.step[self.rows] + offset
        return found

    def state(self, offset: int = 0) -> Input:
        if offset not in self._states:
            self._states[offset] = self.as_input(self.log.state[self.at(offset)])
        return self._states[offset]

    def move(self, offset: int) -> list[Input]:
        """That row's state and the next one's, which for vectors is given as the change."""
        if self.are_labels:
            return [self.state(offset), self.state(offset + 1)]
        rows = np.append(self.at(offset), self.at(offset + 1))
        before, after = np.split(self.as_target(self.log.state[rows]), 2)
        return [self.state(offset), 2 * (after - before) / ((after - before).std(0) + 1e-9)]

    def outcome(self, offset: int = 0) -> list[Input]:
        """That row's successor, and whether it terminated."""
        log, rows = self.log, self.at(offset)
        return [self.as_input(log.next_state[rows]), 1 * log.terminated[rows]]

    def action(self, offset: int = 0) -> Input:
        taken = self.log.action[self.at(offset)]
        return regression.features(self._amounts(taken)) if self.log.is_continuous else taken

    def _amounts(self, taken: Ints) -> Floats:
        """[n, m] continuous actions, standardized."""
        usual = self.log.actions[self.log.action[self.rows]]
        amounts: Floats = (self.log.actions[taken] - usual.mean(0)) / (usual.std(0) + 1e-300)
        return amounts

    def cells(self, states: Ints) -> NDArray[Any]:
        """[n, k] the states, column by column."""
        log = self.log
        if log.has_vectors or len(log.state_columns) == 1:
            return log.states[states] if log.has_vectors else states[:, None]
        labels, joints = pd.Series(log.states[states]), len(log.state_columns) - 1
        return labels.str.split(LABEL_JOINER, regex=False, n=joints, expand=True).to_numpy()

    def as_input(self, states: Ints) -> Input:
        return states if self.are_labels else regression.features(self.as_target(states))

    def as_target(self, states: Ints) -> Floats:
        if self.are_labels:
            return regression.indicators(states)
        return regression.coordinates(self.log.states[states], self.log.schema.state)
