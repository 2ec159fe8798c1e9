"""LSPE's variance grows exponentially with the horizon (Wang, Foster and Kakade)."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import (
    ROUNDING,
    Mean,
    exactly,
    exceeds,
    fitted_slope,
    log_slope,
    more_often_than,
    rarer_than,
    size_needed,
)
from torch_offrl.analysis.theory import amplifier_sample_floor, amplifier_variance, sparse_variance
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import (
    GREEN,
    PESSIMISTIC,
    PINK,
    THEORY,
    error_bars,
    from_logs,
    panels,
)
from torch_offrl.randomness import Floats

experiment = Experiment(
    "Are realizable features and the best possible coverage enough to evaluate?"
)
HORIZON, SIGNAL = "instance.horizon", "instance.signal"
DIM_SWEEPS = ("dim_4", "dim_8", "dim_16")
VARIANCES = {"variance": amplifier_variance, "sparse": sparse_variance}
LSPE_SAMPLES = 21.6  # times k^H: 2 (1.645 / 0.5)^2, for an error under 1/2 nine times in ten


class Point(NamedTuple):
    dim: int
    horizon: int
    measured: Mean
    predicted: float


def variances(evidence: Evidence, sweep: str) -> list[Point]:
    points = []
    for rows in evidence[sweep].along(HORIZON):
        dim, horizon, size, signal = rows.iloc[0][["instance.dim", HORIZON, "size", SIGNAL]]
        predicted = VARIANCES[sweep](dim, horizon, size, signal)
        points.append(Point(dim, horizon, Mean.of(rows["error"] ** 2), predicted))
    return points


def _log_excess(errors: Floats) -> Floats:
    """In logarithms, errors fall along a straight line, so interpolation is accurate."""
    excess: Floats = np.log(np.quantile(errors, 0.9, axis=-1).clip(min=1e-300) / 0.5)
    return excess


def samples_needed(evidence: Evidence, sweep: str) -> list[Point]:
    """`measured` is the logarithm of the size at which nine errors in ten are under 1/2."""
    points = []
    for rows in evidence[sweep].along(HORIZON, "size"):
        dim, horizon = int(rows["instance.dim"].iloc[0]), int(rows[HORIZON].iloc[0])
        errors = rows.pivot_table("error", "size", "seed", dropna=False).abs()
        needed = size_needed(errors, _log_excess)
        points.append(Point(dim, horizon, needed, LSPE_SAMPLES * (dim / 2) ** horizon))
    return points


def step_errors(evidence: Evidence) -> tuple["pd.Series[int]", pd.DataFrame]:
    """The longest horizon's first row, and its trace."""
    longest = evidence["variance"].rows(HORIZON).iloc[-1]
    return longest, evidence["variance"].iterations(instance__horizon=longest[HORIZON])


@experiment.claim(
    "The features are realizable and as well covered as can be, but not complete",
    "realizability residual 0, coverage 1/d, completeness residual above 0",
    "data.target_share=0.5",
)
def assumptions(evidence: Evidence) -> Measured:
    rows = [evidence[sweep].rows(HORIZON).iloc[-1] for sweep in VARIANCES]
    residual = max(row["realizability_residual"] for row in rows)
    coverages = [row["feature_coverage"] * row["instance.dim"] for row in rows]
    completeness = min(row["completeness_residual"] for row in rows)
    return Measured(
        f"{residual:.1e}, {min(coverages):.6g}/d and {completeness:.2g}, sparse variant included",
        {
            "realizability residual": exactly(residual, 0),
            "coverage times d": [exactly(coverage, 1) for coverage in coverages],
            "completeness residual": exceeds(completeness, 1e-3),
        },
    )


@experiment.claim("LSPE is unbiased", "mean error 0 at every horizon", Broken.BIASED)
def unbiased(evidence: Evidence) -> Measured:
    biases = [Mean.of(rows["error"]) for rows in evidence["variance"].along(HORIZON)]
    return Measured(
        f"{biases[-1]} at the longest", {"mean error": [bias.near(0) for bias in biases]}
    )


