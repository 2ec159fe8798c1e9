"""Values and actions go wrong off the logged corridor, and errors carry from step to step."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Condition, Measured
from torch_offrl.analysis.evidence import Evidence, NotMeasuredError
from torch_offrl.analysis.inference import ROUNDING, Mean, exceeds, never, paired
from torch_offrl.experiments import Experiment
from torch_offrl.figures.maps import add_scale, draw_map, one_fit
from torch_offrl.figures.style import GREEN, NAIVE, THEORY, panels
from torch_offrl.instances.gridworld import MOVES
from torch_offrl.randomness import Floats

experiment = Experiment(
    "What goes wrong away from the data, and which of it does a penalty repair?"
)
MODELS = ("linear", "kernel", "neural")
PENALTIES = ("none", "elliptical", "ensemble")
FITS = 0.05  # a twentieth of the cost of one step
ERROR_RANGE = 15


def _final(evidence: Evidence, model: str, penalty: str) -> pd.DataFrame:
    """Each traced seed's errors after the last backup."""
    trace = evidence[model].iterations(penalty=penalty)
    return trace.drop_duplicates("seed", keep="last")


def _naive_finals(evidence: Evidence) -> list[pd.DataFrame]:
    finals = [_final(evidence, model, "none") for model in MODELS]
    if not all("unlogged_q_bias" in final for final in finals):
        raise NotMeasuredError("these traces hold no signed errors; run again into a new folder")
    return finals


@experiment.claim(
    "Without a penalty, every model overestimates off the data, although it fits its log",
    "the mean of Q - Q* over pairs that were never logged is above 0; "
    f"the mean Bellman error on the log is within {FITS} of 0",
    Broken.PURE_NOISE,
    Broken.BIASED,
)
def overestimation(evidence: Evidence) -> Measured:
    """Errors keep their sign, so that noise cancels. The largest of them would grow with noise."""
    off, on = (
        [Mean.of(final[column]) for final in _naive_finals(evidence)]
        for column in ("unlogged_q_bias", "logged_bellman_bias")
    )
    return Measured(
        "; ".join(f"{model} {mean}" for model, mean in zip(MODELS, off, strict=True)),
        {
            "error off the data": [mean.above(0) for mean in off],
            "Bellman error on it": [
                c for mean in on for c in (mean.below(FITS), mean.above(-FITS))
            ],
        },
    )


@experiment.claim(
    "Wrong values lead to wrong actions",
    "the linear model errs in cells it never saw; the kernel and the network miss the goal",
    Broken.ORACLE,
)
def wrong_actions(evidence: Evidence) -> Measured:
    maps = evidence["linear"].job(penalty="none").maps
    if not maps:
        raise NotMeasuredError("no seed was traced")
    unseen = maps["counts"][0] == 0
    wrong = int((maps["regret"][0][unseen] > 1e-9).sum())
    kernel, neural = (
        Mean.of(evidence[model].rows(penalty="none")["suboptimality"]) for model in MODELS[1:]
    )
    return Measured(
        f"linear: {wrong} of {unseen.sum()} unseen cells; suboptimality {kernel} and {neural}",
        {
            "wrong cells": exceeds(wrong, 0),
            "suboptimality": [kernel.above(ROUNDING), neural.above(ROUNDING)],
        },
    )


def recursive_bound(trace: pd.DataFrame) -> "pd.Series[float]":
    """For each row of a trace with a horizon: this backup's error plus the error it inherits."""
    return trace["bellman_error"] + trace.groupby("seed")["q_error"].shift(fill_value=0.0)


@experiment.claim(
    "Errors propagate, within the recursive bound",
    "error <= Bellman error + the previous error, and part of the excess is inherited",
    Broken.PURE_NOISE,
)
def propagation(evidence: Evidence) -> Measured:
    traces = [evidence[m].iterations(penalty=penalty) for m in MODELS for penalty in PENALTIES]
    slack = np.concatenate([recursive_bound(trace) - trace["q_error"] for trace in traces])
    inherited = [
        Mean.of(final["unlogged_q_bias"] - final["unlogged_bellman_bias"].clip(lower=0))
        for final in _naive_finals(evidence)
    ]
    broken = never(~(slack > -ROUNDING))
    return Measured(
        f"broken in {broken.value:g} of {len(slack):,} backups; off the data, the "
        f"inherited excess is {', '.join(f'{part.value:.1f}' for part in inherited)}",
        {"broken backups": broken, "inherited error": [part.above(0) for part in inherited]},
    )


