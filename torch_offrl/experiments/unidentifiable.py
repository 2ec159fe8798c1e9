"""Two discounted MDPs give the same data and have different values (Amortila, Jiang and Xie)."""

import itertools
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Condition, Measured
from torch_offrl.analysis.evidence import Evidence, NotMeasuredError
from torch_offrl.analysis.inference import ROUNDING, exactly, never
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import GREEN, PESSIMISTIC, THEORY, panels

experiment = Experiment("With a discount, does enough data always determine the value?")
REWARD = "instance.reward"
AXES = ("size", "instance.dim", "learner.ridge", "beta")
TASKS = {"evaluation": "absolute error", "control": "suboptimality"}


def worse_losses(evidence: Evidence, sweep: str) -> pd.DataFrame:
    """The mean loss on the worse of the two rewards, for each combination of `AXES`."""
    rows = evidence[sweep].rows(*AXES, REWARD)
    loss = rows["error"].abs() if rows["task"].iloc[0] == "evaluation" else rows["suboptimality"]
    table = rows.assign(loss=loss).groupby([*AXES, REWARD])["loss"].mean(skipna=False).unstack()
    if table.shape[1] != 2:
        raise NotMeasuredError("two values of instance.reward are needed")
    return table.max(axis="columns", skipna=False).rename("loss").reset_index()


def floor(evidence: Evidence, sweep: str) -> float:
    """The data is the same for rewards 0 and 1, so the best a learner can do is to hedge."""
    first = evidence[sweep].results.iloc[0]
    span = first["instance.discount"] / (1 - first["instance.discount"])
    other = first.get("instance.other_reward")
    return float(span / 2 if other is None else span * other * (1 - other))


def _stays_above_floor(evidence: Evidence, sweep: str) -> Measured:
    table, least = worse_losses(evidence, sweep), floor(evidence, sweep)
    dims = ", ".join(map(str, sorted(table["instance.dim"].unique())))
    return Measured(
        f"at least {table['loss'].min():.4g} against {least:.4g}, "
        f"up to {table['size'].max():.0e} samples and at d = {dims}",
        {"loss": [Condition(loss, "at least", least, ROUNDING) for loss in table["loss"]]},
    )


@experiment.claim(
    "The features are realizable and covered, yet the value is not identified",
    "realizability residual 0, coverage g^2 / d, and an LSTD matrix that leaves the value open",
    "data.target_share=0.5",
)
def assumptions(evidence: Evidence) -> Measured:
    rows = evidence["evaluation"].rows(*AXES, REWARD)
    coverage = rows["feature_coverage"] * rows["instance.dim"] / rows["instance.discount"] ** 2
    residual, identified = rows["realizability_residual"].max(), rows["identified"].any()
    return Measured(
        f"{residual:.1e}, {coverage.min():.6g} g^2 / d, {'' if identified else 'not '}identified",
        {
            "residual": exactly(residual, 0),
            "coverage over g^2 / d": exactly(coverage.iloc[(coverage - 1).abs().argmax()], 1),
            "identified fits": never(rows["identified"]),
        },
    )


@experiment.claim(
    "The error of evaluation does not fall with any amount of data",
    "at least g / (2 (1 - g)) on the worse of two rewards",
    Broken.ORACLE,
)
def evaluation(evidence: Evidence) -> Measured:
    return _stays_above_floor(evidence, "evaluation")


@experiment.claim(
    "Nor does the suboptimality of control",
    "at least g r' (1 - r') / (1 - g) on the worse of two rewards",
    Broken.ORACLE,
)
def control(evidence: Evidence) -> Measured:
    return _stays_above_floor(evidence, "control")


@experiment.claim(
    "Logging the paying state as well identifies the value",
    "identified, and the naive estimate is right to 1e-6",
    Broken.BIASED,
)
def logging_helps(evidence: Evidence) -> Measured:
    rows = evidence["logged"].rows("size", REWARD, beta="0")
    error, identified = rows["error"].abs().max(skipna=False), rows["identified"].all()
    return Measured(
        f"{'' if identified else 'not '}identified; largest error {error:.1e}",
        {"unidentified fits": never(~rows["identified"]), "largest error": exactly(error, 0, 1e-6)},
    )


@experiment.figure(
    "The lines are flat: more data does not reduce the error, at any dimension, and nothing gets "
    "under the dashed floor. The green line shows that logging the paying state removes the "
    "error."
)
def draw(evidence: Evidence) -> Figure:
    figure, axes = panels(2, height=3.2)
    for panel, (sweep, loss) in zip(axes, TASKS.items(), strict=True):
        table = worse_losses(evidence, sweep).query("beta == '0' and `learner.ridge` == 0")
        # The lines coincide, so their markers are nested.
        for (dim, rows), size in zip(table.groupby("instance.dim"), itertools.count(3, 4)):
            style: dict[str, Any] = {"color": PESSIMISTIC, "markersize": size, "fillstyle": "none"}
            panel.plot(
                rows["size"],
                rows["loss"],
                "o-",
                label=f"LSVI, d = {dim}" if sweep == "control" else f"LSPE, d = {dim}",
                **style,
            )
        least = floor(evidence, sweep)
        panel.axhline(least, label="floor for any method", **THEORY)
        panel.set(xscale="log", xlabel="samples", ylabel=f"{loss} on the worse reward")
        panel.set(title=sweep.capitalize(), ylim=(-0.1 * least, 2.2 * least))
    logged = worse_losses(evidence, "logged").query("beta == '0'")
    axes[0].plot(logged["size"], logged["loss"], "s-", color=GREEN, label="paying state logged too")
    axes[0].legend(loc="lower center", bbox_to_anchor=(0.5, 0.07))
    axes[1].legend(loc="lower center", bbox_to_anchor=(0.5, 0.07))
    return figure
