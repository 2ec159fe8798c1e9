"""A valid penalty bounds the suboptimality (Jin, Yang and Wang)."""

import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import (
    ROUNDING,
    Mean,
    exceeds,
    more_often_than,
    never,
    rarer_than,
)
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import GREEN, NAIVE, PESSIMISTIC, REFERENCE, band, panels, zero_line

experiment = Experiment("When is the penalty valid, and what does a valid penalty guarantee?")
CONFIDENCE = 0.95
# Twice what a fixed collector needs here. The theory's beta would also cover a biased log.
MODEST_BETA = "3"
LOGS = {
    "fixed": ("fixed behavior", PESSIMISTIC),
    "adaptive": ("adaptive collector", GREEN),
    "filtered": ("best episodes only", NAIVE),
}


def _is_valid(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["penalty_valid"].fillna(False).astype(bool)


def smallest_valid_beta(evidence: Evidence, sweep: str) -> float:
    """The least beta tried that is valid on 95% of the datasets; infinite if none is."""
    rows = evidence[sweep].rows("beta")
    shares = _is_valid(rows).groupby(rows["beta_used"]).mean()
    return float(min(shares.index[shares >= CONFIDENCE], default=float("inf")))


def _is_valid_at(evidence: Evidence, sweep: str, beta: str) -> Measured:
    rows = evidence[sweep].rows(beta=beta)
    valid = _is_valid(rows)
    return Measured(
        f"valid on {valid.sum()} of {len(valid)} datasets at beta {rows['beta_used'].iloc[0]:.3g}; "
        f"the smallest valid beta tried is {smallest_valid_beta(evidence, sweep):.3g}",
        {"share of valid datasets": more_often_than(valid, CONFIDENCE)},
    )


@experiment.claim(
    "The theory's beta is valid (Theorem 4.4)",
    "on more than 95% of datasets",
    "penalty.theory_constant=0.02",
)
def theory_is_valid(evidence: Evidence) -> Measured:
    return _is_valid_at(evidence, "fixed", "theory")


@experiment.claim(
    "A penalty stays valid when the collector adapts, at a beta near the smallest valid one",
    f"on more than 95% of datasets at beta {MODEST_BETA}, and so at the theory's",
    Broken.BIASED,
)
def adaptive_is_valid(evidence: Evidence) -> Measured:
    text, conditions = _is_valid_at(evidence, "adaptive", MODEST_BETA)
    at_theory = _is_valid(evidence["adaptive"].rows(beta="theory"))
    return Measured(
        text, {**conditions, "at the theory's beta": more_often_than(at_theory, CONFIDENCE)}
    )


@experiment.claim(
    "A valid penalty bounds the suboptimality and never overestimates (Theorem 4.2)",
    "suboptimality <= bound, estimate <= value and spurious <= 0 in every valid fit",
    Broken.UNUSED_PENALTY,
)
def bound_holds(evidence: Evidence) -> Measured:
    rows = pd.concat(evidence[sweep].rows("beta") for sweep in ("fixed", "adaptive"))
    valid = rows[_is_valid(rows)]
    excess = valid["suboptimality"] - valid["suboptimality_bound"]
    kept = (excess <= ROUNDING) & (valid[["error", "spurious"]] <= ROUNDING).all(axis="columns")
    return Measured(
        f"in {kept.sum():,} of {len(valid):,} valid fits",
        {"valid fits": exceeds(len(valid), 0), "exceptions": never(~kept)},
    )


@experiment.claim(
    "The theory's beta is far larger than needed",
    "over 10 times the smallest valid beta, with a bound above the optimal value",
    "penalty.theory_constant=0.1",
)
def theory_is_loose(evidence: Evidence) -> Measured:
    rows = evidence["fixed"].rows(beta="theory")
    ratio = rows["beta_used"].iloc[0] / smallest_valid_beta(evidence, "fixed")
    bound, optimal = Mean.of(rows["suboptimality_bound"]), rows["optimal_value"].iloc[0]
    return Measured(
        f"{ratio:.0f} times; bound {bound}, optimal value {optimal:.3g}, "
        f"estimate {rows['estimate'].mean():.3g}",
        {"ratio": exceeds(ratio, 10), "bound": bound.above(optimal)},
    )


@experiment.claim(
    "The guarantee fails on a log that kept only its best episodes",
    "the beta that is valid on compliant logs is invalid, and the estimate exceeds the value",
    "data.keep_best=1",
)
def filtering_breaks_it(evidence: Evidence) -> Measured:
    beta = smallest_valid_beta(evidence, "fixed")
    rows = evidence["filtered"].rows(beta_used=beta)
    valid, excess = _is_valid(rows), Mean.of(rows["error"])
    return Measured(
        f"at beta {beta:.3g}, valid on {valid.sum()} of {len(valid)}; estimate - value {excess}",
        {
            "share of valid datasets": rarer_than(valid, CONFIDENCE),
            "estimate - value": excess.above(0),
        },
    )


@experiment.figure(
    "Left: the share of datasets on which the penalty covers the regression error. Where it "
    "does, the suboptimality is under its dashed bound (middle), and the estimate is under the "
    "true value (right). Note how far the theory's beta lies beyond the smallest valid one."
)
def draw(evidence: Evidence) -> Figure:
    figure, axes = panels(3, height=3.4)
    valid, loss, estimate = axes
    for sweep, (name, color) in LOGS.items():
        cells = evidence[sweep].cells("beta").sort_values("beta_used")
        valid.plot(cells["beta_used"], cells["penalty_valid"], "o-", color=color, label=name)
        band(loss, cells, "beta_used", color=color)
        label = "bound" if sweep == "fixed" else None
        loss.plot(cells["beta_used"], cells["suboptimality_bound"], "--", color=color, label=label)
        band(estimate, cells, "beta_used", "overestimation", color=color)
    marks = {
        "smallest valid": smallest_valid_beta(evidence, "fixed"),
        "theory": evidence["fixed"].rows(beta="theory")["beta_used"].iloc[0],
    }
    for panel in axes:
        panel.set(xscale="log", xlabel="beta")
        for name, beta in marks.items():
            panel.axvline(beta, color=REFERENCE, linestyle=":", linewidth=1)
            panel.annotate(
                name, (beta, 1.01), xycoords=("data", "axes fraction"), ha="center", size=8
            )
    valid.set(ylabel="share of datasets with a valid penalty")
    loss.set_yscale("symlog", linthresh=1e-3)
    loss.set(ylabel="suboptimality", ylim=(0, None))
    loss.legend()
    zero_line(estimate)
    estimate.set(ylabel="estimate - value")
    figure.legend(*valid.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
