"""What the text in a cell means: a number, a flag, a date, a label or a gap."""

import functools
import itertools
import re
import warnings
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from torch_offrl.randomness import Floats, Ints

Flags = NDArray[np.bool_]
Text: TypeAlias = "pd.Series[str]"
# What pandas 3 calls "str". Before that, the name meant Python objects, with gaps spelled out.
TEXT: Any = (
    pd.api.types.pandas_dtype("string[pyarrow_numpy]")
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", np.nan)
)
NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
INTEGER = r"-?(0|[1-9][0-9]*)"
ISO_DATES = "ISO8601"
GAPS = ["", "nan", "#n/a", "<na>"]
INFINITIES = ["inf", "-inf", "+inf", "infinity", "-infinity"]
# Among words these are labels, but among numbers and dates they mark a gap.
GAPS_AMONG_NUMBERS = ["na", "n/a", "null", "none", "nat", "-", "?", ".", "\\n"]
MASK = "mask:"  # before the digits of a mask of available actions
FLAG_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_UNIT, _SPACES = "[$€£¥₹%]", " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_PRINTED_FLOAT = r"-?[0-9](\.[0-9]+)?e[+-][0-9]{2,3}"  # as C prints it; 12E3 may be a code
_ISO_DATE = r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([T ].*)?)?"
_DATE = r"(\w+,? )?(\d{1,4}[-/. ]+(\d\d?|[A-Za-z]{3,9})|[A-Za-z]{3,9}\.? \d\d?)[-/., ]+\d{1,4}\b.*"
_QUARTERS, _WEEKS, _DURATIONS = "quarters", "%G-W%V", "durations"
_PERIODS = {
    **dict.fromkeys(("%b %Y", "%B %Y"), r"[A-Za-z]{3,9} \d{4}"),
    _QUARTERS: r"\d{4}[- ]?Q[1-4]",
    _WEEKS: r"\d{4}-W\d\d",
    _DURATIONS: r"-?\d+ days?(,? \+?\d\d?:\d\d:[\d.]+)?",
}


