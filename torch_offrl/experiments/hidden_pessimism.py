"""Ridge is a penalty where rewards are positive, and a bonus where they are negative."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import Mean, paired
from torch_offrl.experiments import Experiment
from torch_offrl.experiments.spurious_correlation import match_closed_form, predicted_error_chance
from torch_offrl.figures.style import GREEN, PINK, THEORY, band, panels, zero_line

experiment = Experiment("Is a learner with ridge regularization really naive?")
SMALL, LARGE = 0.001, 1.0
REWARDS, COSTS = 0.0, -1.0
RIDGE = "learner.ridge"
SHIFTS = {REWARDS: ("rewards in [0, 1]", GREEN), COSTS: ("rewards in [-1, 0]", PINK)}


def _rows(evidence: Evidence, shift: float, ridge: float, beta: str = "0") -> pd.DataFrame:
    return evidence["shifted"].rows(instance__reward_shift=shift, learner__ridge=ridge, beta=beta)


def _effects(evidence: Evidence, shift: float) -> tuple[str, Mean, Mean]:
    """What raising the ridge does to the estimate and to the suboptimality."""
    large, small = (_rows(evidence, shift, ridge) for ridge in (LARGE, SMALL))
    estimate, loss = paired(large, small, "estimate"), paired(large, small)
    return f"estimate {estimate}, suboptimality {loss}", estimate, loss


@experiment.claim(
    "With rewards in [0, 1], ridge alone acts as a penalty",
    "ridge 1 lowers both the estimate and the suboptimality, against ridge 0.001",
    Broken.FIXED_RIDGE,
)
def ridge_is_a_penalty(evidence: Evidence) -> Measured:
    text, estimate, loss = _effects(evidence, REWARDS)
    return Measured(
        text, {"change in estimate": estimate.below(0), "in suboptimality": loss.below(0)}
    )


@experiment.claim(
    "It does so on FrozenLake too",
    "ridge 1 has a higher value than ridge 0.001",
    Broken.FIXED_RIDGE,
)
def on_the_lake(evidence: Evidence) -> Measured:
    large, small = (evidence["lake"].rows(learner__ridge=ridge) for ridge in (LARGE, SMALL))
    gain = paired(large, small, "value")
    return Measured(
        f"{large['value'].mean():.3f} against {small['value'].mean():.3f}; gain {gain}",
        {"gain": gain.above(0)},
    )


@experiment.claim(
    "With the same rewards shifted to [-1, 0], ridge is optimism",
    "ridge 1 raises both the estimate and the suboptimality",
    Broken.FIXED_RIDGE,
)
def ridge_is_a_bonus(evidence: Evidence) -> Measured:
    text, estimate, loss = _effects(evidence, COSTS)
    return Measured(
        text, {"change in estimate": estimate.above(0), "in suboptimality": loss.above(0)}
    )


@experiment.claim(
    "A real penalty does not depend on the shift",
    "with beta 1 and a small ridge, the shift changes suboptimality by under 0.01",
    Broken.NO_PENALTY,
)
def penalty_is_invariant(evidence: Evidence) -> Measured:
    change = paired(_rows(evidence, COSTS, SMALL, "1"), _rows(evidence, REWARDS, SMALL, "1"))
    return Measured(f"by {change}", {"change": [change.below(0.01), change.above(-0.01)]})


@experiment.claim(
    "On the bandit, the effect is exactly that of shrinking each mean",
    "a poor arm wins with the chance that its sum / (pulls + ridge) is the highest",
    Broken.FIXED_RIDGE,
)
def shrinkage(evidence: Evidence) -> Measured:
    return match_closed_form(evidence["bandit"].along(RIDGE))


@experiment.figure(
    "With no penalty at all, a larger ridge helps where rewards are positive, and harms once the "
    "same rewards are shifted below zero. The dotted lines have a real penalty, and agree at a "
    "small ridge. The bottom row shows the same help on two other problems."
)
def draw(evidence: Evidence) -> Figure:
    figure, axes = panels(4, columns=2)
    losses, estimates, lake, bandit = axes
    for shift, (name, color) in SHIFTS.items():
        naive = evidence["shifted"].cells(RIDGE, instance__reward_shift=shift, beta="0")
        band(losses, naive, RIDGE, color=color, label=f"no penalty, {name}")
        band(estimates, naive, RIDGE, "overestimation", color=color)
        penalized = evidence["shifted"].cells(RIDGE, instance__reward_shift=shift, beta="1")
        style = {"color": color, "linestyle": ":", "marker": "s"}
        band(losses, penalized, RIDGE, label=f"beta 1, {name}", **style)
        band(estimates, penalized, RIDGE, "overestimation", **style)
    losses.set(title="random_tabular, shifted and not", ylabel="suboptimality")
    zero_line(estimates)
    estimates.set(title="What the learner believes", ylabel="estimate - value")
    band(lake, evidence["lake"].cells(RIDGE), RIDGE, color=GREEN)
    lake.set(title="FrozenLake, no penalty", ylabel="suboptimality", ylim=(0, None))
    cells = evidence["bandit"].cells(RIDGE)
    band(bandit, cells, RIDGE, color=GREEN, linestyle="none")
    ridges = np.geomspace(max(cells[RIDGE].min(), 1e-6), max(cells[RIDGE].max(), 1), 50)
    chances = np.array([predicted_error_chance(cells, 0, ridge) for ridge in ridges])
    bandit.plot(ridges, cells["instance.gap"].iloc[0] * chances, label="closed form", **THEORY)
    bandit.set(title="Gaussian bandit, no penalty", ylabel="suboptimality")
    for panel in axes:
        panel.set(xscale="log", xlabel="ridge")
    figure.legend(loc="outside lower center", ncols=3, handlelength=3)
    return figure
