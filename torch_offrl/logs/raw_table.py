"""A user's table, with errors that name their place."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from torch_offrl.errors import InputError
from torch_offrl.logs import cells
from torch_offrl.logs.cells import Flags, Text
from torch_offrl.randomness import Floats, Ints

_LARGEST = float(np.finfo(np.float32).max)
_FLAG_LETTERS = {"t": "1", "y": "1", "f": "0", "n": "0"}


class Labels(NamedTuple):
    """Row i has the label `names[codes[i]]`."""

    codes: Ints
    names: NDArray[np.object_]


@dataclass(frozen=True, eq=False)
class RawTable:
    """Columns of text or of numbers. Text is interpreted once for each distinct cell.

    Attributes:
        source: What to call it in messages.
        unit: What the table's index counts, such as lines of a file.
        decimal: The decimal mark, if it is known. Otherwise each column must show its own.
        has_row_order: Whether the rows are in the order in which they were written.
    """

    table: pd.DataFrame
    source: str
    unit: str = "row"
    decimal: str = ""
    has_row_order: bool = True
    _distinct: dict[str, tuple[NDArray[Any], Text]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.table)

    def select(self, rows: Flags | Ints | slice) -> "RawTable":
        return dataclasses.replace(self, table=self.table.iloc[rows])

    def place(self, row: int) -> str:
        return f"{self.unit} {self.table.index[row]}"

    def counted(self, rows: Flags, what: str) -> str:
        return f"{rows.sum():,} {what} (the first at {self.place(int(rows.argmax()))})"

    def fail(self, row: int, reason: str) -> NoReturn:
        raise InputError(f"{self.source}, {self.place(row)}: {reason}")

    def refuse(self, wrong: Flags, column: str, reason: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            cell = cells.as_text(self.table[column].iloc[row : row + 1]).iloc[0][:60]
            self.fail(row, f"{column} {cell!r} {reason}" if cell else f"{column} is empty")

    def distinct(self, column: str) -> tuple[NDArray[Any], Text]:
        """Each row's place in a list of the column's cells, as typed. The list may repeat."""
        if column not in self._distinct:
            values = self.table[column]
            if values.dtype == object:  # 1 and True are equal there, and a list has no hash
                values = cells.as_text(values)
            codes, found = pd.factorize(values, use_na_sentinel=False)
            small = codes.astype(np.min_scalar_type(-len(found) - 1), copy=False)
            self._distinct[column] = small, cells.as_text(found)
        return self._distinct[column]

    def is_binary(self, column: str) -> bool:
        """Whether the source stores numbers here, and not text."""
        return self.table[column].dtype.kind in "biuf"

    def is_whole(self, column: str) -> bool:
        """Whether it stores integers here, with no gap."""
        dtype = self.table[column].dtype
        return isinstance(dtype, np.dtype) and dtype.kind in "iu"

    def blank(self, column: str, among_numbers: bool = False) -> Flags:
        """Which cells are gaps. `among_numbers`, words such as NA and None are too."""
        if self.is_binary(column):
            return np.array(self.table[column].isna(), dtype=bool)
        if among_numbers and (plain := self._plain_numbers(column)) is not None:
            return np.isnan(plain)
        codes, text = self.distinct(column)
        words = cells.GAPS + cells.GAPS_AMONG_NUMBERS * among_numbers
        is_blank: Flags = text.str.lower().isin(words).to_numpy()[codes]
        return is_blank

    def values(self, column: str, strict: bool = True) -> Floats:
        """NaN where a cell is not a number or a flag. If `strict`, unclear marks are refused."""
        if (plain := self._plain_numbers(column)) is not None:
            return plain
        codes, typed = self.distinct(column)
        text, unit = cells.without_unit(typed)
        words = text.str.lower().replace(cells.FLAG_WORDS)
        if strict:
            values = cells.parse_numbers(words, self.decimal or self._decimal_mark(column, text))
        else:
            values = np.fmin(
                *(cells.parse_numbers(words, mark) for mark in self.decimal * 2 or ".,")
            )
        parsed: Floats = np.where((text != typed) & (unit == "%"), values / 100, values)[codes]
        return parsed

    def _decimal_mark(self, column: str, text: Text) -> str:
        """1.250 is over a thousand only if a cell such as 1.250,5 shows thousands to be marked."""
        codes = self.distinct(column)[0]
        points, commas, unclear = cells.decimal_marks(text)
        mark, other = ",." if commas.any() else ".,"
        is_shown = (text[points | commas].str.count("[.,]") > 1).any()
        doubtful = unclear & text.str.contains(other, regex=False).to_numpy() & ~is_shown
        key = "write them alike, or set columns.decimal=point or comma"
        if commas.any() and (rival := points | doubtful).any():
            reason = f"has a decimal comma, and {text[rival].iloc[0]!r} has a point; {key}"
            self.refuse(commas[codes], column, reason)
        reason = "could be thousands or a decimal; set columns.decimal=point or comma"
        self.refuse(doubtful[codes], column, reason)
        return mark

    def numbers(
        self, column: str, needed: Flags | bool = True, gaps: bool = False, advice: str = ""
    ) -> Floats:
        """Finite numbers, and NaN for `gaps`. Rows that are not `needed` may hold anything."""
        values = self.values(column)
        if (wrong := ~(np.abs(values) <= _LARGEST)).any():
            excused = self.blank(column, among_numbers=True) if gaps else False
            reason = f"is not a finite number{advice}"
            self.refuse(wrong & needed & ~np.asarray(excused), column, reason)
            values = np.where(wrong, np.nan, values)
        return values

    def dates(self, column: str, date_format: str, needed: Flags | bool = True) -> Floats:
        """Seconds since 1970, and NaN for gaps."""
        codes, text = self.distinct(column)
        seconds: Floats = cells.parse_dates(text, date_format)[codes]
        wrong = np.isnan(seconds) & needed & ~self.blank(column, among_numbers=True)
        self.refuse(wrong, column, "is not a date like the others; write it as 2026-01-31")
        return seconds

    def date_format(self, column: str, *more: str) -> str | None:
        """How these columns write their dates, if they hold dates."""
        text = pd.concat([self.distinct(name)[1] for name in (column, *more)], ignore_index=True)
        text = text[~text.str.lower().isin(cells.GAPS + cells.GAPS_AMONG_NUMBERS)]
        formats = cells.date_formats(text)
        if len(formats) > 1:
            reason = "could have the day or the month first; write dates as 2026-01-31"
            self.refuse(~self.blank(column, among_numbers=True), column, reason)
        return next(iter(formats), None)

    def flags(self, column: str) -> Flags:
        codes, text = self.distinct(column)
        meaning = cells.one_spelling(text.str.lower()).replace(cells.FLAG_WORDS | _FLAG_LETTERS)
        if not (meaning == "0").any():  # only the true cells are marked
            meaning = meaning.replace("", "0")
        if not (is_flag := meaning.isin(["0", "1"]).to_numpy()).all():
            self.refuse(~is_flag[codes], column, "is not 0, 1, true or false")
        is_set: Flags = (meaning == "1").to_numpy().take(codes)
        return is_set

    def labels(self, column: str, needed: Flags | bool = True, as_typed: bool = False) -> Labels:
        """Text, with "" for a gap, which is refused on rows that are `needed`.

        Whole numbers get one spelling, so that 3 and 3.0 are one label, unless `as_typed`.
        """
        codes, text = self.distinct(column)
        if self.is_whole(column):
            return Labels(codes.astype(np.int64), text.to_numpy(dtype=object))
        text = text if as_typed else cells.one_spelling(text)
        if not (is_integer := text.str.fullmatch(cells.INTEGER)).all():
            lower = text.str.lower()
            missing = lower.isin(cells.GAPS + cells.INFINITIES)
            unknown = lower.isin(cells.GAPS_AMONG_NUMBERS[:3])
            if text[is_integer].nunique() > 1 and (is_integer | missing | unknown).all():
                missing |= unknown
            self.refuse(missing.to_numpy()[codes] & needed, column, "is missing")
            text = text.mask(missing, "").str.normalize("NFC")
        merged, names = pd.factorize(text)
        return Labels(merged[codes], names.to_numpy(dtype=object))

    def _plain_numbers(self, column: str) -> Floats | None:
        """The quick way, for a column in which every cell is empty or as a program prints it."""
        values = self.table[column]
        if self.is_binary(column):
            binary: Floats = values.to_numpy(dtype=float, na_value=np.nan)
            return binary
        if not isinstance(values.dtype, pd.StringDtype) or self.decimal == ",":
            return None
        text = pa.array(values)
        if pc.any(is_empty := pc.equal(text, "")).as_py():
            text = pc.if_else(is_empty, None, text)
        try:
            text.slice(0, 100).cast(pa.float64())  # a failure takes longer than a success
            parsed: Floats = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None
        return parsed
