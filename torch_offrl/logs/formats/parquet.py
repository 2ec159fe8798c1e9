"""Parquet: one file, or a folder of them that may be partitioned by columns."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import TEXT
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats.base import BYTES_PER_CELL, BYTES_PER_ROW, files_under
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.memory import require_bytes

_SUFFIXES = (".parquet", ".pq")
# With a gap in it, a column of integers would otherwise turn into floats, and large ids merge.
_EXACT = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_EXACT |= dict.fromkeys((pa.string(), pa.large_string()), TEXT)


def matches(path: Path, start: bytes) -> bool:
    if path.is_dir():
        return bool(files_under(path, *_SUFFIXES))
    return start.startswith(b"PAR1\x15") or path.suffix.lower() in _SUFFIXES


def read(path: Path, columns: Columns) -> RawTable:
    import pyarrow.dataset  # slow to load

    files = files_under(path, *_SUFFIXES) if path.is_dir() else [path]
    keys = [part.partition("=")[0] for part in files[0].relative_to(path).parts if "=" in part]
    as_text = pa.schema([(key, pa.string()) for key in keys])
    dataset = pyarrow.dataset.dataset(
        [str(file.absolute()) for file in files],
        partitioning=pyarrow.dataset.partitioning(as_text, flavor="hive"),
        partition_base_dir=str(path.absolute()),
    )
    if dataset.schema.names == ["item"] and "binary" in str(dataset.schema.types[0]):
        raise InputError(
            f"{path} holds RLlib's packed episodes; have it write columns, with "
            f"output_write_episodes=False and output_compress_columns=[]"
        )
    parts = list(dataset.get_fragments())
    groups = [part.metadata.row_group(i) for part in parts for i in range(part.num_row_groups)]
    values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
    rows = sum(group.num_rows for group in groups)
    require_bytes(BYTES_PER_ROW * rows + BYTES_PER_CELL * values, f"{path}, unpacked,")
    # A column that is empty in one file, or whole there, has another type than in the rest.
    stored = pa.unify_schemas([p.physical_schema for p in parts], promote_options="permissive")
    schema = pa.schema(
        [*stored, *(f for f in as_text if f.name not in stored.names)], stored.metadata
    )
    table = dataset.replace_schema(schema).to_table(use_threads=False)
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    table.validate(full=True)
    frame = table.to_pandas(types_mapper=_EXACT.get, maps_as_pydicts="lossy", split_blocks=True)
    is_ordered = all(columns.roles_of(key) & {"episode", "environment", "unit"} for key in keys)
    return RawTable(frame, str(path), has_row_order=is_ordered)
