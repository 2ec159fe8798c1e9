"""A table's state columns as labels or as vectors, with the distinct states numbered in order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import Flags, are_integers, places_in
from torch_offrl.logs.raw_table import Labels, RawTable
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.schema import LABEL_JOINER, Schema, StateColumn
from torch_offrl.randomness import Floats, Ints

UNSEEN = -1  # in a vector, a category that the schema lacks
MISSING, NEW = "is missing", "is a new category"


@dataclass(frozen=True, eq=False)
class States:
    """`table` holds the distinct states, as labels [S] or as raw vectors [S, k].

    `state` and `next_state` [N] are places in it. The next state is -1 where it is blank, and
    where the row is terminated and the state is not seen elsewhere.
    """

    schema: Schema
    table: NDArray[Any]
    state: Ints
    next_state: Ints

    @property
    def has_vectors(self) -> bool:
        return self.table.ndim == 2

    def select(self, rows: Ints) -> "States":
        return States(self.schema, self.table, self.state[rows], self.next_state[rows])

    def agree(self, first: Ints, second: Ints) -> Flags:
        """Whether two lists of states could be the same, given that a gap could be anything."""
        same: Flags = (first == second) & (first >= 0)
        if self.has_vectors and self._has_gaps:
            unsure = np.flatnonzero(~same & (first >= 0) & (second >= 0))
            could_be = np.ones(len(unsure), dtype=bool)
            for column in self.table.T:
                could_be &= ~(np.abs(column[first[unsure]] - column[second[unsure]]) > 0)
            same[unsure] = could_be
        return same

    @cached_property
    def _has_gaps(self) -> bool:
        return bool(np.isnan(self.table).any())


def read_labels(
    raw: RawTable,
    names: Sequence[str],
    columns: Sequence[StateColumn] = (),
    needed: Flags | bool = True,
    joiner: str = LABEL_JOINER,
) -> Labels:
    """Several columns make one label together, in which a gap is a value like any other."""
    as_typed = [column.as_typed for column in columns] or [False] * len(names)
    codes, labels = raw.labels(names[0], needed if len(names) == 1 else False, as_typed[0])
    for name, typed in zip(names[1:], as_typed[1:], strict=True):
        more = raw.labels(name, False, typed)
        codes, pairs = pd.factorize(codes * len(more.names) + more.codes)
        first, second = np.divmod(pairs, len(more.names))
        labels = labels[first] + joiner + more.names[second]
    if len(names) > 1 and (repeated := pd.Index(labels).duplicated()).any():
        raise InputError(
            f"{raw.source}: two different rows of {', '.join(names)} would both be labelled "
            f"{labels[repeated][0]!r}; take {joiner.strip()!r} out of the values"
        )
    return Labels(codes, labels)


def read_column(raw: RawTable, name: str, column: StateColumn, needed: Flags | bool) -> Floats:
    """[N] a number, a flag as 0 or 1, a date in seconds, or a category's place; NaN for a gap."""
    if column.kind == "category":
        codes, labels = raw.labels(name, False, column.as_typed)
        coded: Floats = np.where(labels == "", np.nan, places_in(column.categories, labels))[codes]
        return coded
    if column.date_format:
        return raw.dates(name, column.date_format, needed)
    advice = f"; if the column holds codes, set columns.categorical=[{column.name}]"
    values = raw.numbers(name, needed, gaps=True, advice=advice)
    # Adding 0 turns -0 into 0.
    return (values.astype(np.float32).astype(float) if column.is_float32 else values) + 0.0


def read_vectors(
    raw: RawTable, names: Sequence[str], columns: Sequence[StateColumn], needed: bool = True
) -> Floats:
    """[N, k] raw vectors, as `read_column` gives them."""
    pairs = zip(names, columns, strict=True)
    return np.stack([read_column(raw, name, column, needed) for name, column in pairs], 1)


def in_order(names: Iterable[str]) -> NDArray[np.object_]:
    listed = list(names)
    is_short = max(map(len, listed), default=0) < 1000  # `int` refuses longer ones
    return np.array(sorted(listed, key=int if is_short and are_integers(listed) else str), object)


def number_states(raw: RawTable, roles: Roles, schema: Schema, goes_on: Flags) -> States:
    """Next states must be valid on the rows where the episode `goes_on`, and there only."""
    names, later, columns = roles.found["state"], roles.found["next_state"], schema.state
    has_next = np.zeros(len(raw), dtype=bool)
    for name, column in zip(later, columns, strict=False):
        if not has_next.all():
            has_next |= ~raw.blank(name, among_numbers=column.kind != "category")
    needed = has_next & goes_on
    if schema.has_vectors:
        if len(names) == 1:
            raw.refuse(raw.blank(names[0], among_numbers=True), names[0], "is missing")
        parts = []
        for place, (name, column) in enumerate(zip(names, columns, strict=True)):
            values = read_column(raw, name, column, True)
            if later:
                values = np.append(values, read_column(raw, later[place], column, needed)[has_next])
            parts.append(values.astype(np.float32 if column.is_float32 else float))
        return numbered(schema, parts, has_next, needed)
    own = read_labels(raw, names, columns)
    after = read_labels(raw, later, columns, needed) if later else own
    reached = np.zeros(len(after.names), dtype=bool)
    reached[after.codes[needed]] = True
    table = in_order({*own.names, *after.names[reached]})
    state, next_state = (places_in(table, names).take(codes) for codes, names in (own, after))
    next_state[~has_next] = -1
    return States(schema, table, state, next_state)


def distinct_rows(columns: Sequence[NDArray[Any]]) -> tuple[Ints, Ints]:
    """Each row's place among the distinct ones in sorted order, and an example of each of those.

    Rows are told apart a column at a time, and a sort is needed only where one tells more.
    Measurements are distinct after a column or two, so this is far quicker than sorting rows.
    """
    number, example = np.zeros(len(columns[0]), dtype=np.int64), np.array([0])
    for values in columns:
        if not np.array_equal(values, values[example][number], equal_nan=True):
            rank = np.unique(values, return_inverse=True)[1]
            _, example, number = np.unique(number * len(values) + rank, True, True)
    return number, example


def numbered(
    schema: Schema, columns: Sequence[NDArray[Any]], has_next: Flags, needed: Flags
) -> States:
    """From `columns` of N states, followed by the next states of the rows that have one."""
    rows, (number, example) = len(has_next), distinct_rows(columns)
    is_used = np.zeros(len(example), dtype=bool)
    is_used[number[:rows]] = is_used[number[rows:][needed[has_next]]] = True
    number = np.where(is_used, is_used.cumsum() - 1, -1)[number]
    next_state = np.full(rows, -1)
    next_state[has_next] = number[rows:]
    table = np.stack([values[example[is_used]] for values in columns], 1, dtype=float)
    return States(schema, table, number[:rows], next_state)


def irregular(vectors: Floats, columns: Sequence[StateColumn]) -> dict[str, Flags]:
    """[N, k] the cells that a model cannot take as they are, by the words for them."""
    first, last = np.array([column.span or (-np.inf, np.inf) for column in columns]).T
    return {
        MISSING: np.isnan(vectors),
        NEW: (vectors == UNSEEN) & [column.kind == "category" for column in columns],
        "is outside the log's dates": (vectors < first) | (vectors > last),
    }
