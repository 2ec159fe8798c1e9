"""Performance profiles, and each family's entrants case by case."""

import itertools
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from torch_offrl.analysis.names import DISPLAY_NAMES, in_words
from torch_offrl.experiments.leaderboard.rows import NAME
from torch_offrl.experiments.leaderboard.standings import LOGGER, Contest, Family
from torch_offrl.experiments.leaderboard.tables import Board
from torch_offrl.figures.style import (
    GREEN,
    NAIVE,
    ORANGE,
    PESSIMISTIC,
    PINK,
    REFERENCE,
    SKY,
    Drawn,
    panels,
)

PROFILES_CAPTION = (
    "Performance profiles at the default settings: the share of runs that score above each "
    "threshold, where all cases weigh the same, so higher is better. Each panel names the default, "
    "the naive learner, the three best baselines and any new entrant. The others are light gray. "
    "Bands are 95% intervals, for the default, the best baseline and new entrants."
)
FAMILY_CAPTION = (
    "{}. Left: each entrant's interquartile mean score with its 95% interval. Hollow points were "
    "tuned on the true score, which no offline learner can do. Right: its mean score on each case "
    "and size, at its defaults. Blue is better than the logger, and red is worse."
)
THRESHOLDS = 241
NAMED_BASELINES = 3
# A built-in entrant has one color in every panel and report.
_BASELINE_COLORS = {
    **{"cql": GREEN, "iql": ORANGE, "bcq": PINK, "cloning": SKY, "one_step": "#882255"},
    **{"spibb": "#999933", "dqn": "#332288", "model_based": "#661100"},
    **{"td3_bc": GREEN, "rebrac": PINK, "sac_n": "#882255"},  # which never meet those above
}
Looks = dict[str, dict[str, Any]]


def profiles_figure(board: Board) -> Drawn:
    count = len(board.families)
    figure, axes = panels(count, height=3.2 if count > 3 else 4)
    entrants = {entrant for family in board.families for entrant in family.defaults.table.index}
    new = sorted(entrants - {*DISPLAY_NAMES, LOGGER})
    dashes = itertools.cycle(["-", "--", "-.", (0, (1, 1))])
    new_looks = {entrant: {"color": "black", "linestyle": next(dashes)} for entrant in new}
    for own, family in zip(axes, board.families, strict=True):
        lines = _draw_profiles(own, family.defaults, new_looks)
        own.set_title(textwrap.fill(in_words(family.name), 35))
        names = [textwrap.shorten(board.name(entrant), 35) for entrant in lines]
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.24)}
        legend = own.legend(lines.values(), names, ncols=2, columnspacing=1, fontsize=7, **below)
        for text in legend.get_texts():
            text.set_parse_math(False)
    figure.supylabel("share of runs above the threshold", size="medium")
    return Drawn(f"{NAME}_profiles", figure, PROFILES_CAPTION)


def _draw_profiles(axes: Axes, contest: Contest, new_looks: Looks) -> dict[str, Line2D]:
    """Returns the lines to be named, best first."""
    ranked = list(contest.table.query("complete").index)
    baselines = [entrant for entrant in ranked if entrant in _BASELINE_COLORS][:NAMED_BASELINES]
    looks: Looks = {
        "default": {"color": PESSIMISTIC},
        "naive": {"color": NAIVE, "linestyle": "--"},
        LOGGER: {"color": REFERENCE, "linestyle": ":"},
        **{entrant: {"color": _BASELINE_COLORS[entrant]} for entrant in baselines},
        **new_looks,
    }
    unnamed = {"color": "#cccccc", "linewidth": 0.8, "zorder": 1}
    scores, lines = contest.runs["score"], {}
    ends = np.clip(scores.quantile(0.02), -1, 0) - 0.02, np.clip(scores.max(), 1, 1.5) + 0.02
    thresholds = np.linspace(*ends, THRESHOLDS)
    for entrant, runs, bootstrap in contest.resampled():
        if entrant in ranked:
            shares = bootstrap.weights @ (runs["score"].to_numpy()[:, None] > thresholds)
            look = looks.get(entrant, unnamed)
            (lines[entrant],) = axes.plot(thresholds, shares[0], label=entrant, **look)
            if entrant in ("default", *baselines[:1], *new_looks):
                band = bootstrap.interval(shares)
                axes.fill_between(thresholds, *band, color=look["color"], alpha=0.1, linewidth=0)
    axes.set(xlabel="score threshold", xlim=ends, ylim=(0, 1.02))
    return {entrant: lines[entrant] for entrant in ranked if entrant in looks}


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
    cells.set_title("mean score", size="medium")
    if family.is_tuned:
        faces = {"at defaults": PESSIMISTIC, "tuned in hindsight": "white"}
        dots = [Line2D([], [], marker="o", color=PESSIMISTIC, mfc=face) for face in faces.values()]
        means.legend(dots, faces, loc="lower center", bbox_to_anchor=(0.4, 1), ncols=2)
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