@functools.lru_cache(maxsize=2**16, typed=True)
def normalized(name: Hashable) -> str:
    """`Next State`, `next-state` and `nextState` are all `next_state`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()
    return re.sub(r"[\W_]+", "_", words).strip("_") or str(name).strip()


def listed(names: Iterable[object], most: int = 10) -> str:
    """For a message, which must stay short whatever the table holds."""
    shown = [str(name)[:40] for name in itertools.islice(names, most + 1)]
    return ", ".join(shown[:most]) + ", ..." * (len(shown) > most)


def natural_order(name: object) -> list[tuple[int, str]]:
    """A sort key under which `part2` comes before `part10`."""
    pieces = re.findall(r"[0-9]+|[^0-9]+", str(name))
    return [(len(piece), piece) if piece.isdecimal() else (2**31, piece) for piece in pieces]


def places_in(known: Any, labels: Any) -> Ints:
    """Each label's place among the `known`, or -1."""
    places: Ints = pd.Index(known, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    return places


def are_integers(names: Any) -> bool:
    return bool(pd.Series(list(names), dtype=TEXT).str.fullmatch(INTEGER).all())


def as_text(cells: Any) -> Text:
    series = pd.Series(cells)
    if series.dtype == object:
        series = series.map(
            lambda c: c.decode(errors="backslashreplace") if isinstance(c, bytes) else c
        )
    return series.astype(TEXT).fillna("").str.strip()


def one_spelling(text: Text) -> Text:
    """3, 3.0 and 3.000e+00 are one label. 1.1 and 1.10, or 7 and 007, stay apart."""
    if not text.str.contains(r"[.,e]|^-0").any():
        return text
    if (printed := text.str.fullmatch(_PRINTED_FLOAT)).any():
        values = [float(cell) for cell in text[printed]]
        text = text.copy()
        text[printed] = np.array([f"{v:.0f}" if v.is_integer() else repr(v) for v in values])
    return text.str.replace(rf"^({INTEGER})[.,]0+$", r"\1", regex=True).replace("-0", "0")


def parse_numbers(text: Text, decimal: str) -> Floats:
    """With this decimal mark, and the other mark or a space between thousands; else NaN."""
    between = "[" + ".,".replace(decimal, "") + _SPACES + "]"
    grouped = rf"[+-]?[1-9][0-9]{{0,2}}({between}[0-9]{{3}})+([{decimal}][0-9]*)?"
    text = text.str.replace("\N{MINUS SIGN}", "-")
    text = text.mask(text.str.fullmatch(grouped), text.str.replace(between, "", regex=True))
    is_number = text.str.fullmatch(NUMBER.replace(r"\.", f"[{decimal}]"))
    numbers = text.str.replace(",", ".").where(is_number).astype("float64[pyarrow]")
    return np.asarray(numbers.to_numpy(dtype=float, na_value=np.nan), dtype=float)


def decimal_marks(text: Text) -> tuple[Flags, Flags, Flags]:
    """The numbers that need a decimal point, those that need a comma, and those like 1.250."""
    point, comma = parse_numbers(text, "."), parse_numbers(text, ",")
    by_point, by_comma = ~np.isnan(point), ~np.isnan(comma)
    return by_point & ~by_comma, by_comma & ~by_point, by_point & by_comma & (point != comma)


def without_unit(text: Text) -> tuple[Text, str]:
    """`$5.50` or `12 %` as a bare number, and the unit, if the column has just one."""
    units = text[text.str.contains(_UNIT)].str.extract(f"({_UNIT})")[0].unique()
    if len(units) != 1:
        return text, ""
    around = rf"^([+-]?){_UNIT}[{_SPACES}]?|[{_SPACES}]?{_UNIT}$"
    return text.str.replace(around, r"\1", regex=True), str(units[0])


def date_formats(text: Text) -> list[str]:
    """The formats that read the most cells, if that is over half: two if 01/02/2026 is unclear."""
    if text.str.fullmatch(_ISO_DATE).mean() > 0.5:
        candidates = [ISO_DATES]
    elif periods := [f for f, like in _PERIODS.items() if text.str.fullmatch(like).mean() > 0.5]:
        candidates = periods
    elif (like_dates := text.str.fullmatch(_DATE)).mean() > 0.5:
        with warnings.catch_warnings(action="ignore"):  # on a day above 12 in the first place
            guesses = {
                guess_datetime_format(cell, dayfirst=day_first)
                for cell in text[like_dates].iloc[:20]
                for day_first in (True, False)
            }
        # Nobody writes the year, the day and then the month, or the month first with points.
        candidates = sorted(g for g in guesses if g and not re.match(r"%Y.%d|%m\.", g))
    else:
        return []
    readings = {candidate: parse_dates(text, candidate) for candidate in candidates}
    counts = {candidate: np.isfinite(seconds).sum() for candidate, seconds in readings.items()}
    best = [c for c, count in counts.items() if count == max(counts.values()) > len(text) / 2]
    return list({readings[candidate].tobytes(): candidate for candidate in best}.values())


def parse_dates(text: Text, date_format: str) -> Floats:
    """Seconds since 1970 in UTC, or NaN. ISO dates are read whatever the format."""
    if date_format == _DURATIONS:
        spans = pd.to_timedelta(
            text.where(text.str.fullmatch(_PERIODS[_DURATIONS])), errors="coerce"
        )
        return np.array(spans.dt.total_seconds(), dtype=float)
    if date_format == _QUARTERS:  # a period stands for its first day
        for quarter, month in enumerate(("01", "04", "07", "10"), 1):
            text = text.str.replace(rf"[- ]?Q{quarter}$", f"-{month}", regex=True)
        date_format = ISO_DATES
    elif date_format == _WEEKS:
        text, date_format = text.str.replace(r"(W\d\d)$", r"\1-1", regex=True), f"{_WEEKS}-%u"
    is_iso = text.str.fullmatch(_ISO_DATE).to_numpy()
    seconds = np.full(len(text), np.nan)
    for rows, spelling in (
        (is_iso, ISO_DATES),
        (~is_iso & (date_format != ISO_DATES), date_format),
    ):
        times = pd.to_datetime(text[rows], format=spelling, utc=True, errors="coerce")
        seconds[rows] = (times.dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")) / (
            pd.Timedelta(seconds=1).as_unit("us")
        )
    return seconds


def fits_float32(values: Floats) -> bool:
    """Whether a column may be rounded to float32, so that its text and binary copies agree.

    It may if that loses next to nothing, or if the values are just how float32 numbers print.
    """
    values = values[np.isfinite(values)]
    if not len(values):
        return True
    if np.abs(values).max() > float(np.finfo(np.float32).max):
        return False
    error = np.abs(values.astype(np.float32) - values)
    if np.abs(values).max() <= 2**24 and error.max() <= 1e-5 * np.ptp(values):
        return True
    inexact = values[error > 0]
    if len(inexact) and len(np.unique(values.astype(np.float32))) < len(np.unique(values)):
        return False
    sample = np.unique(inexact)[:1000]
    return bool((sample.astype(np.float32).astype(str).astype(float) == sample).all())
