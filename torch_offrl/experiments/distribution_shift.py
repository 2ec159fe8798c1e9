"""LSPE works under low distribution shift, or under completeness (Wang, Foster and Kakade)."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import (
    Mean,
    exactly,
    exceeds,
    log_slope,
    more_often_than,
    never,
)
from torch_offrl.analysis.theory import shift_bound, shift_ridge
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import (
    GREEN,
    NAIVE,
    PESSIMISTIC,
    THEORY,
    error_bars,
    panels,
)

experiment = Experiment("What more must hold for LSPE to work?")
SHARE, HORIZON = "data.target_share", "instance.horizon"


def squared_errors(evidence: Evidence, sweep: str, axis: str) -> tuple[pd.DataFrame, list[Mean]]:
    """A row with the settings and diagnostics of each point, and the mean squared errors."""
    errors = [Mean.of(rows["error"] ** 2) for rows in evidence[sweep].along(axis)]
    return evidence[sweep].rows(axis).drop_duplicates(axis), errors


def theorem_bounds(rows: pd.DataFrame) -> list[float]:
    settings = rows[["shift_product", "instance.dim", HORIZON, "size"]].itertuples(index=False)
    return [shift_bound(*setting) for setting in settings]


@experiment.claim(
    "More data from the target policy lowers the shift, and LSPE's error with it",
    "the product of the C_h falls at every share, and the error falls with it",
    Broken.BLIND,
)
def shift_falls(evidence: Evidence) -> Measured:
    points, errors = squared_errors(evidence, "shift", SHARE)
    products = points["shift_product"].to_numpy()
    slope = log_slope(np.log(products), errors) if np.isfinite(products).all() else Mean(np.nan, 0)
    return Measured(
        f"product {products[0]:.3g} to {products[-1]:.3g}; mean squared error "
        f"{errors[0].value:.2g} to {errors[-1].value:.2g}; log-log slope {slope}",
        {"rises of the product": never(~(np.diff(products) < 0)), "slope": slope.above(0)},
    )


@experiment.claim(
    "The error is within the bound of Theorem 4, and within its sharp form",
    "mean squared error under prod(C_h) / N without ridge, and over a tenth of that somewhere; "
    "the theorem's prod(C_h) d H^5 sqrt(d log(d H / delta) / N) in 95% of fits, at its ridge",
    Broken.NOISY,
)
def theorem_4(evidence: Evidence) -> Measured:
    """As stated, with constants of 1, the theorem is too loose for any learner to break it.

    Its argument gives more here. Only the last step's rewards are random, with a variance of at
    most 1, and each backup multiplies the variance of the estimate by at most C_h.
    """
    points, errors = squared_errors(evidence, "shift", SHARE)
    bounds = points["shift_product"] / points["size"]
    sharp = [error / bound for error, bound in zip(errors, bounds, strict=True)]
    tightest = max(sharp, key=lambda share: share.value)
    rows = evidence["theorem"].rows(SHARE)
    first, shares = rows.iloc[0], rows["error"] ** 2 / theorem_bounds(rows)
    ridge = shift_ridge(first["instance.dim"], first[HORIZON], first["size"])
    within = (shares <= 1).groupby(rows[SHARE])
    return Measured(
        f"up to {tightest} of the sharp bound; at most {shares.max():.1e} of the stated one",
        {
            "share of the sharp bound": [share.below(1) for share in sharp],
            "its largest": tightest.above(0.1),
            "fits within the stated bound": [more_often_than(part, 0.95) for _, part in within],
            "learner.ridge": exactly(first["learner.ridge"], ridge, 1e-3 * ridge),
        },
    )


@experiment.claim(
    "Under completeness the error is polynomial in H, and without it, it is not",
    "completeness residual 0 and a squared error within H^3; on the amplifier, beyond H^3",
    Broken.BLIND,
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
        {
            "residual": exactly(residuals[0], 0),
            "power": slopes[0].below(3),
            "the amplifier's residual": exceeds(residuals[1], 1e-3),
            "its power": slopes[1].above(3),
        },
    )


@experiment.claim(
    "Lemma 3 gives LSPE's error exactly",
    "noise and ridge bias, carried back to the start, equal estimate - value to rounding",
    Broken.BIASED,
)
def lemma_3(evidence: Evidence) -> Measured:
    rows = pd.concat([evidence["identity"].rows(), evidence["theorem"].rows(SHARE)])
    gap = (rows["lspe_error"] - rows["error"]).abs().max(skipna=False)
    return Measured(
        f"largest difference {gap:.1e} in {len(rows):,} fits, with errors up to "
        f"{rows['error'].abs().max():.2g}",
        {"largest difference": exactly(gap, 0, 1e-10)},
    )


@experiment.figure(
    "Top: as more of the data comes from the target policy, the shift falls and the error falls "
    "with it; the dashed lines are what the theory allows. Bottom left: the error grows slowly "
    "with the horizon under completeness, and exponentially without. Bottom right: points on the "
    "diagonal are errors that Lemma 3 gives exactly."
)
def draw(evidence: Evidence) -> Figure:
    figure, axes = panels(4, columns=2)
    shift, theorem, completeness, identity = axes
    settings, errors = squared_errors(evidence, "shift", SHARE)
    scaled = [error / (1 / settings["size"].iloc[0]) for error in errors]
    error_bars(
        shift, settings[SHARE], scaled, color=PESSIMISTIC, label="N times the mean squared error"
    )
    shift.plot(settings[SHARE], settings["shift_product"], label="product of the C_h", **THEORY)
    shift.set(title="Less shift, less error")

    settings, errors = squared_errors(evidence, "theorem", SHARE)
    error_bars(theorem, settings[SHARE], errors, color=PESSIMISTIC, label="mean squared error")
    theorem.plot(settings[SHARE], theorem_bounds(settings), label="bound", **THEORY)
    theorem.set(title="Theorem 4, at its own ridge")
    for panel in (shift, theorem):
        panel.set(yscale="log", xlabel="share of the data from the target policy")

    for sweep, name, color in (
        ("complete", "linear MDP (complete)", GREEN),
        ("incomplete", "amplifier", NAIVE),
    ):
        settings, errors = squared_errors(evidence, sweep, HORIZON)
        error_bars(completeness, settings[HORIZON], errors, color=color, linestyle="-", label=name)
    completeness.set_xscale("log", base=2)
    completeness.set(
        yscale="log", title="Completeness", xlabel="horizon H", ylabel="mean squared error"
    )

    rows = evidence["identity"].rows()
    identity.plot(rows["lspe_error"], rows["error"], ".", color=PESSIMISTIC, label="one dataset")
    identity.axline((rows["error"].mean(),) * 2, slope=1, label="equal", **THEORY)
    identity.set(title="Lemma 3", xlabel="noise and bias, carried back", ylabel="estimate - value")
    for panel in axes:
        panel.legend()
    return figure
