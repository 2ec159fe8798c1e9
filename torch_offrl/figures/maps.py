"""Heat maps of a fit on a grid. Their scales come from the instance, so all its fits share them."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, CenteredNorm, Colormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.textpath import TextPath
from matplotlib.ticker import MaxNLocator

from torch_offrl.analysis.evidence import JobOutput
from torch_offrl.analysis.results import (
    group_ids,
    in_reading_order,
    learner_names,
    problem_columns,
    problem_names,
)
from torch_offrl.figures.style import Drawn
from torch_offrl.randomness import Floats

Maps = dict[str, Floats]
TITLES = {
    "counts": "logged visits",
    "action": "chosen action",
    "q_error": "learned Q minus true Q",
    "penalty": "penalty",
    "bellman_error": "true Bellman error",
    "width": "width",
    "value_error": "learned value minus true value",
    "best_action": "best action",
    "true_value": "true value",
}
# Each column's map, and its stand-in for stored jobs that hold neither errors nor widths.
COLUMNS = (("counts",), ("bellman_error", "q_error"), ("width", "penalty"), ("action",))
MAX_MARKED_SIDE = 20  # on finer grids only the color can show the action
MAX_FITS, MAX_FIGURES = 6, 4
CAPTION = (
    "The first seed at the largest size, with a row for each learner: the data, the size of the "
    "learner's exact Bellman error, its width, and its action. Error and width are means over the "
    "actions, on one color scale. A good width is dark wherever the error is, and pale where the "
    "data is. The top row is the truth. Digits are actions, and gray states are terminal."
)


def one_fit(maps: Maps, index: int) -> Maps:
    """A job's stored maps for one of its betas, with those that follow from them."""
    fit = {name: table[index] if table.ndim == 3 else table for name, table in maps.items()}
    if "value" in fit:
        fit["q_error"] = fit["value_error"] + fit["regret"]
        fit.setdefault("true_value", fit["value"] - fit["value_error"])
    return fit


def has_map(fit: Maps, name: str) -> bool:
    return name in fit and (name not in ("penalty", "width") or bool((fit[name] > 0).any()))


def draw_map(axes: Axes, name: str, fit: Maps, extent: float | None = None) -> AxesImage:
    """`extent` is the end of the scale for errors and penalties; by default, the values' range."""
    truths = fit["true_value"][np.isfinite(fit["true_value"])]
    spread = np.ptp(truths) if len(truths) else 0
    colors, norm = _scale(name, fit, extent or spread or np.abs(truths).max(initial=0) or 1)
    cells = fit[name]
    if isinstance(norm, LogNorm):  # which would paint zero and infinity as if they were terminal
        cells = cells.clip(1e-300, 1e300)
    look: dict[str, Any] = {"norm": norm, "interpolation": "nearest"}
    look["cmap"] = colors.with_extremes(bad="#999999")
    if "axis_limits" in fit:
        limits: Any = fit["axis_limits"].ravel()
        image = axes.imshow(cells.T, origin="lower", extent=limits, aspect="auto", **look)
        for axis, label in zip((axes.xaxis, axes.yaxis), fit["axis_names"], strict=True):
            axis.set_label_text(str(label), parse_math=False)
            axis.set_major_locator(MaxNLocator(3))
    else:
        image = axes.imshow(cells, **look)
        axes.set(xticks=[], yticks=[])
    axes.set_title(TITLES[name])
    axes.spines[:].set_visible(True)
    return image


def _scale(name: str, fit: Maps, extent: float) -> tuple[Colormap, Normalize]:
    match name:
        case "counts":
            most = max(2, np.nan_to_num(fit[name]).max())
            return colormaps["Greens"].with_extremes(under="white"), LogNorm(most**-0.5, most)
        case "penalty" | "bellman_error" | "width":
            return colormaps["Purples"].with_extremes(under="white"), LogNorm(extent / 1e3, extent)
        case "action" | "best_action":
            actions = int(fit.get("actions", max(4, np.nan_to_num(fit["action"]).max() + 1)))
            colors = colormaps["Spectral"].resampled(actions)
            return colors, BoundaryNorm(np.arange(actions + 1) - 0.5, actions)
        case "true_value":
            return colormaps["viridis"], Normalize()
    return colormaps["RdBu_r"], CenteredNorm(halfrange=extent)


