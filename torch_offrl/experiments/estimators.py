"""The error, coverage and width of each estimator of a policy's value."""

import itertools

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from torch_offrl.analysis.claims import Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import Mean, not_rarer_than
from torch_offrl.analysis.statistics import covers
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import PALETTE, REFERENCE, THEORY, nest_coinciding_lines, panels

experiment = Experiment(
    "How far off is each estimator of a policy's value, and does its interval hold?"
)
METHODS = ("fitted_q", "importance_sampling", "doubly_robust", "marginalized")
# What each sweep varies: its column, and its name on an axis.
SWEEPS = {
    "horizon": ("instance.horizon", "horizon"),
    "overlap": ("behavior.epsilon", "the logger's exploration"),
    "size": ("size", "episodes, cut off and discounted"),
    "vectors": ("size", "decisions, in vector states"),
}
MEASURES = {
    "root_mean_squared_error": "root mean squared error",
    "coverage": "share held",
    "width": "median width",
}
FILTERED = "data.keep_best=0.2 data.known_behavior=false"


def along(evidence: Evidence, sweep: str, method: str) -> list[pd.DataFrame]:
    return evidence[sweep].along(SWEEPS[sweep][0], learner__method=method)


@experiment.claim(
    "With short episodes that try everything, every estimator is unbiased",
    "estimate - value is 0",
    FILTERED,
)
def all_are_unbiased(evidence: Evidence) -> Measured:
    biases = {name: Mean.of(along(evidence, "horizon", name)[0]["error"]) for name in METHODS}
    return Measured(
        "; ".join(f"{name} {bias}" for name, bias in biases.items()),
        {"bias": [bias.near(0) for bias in biases.values()]},
    )


@experiment.claim(
    "The interval of the verdict's estimator holds the true value",
    "on 95% of datasets, or more, at every horizon, overlap and size",
    FILTERED,
)
def the_interval_holds(evidence: Evidence) -> Measured:
    held = {
        sweep: [covers(rows) > 0 for rows in along(evidence, sweep, "marginalized")]
        for sweep in SWEEPS
    }
    return Measured(
        "; ".join(f"{sweep} {pd.concat(cells).mean():.0%}" for sweep, cells in held.items()),
        {"share held": [not_rarer_than(own, 0.95) for cells in held.values() for own in cells]},
    )


@experiment.claim(
    "Weights that multiply along an episode fail on long ones, and marginalized weights do not",
    "importance sampling has over twice the absolute error",
    "target=behavior",
)
def long_episodes_need_marginal_weights(evidence: Evidence) -> Measured:
    multiplied, marginal = (
        along(evidence, "horizon", name)[-1].set_index("seed")["error"].abs()
        for name in ("importance_sampling", "marginalized")
    )
    return Measured(
        f"absolute errors of {Mean.of(multiplied)} and {Mean.of(marginal)}",
        {"excess": Mean.of((multiplied - 2 * marginal).dropna()).above(0)},
    )


@experiment.claim(
    "On vectors a fitted Q is biased, and its weighted residuals remove most of that",
    "fitted_q puts the optimal policy's value too low, and marginalized by under a fifth as much",
    "target=behavior",
)
def residuals_correct_fitted_values(evidence: Evidence) -> Measured:
    direct, corrected = (
        Mean.of(-along(evidence, "vectors", name)[0]["error"])
        for name in ("fitted_q", "marginalized")
    )
    return Measured(
        f"too low by {direct} and by {corrected}",
        {"shortfall": direct.above(0), "left": corrected.below(direct.value / 5)},
    )


@experiment.figure(
    "From the top: the error of each estimator, how often its 95% interval held the true value, "
    "and that interval's width. A network's fitted Q has no interval."
)
def draw(evidence: Evidence) -> Figure:
    figure, axes = panels(len(MEASURES) * len(SWEEPS), len(SWEEPS), height=2, width=10)
    places = itertools.product(MEASURES.items(), SWEEPS.items())
    for panel, ((measure, name), (sweep, (axis, label))) in zip(axes, places, strict=True):
        for method, color in zip(METHODS, PALETTE, strict=False):
            cells = evidence[sweep].cells(axis, learner__method=method).sort_values(axis)
            panel.plot(cells[axis], cells[measure], "o-", color=color, label=method)
        if measure == "coverage":
            panel.axhline(0.95, **THEORY)
            panel.set_ylim(min(panel.get_ylim()[0], 0.7), 1.02)
        elif sweep == "vectors" and measure != "width":
            squares = evidence["network"].rows(axis).set_index(axis)["error"] ** 2
            panel.plot(squares.groupby(axis).mean() ** 0.5, "s-", color=REFERENCE, label="network")
        scale = "linear" if measure == "coverage" else "log"
        panel.set(xscale="log", yscale=scale, xlabel=label * (measure == "width"))
        panel.set_ylabel(name * (sweep == "horizon"))
        panel.set_xticks(cells[axis], [f"{x:g}" for x in cells[axis]])
        if measure != "coverage":
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            panel.yaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
        nest_coinciding_lines(panel)
    lines, names = axes[len(SWEEPS) - 1].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside upper center", ncols=len(names))
    return figure
