"""The claims of `experiment=guarantee`."""

import pandas as pd

from torch_offrl.analysis.evidence import Claims, Evidence, Measured
from torch_offrl.analysis.inference import Mean, too_few

claims = Claims("When is the penalty valid, and what does a valid penalty guarantee?")
CONFIDENCE = 0.95


def _is_valid(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["penalty_valid"].fillna(False).astype(bool)


def smallest_valid_beta(evidence: Evidence, sweep: str) -> float:
    """The least beta tried that is valid on 95% of the datasets; infinite if none is."""
    rows = evidence[sweep].rows("beta")
    shares = _is_valid(rows).groupby(rows["beta_used"]).mean()
    return float(min(shares.index[shares >= CONFIDENCE], default=float("inf")))


def _theory_is_valid(evidence: Evidence, sweep: str) -> Measured:
    rows = evidence[sweep].rows(beta="theory")
    valid = _is_valid(rows)
    return Measured(
        f"valid on {valid.sum()} of {len(valid)} datasets at beta {rows['beta_used'].iloc[0]:.3g}; "
        f"the smallest valid beta tried is {smallest_valid_beta(evidence, sweep):.3g}",
        not too_few(valid, CONFIDENCE),
    )


@claims.add("The theory's beta is valid (Theorem 4.4)", "on at least 95% of datasets")
def theory_is_valid(evidence: Evidence) -> Measured:
    return _theory_is_valid(evidence, "fixed")


@claims.add("It stays valid when the collector adapts", "on at least 95% of datasets")
def adaptive_is_valid(evidence: Evidence) -> Measured:
    return _theory_is_valid(evidence, "adaptive")


@claims.add(
    "A valid penalty bounds the suboptimality and never overestimates (Theorem 4.2)",
    "suboptimality <= bound, estimate <= value and spurious <= 0 in every valid fit",
)
def bound_holds(evidence: Evidence) -> Measured:
    rows = pd.concat(evidence[sweep].rows("beta") for sweep in ("fixed", "adaptive"))
    valid = rows[_is_valid(rows)]
    excess = valid["suboptimality"] - valid["suboptimality_bound"]
    kept = (excess <= 1e-9) & (valid["error"] <= 1e-9) & (valid["spurious"] <= 1e-9)
    return Measured(f"in {kept.sum():,} of {len(valid):,} valid fits", 0 < kept.sum() == len(valid))


@claims.add(
    "The theory's beta is far larger than needed",
    "over 10 times the smallest valid beta, with a bound above the optimal value",
)
def theory_is_loose(evidence: Evidence) -> Measured:
    rows = evidence["fixed"].rows(beta="theory")
    ratio = rows["beta_used"].iloc[0] / smallest_valid_beta(evidence, "fixed")
    bound, optimal = Mean.of(rows["suboptimality_bound"]), rows["optimal_value"].iloc[0]
    return Measured(
        f"{ratio:.0f} times; bound {bound}, optimal value {optimal:.3g}, "
        f"estimate {rows['estimate'].mean():.3g}",
        ratio > 10 and bound.above(optimal),
    )


@claims.add(
    "The guarantee fails on a log that kept only its best episodes",
    "the beta that is valid on compliant logs is invalid, and the estimate exceeds the value",
)
def filtering_breaks_it(evidence: Evidence) -> Measured:
    beta = smallest_valid_beta(evidence, "fixed")
    rows = evidence["filtered"].rows(beta_used=beta)
    valid, excess = _is_valid(rows), Mean.of(rows["error"])
    return Measured(
        f"at beta {beta:.3g}, valid on {valid.sum()} of {len(valid)}; estimate - value {excess}",
        too_few(valid, CONFIDENCE) and excess.above(0),
    )
