"""A table's actions, and which of them each state offers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import MASK, Flags, as_text, listed, one_spelling, places_in
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.schema import ACTION_JOINER, ActionKind
from torch_offrl.logs.states import States, distinct_rows, in_order, read_labels
from torch_offrl.randomness import Ints

MAX_ACTIONS = 1000
MAX_LEVELS = 20  # values of a column with fractions, beyond which it is taken for continuous
_MANY_NUMBERS = 6  # so many whole numbers may be amounts
_UNMIXED = "an action is either discrete or continuous"


def action_sets(raw: RawTable, column: str, known: Collection[str]) -> tuple[Ints, list[set[str]]]:
    """Each row's available actions, as a code into a list of sets. An empty cell is an empty set.

    A mask's places are the actions' numbers, or else the `known` actions in sorted order.
    """
    codes, cells = raw.labels(column, needed=False)
    if not (masks := [cell.removeprefix(MASK) for cell in cells if cell.startswith(MASK)]):
        words = list({word for cell in cells for word in cell.split("|")})
        spelled = dict(zip(words, one_spelling(as_text(words)), strict=True))
        return codes, [{spelled[word] for word in cell.split("|") if word} for cell in cells]
    places = [str(place) for place in range(max(map(len, masks)))]
    names = places if set(known) <= set(places) else list(in_order(known))
    if any(len(mask) != len(names) for mask in masks):
        raise InputError(
            f"{raw.source}: the places of the mask {column} are not the actions {listed(known)}; "
            f"number the actions from 0, or set columns.ignore=[{column}]"
        )
    pairs = (zip(names, cell.removeprefix(MASK), strict=False) for cell in cells)
    return codes, [{name for name, digit in mask if digit == "1"} for mask in pairs]


def action_kind(
    raw: RawTable, columns: Sequence[str], stated: Mapping[str, str], notes: list[str]
) -> ActionKind:
    """Numbers with fractions are continuous if they take many values, unless a key is `stated`."""
    keys = {stated[name] for name in columns if name in stated}
    if len(keys) > 1:
        raise InputError(f"{raw.source}: {_UNMIXED}, so name all its columns under one key")
    if keys:
        return "continuous" if keys == {"numeric"} else "labels"
    counts, fractional = {}, []
    for name in columns:
        if raw.is_whole(name):
            counts[name] = len(raw.distinct(name)[1])
        elif (is_number := np.isfinite(values := raw.values(name, strict=False))).mean() > 0.5:
            counts[name] = len(pd.unique(values[is_number]))
            fractional += [name] * bool((values[is_number] % 1).any())
    names = ",".join(columns) if len(columns) < 4 else "action"
    if many := [name for name in fractional if counts[name] > MAX_LEVELS]:
        if few := [n for n in columns if n not in fractional and counts.get(n, 0) <= MAX_LEVELS]:
            raise InputError(
                f"{raw.source}: {many[0]} looks continuous and {few[0]} discrete, and {_UNMIXED}; "
                f"set columns.numeric=[{names}] or columns.categorical=[{names}], or leave one "
                "out of columns.action"
            )
        notes.append(
            f"the actions were read as continuous; columns.categorical=[{names}] lists them"
        )
        return "continuous"
    if len(counts) == len(columns) and (fractional or max(counts.values()) >= _MANY_NUMBERS):
        widest = max(counts, key=counts.__getitem__)
        notes.append(
            f"{widest} has {counts[widest]:,} values, which were read as discrete actions; "
            f"if any number between them is an action too, set columns.numeric=[{names}]"
        )
    return "levels" if fractional else "labels"


def read_actions(
    raw: RawTable, roles: Roles, kind: ActionKind, known: Sequence[str]
) -> tuple[NDArray[Any], Ints]:
    """The distinct actions, and each row's place among them. The `known` ones come first."""
    columns, offered = roles.found["action"], roles.one("available")
    if kind == "continuous":
        if offered:
            raise InputError(
                f"{raw.source}: continuous actions have no list; set columns.ignore=[{offered}]"
            )
        vectors = [raw.numbers(name) + 0.0 for name in columns]
        _refuse_totals(raw, np.stack([*vectors, raw.numbers(roles.objective)], 1))
        number, example = distinct_rows(vectors)
        return np.stack([values[example] for values in vectors], 1), number
    for name in filterfalse(raw.is_whole, columns):
        values = raw.values(name, strict=False)
        has_fractions = (is_fraction := np.nan_to_num(values, posinf=0, neginf=0) % 1 > 0).any()
        if has_fractions and np.isfinite(values).mean() > 0.5:
            if kind == "levels" and not raw.is_binary(name):
                raw = replace(raw, table=raw.table.assign(**{name: raw.numbers(name)}))
            elif kind == "labels" and known and not re.search("[.,]", "".join(known)):
                raw.refuse(is_fraction, name, "has a fraction, and the policy's actions have none")
        if len(columns) > 1:
            raw.labels(name)  # which refuses a gap
    codes, taken = read_labels(raw, columns, joiner=ACTION_JOINER)
    sets = action_sets(raw, offered, {*known, *taken})[1] if offered else []
    names = np.array([*known, *in_order(set(taken).union(*sets) - set(known))], dtype=object)
    if len(names) > MAX_ACTIONS:
        raise InputError(
            f"{raw.source} has {len(names):,} different actions in {listed(columns, 5)}, and the "
            f"limit is {MAX_ACTIONS:,}; group them into fewer, or if they are amounts, set "
            "columns.numeric=[action]"
        )
    return names, places_in(names, taken)[codes]


def _refuse_totals(raw: RawTable, amounts: NDArray[Any]) -> None:
    """A spreadsheet's last row would pass for one huge action, and widen the policy's range."""
    last = int(np.argmax(raw.table.index))
    if amounts[last].any() and np.allclose(2 * amounts[last], amounts.sum(0), 1e-4, 0):
        raw.fail(last, "its action and reward are the totals of all other rows; delete it")


def read_available(
    raw: RawTable, roles: Roles, names: Sequence[str], action: Ints, states: States
) -> Flags | None:
    """[S, A], if the log says."""
    if not (offered := roles.one("available")):
        return None
    (offer, sets), columns = action_sets(raw, offered, names), roles.found["action"]
    masks = np.array([[name in chosen for name in names] for chosen in sets])
    # A row that lists no action says nothing. ReAgent writes its terminal rows so.
    says, key = masks[offer].any(1), f"; columns.ignore=[{offered}] offers every action"
    raw.refuse(says & ~masks[offer, action], columns[0], f"is not among that row's {offered}{key}")
    available = np.ones((len(states.table), len(names)), dtype=bool)
    available[states.state[says][::-1]] = masks[offer[says][::-1]]
    reason = "differs from an earlier row with the same state, which must determine it"
    raw.refuse(says & (available[states.state] != masks[offer]).any(1), offered, reason + key)
    available[states.state, action] = True
    return available
