"""Rows that a policy is asked about, read as its log was."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.logs.actions import action_sets
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.episodes import episode_ids, ordered_rows
from torch_offrl.logs.formats import MinariDataset, open_table
from torch_offrl.logs.gaps import carry
from torch_offrl.logs.names import ENDINGS
from torch_offrl.logs.raw_table import Labels, RawTable
from torch_offrl.logs.roles import Roles, as_learned, find_roles
from torch_offrl.logs.schema import Schema, StateColumn
from torch_offrl.logs.states import MISSING, NEW, irregular, read_labels, read_vectors
from torch_offrl.logs.steps import steps_to_predict
from torch_offrl.randomness import Floats, Ints


@dataclass(frozen=True, eq=False)
class Query:
    """N rows of states, with their `steps` [N] from 0."""

    raw: RawTable
    columns: Columns
    roles: Roles
    schema: Schema
    steps: Ints

    def labels(self) -> Labels:
        return read_labels(self.raw, self.roles.found["state"], self.schema.state)

    def vectors(self, allows_gaps: bool) -> Floats:
        """[N, k]. Where the log had no gaps, a row with no value at all is taken for a slip."""
        names = self.roles.found["state"]
        vectors = read_vectors(self.raw, names, self.schema.state)
        wrong = np.isnan(vectors)
        if allows_gaps:
            wrong &= wrong.all(1, keepdims=True) & (not any(c.has_gaps for c in self.schema.state))
        for name, rows in zip(names, wrong.T, strict=True):
            self.raw.refuse(rows, name, "is missing")
        return vectors

    def carried(self, vectors: Floats) -> Floats:
        """`vectors` [N, k] with their gaps filled as the log's were, if rows say whose they are.

        Steps alone do not say that, since the rows may be those of N different customers.
        """
        roles, columns = self.roles, self.schema.state
        has_owners = any(map(roles.one, ("episode", "unit", "environment")))
        if not (has_owners and np.isnan(vectors[:, self.schema.carried]).any()):
            return vectors
        rows = ordered_rows(self.raw, roles, self.columns, [])
        series, has_next = (
            vectors[rows.source_rows],
            ~rows.terminated & bool(roles.one("next_state")),
        )
        if has_next.any():
            after = read_vectors(rows.raw, roles.found["next_state"], columns, needed=False)
            series = np.concatenate([series, after[has_next]])
        carry(series, has_next, rows.run, columns)
        return series[rows.source_rows.argsort()]

    def allowed(self, actions: Sequence[str]) -> Flags | None:
        """[N, A], if the rows say."""
        if not (column := self.roles.one("available")):
            return None
        codes, sets = action_sets(self.raw, column, actions)
        unknown = np.array([bool(chosen - set(actions)) for chosen in sets])
        self.raw.refuse(unknown[codes], column, "names an action that the policy does not know")
        masks = np.array([[action in chosen for action in actions] for chosen in sets])
        self.raw.refuse(masks[codes].sum(1) == 0, column, "names no action")
        return masks[codes]


def read_query(
    states: Any,
    columns: Columns,
    schema: Schema,
    horizon: int | None,
    step: int | None,
    keep_gaps: bool = True,
) -> Query:
    """From a table of any kind, or a list or an array of states. `step` overrules a column.

    `keep_gaps` refuses an empty row, where each input row must get its output row.
    """
    is_table = isinstance(states, str | os.PathLike | pd.DataFrame | Mapping | MinariDataset)
    is_named = is_table or (isinstance(states, list) and any(isinstance(s, dict) for s in states))
    keys = {"episode", "step", "state", "available", "unit", "ignore"}
    if any(schema.carried):
        keys |= {"environment", "next_state", *ENDINGS}
    named = Columns(**columns.model_dump(include=keys))
    raw = open_table(states if is_table else {"state": states}, named, schema, keep_gaps)
    roles = find_roles(raw, named, ["state"], True, schema if is_named else None)
    as_learned(roles.found["state"], schema, raw.source, is_named=False)
    first = schema.clock.first_step
    steps = np.full(len(raw), 0 if step is None else step - first)
    if horizon and step is None and (column := roles.one("step")):
        episode = episode_ids(raw, roles) if schema.clock.is_time else None
        steps = steps_to_predict(raw, column, episode, schema.clock, horizon)
    if horizon and (wrong := (steps < 0) | (steps >= horizon)).any():
        raw.fail(int(wrong.argmax()), f"the step must be from {first} to {horizon - 1 + first}")
    return Query(raw, named, roles, schema, steps)


def unfamiliar(vectors: Floats, schema: Schema) -> Flags:
    """[N] which raw vectors have a category, or a gap in a column, that the log never had.

    A gap that the log would have filled from its episode counts as such.
    """
    cells, has_gaps = irregular(vectors, schema.state), [c.has_gaps for c in schema.state]
    return np.asarray((cells[NEW] | cells[MISSING] & (np.invert(has_gaps) | schema.carried)).any(1))


def vector_notes(
    given: Floats, used: Floats, columns: Sequence[StateColumn]
) -> NDArray[np.object_]:
    """[N] what had to be filled in or held back in each row, or an empty text."""
    notes = np.full(len(used), "", dtype=object)
    cells = {"is carried over": np.isnan(given) & ~np.isnan(used)} | irregular(used, columns)
    for (place, column), what in itertools.product(enumerate(columns), cells):
        rows = cells[what][:, place]
        notes[rows] += np.where(notes[rows] == "", "", "; ") + f"{column.name} {what}"
    return notes
