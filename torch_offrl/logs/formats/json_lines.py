"""JSON lines, with a step or a batch of steps on each line; a folder of them; or plain JSON."""

import io
import json
from collections import ChainMap
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from torch_offrl.errors import InputError
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats.base import files_under, require_room_for
from torch_offrl.logs.raw_table import RawTable

_SUFFIXES = (".jsonl", ".ndjson", ".json")
_BYTES_PER_BYTE = 15  # as Python objects


def matches(path: Path, start: bytes) -> bool:
    if path.is_dir():
        return bool(files_under(path, *_SUFFIXES))
    return start.startswith(b'{"') or bool(set(_SUFFIXES) & set(map(str.lower, path.suffixes[-2:])))


def read(path: Path, columns: Columns) -> RawTable:
    records: list[Any] = []
    places: list[Any] = []
    for file in files_under(path, *_SUFFIXES) if path.is_dir() else [path]:
        require_room_for(file, _BYTES_PER_BYTE)
        unit, found = _values(file)
        for number, value in found.items():
            record = _record(value, columns)
            if not isinstance(record, dict):
                reason = "not an object with a key for each column"
                raise InputError(f"{file}, {unit} {number}: {reason}")
            if "policy_batches" in record:
                reason = "holds the steps of several policies; write each to a file of its own"
                raise InputError(f"{file}, {unit} {number}: {reason}")
            records.append(record)
        places += [f"{number} of {file.name}" for number in found] if path.is_dir() else found
    # As objects, since pandas would turn integers into floats where a line lacks the key.
    return RawTable(pd.DataFrame(records, pd.Index(places), dtype=object), str(path), unit)


def _values(file: Path) -> tuple[str, dict[int, Any]]:
    """What the file's values are counted in, and each by its number."""
    with io.TextIOWrapper(pa.input_stream(file), encoding="utf-8-sig") as stream:
        text = stream.read()
    try:
        whole = json.loads(text)
        return (
            ("record", dict(enumerate(whole))) if isinstance(whole, list) else ("line", {1: whole})
        )
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":  # which is what JSON lines are
            raise InputError(f"{file}, line {error.lineno}: not JSON: {error.msg}") from None
    found: dict[int, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            found |= {number: json.loads(line)} if line.strip() else {}
        except json.JSONDecodeError as error:
            raise InputError(f"{file}, line {number}: not JSON: {error.msg}") from None
    return "line", found


def _record(value: Any, columns: Columns) -> Any:
    """A step, or a batch with a list for each column, from the other ways to write a batch."""
    if _are_steps(value):
        return {key: [step.get(key) for step in value] for key in ChainMap(*value)}
    if not isinstance(value, dict) or not value:
        return value
    if len(policies := value.get("policy_batches") or {}) == 1:  # RLlib's MultiAgentBatch
        return next(iter(policies.values()))
    if value.keys() >= {"columns", "data"}:  # pandas' orient="split"
        return dict(zip(value["columns"], map(list, zip(*value["data"], strict=True)), strict=True))
    if all(isinstance(cells, dict) for cells in value.values()) and _acts(value, columns):
        return pd.DataFrame(value, dtype=object).to_dict("list")  # its orient="columns"
    for key, steps in value.items():
        if _are_steps(steps) and _acts(steps[0], columns) and not _acts(value, columns):
            return {k: v for k, v in value.items() if k != key} | dict(_record(steps, columns))
    return value


def _acts(record: dict[str, Any], columns: Columns) -> bool:
    return any("action" in columns.roles_of(name) for name in record)


def _are_steps(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)
