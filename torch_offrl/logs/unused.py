"""The columns that play no part. One that would change the reading is refused until it is named."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from torch_offrl.errors import Caution, InputError
from torch_offrl.logs.cells import Flags, listed, normalized
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.episodes import OrderedRows
from torch_offrl.logs.identifiers import OWNERS
from torch_offrl.logs.names import resembled
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.steps import read_times
from torch_offrl.randomness import Ints

_LIKE_AN_EPISODE = (
    rf"id|uuid|(\w+_)?({OWNERS}|stay|machine|device|game|match|run|rollout|traj|ep|episode)s?"
    r"(_?(id|no|num|number|index|idx))?"
)
_LIKE_A_TIME = r"(\w+_)?(time|timestamp|date|datetime|day|week|ts)|\w+_at"
_MEANINGS = {
    "terminated": "marks the rows that nothing follows",
    "truncated": "marks time limits",
    "weight": "says how many rows each stands for",
    "unit": "tells apart agents that take turns",
    "environment": "tells apart environments that take turns",
    "propensity": "is the logger's chance of the logged action",
    "episode": "tells episodes apart",
    "step": "gives the order of an episode's rows",
}
_WRITERS = ("unit", "environment")
_HEAD, _SEARCHED_CELLS = 200_000, 30_000_000


def check_unused(rows: OrderedRows, roles: Roles, columns: Columns) -> list[str]:
    """Notes on the columns. Raises if one of them must be named or set aside first."""
    notes = [f"ignored columns: {listed(roles.ignored, 20)}"] if roles.ignored else []
    if cost := roles.one("cost"):
        notes.append(f"{cost} is minimized: rewards and values are its negative")
    elif re.search(r"(^|_)(costs?|loss|regret)$", normalized(name := roles.objective)):
        notes.append(
            Caution(f"{name} is maximized; to minimize it, set columns.cost={name} instead")
        )
    head = rows.select(np.arange(_HEAD)) if len(rows.raw) > _HEAD else rows
    for name in roles.ignored[:200] + roles.found["unit"] * (not columns.unit):
        is_single = list(rows.raw.table.columns).count(name) == 1
        role, matters = _apparent_role(head, roles, name) if is_single else (None, False)
        if not role:
            continue
        advice = f"if it {_MEANINGS[role]}, set columns.{role}={name}"
        if matters:
            raise InputError(
                f"{rows.raw.source}: the column {name} is not used, and would change the reading; "
                f"{advice}, and if not, columns.ignore=[{name}]"
            )
        notes.append(Caution(f"{name} was not read as the {role}; {advice}"))

    unused = set(map(normalized, roles.ignored))
    lacking = [n for n in roles.found["state"] if f"next_{normalized(n)}" not in unused]
    if len(lacking) < len(roles.found["state"]) and not roles.found["next_state"]:
        names = listed(f"next_{name}" for name in lacking)
        notes.append(Caution(f"the next_ columns were ignored, as the log lacks {names}"))
    return notes


def times(rows: OrderedRows, roles: Roles) -> dict[str, Ints]:
    """The ranks in `columns.time`, or else in every unused column of dates and in the file."""
    raw = rows.raw

    def ranks(name: str) -> Ints:
        return np.unique(read_times(raw, name).values, return_inverse=True)[1]

    if column := roles.one("time"):
        return {column: ranks(column)}
    found, head = {}, raw.select(slice(20))
    for name in _searched(raw, roles):
        with suppress(InputError):  # nobody said that it holds times
            if re.fullmatch(_LIKE_A_TIME, normalized(name)) or read_times(head, name).date_format:
                found[name] = ranks(name)
    return found | ({"": rows.source_rows} if raw.has_row_order else {})


def groupings(raw: RawTable, roles: Roles) -> dict[str, Ints]:
    """The unused columns whose values repeat, since they may tell whose row it is."""
    found = {}
    for name in _searched(raw, roles):
        with suppress(TypeError):  # a list in a cell
            codes, values = pd.factorize(raw.table[name], use_na_sentinel=False)
            if 1 < len(values) < len(codes):
                found[name] = codes
    return found


def _searched(raw: RawTable, roles: Roles) -> list[str]:
    names = list(raw.table.columns)
    return [n for n in roles.ignored if names.count(n) == 1][: 2 + _SEARCHED_CELLS // len(raw)]


def _apparent_role(rows: OrderedRows, roles: Roles, name: str) -> tuple[str | None, bool]:
    """What the column looks like, and whether the log would be misread if it were that."""
    raw, word, role = rows.raw, normalized(name), resembled(name)
    codes, text = raw.distinct(name)
    if len(text) < 2:
        return None, False
    values = raw.values(name, strict=False)
    if (
        len(text) < 10
        and ((values == 0) | (values == 1) | raw.blank(name)).all()
        and role not in _WRITERS
    ):
        return _apparent_ending(rows, roles, values == 1, role), True
    if role == "weight" and not roles.one(role) and np.nanmin(values, initial=0) >= 0:
        return role, True
    if re.search("_(weights?|wg?t)$", word) and not roles.one("weight"):  # or a body's, say
        return "weight", False
    if role == "propensity" and not roles.one(role) and (np.nan_to_num(values) <= 1).all():
        return role, False
    changes = np.append(np.diff(codes) != 0, False) & rows.goes_on
    if role in _WRITERS and (changes.any() or not roles.one(role)):
        # With next states and no ids, each row is whole by itself.
        return role, bool(changes.any()) and (
            rows.episode is not None or not roles.one("next_state")
        )
    if re.fullmatch(_LIKE_A_TIME, word) and not roles.one("step"):
        is_iso = text.str.match(r"\d{4}-\d\d").any()
        when = text.rank(method="dense").to_numpy(float)[codes] if is_iso else values
        return "step" if (rows.goes_on[:-1] & (np.diff(when) < 0)).any() else None, False
    is_free = not any(map(roles.one, ("episode", "environment", "next_state")))
    if is_free and re.fullmatch(_LIKE_AN_EPISODE, word) and len(text) < 0.75 * len(codes):
        is_unit = name == roles.one("unit")
        return None if is_unit and rows.is_sequential else "episode", False
    return None, False


def _apparent_ending(
    rows: OrderedRows, roles: Roles, is_set: Flags, role: str | None
) -> str | None:
    """A column of 0 and 1 is harmless if it only repeats the endings that were read."""
    is_last, has_next = ~rows.goes_on & rows.is_sequential, bool(roles.one("next_state"))
    has_terminated = bool(roles.one("terminated") or roles.one("done"))
    # With no column for it, a last row is terminated if there are no next states.
    terminated = rows.terminated | (is_last & (not has_terminated and not has_next))
    if role == "truncated":
        is_read = (is_last & ~terminated) | (terminated & bool(roles.one("terminated")))
        return role if (is_set & ~is_read & ~rows.truncated).any() else None
    unread = is_set & ~terminated & ~(is_last & has_terminated & rows.terminated.any())
    if role == "terminated":
        return role if unread.any() else None
    # Whatever its name, a flag that is set on last rows only tells why the episode ended.
    is_only_last = not (is_set & ~is_last).any() and is_last.mean() ** is_set.sum() < 1e-4
    return "terminated" if is_only_last and not has_terminated and unread.any() else None
