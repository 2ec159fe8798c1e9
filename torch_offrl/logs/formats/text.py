"""Delimited text: CSV, TSV, and what NumPy's `savetxt` writes."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import NUMBER, TEXT, as_text, decimal_marks
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats.base import BYTES_PER_CELL, BYTES_PER_ROW, require_room_for
from torch_offrl.logs.names import ENDINGS
from torch_offrl.logs.raw_table import RawTable

_DELIMITERS = ",;\t| "
# Their spelling means nothing, so the parser may turn them into numbers. A state 007 is not 7.
_QUANTITIES = {"reward", "cost", "propensity", "weight", *ENDINGS}
_NOT_TEXT = (
    "is not UTF-8 text; save it as CSV UTF-8, JSON lines, Parquet, HDF5 or .npz, under a name "
    "that ends as that format's does (.csv.gz if it is compressed). Pickles are never loaded"
)


def matches(path: Path, start: bytes) -> bool:
    return not path.is_dir()


def read(path: Path, columns: Columns) -> RawTable:
    """Blank rows are kept, since a list of states must not lose its place."""
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as stream:
            head = stream.read(2**20)
    except UnicodeDecodeError:
        raise InputError(f"{path} {_NOT_TEXT}") from None
    lines = head.split("\n")
    above, names, delimiter = _header(path, lines[:50], columns)
    per_line = BYTES_PER_ROW + BYTES_PER_CELL * len(names)
    require_room_for(path, 1 + per_line * len(lines) / len(head))
    decimal = "" if columns.decimal else _decimal_mark(path, lines[above : above + 1000], delimiter)
    keys = [str(place) for place in range(len(names))]  # since names may repeat
    roles = [columns.roles_of(name) or {"none"} for name in names]
    are_plain = [own <= _QUANTITIES and delimiter == "," and not columns.decimal for own in roles]
    uneven: list[Any] = []

    def skip(row: Any) -> str:
        uneven.append(row)
        is_footer = row.text.startswith("#") and lines[max(above - 1, 0)].startswith("#")
        return "skip" if is_footer or not row.text.strip(f" \t{delimiter}") else "error"

    def parsed(as_text: Iterable[str]) -> pd.DataFrame:
        uneven.clear()
        blocks = pyarrow.csv.open_csv(
            _single_spaced(path) if delimiter == " " else path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**22, skip_rows=above, column_names=keys
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(as_text, pa.large_string()), null_values=[""]
            ),
        )
        with blocks:
            return _compact(blocks).set_axis(names, axis=1)

    try:
        try:
            frame = parsed(np.compress(np.invert(are_plain), keys))
        except pa.ArrowInvalid:  # a later block may not fit the types that the first one showed
            frame = parsed(keys)
    except pa.ArrowInvalid as error:
        if "columns, got" not in str(error) or not uneven:
            raise
        named = f"the header on line {above}" if above else "columns.header"
        what = f"{uneven[-1].actual_columns} cells, but {named} has {len(names)}"
        raise InputError(f"{path}, line {uneven[-1].number}: {what}") from None
    numbers = pd.RangeIndex(above + 1, above + 1 + len(frame) + len(uneven))
    frame.index = numbers.delete([row.number - above - 1 for row in uneven])
    raw = RawTable(frame, str(path), "line", decimal)
    _allow_for_line_breaks(raw, delimiter)
    return raw


def _compact(blocks: Any) -> pd.DataFrame:
    """Plain whole numbers are stored as such. Their text is larger, and slower to compare."""
    columns: list[list[Any]] = [[] for _ in blocks.schema]
    are_whole = [field.type in (pa.large_string(), pa.int64()) for field in blocks.schema]
    for block in blocks:
        for place, cells in enumerate(block.columns):
            if are_whole[place] and (whole := _as_whole(cells)) is not None:
                cells = whole
            elif are_whole[place]:
                are_whole[place] = False
                columns[place] = [earlier.cast(cells.type) for earlier in columns[place]]
            columns[place].append(cells)
    fields = zip(are_whole, blocks.schema, strict=True)
    kinds = [pa.int32() if is_whole else field.type for is_whole, field in fields]
    return pd.DataFrame(dict(enumerate(map(_joined, columns, kinds))), copy=False)


def _joined(pieces: list[Any], kind: Any) -> Any:
    """One column. Its `pieces` are given up, which frees their memory."""
    cells = pa.chunked_array(pieces, kind)
    pieces.clear()
    if kind in (pa.int32(), pa.float64()) and len(cells) and not cells.null_count:
        return np.concatenate(cells.chunks)
    return cells.to_pandas(types_mapper=dict.fromkeys((pa.string(), pa.large_string()), TEXT).get)


def _as_whole(cells: Any) -> Any:
    """Small integers, if they print as these very cells; else None."""
    try:
        cells.slice(0, 100).cast(pa.int32())  # a failure takes longer than a success
        whole = cells.cast(pa.int32())
    except pa.ArrowInvalid:
        return None
    if cells.type != pa.large_string():
        return whole
    # Any other spelling, such as 007 or -0, is longer than the usual one, or has the x of 0x1F.
    _, offsets, text = cells.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]]
    numbers = whole.to_numpy()
    length, sizes = len(numbers) + np.count_nonzero(numbers < 0), abs(numbers.astype(np.int64))
    for digits in range(1, len(str(sizes.max(initial=0)))):
        length += np.count_nonzero(sizes >= 10**digits)
    is_decimal = np.frombuffer(text, np.uint8)[start:end].max(initial=0) <= ord("9")
    is_same = is_decimal and length == end - start
    return pa.array(numbers.copy()) if is_same else None  # NumPy's memory is used again later


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    found = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in found]


def _header(path: Path, lines: list[str], columns: Columns) -> tuple[int, list[str], str]:
    """The number of the line that names the most parts of a log, its names, and the delimiter."""
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    if not filled:
        raise InputError(f"{path} is empty")

    def fit(header: tuple[int, list[str], str]) -> tuple[int, int, bool, int]:
        number, names, delimiter = header
        parts = set().union(*map(columns.roles_of, names[:200]))
        return len(parts), -number, delimiter != " ", len(names)

    def below(number: int) -> str:
        return next((line for later, line in filled.items() if later > number), "")

    # `savetxt` writes "# " before the header. Spaces part names only if they part the cells too.
    readings = [
        (number, names, delimiter)
        for number, line in filled.items()
        for delimiter in _DELIMITERS
        for names in [_cells(re.sub(r"^#(?![,;\t|])", "", line), delimiter)]
        if delimiter != " " or line[0] == "#" or len(names) == len(_cells(below(number), " "))
    ]
    given = list(columns.given("header"))
    number, names, delimiter = (0, given, ",") if given else max(readings, key=fit)
    if all(re.fullmatch(NUMBER, word[:50]) for name in names for word in name.split()):
        example = "columns.header=[state,action,reward]"
        raise InputError(f"{path} has no header; name its columns in order, as in {example}")
    if not below(number):
        raise InputError(f"{path} has no rows under a header")
    if given or filled[number].startswith("#"):  # the rows need not be parted as the names are
        fitting = (
            d for d in delimiter + _DELIMITERS if len(_cells(below(number), d)) == len(names)
        )
        delimiter = next(fitting, delimiter)
    return number, names, delimiter


def _decimal_mark(path: Path, lines: list[str], delimiter: str) -> str:
    """A comma if the file's numbers have one as a rule, so that 1.250 is over a thousand."""
    if delimiter == ",":
        return ""
    text = as_text([cell for line in lines for cell in _cells(line, delimiter)])
    points, commas, unclear = decimal_marks(text)
    has_point = text.str.contains(".", regex=False).to_numpy()
    commas |= unclear & ~has_point & (delimiter == ";")
    if points.any() or not commas.any():
        return ""
    if commas.sum() < (unclear & has_point).sum():
        first, second = text[commas].iloc[0], text[unclear & has_point].iloc[0]
        raise InputError(
            f"{path} has both {first!r} and {second!r}, so the decimal mark is unclear; write "
            f"them alike, or set columns.decimal=point or comma"
        )
    return ","


def _single_spaced(path: Path) -> Any:
    """Columns that are lined up with runs of spaces."""
    with pa.input_stream(path) as stream:
        lines = stream.read().splitlines()
    return pa.BufferReader(b"\n".join(b" ".join(line.split()) for line in lines))


def _allow_for_line_breaks(raw: RawTable, delimiter: str) -> None:
    """Renumber the lines after cells that span several, and refuse one that swallowed rows."""
    table = raw.table
    whole_row = rf"\n([^\n]*{re.escape(delimiter)}){{{min(table.shape[1] - 1, 100)}}}"
    for _, cells in table.items():
        if cells.dtype == TEXT and cells.str.contains("\n", regex=False).any():
            breaks = cells.str.count("\n").to_numpy()
            table.index += np.cumsum(breaks) - breaks
            is_list = cells.str.fullmatch(r"(?s)\s*\w*[\[(][^\"]*[\])]\s*").to_numpy()
            if (swallows := (cells.str.count(whole_row).to_numpy() > 0) & ~is_list).any():
                raw.fail(
                    int(swallows.argmax()), "a quote is not closed, and takes in the rows below"
                )
