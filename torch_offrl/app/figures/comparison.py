"""The figures of any sweep: learners side by side, with a panel per problem."""

import itertools
import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_offrl.analysis.results import in_reading_order
from torch_offrl.app.figures.style import NAIVE, PALETTE, REFERENCE, band, panels

MAX_PANELS = 12
MAX_LINES = 12
_LEARNER_STYLES = {"tabular": ("-", "s"), "linear": ("-", "o"), "neural": ("--", "^")}


def comparison_figures(summary: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    problems = [in_reading_order(rows) for _, rows in summary.groupby("problem", sort=False)]
    for name, column in (("comparison", "mean"), ("overestimation", "overestimation")):
        # There is nothing to draw if every fit diverged, or if a learner gives no estimate.
        drawn = [rows for rows in problems if rows[column].notna().any()]
        for page, start in enumerate(range(0, len(drawn), MAX_PANELS), 1):
            suffix = f"_{page}" if page > 1 else ""
            yield name + suffix, _figure(drawn[start : start + MAX_PANELS], column)


def _figure(problems: list[pd.DataFrame], column: str) -> Figure:
    most_methods = max(rows["method"].nunique() for rows in problems)
    as_lines = [rows["size"].nunique() > 1 and most_methods <= MAX_LINES for rows in problems]
    height = 3.0 if all(as_lines) else max(3.0, 1.2 + 0.2 * most_methods)
    figure, axes = panels(len(problems), 3 if all(as_lines) else 2, min(height, 30))
    if not all(as_lines):
        figure.set_figwidth(1.4 * figure.get_figwidth())
    styles = _styles(in_reading_order(pd.concat(problems).assign(size=0)))
    for panel, rows, has_lines in zip(axes, problems, as_lines, strict=True):
        name = rows["metric"].iloc[0].replace("_", " ") if column == "mean" else "estimate - value"
        draw = _draw_lines if has_lines else _draw_dots
        draw(panel, rows, column, name, styles)
        panel.set_title(textwrap.fill(rows["problem"].iloc[0], 44), parse_math=False)
    labeled = {
        label: handle
        for panel in axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if labeled:
        fitting = int(figure.get_figwidth() * 13 / (8 + max(map(len, labeled))))
        figure.legend(
            labeled.values(),
            labeled,
            loc="outside lower center",
            ncols=max(1, fitting),
            handlelength=3,
        )
    return figure


def _styles(summary: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """The color tells the penalty, and the line the learner."""
    cycle, colors, styles = itertools.cycle(PALETTE[1:]), {"naive": NAIVE}, {}
    for row in summary.drop_duplicates("method").to_dict("records"):
        penalty = row["method"].partition(" ")[2]
        if penalty not in colors:
            colors[penalty] = next(cycle)
        line, marker = _LEARNER_STYLES.get(row["learner"], (":", "D"))
        styles[row["method"]] = {"color": colors[penalty], "linestyle": line, "marker": marker}
    return styles


def _cloning(rows: pd.DataFrame, column: str) -> "pd.Series[float] | None":
    if column != "mean" or rows["task"].iloc[0] != "control":
        return None
    # From the row with the most seeds, since rows of different jobs must not be averaged.
    fullest = rows.sort_values(["size", "seeds"]).groupby("size").last()
    return fullest["optimal_value"] - fullest["cloning_value"]


def _draw_lines(
    axes: Axes, rows: pd.DataFrame, column: str, name: str, styles: dict[str, dict[str, Any]]
) -> None:
    for method, cells in rows.groupby("method", sort=False):
        band(axes, cells, "size", column, label=method, **styles[str(method)])
    if (cloning := _cloning(rows, column)) is not None:
        axes.plot(cloning, color=REFERENCE, linestyle=":", label="cloning")
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set(xscale="log", xlabel="dataset size", ylabel=name)
    axes.tick_params(which="minor", labelbottom=False)
    sizes = sorted(rows["size"].unique())
    if len(sizes) <= 5:
        axes.set_xticks(sizes, [f"{size:g}" for size in sizes])


def _draw_dots(
    axes: Axes, rows: pd.DataFrame, column: str, name: str, styles: dict[str, dict[str, Any]]
) -> None:
    rows = rows[rows["size"] == rows["size"].max()]
    for place, row in enumerate(rows.to_dict("records")):
        style: dict[str, Any] = styles[row["method"]] | {"linestyle": "none"}
        axes.errorbar(row[column], place, xerr=abs(row[f"{column}_high"] - row[column]), **style)
    if (cloning := _cloning(rows, column)) is not None:
        axes.axvline(cloning.iloc[0], color=REFERENCE, linestyle=":", label="cloning")
    axes.axvline(0, color="black", linewidth=0.5)
    axes.set_yticks(range(len(rows)), [textwrap.fill(m, 40) for m in rows["method"]])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{name} at size {rows['size'].iloc[0]:g}")
