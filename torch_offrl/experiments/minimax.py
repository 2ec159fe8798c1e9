"""No learner gets below a floor, and pessimism stays near it (Jin, Yang and Wang)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence, NotMeasuredError
from torch_offrl.analysis.inference import Mean, worst_by
from torch_offrl.analysis.theory import minimax_floor
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import (
    NAIVE,
    PESSIMISTIC,
    REFERENCE,
    THEORY,
    error_bars,
    panels,
)

experiment = Experiment("Could any learner do much better than pessimism on the same data?")
LEARNERS = ("tabular", "linear", "neural")
NAIVE_BETA, PESSIMISTIC_BETA = "0", "1"
FACTOR = 2.5


class Point(NamedTuple):
    """One learner at one size, on the worse of the two instances."""

    size: int
    suboptimality: Mean
    floor: float
    information: float


def worse_form(both: pd.DataFrame) -> tuple[Mean, float]:
    """The suboptimality on the worse form, and the floor, from one learner's rows at one size."""
    if both["instance.best"].nunique() < 2:
        raise NotMeasuredError("both values of instance.best are needed")
    worse = worst_by(both, "instance.best")
    first = worse.iloc[0]
    size, actions = int(first["size"]), int(first["instance.actions"])
    counts = ((size + actions - 1 - action) // actions for action in range(2))
    gap = first.get("instance.gap", 1 / math.sqrt(size))
    floor = minimax_floor(next(counts), next(counts), gap, first["instance.horizon"])
    return Mean.of(worse["suboptimality"]), floor


def worse_instance(evidence: Evidence, learner: str, beta: str) -> Iterator[Point]:
    for both in evidence[learner].along("size", "instance.best", beta=beta):
        suboptimality, floor = worse_form(both)
        first = worst_by(both, "instance.best").iloc[0]
        yield Point(int(first["size"]), suboptimality, floor, first["information"])


def _all_points(evidence: Evidence) -> list[Point]:
    methods = [(learner, beta) for learner in LEARNERS for beta in (NAIVE_BETA, PESSIMISTIC_BETA)]
    return [point for method in methods for point in worse_instance(evidence, *method)]


@experiment.claim(
    "No learner's suboptimality on the worse instance is below the floor",
    "at least (p* - p)(H - 1)(1 - TV) / 2",
    Broken.ORACLE,
)
def floor_holds(evidence: Evidence) -> Measured:
    ratios = [point.suboptimality / point.floor for point in _all_points(evidence)]
    lowest = min(ratios, key=lambda ratio: ratio.value)
    return Measured(
        f"the lowest of {len(ratios)} is {lowest} times the floor",
        {"suboptimality over the floor": [ratio.at_least(1) for ratio in ratios]},
    )


@experiment.claim(
    "Pessimism is nearly minimax optimal",
    f"under {FACTOR} times the floor at every size",
    Broken.BLIND,
)
def pessimism_is_near(evidence: Evidence) -> Measured:
    points = [
        p for learner in LEARNERS[:2] for p in worse_instance(evidence, learner, PESSIMISTIC_BETA)
    ]
    ratios = [point.suboptimality / point.floor for point in points]
    highest = max(ratios, key=lambda ratio: ratio.value)
    return Measured(
        f"at most {highest} times",
        {"suboptimality over the floor": [ratio.below(FACTOR) for ratio in ratios]},
    )


@experiment.claim(
    "Coverage of the optimal policy is the essential information",
    "suboptimality over E_pi*[sqrt(phi' Lambda^-1 phi)] stays above 0.1",
    Broken.ORACLE,
)
def information_is_essential(evidence: Evidence) -> Measured:
    ratios = [point.suboptimality / point.information for point in _all_points(evidence)]
    values = [ratio.value for ratio in ratios]
    return Measured(
        f"from {min(values):.3f} to {max(values):.3f}",
        {"ratio": [ratio.above(0.1) for ratio in ratios]},
    )


@experiment.figure(
    "Left: on the worse of two instances, no learner gets under the dashed floor. Middle: each "
    "stays within a constant factor of it. Right: suboptimality does not vanish relative to the "
    "information that the data holds about the optimal policy."
)
def draw(evidence: Evidence) -> Figure:
    figure, axes = panels(3, height=3.4)
    losses, ratios, information = axes
    for order, (learner, marker) in enumerate(zip(LEARNERS, "so^", strict=True)):
        for beta, color, name in (
            (NAIVE_BETA, NAIVE, "naive"),
            (PESSIMISTIC_BETA, PESSIMISTIC, "beta 1"),
        ):
            found = list(worse_instance(evidence, learner, beta))
            sizes = np.array([point.size for point in found])
            x = sizes * 1.15 ** (2 * order + int(beta) - 2.5)  # side by side, to tell them apart
            style = {"color": color, "marker": marker}
            error_bars(
                losses, sizes, [p.suboptimality for p in found], label=f"{learner} {name}", **style
            )
            error_bars(ratios, x, [p.suboptimality / p.floor for p in found], **style)
            error_bars(information, x, [p.suboptimality / p.information for p in found], **style)
    losses.plot(sizes, [point.floor for point in found], label="floor for any learner", **THEORY)
    losses.set(yscale="log", ylabel="suboptimality", title="On the worse of two instances")
    ratios.axhline(1, **THEORY)
    ratios.axhline(FACTOR, color=REFERENCE, linestyle=":", label="the stated factor")
    ratios.set(
        ylim=(0, None), ylabel="suboptimality / floor", title="Within a constant of the floor"
    )
    information.set(
        ylim=(0, None), ylabel="suboptimality / information", title="Information cannot be skipped"
    )
    for panel in axes:
        panel.set(xscale="log", xlabel="episodes K")
    figure.legend(loc="outside lower center", ncols=4)
    return figure
