"""The keys that say how a logger's rows differ from steps, and turn them into steps."""

import dataclasses

import numpy as np
import pandas as pd

from torch_offrl.errors import Caution, InputError
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.episodes import OrderedRows
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.states import read_labels


def repaired(rows: OrderedRows, roles: Roles, columns: Columns, notes: list[str]) -> OrderedRows:
    if limit := columns.time_limit:
        is_cut = (rows.position % limit == limit - 1) & ~rows.terminated
        rows = dataclasses.replace(rows, truncated=rows.truncated | is_cut)
    if (columns.copies or 1) > 1:
        rows = _kept(rows, _first_copies(rows, roles, columns.copies or 1), "are copies", notes)
    if columns.cumulative:
        total = rows.raw.numbers(roles.objective)
        goes_on = rows.joins if columns.cumulative == "log" else rows.goes_on
        is_to_go = columns.cumulative == "to_go"
        before = np.roll(total, -1) * goes_on if is_to_go else np.roll(total * goes_on, 1)
        rows = _with_columns(rows, {roles.objective: total - before})
    lags = {roles.objective: columns.reward_lag}
    for role in ("action", "propensity"):
        lags |= dict.fromkeys(roles.found[role], columns.action_lag)
    for role in ("state", "next_state", "available"):
        lags |= dict.fromkeys(roles.found[role], columns.state_lag)
    if lagging := {name: lag for name, lag in lags.items() if lag}:
        rows = _realigned(rows, lagging, roles.objective, notes)
    return rows


def _with_columns(rows: OrderedRows, columns: dict[str, object]) -> OrderedRows:
    table = rows.raw.table.assign(**columns)  # type: ignore[arg-type]
    return dataclasses.replace(rows, raw=dataclasses.replace(rows.raw, table=table))


def _kept(rows: OrderedRows, kept: Flags, why: str, notes: list[str]) -> OrderedRows:
    if not kept.any():
        raise InputError(f"{rows.raw.source} has no rows left: all {why}")
    notes.append(Caution(rows.raw.counted(~kept, f"rows {why}, and were left out")))
    return rows.select(kept)


def _realigned(
    rows: OrderedRows, lags: dict[str, int], reward: str, notes: list[str]
) -> OrderedRows:
    """Each column is taken from so many rows below. A row for which there is none is lost."""
    places, moved = np.arange(len(rows.raw)), {}
    is_whole = np.ones(len(places), dtype=bool)
    for name, lag in lags.items():
        source, cells = (places + lag).clip(0, len(places) - 1), rows.raw.table[name]
        # Episodes that do not all begin with one filler begin with the rewards of the one before.
        spills = name == reward and lag > 0 and cells[rows.position < lag].nunique(False) > 1
        within = rows.stream if spills or not rows.goes_on.any() else rows.run
        is_whole &= (source == places + lag) & (within[source] == within)
        moved[name] = cells.array.take(source)
    # An episode that loses its last rows ends sooner. Otherwise it would seem never to end.
    last = np.flatnonzero(~rows.goes_on)[rows.run]
    ends = ~rows.goes_on | ~np.roll(is_whole, -1)
    rows = dataclasses.replace(
        _with_columns(rows, dict(moved)),
        terminated=np.where(ends, rows.terminated[last], rows.terminated),
        truncated=np.where(ends, rows.truncated[last], rows.truncated),
    )
    why = "have no row to take a lagging value from, so that episodes lose those rewards"
    return _kept(rows, is_whole, why, notes)


def _first_copies(rows: OrderedRows, roles: Roles, copies: int) -> Flags:
    """Of episodes that are alike, the first one in `copies`."""
    names = [*roles.found["state"], *roles.found["action"], roles.objective]
    row = read_labels(rows.raw, names + roles.found["next_state"], needed=False, joiner="\0").codes
    marks = pd.util.hash_array((row * 2 + rows.terminated) * len(row) + rows.position)
    alike = pd.Series(marks).groupby(rows.run).sum().to_frame("mark").groupby("mark")["mark"]
    count = alike.transform("size")
    if (uneven := (count % copies != 0).to_numpy()[rows.run]).any():
        rows.raw.fail(int(uneven.argmax()), f"this episode is not in the log {copies} times")
    is_first: Flags = (alike.cumcount() < count // copies).to_numpy()[rows.run]
    return is_first
