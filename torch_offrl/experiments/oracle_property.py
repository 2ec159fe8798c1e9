"""Pessimism needs the optimal policy covered, and nothing else (Jin, Yang and Wang)."""

import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import Mean, exactly, never, paired
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import (
    GREEN,
    NAIVE,
    PESSIMISTIC,
    REFERENCE,
    THEORY,
    band,
    panels,
)

experiment = Experiment("How much of the MDP must the data cover?")
NAIVE_BETA, PESSIMISTIC_BETA, HUGE_BETA = "0", "1", "10000"
EXPERT, NEAR_EXPERT, UNIFORM = 0.0, 0.1, 1.0
EPSILON = "behavior.epsilon"


def _at(evidence: Evidence, epsilon: float, beta: str = PESSIMISTIC_BETA) -> pd.DataFrame:
    return evidence["epsilon"].rows(behavior__epsilon=epsilon, beta=beta)


@experiment.claim(
    "Expert data is enough, though most pairs are never logged",
    "feature coverage 0, concentrability 1, and suboptimality under 1% of the optimal value",
    Broken.BONUS,
)
def expert_data(evidence: Evidence) -> Measured:
    rows = _at(evidence, EXPERT)
    first, loss = rows.iloc[0], Mean.of(rows["suboptimality"])
    return Measured(
        f"coverage {first['feature_coverage']:g}, concentrability {first['concentrability']:.3g}, "
        f"suboptimality {loss} of {first['optimal_value']:.3g}",
        {
            "coverage": exactly(first["feature_coverage"], 0, 0),
            "concentrability": exactly(first["concentrability"], 1),
            "suboptimality": loss.below(0.01 * first["optimal_value"]),
        },
    )


@experiment.claim(
    "What costs is thin coverage of the optimal policy, not of the rest",
    "concentrability rises with epsilon, and uniform data does worse than expert data",
    Broken.ORACLE,
)
def concentrability(evidence: Evidence) -> Measured:
    ratios = evidence["epsilon"].rows(EPSILON, beta=PESSIMISTIC_BETA)["concentrability"]
    cost = paired(_at(evidence, UNIFORM), _at(evidence, EXPERT))
    return Measured(
        f"from {ratios.iloc[0]:.3g} to {ratios.iloc[-1]:.3g}; suboptimality rises by {cost}",
        {"falls of concentrability": never(ratios.diff() < 0), "rise": cost.above(0)},
    )


@experiment.claim(
    "The naive learner has no such property",
    "worse than pessimism at epsilon 0.1, where poor actions are logged a few times",
    Broken.NO_PENALTY,
)
def naive_fails(evidence: Evidence) -> Measured:
    near, uniform = (
        paired(_at(evidence, epsilon, NAIVE_BETA), _at(evidence, epsilon))
        for epsilon in (NEAR_EXPERT, UNIFORM)
    )
    return Measured(
        f"by {near}; on uniform data by {uniform}", {"excess suboptimality": near.above(0)}
    )


@experiment.claim("Pessimism is not cloning", "better than cloning on uniform data", Broken.CLONING)
def cloning_fails(evidence: Evidence) -> Measured:
    rows = _at(evidence, UNIFORM)
    gain = Mean.of(rows["value"] - rows["cloning_value"])
    return Measured(f"by {gain}", {"gain": gain.above(0)})


@experiment.claim(
    "A huge penalty is cloning", "within 0.1% of cloning's value at epsilon 0.1", Broken.NO_PENALTY
)
def huge_penalty(evidence: Evidence) -> Measured:
    rows = _at(evidence, NEAR_EXPERT, HUGE_BETA)
    gap = Mean.of((rows["value"] / rows["cloning_value"] - 1).abs())
    return Measured(f"relative difference {gap}", {"relative difference": gap.below(1e-3)})


@experiment.claim(
    "If the optimal policy is not covered, no amount of data helps",
    "infinite concentrability, and over 10% of the optimal value lost at the largest size",
    "behavior.epsilon=0.1",
)
def uncovered(evidence: Evidence) -> Measured:
    rows = evidence["uncovered"].rows("size", beta=PESSIMISTIC_BETA)
    rows = rows[rows["size"] == rows["size"].max()]
    first, loss = rows.iloc[0], Mean.of(rows["suboptimality"])
    return Measured(
        f"concentrability {first['concentrability']:g}; {loss} with {first['size']:.0e} episodes",
        {
            "concentrability": exactly(first["concentrability"], float("inf"), 0),
            "suboptimality": loss.above(0.1 * first["optimal_value"]),
        },
    )


@experiment.figure(
    "Left: the pessimistic learner is best on expert data, while the naive learner fails once poor "
    "actions are logged a few times. Middle: noisier data covers the optimal policy more thinly. "
    "Right: the pessimistic learner's loss follows that coverage, under the dashed bound."
)
def draw(evidence: Evidence) -> Figure:
    figure, (losses, coverage, against) = panels(3)
    sweep = evidence["epsilon"]
    cells = sweep.cells(EPSILON, beta=PESSIMISTIC_BETA)
    band(losses, sweep.cells(EPSILON, beta=NAIVE_BETA), EPSILON, color=NAIVE, label="naive")
    band(losses, cells, EPSILON, color=PESSIMISTIC, label="pessimistic, beta 1")
    cloning = cells["optimal_value"] - cells["cloning_value"]
    losses.plot(cells[EPSILON], cloning, ":", marker="s", color=REFERENCE, label="cloning")
    losses.set(yscale="log", ylabel="suboptimality", title="From expert to uniform data")
    losses.legend(loc="upper center", bbox_to_anchor=(0.62, 1.02))

    ratios = sweep.rows(EPSILON, beta=PESSIMISTIC_BETA).groupby(EPSILON)["concentrability"].first()
    coverage.plot(ratios, "o-", color=GREEN)
    coverage.set(yscale="log", ylabel="concentrability", title="How thinly the optimum is covered")
    for panel in (losses, coverage):
        panel.set(xlabel="epsilon (0: expert, 1: uniform)")

    cells = cells.assign(concentrability=ratios.to_numpy())
    band(against, cells, "concentrability", color=PESSIMISTIC, label="pessimistic, beta 1")
    against.plot(
        ratios.to_numpy(),
        cells["suboptimality_bound"],
        label="2 E[Gamma] on the optimal path",
        **THEORY,
    )
    against.set(xscale="log", yscale="log", xlabel="concentrability", ylabel="suboptimality")
    against.set_title("Only the optimal path counts")
    against.legend()
    return figure
