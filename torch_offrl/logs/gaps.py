"""What is done about the gaps in each column of a vector state.

Gaps that foretell something are marked by an indicator. Other gaps are filled from their episode
where the column changes slowly: the average would make a customer seem to change plan whenever the
plan was not written down. A number's indicator is left out if it tells nothing, as a network would
fit noise with it. A category's is kept, since the other indicators show that gap anyway.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from torch_offrl.logs.cells import Flags, listed
from torch_offrl.logs.regression import errors, evidence, indicators
from torch_offrl.logs.schema import StateColumn
from torch_offrl.logs.states import States, numbered
from torch_offrl.randomness import Floats, Ints

LEAST_ROWS, LEAST_PAIRS = 200, 30  # with fewer, the tests would miss too much
MOST_ERROR = 0.5  # of the previous value as a guess, against the error of the average
SURE = 1.7  # standard errors of a gain on held-out rows, which chance seldom gives at all
_HEAD = 50_000


def treated(
    states: States, action: Ints, outcomes: Floats, leads_on: Flags, may_carry: bool
) -> States:
    """With `marks_gaps` and `carried` set in the schema. `outcomes` [N, m] follow the actions."""
    action, every = action[:_HEAD], np.ones(min(len(action), _HEAD), dtype=bool)
    questions = [(indicators(action), []), *((y[:_HEAD, None], [action]) for y in outcomes.T)]

    def foretells(group: Ints) -> bool:
        return any(
            evidence(errors(y, known, every), errors(y, [*known, group[:_HEAD]], every)) > SURE
            for y, known in questions
        )

    found = list(states.schema.state)
    for place, column in enumerate(states.schema.state):
        values = states.table[states.state, place]
        if not column.has_gaps or (is_gap := np.isnan(values)).all() or foretells(1 * is_gap):
            continue
        carried = _carried(column, values[leads_on], np.roll(values, -1)[leads_on])
        if may_carry and carried:
            found[place] = column.model_copy(update={"carried": carried, "marks_gaps": False})
        elif len(values) >= LEAST_ROWS and column.kind != "category":
            # Unmarked, gaps pass for average values, which misleads if the number matters.
            fifths = np.nanquantile(values, [0.2, 0.4, 0.6, 0.8]).searchsorted(values)
            found[place] = column.model_copy(update={"marks_gaps": foretells(fifths)})
    schema = states.schema.model_copy(update={"state": tuple(found), "carries_in_predict": True})
    return dataclasses.replace(states, schema=schema)


def _carried(column: StateColumn, first: Floats, second: Floats) -> str | None:
    """A later value shows the effects of the action, so it is used only if none ever changes."""
    is_known = ~np.isnan(first + second)
    first, second = first[is_known], second[is_known]
    if len(first) < LEAST_PAIRS or np.ptp(first) == 0:
        return None
    if (first == second).all():
        return "both ways"
    if column.kind == "category":  # the squared errors of its indicators
        shares = np.unique(second, return_counts=True)[1] / len(second)
        error, usual = 2 * (first != second).mean(), 1 - shares @ shares
    else:
        error, usual = np.square(first - second).mean(), second.var()
    return "forward" if error < MOST_ERROR * usual else None


def filled(states: States, episode: Ints, notes: list[str]) -> States:
    """The states with gaps filled from their episodes, and numbered afresh."""
    columns = states.schema.state
    if not (names := [column.name for column in columns if column.carried]):
        return states
    notes.append(
        f"gaps in {listed(names)} were filled from the same episode, so give predict the "
        f"episode's earlier rows too; columns.carry_forward=false keeps them"
    )
    has_next = states.next_state >= 0
    vectors = states.table[np.append(states.state, states.next_state[has_next])]
    carry(vectors, has_next, episode, columns)
    return numbered(states.schema, list(vectors.T), has_next, has_next)


def carry(vectors: Floats, has_next: Flags, episode: Ints, columns: Sequence[StateColumn]) -> None:
    """Fill gaps in place, in N states in order of time, and then the next states that they have."""
    # Each row's state, and then its next state, as one series in time.
    order = np.append(np.arange(len(episode)), np.flatnonzero(has_next)).argsort(kind="stable")
    episodes = np.append(episode, episode[has_next])[order]
    for values, column in zip(vectors.T, columns, strict=True):
        if column.carried:
            series = pd.Series(values[order]).groupby(episodes).ffill()
            is_fixed = column.carried == "both ways"
            values[order] = series.groupby(episodes).bfill() if is_fixed else series
