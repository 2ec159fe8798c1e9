"""What a file format must provide, and what several formats share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import listed, natural_order
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.names import resembled
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.memory import require_bytes

# Peak memory while a log is read, beyond the file's own bytes; measured on logs of 10^7 rows.
BYTES_PER_ROW = 150
BYTES_PER_CELL = 8


class Format(Protocol):
    """A module with these two functions. Add it to `FORMATS`."""

    def matches(self, path: Path, start: bytes) -> bool:
        """Whether `path` is of this format. `start` is its first bytes, or empty for a folder."""

    def read(self, path: Path, columns: Columns) -> RawTable:
        """The table as stored. Cells may be lists or dicts, and any exception is reported."""


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    """In natural order, without the hidden files and markers that Spark and others leave."""
    found = (path for path in folder.rglob("*") if set(suffixes) & set(path.suffixes))
    visible = (p for p in found if not any(n[0] in "._" for n in p.relative_to(folder).parts))
    return sorted((path for path in visible if path.is_file()), key=natural_order)


def require_room_for(path: Path, per_byte: float) -> None:
    """Refuse text that would not fit in memory. It is measured as it unpacks, and not kept."""
    size = 0
    with pa.input_stream(path) as stream:
        is_plain = stream.seekable()
        while piece := stream.size() - size if is_plain else len(stream.read(2**20)):
            size += piece
            require_bytes(per_byte * size, f"{path} expands to over {size / 1e6:,.0f} MB, which")


def from_arrays(arrays: Mapping[str, Any], source: str, columns: Columns) -> RawTable:
    """Arrays that play no part in a log are not even read, so they may hold anything."""
    wanted = [name for name in arrays if columns.roles_of(name)]
    read: dict[str, Any] = {}
    for name in wanted:
        read |= _leaves(str(name), arrays[name], source)
    lengths = {name: len(array) for name, array in read.items()}
    if len(set(lengths.values())) > 1:
        each = {length: f"{name} {length}" for name, length in lengths.items()}
        raise InputError(f"{source}: the lengths disagree: {listed(each.values())}")
    spread: dict[str, Any] = {}
    for name, array in read.items():
        roles = columns.roles_of(name)
        if roles & {"reward", "cost"} and array.size != len(array):
            raise InputError(
                f"{source}: {name} has the shape {list(array.shape)}, where a step has one "
                f"number; put the episodes or environments one after another"
            )
        is_set = "available" in roles and array.ndim > 1
        spread |= {name: list(array)} if is_set else spread_array(name, array)
    rows = range(max(lengths.values(), default=1))
    unread: dict[str, Any] = {str(name): False for name in arrays if name not in wanted}
    for name in filter(resembled, set(arrays) - set(wanted)):  # the user will be asked about it
        if not isinstance(arrays[name], Mapping) and np.size(arrays[name]) == len(rows):
            unread[str(name)] = np.ravel(arrays[name])
    return RawTable(pd.DataFrame(unread | spread, rows, copy=False), source)


def spread_array(name: str, array: Any) -> dict[str, Any]:
    """Columns `name_0`, `name_1`, ... for an array with several values in each row."""
    width = int(np.prod(array.shape[1:]))
    flat = array.reshape(len(array), width)
    return {name: flat[:, 0]} if width == 1 else {f"{name}_{i}": flat[:, i] for i in range(width)}


def _leaves(name: str, values: Any, source: str) -> dict[str, Any]:
    """Plain arrays, from one that may be a dict of arrays or have named fields."""
    fields = getattr(getattr(values, "dtype", None), "names", None)
    if fields or isinstance(values, Mapping):
        parts = (_leaves(f"{name}.{key}", values[key], source) for key in fields or values)
        return {key: array for part in parts for key, array in part.items()}
    if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
        return {name: pd.Series(values, dtype=object).to_numpy()}  # taken apart like any cell
    array = np.atleast_1d(values)
    if array.dtype.kind == "f" and isinstance(values, list):  # NumPy would round large integers
        array = np.array(values, dtype=object) if np.abs(array).max(initial=0) > 2**53 else array
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8")
    if array.dtype.kind in "cV":
        raise InputError(f"{source}: {name} holds {array.dtype} values, not real numbers or text")
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False)}