def _variance_matches(points: list[Point]) -> Measured:
    ratios = [point.measured.value / point.predicted for point in points]
    # Errors are Gaussian, so a mean square has this standard error if the prediction is right.
    tests = [
        Mean(r, math.sqrt(2 / (p.measured.freedom + 1)))
        for r, p in zip(ratios, points, strict=True)
    ]
    first, last = points[0], points[-1]
    return Measured(
        f"{first.measured.value:.3g} at H = {first.horizon:g}, and {last.measured} against "
        f"{last.predicted:.3g} at H = {last.horizon:g}; "
        f"ratios {min(ratios):.2f} to {max(ratios):.2f}",
        {"variance over the prediction": [test.near(1) for test in tests]},
    )


@experiment.claim(
    "Its variance is harmless at H = 1 and grows exponentially",
    "2 (d/2)^H (1 - r0^2) / N",
    Broken.NOISY,
)
def variance(evidence: Evidence) -> Measured:
    return _variance_matches(variances(evidence, "variance"))


@experiment.claim(
    "So does the sparse variant's", "d k^(H - 3) (1 - r0^2) / N, with k = d/2 - 1", Broken.NOISY
)
def sparse(evidence: Evidence) -> Measured:
    return _variance_matches(variances(evidence, "sparse"))


@experiment.claim(
    "Each backup multiplies the error by sqrt(d/2)",
    "that factor, from the second backup on",
    "data.target_share=0.5",
)
def each_step(evidence: Evidence) -> Measured:
    longest, trace = step_errors(evidence)
    errors = trace[trace["iteration"] > 1].groupby("iteration")["q_error"]
    growth = log_slope(errors.size().index, [Mean.of(part) for _, part in errors])
    predicted = math.log(longest["instance.dim"] / 2) / 2
    return Measured(f"{math.exp(growth.value):.4g}", {"log of the factor": growth.near(predicted)})


@experiment.claim(
    "LSPE needs exponentially many samples, and no method needs many fewer (Theorem 1)",
    "21.6 (d/2)^H for an error under 1/2 nine times in ten, above a floor of 6.57 (d/2)^H",
    Broken.NOISY,
)
def sample_complexity(evidence: Evidence) -> Measured:
    points = [point for sweep in DIM_SWEEPS for point in samples_needed(evidence, sweep)]
    factors = [LSPE_SAMPLES * math.exp(point.measured.value) / point.predicted for point in points]
    floors = [p.measured.above(math.log(amplifier_sample_floor(p.dim, p.horizon))) for p in points]
    return Measured(
        f"{np.min(factors):.1f} to {np.max(factors):.1f} times (d/2)^H, "
        f"up to {max(math.exp(point.measured.value) for point in points):.1e} samples",
        {
            "log of the size": [point.measured.near(math.log(point.predicted)) for point in points],
            "against the floor, log of the size": floors,
        },
    )


def network_rows(evidence: Evidence, learner: str, signal: int) -> pd.DataFrame:
    """With `log_error`, since logarithms keep one wild seed from standing for all."""
    rows = evidence["network"].rows(HORIZON, learner=learner, instance__signal=signal)
    return rows.assign(log_error=np.log(rows["error"].abs().clip(lower=ROUNDING)))


def _growth(rows: pd.DataFrame) -> Mean:
    logs = {horizon: Mean.of(own) for horizon, own in rows.groupby(HORIZON)["log_error"]}
    means = logs.values()
    return fitted_slope(np.array(list(logs)), [m.value for m in means], [m.error for m in means])


@experiment.claim(
    "A network's error blows up with the horizon too",
    "with no signal, the mean logarithm of its error rises with H, and at the longest horizon "
    "over a tenth of its fits err by more than 1",
    "data.target_share=0.5",
)
def network_noise(evidence: Evidence) -> Measured:
    network, linear = (network_rows(evidence, name, 0) for name in ("neural", "linear"))
    growth, longest = _growth(network), network[network[HORIZON] == network[HORIZON].max()]
    return Measured(
        f"{math.exp(growth.value):.2f} times per step, against "
        f"{math.exp(_growth(linear).value):.2f} for LSPE; up to {network['error'].abs().max():.2g}",
        {
            "log of the factor": growth.above(0),
            # Errors also pile up without amplification, but they stay small.
            "share of errors over 1": more_often_than(longest["error"].abs() > 1, 0.1),
        },
    )


