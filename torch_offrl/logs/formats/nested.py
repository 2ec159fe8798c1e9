"""Cells that hold lists, tuples or dicts, as objects or as text, become rows and columns."""

import ast
import dataclasses
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import MASK, NUMBER, TEXT, normalized
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats.base import spread_array
from torch_offrl.logs.names import ENDINGS, NEGATED, resembled
from torch_offrl.logs.raw_table import RawTable

_LISTS = (list, tuple, np.ndarray)
# What Python prints around the values: np.float32(...), array(..., dtype=float32), tensor(...).
_WRAPPING = r",\s*(dtype|device|shape)=(\([^)]*\)|[^,)]*)|[\w.]*\(|[\[\])'\"]"
_PACKED_BY_RLLIB = "BCJNG"  # the start of an LZ4 frame, in base 64


def flattened(raw: RawTable, columns: Columns, tuples: bool | None) -> RawTable:
    """Only the columns that could play a part are taken apart.

    `tuples` says whether text such as `(0, 1)` is. By default it is if it has fractions.
    """
    raw = _unbatched(raw, columns)
    parts: list[tuple[str, Any]] = []
    numeric = set(map(normalized, columns.given("numeric")))
    states = [name for name in raw.table if columns.roles_of(name) & {"state", "next_state"}]
    if tuples is None:  # alike for a state and its next state
        firsts = [_sample(cells) for name, cells in raw.table.items() if name in states]
        has_fractions = any(re.search(r"\d\.\d|\d\.[,) ]", str(c)) for s in firsts for c in s)
        tuples = has_fractions or bool(numeric & set(map(normalized, states)))
    is_changed = False
    for name, cells in raw.table.items():
        roles = columns.roles_of(name)
        if "available" in roles:
            found = _as_sets(str(name), cells)
        elif roles & {"state", "next_state"}:
            found = _columns(raw, str(name), _from_text(raw, str(name), cells, tuples))
        elif roles - {"episode"}:
            found = _columns(raw, str(name), _from_text(raw, str(name), cells, False))
        else:
            found = {str(name): cells}
        is_changed |= found.get(str(name)) is not cells
        parts += found.items()
    if not is_changed:
        return raw
    arrays = {p: getattr(cells, "array", cells) for p, (_, cells) in enumerate(parts)}
    table = pd.DataFrame(arrays, raw.table.index, copy=False)
    return dataclasses.replace(raw, table=table.set_axis([name for name, _ in parts], axis=1))


