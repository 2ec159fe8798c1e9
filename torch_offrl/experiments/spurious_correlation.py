"""Among many rarely pulled arms, one looks best by chance, and a greedy learner picks it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import Mean, as_often_as, exactly, paired
from torch_offrl.analysis.theory import bandit_error_chance
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import (
    GREEN,
    NAIVE,
    PESSIMISTIC,
    PINK,
    SKY,
    THEORY,
    band,
    panels,
    zero_line,
)
from torch_offrl.instances.bandit import Bandit
from torch_offrl.sampling.samplers import apportion

experiment = Experiment("Why does a greedy learner pick a poor arm, and when does pessimism lose?")
NAIVE_BETA, PESSIMISTIC_BETA = "0", "2"
LOGS = {
    "usual": ("good arm logged often", PESSIMISTIC),
    "reversed": ("good arm logged rarely", PINK),
}
PARTS = {"spurious": NAIVE, "intrinsic": SKY, "optimization": GREEN}


def predicted_error_chance(rows: pd.DataFrame, beta: float, ridge: float = 0) -> float:
    first = rows.iloc[0]
    bandit = Bandit(**{key: first[f"instance.{key}"] for key in Bandit.model_fields})
    return bandit_error_chance(apportion(first["size"], bandit.shares()), bandit.gap, beta, ridge)


def match_closed_form(cells: Iterable[pd.DataFrame]) -> Measured:
    """Whether a poor arm wins as often as predicted in each of the `cells` of bandit results."""
    rates = []
    for rows in cells:
        wrong = rows["suboptimality"] > 1e-9
        chance = predicted_error_chance(rows, *rows[["beta_used", "learner.ridge"]].iloc[0])
        rates.append(as_often_as(wrong, chance))
    gap = max(abs(rate.value - rate.expected) for rate in rates)
    return Measured(
        f"{len(rates)} rates, each within {gap:.3f} of its closed form", {"rate": rates}
    )


@experiment.claim(
    "A poor arm wins as often as Gaussian noise says, at every beta and on both logs",
    "the chance that its mean minus beta / sqrt(pulls) is the highest",
    Broken.WEAK_PENALTY,
)
def error_rate(evidence: Evidence) -> Measured:
    return match_closed_form(rows for sweep in LOGS for rows in evidence[sweep].along("beta"))


def _gain(evidence: Evidence, sweep: str) -> tuple[str, Mean]:
    naive, pessimistic = (
        evidence[sweep].rows(beta=beta) for beta in (NAIVE_BETA, PESSIMISTIC_BETA)
    )
    difference = paired(pessimistic, naive)
    before, after = (rows["suboptimality"].mean() for rows in (naive, pessimistic))
    return f"naive {before:.3f}, beta 2 {after:.3f}, difference {difference}", difference


@experiment.claim(
    "Pessimism avoids the lucky rare arms",
    "lower suboptimality than greedy",
    "instance.reversed=true",
)
def pessimism_wins(evidence: Evidence) -> Measured:
    text, difference = _gain(evidence, "usual")
    return Measured(text, {"difference": difference.below(0)})


@experiment.claim(
    "Pessimism loses when the good arm is the rare one",
    "higher suboptimality than greedy",
    "instance.reversed=false",
)
def pessimism_loses(evidence: Evidence) -> Measured:
    text, difference = _gain(evidence, "reversed")
    return Measured(text, {"difference": difference.above(0)})


@experiment.claim(
    "Greedy's loss is spurious correlation, which pessimism removes (Lemma 3.1)",
    "three parts that add up; the spurious one above 0 for greedy and below 0 with beta 2",
    Broken.NO_PENALTY,
)
def decomposition(evidence: Evidence) -> Measured:
    rows = evidence["usual"].rows("beta")
    parts = rows["spurious"] + rows["intrinsic"] + rows["optimization"]
    remainder = (parts - rows["suboptimality"]).abs().max(skipna=False)
    naive, pessimistic = (
        Mean.of(evidence["usual"].rows(beta=beta)["spurious"])
        for beta in (NAIVE_BETA, PESSIMISTIC_BETA)
    )
    return Measured(
        f"spurious {naive} against {pessimistic}; largest remainder {remainder:.1e}",
        {
            "remainder": exactly(remainder, 0),
            "greedy's spurious part": naive.above(0),
            "at beta 2": pessimistic.below(0),
        },
    )


@experiment.figure(
    "Left: a penalty removes the naive learner's loss when the good arm is logged often, and "
    "adds to it when the good arm is rare. The bars split each loss in three: as beta grows, the "
    "spurious part falls and the intrinsic part rises."
)
def draw(evidence: Evidence) -> Figure:
    figure, (curves, *stacks) = panels(3, height=3.2)
    for (sweep, (title, color)), stack in zip(LOGS.items(), stacks, strict=True):
        rows, cells = evidence[sweep].rows("beta"), evidence[sweep].cells("beta")
        cells = cells.sort_values("beta_used")
        band(curves, cells, "beta_used", color=color, linestyle="none", label=title)
        betas = np.linspace(0, cells["beta_used"].max(), 60)
        losses = [rows["instance.gap"].iloc[0] * predicted_error_chance(rows, b) for b in betas]
        curves.plot(betas, losses, label="closed form" if sweep == "reversed" else None, **THEORY)

        above, below = np.zeros((2, len(cells)))
        for part, shade in PARTS.items():
            heights = cells[part].to_numpy()
            bases = np.where(heights > 0, above, below)
            stack.bar(cells["beta"], heights, bottom=bases, color=shade, label=part)
            above, below = above + heights.clip(min=0), below + heights.clip(max=0)
        stack.plot(cells["beta"], cells["mean"], "ko", label="their sum")
        zero_line(stack)
        stack.set(title=f"Three parts: {title}", xlabel="beta", ylabel="suboptimality")
    curves.set(title="Greedy is beta 0", xlabel="beta", ylabel="suboptimality")
    curves.legend()
    stacks[0].legend()
    return figure
