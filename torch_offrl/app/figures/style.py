"""The look that all figures share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from torch_offrl.analysis.inference import Mean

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
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "savefig.dpi": 150,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}


def panels(count: int, columns: int = 3, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(3.7 * columns, 5.5), height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def band(axes: Axes, cells: pd.DataFrame, x: str, y: str = "mean", **style: Any) -> None:
    """Column `y` of summary rows against `x`, with its 95% interval."""
    cells = cells.sort_values(x)
    style.setdefault("marker", "o")
    (line,) = axes.plot(cells[x], cells[y], **style)
    low, high = cells[f"{y}_low"], cells[f"{y}_high"]
    low = low.clip(lower=0) if y == "mean" else low
    axes.fill_between(cells[x], low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def points(axes: Axes, x: ArrayLike, means: Sequence[Mean], **style: Any) -> None:
    """Measurements with bars of two standard errors."""
    values, errors = [mean.value for mean in means], [2 * mean.error for mean in means]
    style = {"marker": "o", "linestyle": "none", **style}
    axes.errorbar(x, values, errors, **style)


def from_logs(means: Iterable[Mean]) -> list[Mean]:
    return [Mean(math.exp(mean.value), math.exp(mean.value) * mean.error) for mean in means]
