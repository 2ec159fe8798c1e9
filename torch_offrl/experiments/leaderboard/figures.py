"""Performance profiles, and each family's entrants case by case."""

import itertools
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_offrl.analysis.names import DISPLAY_NAMES, in_words
from torch_offrl.experiments.leaderboard.rows import NAME
from torch_offrl.experiments.leaderboard.standings import LOGGER, Contest, Family, interval
from torch_offrl.experiments.leaderboard.tables import Board
from torch_offrl.figures.style import PALETTE, PESSIMISTIC, REFERENCE, Drawn, panels

PROFILES_CAPTION = (
    "Performance profiles at the default settings: the share of runs that score above each "
    "threshold, where all cases weigh the same. A curve that lies above another is better at every "
    "threshold. The bands of the default and of new entrants are 95% bootstrap intervals."
)
FAMILY_CAPTION = (
    "{}. Left: each entrant's interquartile mean score with its 95% interval. Hollow points were "
    "tuned on the true score, which no offline learner can do. Right: its mean score on each case "
    "and size, at its defaults. Blue is better than the logger, and red is worse."
)
THRESHOLDS = 241


def profiles_figure(board: Board) -> Drawn:
    count = len(board.families)
    width = 2 + max(2.7 * min(count, 3), 4)
    figure, axes = panels(count, height=2.5 if count > 3 else 3.2, width=width)
    entrants = dict.fromkeys(e for family in board.families for e in family.defaults.table.index)
    looks = _looks(list(entrants))
    for own, family in zip(axes, board.families, strict=True):
        _draw_profiles(own, family.defaults, looks)
        own.set_title(textwrap.fill(in_words(family.name), 35))
    lines = {str(line.get_label()): line for own in axes for line in own.lines}
    order = [entrant for entrant in looks if entrant in lines]
    names = [textwrap.shorten(board.name(entrant), 35) for entrant in order]
    legend = figure.legend(
        [lines[e] for e in order], names, loc="outside right upper", handlelength=3
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.supylabel("share of runs above the threshold", size="medium")
    return Drawn(f"{NAME}_profiles", figure, PROFILES_CAPTION)


def _looks(entrants: list[str]) -> dict[str, dict[str, Any]]:
    """The default and a user's entrants stand out."""
    leading = [e for e in entrants if e == "default" or e not in (*DISPLAY_NAMES, LOGGER)]
    others = sorted(set(entrants) - {*leading, LOGGER})
    colors = itertools.cycle(["black", "#8B0000", "#4B0082", "#006400"])
    thin = itertools.cycle(itertools.product(["-", "--", "-."], PALETTE))
    looks: dict[str, dict[str, Any]] = {
        entrant: {"color": color, "linewidth": 2, "zorder": 3}
        for entrant, color in zip(sorted(leading), colors, strict=False)
    }
    for entrant, (dashes, color) in zip(others, thin, strict=False):
        looks[entrant] = {"color": color, "linestyle": dashes, "linewidth": 1}
    return looks | {LOGGER: {"color": REFERENCE, "linestyle": ":", "linewidth": 1.5}}


def _draw_profiles(axes: Axes, contest: Contest, looks: dict[str, dict[str, Any]]) -> None:
    scores = contest.runs["score"]
    ends = np.clip(scores.quantile(0.02), -1, 0) - 0.02, np.clip(scores.max(), 1, 1.5) + 0.02
    thresholds = np.linspace(*ends, THRESHOLDS)
    for entrant, runs, weights in contest.weighted():
        if contest.table.loc[entrant, "complete"]:
            shares = weights @ (runs["score"].to_numpy()[:, None] > thresholds)
            look = looks[entrant]
            axes.plot(thresholds, shares[0], label=entrant, **look)
            if "zorder" in look:
                band = interval(shares)
                axes.fill_between(thresholds, *band, color=look["color"], alpha=0.12, linewidth=0)
    axes.set(xlabel="score threshold", xlim=ends, ylim=(0, 1.02))


def family_figure(board: Board, family: Family) -> Drawn:
    table = family.defaults.table
    scores = family.defaults.cases.pivot(index="entrant", columns=["case", "size"], values="score")
    scores = scores.reindex(table.index)
    width, height = 0.36 * scores.shape[1], 1.9 + 0.24 * len(scores)
    figure = Figure(figsize=(4.6 + width, height), layout="constrained")
    means, cells = figure.subplots(1, 2, sharey=True, width_ratios=[2, width])
    _draw_cases(cells, scores)
    _draw_means(means, table, 0, None)
    _draw_means(
        means, family.hindsight.table.query("settings > 1").reindex(table.index), 0.3, "white"
    )
    names = [textwrap.shorten(board.name(entrant), 45) for entrant in table.index]
    means.set_yticks(range(len(names)), names, parse_math=False)
    means.axvline(1, color="black", linewidth=0.5, linestyle="--")
    means.set(xlabel="interquartile mean")
    means.grid(color="#eeeeee")
    name = "_".join([NAME, *family.name.replace(",", "").split()])
    return Drawn(name, figure, FAMILY_CAPTION.format(in_words(family.name).capitalize()))


def _draw_means(axes: Axes, table: pd.DataFrame, offset: float, face: str | None) -> None:
    for place, (entrant, row) in enumerate(table.iterrows()):
        color, y = REFERENCE if entrant == LOGGER else PESSIMISTIC, place + offset
        axes.hlines(y, row["interquartile_mean_low"], row["interquartile_mean_high"], color)
        axes.plot(row["interquartile_mean"], y, "o", color=color, markerfacecolor=face or color)


def _draw_cases(axes: Axes, scores: pd.DataFrame) -> None:
    gains = scores.to_numpy() - scores.loc[[LOGGER]].to_numpy()
    axes.imshow(gains.clip(-1, 1), cmap="RdBu", vmin=-1.6, vmax=1.6, aspect="auto")
    for (row, column), score in np.ndenumerate(scores):
        text = "n/a" if np.isnan(score) else f"{score:z.{2 if score > -1 else 1}f}"
        axes.text(column, row, text, ha="center", va="center", fontsize=7, in_layout=False)
    labels = [f"{in_words(column[0])}, {column[1]:,}" for column in scores.columns]
    axes.set_xticks(range(len(labels)), labels, parse_math=False, size=8, rotation=50, ha="right")
    axes.tick_params(left=False)
