"""Open any source of a log as a `RawTable`. Each format is one module behind `Format`."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa

from torch_offrl.archives import decoding
from torch_offrl.errors import InputError
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats import hdf5, json_lines, minari, npz, parquet, text
from torch_offrl.logs.formats.base import Format, from_arrays
from torch_offrl.logs.formats.nested import flattened
from torch_offrl.logs.names import field_name
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.schema import Schema


@runtime_checkable
class MinariDataset(Protocol):
    def iterate_episodes(self) -> Any: ...


TableSource = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | MinariDataset
# The first that matches reads the file.
FORMATS: tuple[Format, ...] = (minari, parquet, hdf5, npz, json_lines, text)


def open_table(
    source: TableSource, columns: Columns, schema: Schema | None = None, keep_gaps: bool = False
) -> RawTable:
    """A flat table with a row for each step.

    Args:
        schema: A policy's, if the table holds states for it.
        keep_gaps: Whether to keep a text file's blank rows, other than those at its end.
    """
    if schema:
        learned = [column.name for column in schema.state]
        fields = [field for field in map(field_name, learned) if field and not field.isdecimal()]
        columns = columns.updated({"state": [*columns.given("state"), *learned, *fields]})
    if isinstance(source, pd.DataFrame):
        raw = RawTable(_without_arrow_cells(source), "the table")
    elif isinstance(source, Mapping):
        raw = from_arrays(source, "the arrays", columns)
    elif isinstance(source, MinariDataset):
        raw = minari.from_dataset(source, "the Minari dataset", columns)
    elif isinstance(source, str | os.PathLike):
        raw = _from_file(Path(source).expanduser(), columns)
    else:
        raise InputError(
            f"a log is a path, a DataFrame, a dict of arrays or a MinariDataset, not "
            f"{type(source).__name__}"
        )
    raw = _without_blank_rows(raw, keep_gaps) if raw.unit == "line" else _without_index(raw)
    if len(raw) == 0:
        raise InputError(f"{raw.source} has no rows")
    if columns.decimal:
        raw = dataclasses.replace(raw, decimal={"point": ".", "comma": ","}[columns.decimal])
    is_wide = len(schema.state) + len(schema.identifiers) > 1 if schema else None
    return flattened(raw, columns, is_wide)


def _from_file(path: Path, columns: Columns) -> RawTable:
    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(16)
        if not start:
            raise InputError(f"{path} is empty")
    elif not (path.is_dir() or minari.matches(path, start)):
        reason = "is a pipe or a device; save it as a file" if path.exists() else "no such file"
        raise InputError(f"{path}: {reason}")
    chosen = next((kind for kind in FORMATS if kind.matches(path, start)), None)
    if chosen is None:
        raise InputError(f"{path} is a folder with no Parquet files, JSON lines or Minari dataset")
    with decoding(path):
        return chosen.read(path, columns)


def _without_arrow_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Arrow's lists, structs and maps as Python's."""
    table = table.copy(deep=False)
    for place, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and pa.types.is_nested(dtype.pyarrow_dtype):
            cells = pa.table({"cells": table.iloc[:, place].array})["cells"]
            table.isetitem(place, cells.to_pandas(maps_as_pydicts="lossy").to_numpy())
    return table


def _without_index(raw: RawTable) -> RawTable:
    """Rows counted from 0, with a named index as columns, and text for every name."""
    table = raw.table
    if raw.unit == "row":
        named = [name for name in table.index.names if name and name not in table]
        table = (table.reset_index(named) if named else table).reset_index(drop=True)
    names = [".".join(filter(None, map(str, n))) if isinstance(n, tuple) else str(n) for n in table]
    return dataclasses.replace(raw, table=table.set_axis(names, axis=1))


def _without_blank_rows(raw: RawTable, keep_gaps: bool) -> RawTable:
    if any(dtype.kind == "i" for dtype in raw.table.dtypes):  # such a column has no gap
        return raw
    blank = np.arange(len(raw))
    for _, cells in raw.table.items():
        rest = cells if len(blank) == len(cells) else cells.iloc[blank]
        is_text = isinstance(cells.dtype, pd.StringDtype)
        blank = blank[(rest.str.isspace() | (rest == "") if is_text else rest.isna()).to_numpy()]
    is_blank = np.zeros(len(raw), dtype=bool)
    is_blank[blank] = True
    if keep_gaps:
        is_blank = np.logical_and.accumulate(is_blank[::-1])[::-1]
    return raw.select(~is_blank) if is_blank.any() else raw