def _add_repair(penalty: str) -> None:
    @experiment.claim(
        f"The {penalty} penalty repairs the kernel model and the network",
        "less overestimation and less suboptimality than the same model at beta 0",
        "penalty.beta=0",
    )
    def repairs(evidence: Evidence) -> Measured:
        words: list[str] = []
        changes: dict[str, list[Condition]] = {"overestimate": [], "suboptimality": []}
        for model in MODELS[1:]:
            # An ensemble's members see perturbed targets, so at beta 0 it is not the naive learner.
            without = (f"{model}_ensemble", penalty) if penalty == "ensemble" else (model, "none")
            values = paired(
                _final(evidence, model, penalty), _final(evidence, *without), "q_overestimate"
            )
            policy = paired(
                evidence[model].rows(penalty=penalty), evidence[without[0]].rows(penalty=without[1])
            )
            words.append(f"{model}: overestimate {values}, suboptimality {policy}")
            changes["overestimate"].append(values.below(0))
            changes["suboptimality"].append(policy.below(0))
        return Measured("; ".join(words), {f"change in {k}": c for k, c in changes.items()})


_add_repair("elliptical")
_add_repair("ensemble")


@experiment.claim(
    "Neither penalty repairs the linear model, to which far cells look familiar",
    "at the beta that repairs the kernel model, over a third of the naive overestimate remains",
    "penalty.beta=1000",
)
def linear_stays_wrong(evidence: Evidence) -> Measured:
    naive, *penalized = (
        Mean.of(_final(evidence, "linear", p)["q_overestimate"]) for p in PENALTIES
    )
    return Measured(
        f"naive {naive}, elliptical {penalized[0]}, ensemble {penalized[1]}",
        {"overestimate": [mean.above(naive.value / 3) for mean in penalized]},
    )


@experiment.figure(
    "A row for each model. Red cells outside the green outline are values that the learner "
    "overestimates where it has no data, and thick arrows are the wrong actions that follow. "
    "Compare each penalty with the naive map on its left, on the same color scale. The curves "
    "show the error building up over the backups."
)
def draw(evidence: Evidence) -> Figure:
    figure, axes = panels(4 * len(MODELS), columns=4, height=2.7, width=12)
    for row, model in enumerate(MODELS):
        *maps, curves = axes[4 * row : 4 * row + 4]
        for panel, penalty in zip(maps, PENALTIES, strict=True):
            _draw_fit(panel, evidence[model].job(penalty=penalty).maps)
            loss = evidence[model].rows(penalty=penalty)["suboptimality"].mean()
            name = "naive" if penalty == "none" else penalty
            panel.set_title(f"{model}, {name}: suboptimality {loss:.1f}")
        trace = evidence[model].iterations(penalty="none")
        means = (
            trace.assign(bound=recursive_bound(trace)).groupby("iteration").mean(numeric_only=True)
        )
        curves.plot(means["q_error"], color=NAIVE, label="largest Q error")
        curves.plot(means["bellman_error"], color=GREEN, label="largest Bellman error")
        curves.plot(means["bound"], label="recursive bound", **THEORY)
        curves.set(title=f"{model}, naive", xlabel="backup")
    axes[-1].legend(loc="lower right", fontsize=7, labelspacing=0.2)
    figure.supxlabel(
        "Color: learned minus true value on the first dataset. Arrows: the policy, thick where "
        "it is wrong. Green: the logged cells. Gray: the goal.",
        fontsize=9,
    )
    return figure


def _draw_fit(axes: Axes, maps: dict[str, Floats]) -> None:
    if not maps:
        raise NotMeasuredError("no seed was traced on a grid")
    add_scale(draw_map(axes, "value_error", one_fit(maps, 0), ERROR_RANGE), axes)
    is_dark = np.abs(maps["value_error"][0]) > 0.7 * ERROR_RANGE
    is_wrong = maps["regret"][0] > 1e-9
    for cells, width in ((is_wrong, 0.016), (~is_wrong & np.isfinite(maps["action"][0]), 0.005)):
        rows, columns = np.nonzero(cells)
        down, right = np.array(MOVES)[maps["action"][0][cells].astype(int)].T
        colors = np.where(is_dark[cells], "white", "black").tolist()
        shape: dict[str, Any] = {"pivot": "mid", "scale": 16, "width": width, "headwidth": 4}
        axes.quiver(columns, rows, right, -down, color=colors or None, **shape)
    logged = np.pad(maps["counts"][0] > 0, 1).repeat(20, 0).repeat(20, 1)
    rows, columns = maps["counts"][0].shape
    limits = axes.axis()
    axes.contour(logged, [0.5], colors=GREEN, extent=(-1.5, columns + 0.5, -1.5, rows + 0.5))
    axes.axis(limits)
