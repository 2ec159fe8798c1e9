"""Whether a learner stays above a logger that is already good.

Laroche, Trichelair and Tachet des Combes (arXiv 1712.06924) report that on random MDPs, SPIBB
beats the naive learner in safety and in mean performance too.
"""

import functools
from collections.abc import Callable

import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Measured
from torch_offrl.analysis.evidence import Evidence, NotMeasuredError
from torch_offrl.analysis.inference import Mean
from torch_offrl.analysis.results import rescaled
from torch_offrl.analysis.statistics import cvar_column, summarize, worst_share
from torch_offrl.experiments import Experiment
from torch_offrl.figures.comparison import scale_x
from torch_offrl.figures.style import (
    GREEN,
    NAIVE,
    PESSIMISTIC,
    REFERENCE,
    THEORY,
    band,
    panels,
)
from torch_offrl.randomness import Floats, stream

experiment = Experiment(
    "Which learners can be trusted not to do worse than a good logger?", by_score=True
)
LEVEL = 0.01
REPLICATES = 400
LEARNERS = {
    "naive": ("naive", NAIVE),
    "spibb": ("relaxed SPIBB", GREEN),
    "cloning": ("the logger's likeliest action", REFERENCE),
    "default": ("the default", PESSIMISTIC),
}
LEVELS = (0.1, LEVEL)


def improvements(evidence: Evidence, sweep: str) -> pd.DataFrame:
    """A row per size and a column per seed, with the logger at 0 and the optimum at 1."""
    rows = evidence[sweep].rows("size")
    rows = rows.assign(improvement=rescaled(rows, "behavior_value"))
    return rows.pivot(index="size", columns="seed", values="improvement")


def mean(runs: Floats) -> Floats:
    means: Floats = runs.mean(-1)
    return means


def cvar(runs: Floats) -> Floats:
    if runs.shape[-1] * LEVEL < 1:
        raise NotMeasuredError(f"a {LEVEL:.0%} CVaR needs at least {1 / LEVEL:.0f} seeds")
    return worst_share(runs, LEVEL)


def _beats_naive(evidence: Evidence, sweep: str, statistic: Callable[[Floats], Floats]) -> Measured:
    """Standard errors come from resampling the MDPs, with both learners and all sizes together."""
    tables = improvements(evidence, sweep).align(improvements(evidence, "naive"), join="inner")
    if tables[0].empty:
        raise NotMeasuredError("the two learners have no size and seed in common")
    own, naive = (table.to_numpy() for table in tables)
    draws = stream("safe improvement").integers(own.shape[1], size=(REPLICATES, own.shape[1]))
    leads = statistic(own) - statistic(naive)
    resampled = statistic(own[:, draws]) - statistic(naive[:, draws])
    each = map(Mean, leads, resampled.std(-1, ddof=1))
    found = zip(tables[0].index, statistic(own), statistic(naive), strict=True)
    return Measured(
        "; ".join(f"{size:,} episodes: {a:z.2f} against {b:z.2f}" for size, a, b in found),
        {
            "lead, averaged over sizes": Mean(leads.mean(), resampled.mean(0).std(ddof=1)).above(0),
            "lead at one size": [lead.at_least(0) for lead in each],
        },
    )


def _add(sweep: str, name: str, control: str) -> None:
    for statistic, words in ((mean, "mean"), (cvar, f"{LEVEL:.0%} CVaR")):
        experiment.claim(
            f"{name} beats the naive learner in the {words}",
            "ahead on average over the sizes, and behind at none",
            control,
        )(functools.partial(_beats_naive, sweep=sweep, statistic=statistic))


_add("spibb", "Relaxed SPIBB", "learner=tabular,spibb learner.min_count=0")  # it trusts every pair
_add("default", "The default learner", "learner=tabular penalty.beta=0")


@experiment.figure(
    "Each run is on a new random MDP. The logger is at 0 and optimal play at 1, so under the "
    "dashed line a learner has done harm. The mean has its 95% interval. A CVaR is the mean of "
    "that worst share of the runs, which is what safety is about. The tables have more learners."
)
def draw(evidence: Evidence) -> Figure:
    seeds = min(evidence[sweep].rows("size")["seed"].nunique() for sweep in LEARNERS)
    levels = [level for level in LEVELS if seeds * level >= 1]
    figure, axes = panels(1 + len(levels), height=3.3)
    means, *tails = axes
    for sweep, (name, color) in LEARNERS.items():
        cells = summarize(evidence[sweep].rows("size"), LEVELS).sort_values("size")
        band(means, cells, "size", "improvement", color=color, label=name)
        for panel, level in zip(tails, levels, strict=True):
            panel.plot(cells["size"], cells[cvar_column("improvement", level)], "o-", color=color)
    for panel, title in zip(
        axes, ["Mean", *(f"{level:.0%} CVaR" for level in levels)], strict=True
    ):
        panel.axhline(0, **THEORY)
        scale_x(panel, cells["size"])
        panel.set(title=title, xlabel="episodes", ylabel="improvement on the logger")
    figure.legend(loc="outside lower center", ncols=3)
    return figure