def draw_marked_map(axes: Axes, name: str, fit: Maps) -> AxesImage:
    """With the chosen action's number in each cell, where the cells are large enough."""
    image = draw_map(axes, name, fit)
    chosen = fit[name if name == "best_action" else "action"]
    if name not in ("action", "best_action", "q_error") or "axis_limits" in fit:
        return image
    if (side := max(chosen.shape)) <= MAX_MARKED_SIDE:
        is_dark = image.to_rgba(image.get_array())[..., :3].mean(-1) < 0.45  # type: ignore[arg-type]
        for action in np.unique(chosen[np.isfinite(chosen)]):
            rows, columns = np.nonzero(chosen == action)
            digit = TextPath((-3, -3.6), f"{action:.0f}", size=10)
            colors = np.where(is_dark[rows, columns], "white", "black")
            axes.scatter(columns, rows, min(60, (65 / side) ** 2), colors, marker=digit, lw=0)
    return image


def add_scale(image: AxesImage, beside: Axes) -> None:
    ticks = MaxNLocator(integer=True) if isinstance(image.norm, BoundaryNorm) else None
    extend = "both" if isinstance(image.norm, CenteredNorm) else "neither"
    place = beside.inset_axes((1.04, 0, 0.05, 1))
    beside.figure.colorbar(image, place, ticks=ticks, extend=extend).minorticks_off()


def map_figures(jobs: Sequence[JobOutput]) -> Iterator[Drawn]:
    """A figure for each problem on a grid, of the fits that saw the same log."""
    rows, fits = [], []
    for job in jobs:  # one without maps still has a say in what the learners are called
        largest = job.results[job.results["size"] == job.results["size"].max()]
        rows.append(largest.drop_duplicates("beta"))
        fits += [one_fit(job.maps, index) for index in range(len(rows[-1]))]
    if not any(fits):
        return
    table = pd.concat(rows, ignore_index=True)
    table = table.assign(problem=problem_names(table), method=learner_names(table))
    table = in_reading_order(table[list(map(bool, fits))])
    logs = table.groupby(group_ids(table.sort_index(), [*problem_columns(table), "size", "seed"]))
    for number, (_, shown) in zip(range(1, MAX_FIGURES + 1), logs, strict=False):
        shown, caption = shown.drop_duplicates("method"), CAPTION
        if len(shown) > MAX_FITS or logs.ngroups > MAX_FIGURES:
            caption += " TensorBoard has the maps that are not shown."
        names = shown["method"][:MAX_FITS]
        figure = _figure({method: fits[i] for i, method in zip(names.index, names, strict=True)})
        first = shown.iloc[0]
        figure.suptitle(f"{first['problem']}, size {first['size']:g}", parse_math=False)
        yield Drawn("maps" + (f"_{number}" if number > 1 else ""), figure, caption)


def _figure(fits: dict[str, Maps]) -> Figure:
    # Margins are set by hand, since an automatic layout of so many panels takes seconds.
    height = 0.5 + 2.2 * (len(fits) + 1)
    margins = {"left": 0.1, "right": 0.94, "bottom": 0.45 / height, "top": 1 - 0.65 / height}
    figure = Figure(figsize=(11, height))
    grid = figure.subplots(len(fits) + 1, 4, gridspec_kw=margins | {"wspace": 0.55, "hspace": 0.5})
    truth = max(fits.values(), key=lambda fit: "best_action" in fit)
    known = (("true_value",), (), (), ("best_action",))
    rows = {"the truth": (truth, known)} | {name: (fit, COLUMNS) for name, fit in fits.items()}
    scaled = set()
    for panels, (label, (fit, columns)) in zip(grid, rows.items(), strict=True):
        for panel, names in zip(panels, columns, strict=True):
            name = next((name for name in names if has_map(fit, name)), None)
            if name is None:
                panel.set_axis_off()
                continue
            image = draw_marked_map(panel, name, fit)
            if name not in scaled:
                add_scale(image, panel)
            scaled.add(name)
            if panel is not panels[0]:  # the label would run into its neighbor's scale
                panel.set_ylabel("")
        look = {"rotation": 90, "ha": "center", "va": "center", "weight": "bold"}
        middle = panels[0].get_position().intervaly.mean()
        figure.text(0.02, middle, textwrap.fill(label, 26), look, parse_math=False)
    return figure
