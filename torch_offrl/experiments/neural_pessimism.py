"""Whether a network's widths are valid, and whether subtracting them gives a better policy."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Condition, Measured
from torch_offrl.analysis.evidence import Evidence, NotMeasuredError
from torch_offrl.analysis.inference import Mean, exceeds, never
from torch_offrl.analysis.results import differences, logger_scores
from torch_offrl.experiments import Experiment
from torch_offrl.experiments.minimax import worse_form
from torch_offrl.figures.style import GREEN, NAIVE, PESSIMISTIC, PINK, REFERENCE, THEORY, panels

experiment = Experiment("Are a network's widths valid, and do they help?", by_score=True)
WIDTHS, DEFAULT = ("elliptical", "ensemble"), "support"
BASELINES = ("cloning", "bcq", "cql", "iql", "one_step")
SWEEPS = {
    "generated": ("generated/expert", "generated/noisy", "generated/mixed"),
    "control": ("control/epsilon", "control/mixed"),
}
COLORS = {"naive": NAIVE, "elliptical": PESSIMISTIC, "ensemble": GREEN, DEFAULT: PINK}
AS_SUPPORT, AS_NAIVE = "penalty=support", "penalty=none"
FALL, HARMLESS, COVERED, SLACK, GOOD, FAR_BELOW, VERY_FAR_BELOW = 4, 0.03, 0.9, 5, 0.8, 0.1, 0.3


def runs(evidence: Evidence, family: str, entrant: str) -> pd.DataFrame:
    """An entrant's rows. A fit that diverged scores 0, since leaving it out would reward it."""
    parts = []
    for sweep in SWEEPS.get(family, (family,)):
        if not (own := [job.results for job in evidence[sweep].jobs if job.entrant == entrant]):
            raise NotMeasuredError(f"the sweep '{sweep}' has no rows of {entrant}")
        parts += own
    return pd.concat(parts, ignore_index=True).fillna({"score": 0})


def _scores(evidence: Evidence, entrant: str) -> "pd.Series[float]":
    """By generated problem, at the entrant's one setting with the best mean."""
    rows = runs(evidence, "generated", entrant)
    by_setting = rows.groupby(differences(rows, ["learner"]))
    best = max((own for _, own in by_setting), key=lambda own: own["score"].mean())
    return best.set_index("seed")["score"]


def _growth(evidence: Evidence, entrant: str, column: str) -> pd.DataFrame:
    """A row for each instance, and a column for each size."""
    return runs(evidence, "growth", entrant).pivot_table(column, "instance", "size")


def _clearly_positive(mean: Mean) -> Condition:
    return Condition(mean.value, "above", 0, 2 * mean.error)


@experiment.claim(
    "Each width vanishes as the log grows",
    f"its sum along the optimal policy falls {FALL}-fold on every instance",
    AS_SUPPORT,
)
def vanishes(evidence: Evidence) -> Measured:
    sums = {name: _growth(evidence, name, "optimal_width") for name in WIDTHS}
    falls = {name: own.iloc[:, 0] / own.iloc[:, -1] for name, own in sums.items()}
    return Measured(
        "; ".join(f"{name} {own.min():.1f} to {own.max():.1f}-fold" for name, own in falls.items()),
        {f"{name} fall": [exceeds(x, FALL) for x in own] for name, own in falls.items()},
    )


@experiment.claim(
    "With a long log, neither width costs anything",
    f"at the same beta, a score within {HARMLESS} of the naive one on every instance, or above it",
    AS_SUPPORT,
)
def harmless(evidence: Evidence) -> Measured:
    naive = _growth(evidence, "naive", "score").iloc[:, -1]
    gains = {name: _growth(evidence, name, "score").iloc[:, -1] - naive for name in WIDTHS}
    return Measured(
        "; ".join(f"{name} {own.min():+.3f} to {own.max():+.3f}" for name, own in gains.items()),
        {f"{name} gain": [exceeds(x, -HARMLESS) for x in own] for name, own in gains.items()},
    )


@experiment.claim(
    "Each width is larger where the exact Bellman error is larger",
    "over the control logs, a mean rank correlation above 0",
    Broken.BONUS,
)
def tracks(evidence: Evidence) -> Measured:
    ranks = {n: Mean.of(runs(evidence, "control", n)["width_rank"].fillna(0)) for n in WIDTHS}
    return Measured(
        "; ".join(f"{name} {mean}" for name, mean in ranks.items()),
        {f"{name} rank": _clearly_positive(mean) for name, mean in ranks.items()},
    )


@experiment.claim(
    "At a scale set from the log, each width covers the errors and is not much larger",
    f"over the control logs, a mean coverage of {COVERED:.0%} within two standard errors, "
    f"and a median width that is typically at most {SLACK} times the median error",
    AS_SUPPORT,
)
def covers(evidence: Evidence) -> Measured:
    words, conditions = [], {}
    for name in WIDTHS:
        rows = runs(evidence, "control", name)
        share, slack = Mean.of(rows["width_coverage"]), float(rows["width_ratio"].median())
        words.append(f"{name} covers {share}, at {slack:.1f} times the error")
        conditions[f"{name} coverage"] = Condition(
            share.value, "at least", COVERED, 2 * share.error
        )
        conditions[f"{name} slack"] = Condition(slack, "at most", SLACK, 0)
    return Measured("; ".join(words), conditions)