@experiment.claim(
    "A network misses the value even with data enough for LSPE",
    "where the value is 1, it is within 1/4 of it in under half of the fits, and LSPE in most",
    Broken.LINEAR,
)
def network_bias(evidence: Evidence) -> Measured:
    network, linear = (
        network_rows(evidence, name, 1)["error"].abs() < 1 / 4 for name in ("neural", "linear")
    )
    return Measured(
        f"in {network.sum()} of {len(network)} fits, and LSPE in {linear.sum()} of {len(linear)}",
        {"the network's hits": rarer_than(network, 0.5), "LSPE's misses": rarer_than(~linear, 0.5)},
    )


@experiment.figure(
    "Top: the error of LSPE grows exponentially with the horizon, along its closed form. So do "
    "the samples that it needs, and no method can go below the dotted floor. Below: each backup "
    "multiplies the error by the same factor. A network's error grows too, from a far higher "
    "start. Each dot is a seed: some blow up, and the others answer near 0 whatever the signal."
)
def draw(evidence: Evidence) -> Figure:
    figure, (spread, samples, steps, network) = panels(4, columns=2, height=3.2, width=9)
    for sweep, name, color in (
        ("variance", "amplifier", PESSIMISTIC),
        ("sparse", "sparse variant", GREEN),
    ):
        found = variances(evidence, sweep)
        horizons = [point.horizon for point in found]
        error_bars(spread, horizons, [point.measured for point in found], color=color, label=name)
        (line,) = spread.plot(horizons, [point.predicted for point in found], **THEORY)
    line.set_label("closed form")
    spread.set(title="The variance of LSPE", xlabel="horizon H", ylabel="mean squared error")

    for sweep, color in zip(DIM_SWEEPS, (GREEN, PESSIMISTIC, PINK), strict=True):
        found = samples_needed(evidence, sweep)
        horizons, dim = [point.horizon for point in found], found[0].dim
        error_bars(
            samples, horizons, from_logs(p.measured for p in found), color=color, label=f"d = {dim}"
        )
        (line,) = samples.plot(horizons, [point.predicted for point in found], **THEORY)
        floors = [amplifier_sample_floor(dim, horizon) for horizon in horizons]
        samples.plot(horizons, floors, color=color, linestyle=":")
    line.set_label("21.6 (d/2)^H")
    samples.plot([], [], "k:", label="floor")
    samples.set(
        title="Samples for an error under 1/2", xlabel="horizon H", ylabel="samples per step"
    )

    longest, trace = step_errors(evidence)
    errors = np.sqrt((trace["q_error"] ** 2).groupby(trace["iteration"]).mean())
    steps.plot(errors, "o", color=PESSIMISTIC, label="measured")
    hub = [amplifier_variance(longest["instance.dim"], n, longest["size"], 0) for n in errors.index]
    steps.plot(errors.index, np.sqrt(hub), label="sqrt(d/2) per backup", **THEORY)
    steps.set(
        title="The error at each step", xlabel="backup", ylabel="largest Q error, root mean square"
    )
    _draw_network(network, evidence)
    for panel in (spread, samples, steps, network):
        panel.set_yscale("log")
        panel.locator_params("x", integer=True)
        panel.legend()
    return figure


def _draw_network(axes: Axes, evidence: Evidence) -> None:
    for learner, name, color in (("linear", "LSPE", PESSIMISTIC), ("neural", "network", PINK)):
        for signal, line in enumerate((":", "-")):
            rows = network_rows(evidence, learner, signal)
            typical = np.exp(rows.groupby(HORIZON)["log_error"].mean())
            axes.plot(typical, color=color, linestyle=line, label=f"{name}, signal {signal}")
            places = rows[HORIZON] + 0.3 * signal - 0.15
            axes.scatter(places, np.exp(rows["log_error"]), 6, color, alpha=0.5)
    axes.set(title="A network on the same data", xlabel="horizon H", ylabel="absolute error")
