"""The claims of `experiment=distribution_shift`."""

import numpy as np
import pandas as pd

from torch_offrl.analysis.evidence import Claims, Evidence, Measured
from torch_offrl.analysis.inference import Mean, log_slope, too_few
from torch_offrl.analysis.theory import shift_bound, shift_ridge

claims = Claims("What more must hold for LSPE to work?")
SHARE, HORIZON = "data.target_share", "instance.horizon"


def squared_errors(evidence: Evidence, sweep: str, axis: str) -> tuple[pd.DataFrame, list[Mean]]:
    """A row with the settings and diagnostics of each point, and the mean squared errors."""
    rows = evidence[sweep].rows(axis)
    return rows.drop_duplicates(axis), [Mean.of(r["error"] ** 2) for _, r in rows.groupby(axis)]


def theorem_bounds(rows: pd.DataFrame) -> list[float]:
    settings = rows[["shift_product", "instance.dim", HORIZON, "size"]].itertuples(index=False)
    return [shift_bound(*setting) for setting in settings]


@claims.add(
    "More data from the target policy lowers the shift, and LSPE's error with it",
    "the product of the C_h falls at every share, and the error falls with it",
)
def shift_falls(evidence: Evidence) -> Measured:
    points, errors = squared_errors(evidence, "shift", SHARE)
    products = points["shift_product"].to_numpy()
    slope = log_slope(np.log(products), errors) if np.isfinite(products).all() else Mean(np.nan, 0)
    return Measured(
        f"product {products[0]:.3g} to {products[-1]:.3g}; mean squared error "
        f"{errors[0].value:.2g} to {errors[-1].value:.2g}; log-log slope {slope}",
        bool((np.diff(products) < 0).all()) and slope.above(0),
    )


@claims.add(
    "The error is within the bound of Theorem 4",
    "prod(C_h) d H^5 sqrt(d log(d H / delta) / N) in 95% of fits, with c = C = 1 and delta = 0.05",
)
def theorem_4(evidence: Evidence) -> Measured:
    rows = evidence["theorem"].rows(SHARE)
    first, shares = rows.iloc[0], rows["error"] ** 2 / theorem_bounds(rows)
    ridge = shift_ridge(first["instance.dim"], first[HORIZON], first["size"])
    has_its_ridge = abs(first["learner.ridge"] / ridge - 1) < 1e-3
    within = shares <= 1
    return Measured(
        f"in {within.sum():,} of {len(rows):,}; at most {shares.max():.1e} of the bound"
        + ("" if has_its_ridge else f"; but the theorem needs learner.ridge={ridge:.4g}"),
        has_its_ridge and not any(too_few(part, 0.95) for _, part in within.groupby(rows[SHARE])),
    )


@claims.add(
    "Under completeness the error is polynomial in H, and without it, it is not",
    "completeness residual 0 and a squared error within H^3; on the amplifier, beyond H^3",
)
def completeness(evidence: Evidence) -> Measured:
    slopes, residuals = [], []
    for sweep in ("complete", "incomplete"):
        points, errors = squared_errors(evidence, sweep, HORIZON)
        slopes.append(log_slope(np.log(points[HORIZON]), errors))
        residuals.append(points["completeness_residual"].max())
    return Measured(
        f"residual {residuals[0]:.1e} and power {slopes[0]}; on the amplifier "
        f"{residuals[1]:.2g} and {slopes[1]}",
        residuals[0] < 1e-9 < residuals[1] and slopes[0].below(3) and slopes[1].above(3),
    )


@claims.add(
    "Lemma 3 gives LSPE's error exactly",
    "noise and ridge bias, carried back to the start, equal estimate - value to rounding",
)
def lemma_3(evidence: Evidence) -> Measured:
    rows = pd.concat([evidence["identity"].rows(), evidence["theorem"].rows(SHARE)])
    gap = (rows["lspe_error"] - rows["error"]).abs().max(skipna=False)
    return Measured(
        f"largest difference {gap:.1e} in {len(rows):,} fits, with errors up to "
        f"{rows['error'].abs().max():.2g}",
        gap < 1e-10,
    )
