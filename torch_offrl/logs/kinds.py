"""Which state columns are numbers, categories, flags or dates; and whether states are vectors."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
import pandas as pd

from torch_offrl.errors import Caution, InputError
from torch_offrl.logs import cells
from torch_offrl.logs.cells import Flags, listed, normalized
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.names import field_name, matching
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.schema import Schema, StateColumn

MAX_CODES = 100  # with more distinct values than this, numbers are taken for measurements
ROWS_PER_LABEL = 5  # with fewer, a table of combined labels could learn little
_FEW_LABELS, _FEW_COLUMNS = 30, 10
_HEAD = 20_000


class _Holds(Enum):
    FRACTIONS = auto()
    WHOLE_NUMBERS = auto()
    TRUE_OR_FALSE = auto()
    YES_OR_NO = auto()
    AMOUNTS = auto()  # such as $5.50 or 12%
    TEXT = auto()


def declared(raw: RawTable, columns: Columns, roles: Roles) -> dict[str, str]:
    """For each column that `columns.categorical` or `columns.numeric` names, which of the two."""
    kinds: dict[str, str] = {}
    parts = "state", "action"
    known = [name for part in parts for name in roles.found[part]]
    for key in ("categorical", "numeric"):
        for word in columns.given(key):
            found = matching(known, normalized(word), raw.source)
            found = found or [n for n in roles.found["state"] if field_name(n) == field_name(word)]
            found = found or (roles.found[word] if word in parts else [])
            if not found:
                raise InputError(
                    f"columns.{key} names {word!r}, which is not a column of the "
                    f"{' or the '.join(parts)} ({listed(known, 20)})"
                )
            for name in found:
                if kinds.setdefault(name, key) != key:
                    raise InputError(f"{name} is in both columns.categorical and columns.numeric")
    return kinds


def infer_schema(
    raw: RawTable,
    roles: Roles,
    stated: dict[str, str],
    vectors: bool | None,
    goes_on: Flags,
    notes: list[str],
) -> Schema:
    """Whether states are vectors, and each column. Next states count on rows where it `goes_on`."""
    names = roles.found["state"]
    holds = {name: _holds(raw, name, stated.get(name), notes) for name in names}
    has_numeric = "numeric" in map(stated.get, names)
    if vectors is None:
        vectors = has_numeric or _are_vectors(raw, holds)
    elif not vectors and has_numeric:
        notes.append("columns.numeric has no effect where states are read as labels")
    found = []
    for place, name in enumerate(names):
        later = roles.found["next_state"][place : place + 1]
        as_typed = stated.get(name) == "categorical" and raw.table[name].dtype == cells.TEXT
        as_typed = as_typed and len(raw.labels(name, False, True)[1]) > len(
            raw.labels(name, False)[1]
        )
        column = StateColumn(name=name, kind="category", as_typed=as_typed)
        if vectors:
            column = _in_a_vector(raw, column, later, holds[name], stated.get(name), goes_on)
        found.append(column)
    return Schema(has_vectors=vectors, state=tuple(found), action=tuple(roles.found["action"]))


def _are_vectors(raw: RawTable, holds: dict[str, _Holds]) -> bool:
    if _Holds.FRACTIONS in holds.values() or len(holds) == 1:
        return _Holds.FRACTIONS in holds.values()
    numbers = [
        n for n, kind in holds.items() if kind in (_Holds.WHOLE_NUMBERS, _Holds.TRUE_OR_FALSE)
    ]
    # Text that never changes, such as the mission beside an image, has no say.
    has_text = any(len(raw.distinct(name)[1]) > 1 for name in holds if name not in numbers)
    if len(numbers) > (_FEW_COLUMNS if has_text else 1):
        return True
    combined = np.zeros(len(raw), dtype=np.int64)
    for name in holds:
        codes, labels = raw.labels(name, needed=False)
        combined, distinct = pd.factorize(combined * len(labels) + codes)
    return len(distinct) > max(_FEW_LABELS, len(raw) / ROWS_PER_LABEL)


def _holds(raw: RawTable, name: str, stated: str | None, notes: list[str]) -> _Holds:
    if stated == "categorical":
        return _Holds.TEXT
    if raw.is_whole(name) and max(-int(raw.table[name].min()), raw.table[name].max()) <= 2**53:
        return _Holds.WHOLE_NUMBERS
    # Measurements show in the first rows, and are slow to list in full.
    head = raw.select(slice(_HEAD)) if len(raw) > _HEAD else raw
    if (np.nan_to_num(values := head.values(name, strict=False), posinf=0, neginf=0) % 1).any():
        if raw.is_binary(name):
            return _Holds.FRACTIONS
        if MAX_CODES < len(head.distinct(name)[1]) == len(pd.unique(values)):
            return _Holds.FRACTIONS
    codes, typed = raw.distinct(name)
    text = cells.one_spelling(typed)
    lower = text.str.lower()
    is_filled = ~lower.isin(cells.GAPS + cells.GAPS_AMONG_NUMBERS).to_numpy()
    if is_filled.any() and lower[is_filled].isin(cells.FLAG_WORDS).all():
        is_truth = lower[is_filled].isin(["true", "false"]).all()
        return _Holds.TRUE_OR_FALSE if is_truth else _Holds.YES_OR_NO
    values = np.empty(len(text))
    values[codes] = raw.values(name, strict=False)
    is_word = is_filled & np.isnan(values) & ~lower.isin(cells.INFINITIES).to_numpy()
    rows = np.bincount(codes)
    if cells.without_unit(typed)[1] and not is_word.any():
        return _Holds.AMOUNTS
    if rows[is_word].sum() >= rows[is_filled].sum() / 2 > 0:
        return _Holds.TEXT
    has_fractions = bool((values[np.isfinite(values)] % 1).any())
    numbers = _Holds.FRACTIONS if has_fractions else _Holds.WHOLE_NUMBERS
    if stated:
        return numbers
    if not has_fractions and text.str.fullmatch("0[0-9]+").any():  # as postal codes are
        return _Holds.TEXT

    # Few values that would lose something as numbers are codes.
    is_few, keys = is_filled.sum() <= MAX_CODES, f"columns.categorical=[{name}] keeps them apart"
    is_plain = text.str.fullmatch(r"-?[0-9]+([.,][0-9]+)?")
    spellings = pd.Series(values, typed)[is_plain.to_numpy() & ~typed.duplicated().to_numpy()]
    if (twins := spellings[spellings.duplicated(keep=False)].sort_values().index).size:
        what = f"{name} has {twins[0]} and {twins[1]}, which are equal as numbers"
        if cells.one_spelling(pd.Series(twins)).nunique() == spellings[twins].nunique():
            notes.append(f"{what}, and were read as one; {keys}")  # such as 1 and 1.0
        elif is_few or not has_fractions:
            notes.append(Caution(f"{what}; {keys}, as here, and columns.numeric merges them"))
            return _Holds.TEXT
        else:
            notes.append(Caution(f"{what}, and were read as one; {keys}"))
    come_back = rows[is_filled].mean() >= ROWS_PER_LABEL
    if is_word.any() and (is_few or rows[is_word].sum() > 1) and (come_back or not has_fractions):
        what = f"{name} has {text[is_word].iloc[0][:40]!r} among its numbers, so it holds codes"
        notes.append(Caution(f"{what}; columns.categorical=[{name}] confirms that"))
        return _Holds.TEXT
    return numbers


def _in_a_vector(
    raw: RawTable,
    column: StateColumn,
    later: Sequence[str],
    holds: _Holds,
    stated: str | None,
    goes_on: Flags,
) -> StateColumn:
    name, is_text = column.name, holds is _Holds.TEXT
    if is_text and stated != "categorical" and (date_format := raw.date_format(name, *later)):
        own = raw.dates(name, date_format)
        seconds = np.append(own, [raw.dates(n, date_format, goes_on)[goes_on] for n in later])
        return StateColumn(
            name=name,
            kind="date",
            date_format=date_format,
            has_gaps=bool(np.isnan(own).any()),
            span=(np.nanmin(seconds), np.nanmax(seconds)),
        )
    if is_text and stated != "numeric":
        codes, labels = raw.labels(name, False, column.as_typed)
        counts = dict(zip(labels, np.bincount(codes, minlength=len(labels)).tolist(), strict=True))
        for partner in later:
            codes, labels = raw.labels(partner, False, column.as_typed)
            counts = dict.fromkeys(labels[np.unique(codes[goes_on])], 0) | counts
        has_gaps = counts.pop("", 0) > 0
        categories = tuple(sorted(counts, key=lambda label: (-counts[label], label)))
        return column.model_copy(update={"categories": categories, "has_gaps": has_gaps})
    values = raw.values(name)
    return StateColumn(
        name=name,
        kind="flag" if holds in (_Holds.TRUE_OR_FALSE, _Holds.YES_OR_NO) else "number",
        is_float32=cells.fits_float32(values),
        has_gaps=bool(np.isnan(values).any()),
    )
