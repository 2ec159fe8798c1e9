"""A user's log, once it is read: checked and numbered."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.errors import Caution
from torch_offrl.logs.cells import Flags, are_integers, listed
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.schema import LABEL_JOINER, Schema
from torch_offrl.randomness import Floats, Ints

if TYPE_CHECKING:
    from torch_offrl.logs.encoder import StateEncoder

_TITLES = {"number": "numbers", "category": "categories", "flag": "flags", "date": "dates"}


@dataclass(frozen=True, eq=False)
class Log:
    """Arrays [N] with a row per step. An episode's rows stand together, in order of time.

    States and actions are numbered in sorted order.

    Attributes:
        states: [S] labels, or [S, k] raw vectors, which `encoder` turns into `features`.
        actions: [A] labels, or where they are continuous, the distinct vectors [A, m].
        next_state: -1 on a terminated row, and where it is not known.
        is_first: The rows that episodes start from.
        kind: "episodes", "transitions" if rows stand alone, or "bandit".
        available: [S, A], if the log says.
        propensity: The chance that the logger gave to the logged action, if the log says.
            For a continuous action it is a density.
        weight: How many rows each stands for, if the log says. It is positive.
        unit: Who each row belongs to, numbered from 0, if the log says. An episode has one unit.
        times: By name, the columns that may say when a row happened, as ranks. Without
            `columns.time`, the rows' order is one, and has no name.
        groupings: By name, the unused columns that repeat, as numbers from 0.
        balance: Factors that keep time or the propensities from confounding a learner, once
            applied/evidence.py has found that they would.
        places: The line or row of the source that each row came from.
        source_rows: Each row's place among the table's, some of which may not have been steps.
        notes: What was assumed or left out.
    """

    source: str
    kind: str
    roles: Roles
    schema: Schema
    states: NDArray[Any]
    actions: NDArray[Any]
    episode: Ints
    step: Ints
    is_first: Flags
    state: Ints
    action: Ints
    reward: Floats
    next_state: Ints
    terminated: Flags
    available: Flags | None
    propensity: Floats | None
    weight: Floats | None
    unit: Ints | None
    places: RawTable
    source_rows: Ints
    notes: tuple[str, ...]
    times: dict[str, Ints]
    groupings: dict[str, Ints]
    balance: Floats | None = None

    @property
    def has_vectors(self) -> bool:
        return self.states.ndim == 2

    @property
    def is_continuous(self) -> bool:
        return self.actions.ndim == 2

    @property
    def action_range(self) -> Floats:
        """[2, m] the least and the greatest of continuous actions."""
        return np.stack([self.actions.min(0), self.actions.max(0)])

    @property
    def state_columns(self) -> tuple[str, ...]:
        return tuple(self.roles.found["state"])

    @cached_property
    def encoder(self) -> "StateEncoder":
        from torch_offrl.logs.encoder import StateEncoder  # reading a log must not load torch

        return StateEncoder(self.schema.state, self.states)

    @property
    def features(self) -> Floats:
        """[S, d] the vectors as plain, standardized numbers."""
        return self.encoder.encode(self.states)

    @property
    def episodes(self) -> int:
        return int(self.episode.max()) + 1

    @property
    def usable(self) -> Flags:
        """The rows that have a regression target."""
        return self.terminated | (self.next_state >= 0)

    @property
    def warnings(self) -> list[str]:
        """The notes that the user should act on."""
        return [note for note in self.notes if isinstance(note, Caution)]

    def state_table(self, states: Ints) -> pd.DataFrame:
        """These `states` in the log's own columns, with its own labels."""
        columns: dict[str, Any] = {}
        if not self.has_vectors:
            joints = len(self.state_columns) - 1
            cells = [label.split(LABEL_JOINER, joints) for label in self.states]
            for name, parts in zip(self.state_columns, zip(*cells, strict=True), strict=True):
                labels = list(map(int, parts)) if are_integers(parts) else parts
                columns[name] = pd.Series(labels).array[states]
            return pd.DataFrame(columns)
        for column, values in zip(self.schema.state, self.states[states].T, strict=True):
            if column.kind == "category":
                codes = np.nan_to_num(values, nan=-1).astype(int)
                values = np.array([*column.categories, None], dtype=object)[codes]
            columns[column.name] = pd.to_datetime(values, unit="s") if column.span else values
        return pd.DataFrame(columns)

    def describe(self) -> list[str]:
        """What was understood, as lines for people."""
        shape = {
            "episodes": f"in {self.episodes:,} episodes",
            "transitions": "read as separate transitions",
            "bandit": "read as a bandit: one decision each",
        }[self.kind]
        states = f"vectors of {self.states.shape[-1]} columns" if self.has_vectors else "labels"
        return [
            f"rows: {len(self.step):,}, {shape}; {self.terminated.sum():,} terminated",
            f"states: {np.count_nonzero(np.bincount(self.state)):,} distinct {states}",
            f"state columns: {self._kinds()}",
            f"actions: {self._actions()}",
            *(f"{'warning' if isinstance(n, Caution) else 'note'}: {n}" for n in self.notes),
        ]

    def _actions(self) -> str:
        if not self.is_continuous:
            return f"{len(self.actions):,} ({listed(self.actions)})"
        spans = zip(self.roles.found["action"], *self.action_range, strict=True)
        return (
            f"continuous ({listed(f'{n} from {low:.4g} to {high:.4g}' for n, low, high in spans)})"
        )

    def _kinds(self) -> str:
        """Such as `numbers: age, visits; categories: plan (3)`."""
        groups: dict[str, list[str]] = {title: [] for title in _TITLES.values()}
        for column in self.schema.state:
            count = f" ({len(column.categories):,})" * bool(column.categories)
            groups[_TITLES[column.kind]].append(column.name + count)
        is_joined = not self.has_vectors and len(self.schema.state) > 1
        kinds = (f"{title}: {listed(names, 12)}" for title, names in groups.items() if names)
        return "; ".join(kinds) + ", joined into one label" * is_joined