@experiment.claim(
    "Each width alone gives a good policy on problems that it was not tuned on",
    f"a mean score of {GOOD} or more, and two standard errors above the naive network's",
    AS_NAIVE,
)
def helps(evidence: Evidence) -> Measured:
    naive, words, conditions = _scores(evidence, "naive"), [], {}
    for name in WIDTHS:
        own = _scores(evidence, name)
        words.append(f"{name} {own.mean():.3f}, a gain of {(gain := Mean.of(own - naive))}")
        conditions[f"{name} score"] = Condition(own.mean(), "at least", GOOD, 0)
        conditions[f"{name} gain"] = _clearly_positive(gain)
    return Measured("; ".join(words), conditions)


@experiment.claim(
    "The default beats every baseline on those problems",
    "a higher mean score than the baseline's one best setting in hindsight",
    AS_NAIVE,
)
def beats_baselines(evidence: Evidence) -> Measured:
    own = _scores(evidence, DEFAULT)
    leads = {name: Mean.of(own - _scores(evidence, name)) for name in BASELINES}
    return Measured(
        f"{own.mean():.3f}, ahead of " + ", ".join(f"{n} by {lead}" for n, lead in leads.items()),
        {"lead": [exceeds(lead.value, 0) for lead in leads.values()]},
    )


@experiment.claim(
    "The default is safe on those problems",
    f"over {FAR_BELOW} below the better of the logger and cloning in at most one run of 50, "
    f"and never over {VERY_FAR_BELOW}",
    AS_NAIVE,
)
def is_safe(evidence: Evidence) -> Measured:
    rows = runs(evidence, "generated", DEFAULT).set_index("seed")
    shortfall = np.maximum(logger_scores(rows), _scores(evidence, "cloning")) - rows["score"]
    far = shortfall > FAR_BELOW
    return Measured(
        f"{far.sum()} of {len(far)} runs; the worst is {shortfall.max():.2f} below",
        {
            "share far below": Condition(far.mean(), "at most", 1 / 50, 0),
            "runs very far below": never(shortfall > VERY_FAR_BELOW),
        },
    )


@experiment.claim(
    "No penalty takes a network below the minimax floor",
    "on the worse form of the lower-bound instance",
    Broken.ORACLE,
)
def floor_holds(evidence: Evidence) -> Measured:
    points = {name: worse_form(runs(evidence, "lower_bound", name)) for name in COLORS}
    ratios = {name: mean / floor for name, (mean, floor) in points.items()}
    return Measured(
        "times the floor: " + "; ".join(f"{name} {ratio}" for name, ratio in ratios.items()),
        {"suboptimality over the floor": [ratio.at_least(1) for ratio in ratios.values()]},
    )


@experiment.figure(
    "Left: each learner's score on each generated problem, and its mean. A baseline has its best "
    "setting in hindsight. Middle: a width falls as the log grows, and the support penalty does "
    "not. Right: how well each ranks the exact Bellman errors of a control log."
)
def draw(evidence: Evidence) -> Figure:
    figure, (scores, growth, ranks) = panels(3, height=3.3)
    _draw_spread(scores, {name: _scores(evidence, name) for name in (*COLORS, *BASELINES)})
    scores.set(title="generated problems", xlabel="score", xlim=(-0.35, 1.05))
    for name in (*WIDTHS, DEFAULT):
        sums = _growth(evidence, name, "optimal_width")
        lines = growth.plot(sums.T / sums.iloc[:, 0], "o-", color=COLORS[name], linewidth=1)
        lines[0].set_label(name)
    sizes = sums.columns.to_numpy()
    growth.plot(sizes, np.sqrt(sizes[0] / sizes), label="1 / sqrt(n)", **THEORY)
    growth.set(xscale="log", yscale="log", xlabel="episodes", title="four instances")
    growth.set_ylabel("relative sum along the optimal policy")
    growth.legend()
    _draw_spread(ranks, {n: runs(evidence, "control", n)["width_rank"] for n in (*WIDTHS, DEFAULT)})
    ranks.set(title="control logs", xlabel="rank correlation with the error")
    return figure


def _draw_spread(axes: Axes, values: "dict[str, pd.Series[float]]") -> None:
    for place, (name, own) in enumerate(values.items()):
        color, jitter = COLORS.get(name, REFERENCE), np.linspace(-0.2, 0.2, len(own))
        axes.plot(own.clip(lower=-0.3), place + jitter, "o", color=color, alpha=0.5, markersize=3)
        axes.plot([own.mean()] * 2, [place - 0.35, place + 0.35], color="black")
    axes.set_yticks(
        range(len(values)), [f"{name} {own.mean():.2f}" for name, own in values.items()]
    )
    axes.invert_yaxis()
