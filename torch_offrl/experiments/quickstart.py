"""A network that is pessimistic by either width, against a naive one.

There are too few logs for standard errors, so each claim must hold on every one of them.
"""

import textwrap
from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence, JobOutput, NotMeasuredError
from torch_offrl.analysis.inference import exceeds
from torch_offrl.analysis.results import (
    group_ids,
    in_reading_order,
    learner_names,
    logger_scores,
    problem_columns,
)
from torch_offrl.experiments import Experiment
from torch_offrl.figures.comparison import method_styles
from torch_offrl.figures.maps import add_scale, draw_marked_map, map_figures, one_fit
from torch_offrl.figures.style import REFERENCE, Drawn, panels

SWEEP = "pendulum"
WIDTHS = ("elliptical", "ensemble")
CLEARLY = 0.05  # of the way from uniform to optimal play


class Quickstart(Experiment):
    def figures(self, evidence: Evidence) -> Iterator[Drawn]:
        yield from super().figures(evidence)
        yield from map_figures(evidence.jobs)


experiment = Quickstart("Does pessimism help a network whose log seldom tries a poor action?")


def _by_seed(evidence: Evidence, penalty: str) -> pd.DataFrame:
    return evidence[SWEEP].rows(penalty=penalty).set_index("seed")


def _span(values: "pd.Series[float]") -> str:
    return f"{values.min():z.2f} to {values.max():z.2f}"


@experiment.claim(
    "The naive network overvalues the actions it picks",
    f"on every log, by over {CLEARLY:.0%} of the gap between uniform and optimal play",
    Broken.ORACLE,
)
def overvalues(evidence: Evidence) -> Measured:
    rows = _by_seed(evidence, "none")
    shares = rows["spurious"] / (rows["optimal_value"] - rows["uniform_value"])
    return Measured(
        f"by {_span(rows['spurious'])}", {"share of the gap": [exceeds(x, CLEARLY) for x in shares]}
    )


@experiment.claim(
    "Each width is larger where the network's exact Bellman error is larger",
    "a rank correlation above 0 on every log",
    Broken.INVERTED,
)
def tracks(evidence: Evidence) -> Measured:
    ranks = {name: _by_seed(evidence, name)["width_rank"] for name in WIDTHS}
    return Measured(
        "; ".join(f"{name} {_span(own)}" for name, own in ranks.items()),
        {f"{name} rank": [exceeds(x, 0) for x in own] for name, own in ranks.items()},
    )


@experiment.claim(
    "Subtracting either width gives a better policy",
    f"on every log, a score over {CLEARLY} above the naive network's",
    "penalty.beta=0",
)
def helps(evidence: Evidence) -> Measured:
    naive = _by_seed(evidence, "none")["score"]
    gains = {name: _by_seed(evidence, name)["score"] - naive for name in WIDTHS}
    return Measured(
        "; ".join(f"{name} gains {_span(own)}" for name, own in gains.items()),
        {f"{name} gain": [exceeds(x, CLEARLY) for x in own] for name, own in gains.items()},
    )


@experiment.figure(
    "Top: each learner's exact score on each log, the states that the first log visits, and the "
    "best action in every state. Below: the action that each learner takes after seeing only "
    "that log. What counts most is the action in the states that the log visits."
)
def draw(evidence: Evidence) -> Figure:
    runs, jobs = _runs(evidence.jobs), evidence.jobs
    fits = {
        row["method"]: one_fit(jobs[row["job"]].maps, row["index"])
        for row in runs.drop_duplicates("method").to_dict("records")
        if jobs[row["job"]].maps
    }
    figure, (scores, *maps) = panels(3 + len(fits) if fits else 1, height=2.7, width=10)
    _draw_scores(scores, runs)
    for panel, name in zip(maps, ("counts", "best_action"), strict=False):
        add_scale(draw_marked_map(panel, name, next(iter(fits.values()))), panel)
    for panel, (name, fit) in zip(maps[2:], fits.items(), strict=True):
        draw_marked_map(panel, "action", fit)
        panel.set_title(textwrap.fill(f"action of {name}", 40), parse_math=False)
    return figure


def _runs(jobs: Sequence[JobOutput]) -> pd.DataFrame:
    """The scored rows of the first problem at its largest size, with `job`, `index` and `method`.

    `index` is the place of the row's beta among its job's.
    """
    tables = [
        job.results.assign(job=place, index=job.results["beta"].factorize()[0])
        for place, job in enumerate(jobs)
    ]
    rows = pd.concat(tables, ignore_index=True)
    rows = rows.assign(method=learner_names(rows))
    rows = rows[(rows["task"] == "control") & rows.reindex(columns=["score"])["score"].notna()]
    if rows.empty:
        raise NotMeasuredError("no policy has a score")
    rows = rows[group_ids(rows, problem_columns(rows)) == 0]
    rows = rows[rows["size"] == rows["size"].max()]
    return in_reading_order(rows.drop_duplicates(["method", "seed"]))


def _draw_scores(axes: Axes, runs: pd.DataFrame) -> None:
    styles = method_styles(runs)
    for place, (name, style) in enumerate(reversed(styles.items())):
        scores = runs.loc[runs["method"] == name, "score"]
        axes.barh(place, scores.mean(), height=0.35, color=style["color"], alpha=0.35)
        axes.plot(scores, [place] * len(scores), "o", color=style["color"])
        label = f"{name}: {scores.mean():z.2f}"
        look = {"transform": axes.get_yaxis_transform(), "backgroundcolor": "white"}
        axes.text(0.03, place + 0.32, label, look, parse_math=False, zorder=1.5)
    axes.axvline(logger_scores(runs).mean(), color=REFERENCE, linestyle=":", zorder=1)
    axes.axvline(1, color="black", linestyle="--", linewidth=0.8, zorder=1)
    axes.set(yticks=[], ylim=(-0.4, len(styles) - 0.3), title="exact score")
    axes.set_xlabel("0: uniform play, dotted: the logger, 1: optimal")