def _sample(cells: "pd.Series[Any]") -> list[Any]:
    """Filled cells from all over a column of text or objects."""
    if cells.dtype.kind != "O":
        return []
    places = np.union1d(
        np.arange(min(len(cells), 20)), np.arange(0, len(cells), 1 + len(cells) // 50)
    )
    found = cells.iloc[places].dropna().tolist()
    return [cell for cell in found if not isinstance(cell, str) or cell.strip()]


def _unbatched(raw: RawTable, columns: Columns) -> RawTable:
    """A row whose reward is a list holds a batch of steps."""
    table, roles = raw.table, {name: columns.roles_of(name) for name in raw.table}
    reward = next((n for part in ("reward", "cost") for n in roles if part in roles[n]), None)
    if reward is None or table.columns.has_duplicates:
        return raw
    if not isinstance(next(iter(_sample(table[reward])), None), _LISTS):
        return raw
    sizes = [len(cell) if isinstance(cell, _LISTS) else 1 for cell in table[reward]]
    every = set().union(*roles.values())
    steps: dict[str, Any] = {}
    is_episode = not every & {"next_state", *ENDINGS} and max(sizes) > 1
    for name in map(str, table):
        if not (roles[name] or resembled(name)):
            steps[name] = False
            continue
        batches = [_batch(raw, row, name, cell, sizes[row]) for row, cell in enumerate(table[name])]
        if roles[name] & set(ENDINGS):
            batches, is_whole = _ending_once(name, table[name], batches)
            is_episode |= is_whole and max(sizes) > 1
        extra = {len(batch) - size for batch, size in zip(batches, sizes, strict=True)}
        if extra == {1} and "state" in roles[name] and "next_state" not in every:
            steps[f"next_{name}"] = _joined([batch[1:] for batch in batches])
            batches, is_episode = [batch[:-1] for batch in batches], True
        for row, (batch, size) in enumerate(zip(batches, sizes, strict=True)):
            if len(batch) != size and not roles[name]:
                batches[row] = [None] * size
            elif len(batch) != size and max(sizes) > 1:
                raw.fail(row, f"{name} has {len(batch)} values, and {reward} has {size}")
            elif len(batch) != size:  # single steps, whose rewards are lists of one
                return raw
        steps[name] = _joined(batches)
    if is_episode and "episode" not in every:
        steps["episode"] = np.repeat(np.arange(len(sizes)), sizes)
    rows = pd.DataFrame(steps, pd.RangeIndex(sum(sizes)))
    return dataclasses.replace(raw, table=rows.set_axis(table.index.repeat(sizes)))


def _batch(raw: RawTable, row: int, name: str, cell: Any, size: int) -> list[Any]:
    """The values of a batch, step by step. One that is given once holds for every step."""
    if isinstance(cell, dict):
        fields = {key: _batch(raw, row, name, part, size) for key, part in cell.items()}
        if len(set(map(len, fields.values()))) > 1:
            raw.fail(row, f"the fields of {name} differ in length")
        return [dict(zip(fields, step, strict=True)) for step in zip(*fields.values(), strict=True)]
    return list(cell) if isinstance(cell, _LISTS) else [cell] * size


def _ending_once(
    name: str, cells: "pd.Series[Any]", batches: list[list[Any]]
) -> tuple[list[list[Any]], bool]:
    """A flag that is given once for a batch is about its last step. Also whether all are so."""
    goes_on, is_once = int(normalized(name) in NEGATED), [not isinstance(c, _LISTS) for c in cells]
    pairs = zip(batches, is_once, strict=True)
    return [[goes_on] * (len(b) - 1) + b[-1:] if once else b for b, once in pairs], all(is_once)


def _joined(batches: list[list[Any]]) -> "pd.Series[Any]":
    return pd.Series([value for batch in batches for value in batch], dtype=object)


def _from_text(raw: RawTable, name: str, cells: "pd.Series[Any]", tuples: bool) -> "pd.Series[Any]":
    """Lists and dicts, for text that was printed from them."""
    sample = [cell.strip() for cell in _sample(cells) if isinstance(cell, str)]
    if sample and sample[0].startswith(_PACKED_BY_RLLIB):
        raise InputError(
            f"{raw.source}: {name} is a compressed pickle, which is not safe to load; have RLlib "
            f"write it with output_compress_columns=[]"
        )
    is_list = [re.fullmatch(r"(?s)\[.*\]|(array|tensor)\(\[.*\)", cell) for cell in sample]
    is_tuple = [tuples and re.fullmatch(r"(?s)\(.*,.*\)|\{.*:.*\}|\[.*,.*\]", c) for c in sample]
    if sum(map(bool, is_tuple)) <= len(sample) / 2:
        if sum(map(bool, is_list)) <= len(sample) / 2:
            return cells
        if not any(re.fullmatch(NUMBER, word[:50]) for word in _items(sample[0])):
            return cells
    codes, distinct = pd.factorize(cells.astype(TEXT).fillna("").str.strip())
    parsed: list[Any] = []
    for place, cell in enumerate(distinct):
        try:
            parsed.append(_parsed(cell))
        except (ValueError, SyntaxError, TypeError, RecursionError) as error:
            reason = error.args[0] if "..." in cell else "is not a list or a dict like the others"
            raw.fail(int((codes == place).argmax()), f"{name} {cell[:60]!r} {reason}")
    return pd.Series(parsed, dtype=object).iloc[codes]


def _items(text: str) -> list[str]:
    bare = re.sub(_WRAPPING, "", text).strip().removesuffix(",")
    return [item.strip() for item in bare.split(",")] if "," in text else bare.split()


def _parsed(text: str) -> Any:
    if text.startswith("{"):
        return json.loads(text) if text.startswith('{"') else ast.literal_eval(text)
    if not text.endswith((")", "]")):  # a word such as END, which is allowed after the last step
        return text or None
    if "..." in (items := _items(text)):
        raise ValueError("was shortened when it was printed, so its values are lost")
    return items


def _columns(raw: RawTable, name: str, cells: "pd.Series[Any]") -> dict[str, Any]:
    """`name.key` for each key of a dict, and `name_0`, `name_1`, ... for a list."""
    if cells.dtype != object:
        return {name: cells}
    kinds = set(map(type, cells))
    if any(issubclass(kind, dict) for kind in kinds):
        records = [cell if isinstance(cell, dict) else {} for cell in cells]
        fields = pd.DataFrame(records, dtype=object).items()
        parts = [_columns(raw, f"{name}.{key}", field) for key, field in fields]
        return {key: column for part in parts for key, column in part.items()}
    if not any(issubclass(kind, _LISTS) for kind in kinds):
        return {name: cells.astype(float) if kinds <= {float, type(None)} else cells}
    vectors = [_values(cell) for cell in cells]
    lengths = np.array([len(vector) for vector in vectors])
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    if (wrong := (lengths > 0) & (lengths != width)).any():
        reason = f"has {lengths[wrong][0]} values, and others have {width}"
        raw.fail(int(wrong.argmax()), f"{name} has rows of different lengths: it {reason}")
    if width == 0:
        return {name: np.full(len(cells), np.nan)}
    filled = [vector for vector in vectors if len(vector)]
    if all(isinstance(vector, np.ndarray) and vector.dtype.kind == "f" for vector in filled):
        blank = np.full(width, np.nan, filled[0].dtype)
        return spread_array(name, np.stack([v if len(v) else blank for v in vectors]))
    table = np.array([v if len(v) else [None] * width for v in vectors], dtype=object)
    parts = [
        _columns(raw, k, pd.Series(c, dtype=object)) for k, c in spread_array(name, table).items()
    ]
    return {key: column for part in parts for key, column in part.items()}


def _values(cell: Any) -> Any:
    """The values in a cell at any depth, in order; none if it is not a list."""
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return cell.ravel()
    if not isinstance(cell, _LISTS):
        return []
    return [v for part in cell for v in (_values(part) if isinstance(part, _LISTS) else [part])]


def _as_sets(name: str, cells: "pd.Series[Any]") -> dict[str, Any]:
    """Available actions as `walk|rest` from a list, or as `mask:101` from a mask."""
    sample = _sample(cells)
    if sample and all(
        isinstance(c, str) and c.strip()[0] + c.strip()[-1] in "[] () {}" for c in sample
    ):
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        lists = [_items(cell.strip("{} ")) if isinstance(cell, str) else [] for cell in distinct]
    elif any(isinstance(cell, (*_LISTS, set, frozenset)) for cell in sample):
        each = (
            sorted(cell, key=str) if isinstance(cell, set | frozenset) else cell for cell in cells
        )
        codes, distinct = pd.factorize(pd.Series([tuple(map(str, _values(c))) for c in each]))
        lists = list(distinct)
    else:
        return {name: cells}
    words = {str(item).lower().removesuffix(".0").rstrip(".") for items in lists for item in items}
    is_marked = "mask" in name.lower() or bool(words & {"true", "false"})
    repeats = any(len(set(items)) < len(items) for items in lists)
    if words <= {"0", "1", "true", "false"} and (is_marked or repeats):
        digits = ("".join("01"[on[0] in "1tT"] for on in mask) for mask in lists)
        lists = [[MASK + mask] * ("1" in mask) for mask in digits]
    return {name: np.array(["|".join(items) for items in lists], dtype=object)[codes]}
