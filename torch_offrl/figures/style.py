"""The look that all figures share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from torch_offrl.analysis.inference import Mean
from torch_offrl.randomness import Floats

# Okabe and Ito's colors, which stay apart under color blindness.
NAIVE, PESSIMISTIC, GREEN, PINK, ORANGE, SKY = PALETTE = (
    "#D55E00",
    "#0072B2",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
REFERENCE = "#777777"
THEORY: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1.1}
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # or every drawing measures all labels to place the title
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "savefig.dpi": 150,
}


class Drawn(NamedTuple):
    """A figure, the name of its files, and what to see in it."""

    name: str
    figure: Figure
    caption: str


def panels(
    count: int, columns: int = 3, height: float = 3.0, width: float | None = None
) -> tuple[Figure, list[Axes]]:
    """`height` is that of a row, and `width` that of the whole figure, in inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width or max(3.7 * columns, 5.5), height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def band(axes: Axes, cells: pd.DataFrame, x: str, y: str = "mean", **style: Any) -> None:
    """Column `y` of summary rows against `x`, with its 95% interval."""
    cells = cells.sort_values(x)
    style.setdefault("marker", "o")
    (line,) = axes.plot(cells[x], cells[y], **style)
    low, high = cells[f"{y}_low"], cells[f"{y}_high"]
    low = low.clip(lower=0) if y == "mean" else low
    high = high.clip(upper=1) if y in ("score", "improvement") else high
    axes.fill_between(cells[x], low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def error_bars(axes: Axes, x: ArrayLike, means: Sequence[Mean], **style: Any) -> None:
    """Measurements with bars of two standard errors."""
    values, errors = [mean.value for mean in means], [2 * mean.error for mean in means]
    style = {"marker": "o", "linestyle": "none", **style}
    axes.errorbar(x, values, errors, **style)


def zero_line(axes: Axes) -> None:
    axes.axhline(0, color="black", linewidth=0.5)


def nest_coinciding_lines(axes: Axes) -> None:
    """Widen each line that later ones would hide, so that it shows around them."""
    axes.get_xlim()  # which settles the automatic limits
    to_unit_square = axes.transScale + axes.transLimits
    above: list[tuple[Floats, int]] = []
    for line in reversed(axes.lines):
        places = np.asarray(line.get_xydata(), dtype=float)
        is_measured = line.get_transform() is axes.transData and line.get_color() != THEORY["color"]
        if not is_measured or not 1 < len(places) <= 200:
            continue
        places = to_unit_square.transform(places)
        covering = [
            depth
            for others, depth in above
            if (np.abs(places[:, None] - others).max(-1) < 0.012).any(1).mean() > 0.5
        ]
        depth = min(max(covering, default=-1) + 1, 5)
        line.set_linewidth(line.get_linewidth() + 1.6 * depth)
        line.set_markersize(line.get_markersize() + 2.6 * depth)
        if line.get_linestyle() != ":" or line.get_marker() != "None":  # bare dots hide nothing
            above.append((places, depth))


def from_logs(means: Iterable[Mean]) -> list[Mean]:
    return [Mean(math.exp(mean.value), math.exp(mean.value) * mean.error) for mean in means]
