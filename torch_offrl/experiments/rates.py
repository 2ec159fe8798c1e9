"""The worst suboptimality over shrinking gaps falls as 1/sqrt(K)."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import ROUNDING, Mean, exactly, exceeds, log_slope, worst_by
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import PESSIMISTIC, THEORY, error_bars, panels

experiment = Experiment("How fast does the worst suboptimality over shrinking action gaps fall?")
GAP = "instance.reward_spread"
FAMILIES = {
    "tabular_explored": "tabular, well-explored data",
    "tabular_optimal_only": "tabular, optimal policy explored",
    "linear_explored": "linear, well-explored data",
    "linear_optimal_only": "linear, optimal policy explored",
}
# The bound has the powers 1/2 and 2. It uses the worst ratio over all pairs, which on a finite
# range need not grow as fast as the typical ratio that sets the loss, so slopes get some slack.
SLACK = 0.1
GROWTH_AXES = {"concentrability": "behavior.optimal", "horizon": "instance.horizon"}


def worst_cases(evidence: Evidence, sweep: str, axis: str) -> list[pd.DataFrame]:
    """For each value of `axis`, the rows of the gap with the highest mean suboptimality."""
    return [worst_by(rows, GAP) for rows in evidence[sweep].along(axis, GAP)]


def slope(cases: list[pd.DataFrame], column: str) -> Mean:
    x = np.log([rows[column].iloc[0] for rows in cases])
    return log_slope(x, [Mean.of(rows["suboptimality"]) for rows in cases])


def tabular_bound(rows: pd.DataFrame) -> float:
    """sqrt(S^2 A) H^2 sqrt(concentrability / K), the tabular bound with constant 1."""
    first = rows.iloc[0]
    scale = first["instance.states"] * first["instance.horizon"] ** 2
    return float(
        scale * np.sqrt(first["instance.actions"] * first["concentrability"] / first["size"])
    )


def _add_rate(sweep: str, title: str) -> None:
    is_explored = sweep.endswith("_explored")
    coverage = "above 0" if is_explored else "0"

    @experiment.claim(
        f"The rate is 1/sqrt(K): {title}",
        f"slope -0.5, with feature coverage {coverage}",
        Broken.SLOW,
    )
    def rate(evidence: Evidence) -> Measured:
        cases = worst_cases(evidence, sweep, "size")
        fitted, coverage = slope(cases, "size"), cases[0]["feature_coverage"].iloc[0]
        return Measured(
            f"slope {fitted}, coverage {coverage:.2g}",
            {
                "slope": [fitted.near(-0.5), fitted.below(-0.25)],
                "coverage": exceeds(coverage, 0) if is_explored else exactly(coverage, 0, 0),
            },
        )


def _add_growth(sweep: str, column: str, power: float, control: Broken) -> None:
    @experiment.claim(
        f"Suboptimality grows with the {sweep}, within the tabular bound",
        f"slope above 0 and under {power + SLACK:g}; "
        "below sqrt(S^2 A) H^2 sqrt(concentrability / K)",
        control,
    )
    def growth(evidence: Evidence) -> Measured:
        cases = worst_cases(evidence, sweep, GROWTH_AXES[sweep])
        fitted = slope(cases, column)
        shares = [Mean.of(rows["suboptimality"]) / tabular_bound(rows) for rows in cases]
        return Measured(
            f"slope {fitted}; at most {max(share.value for share in shares):.2g} of the bound",
            {
                "slope": [fitted.above(0), fitted.below(power + SLACK)],
                "share of the bound": [c for s in shares for c in (s.above(ROUNDING), s.below(1))],
            },
        )


for family in FAMILIES.items():
    _add_rate(*family)
_add_growth("concentrability", "concentrability", 0.5, Broken.BLIND)
_add_growth("horizon", "instance.horizon", 2, Broken.ORACLE)


@experiment.figure(
    "Each gray line is one action gap: a plateau, and then a fast fall. Their worst case, in "
    "blue, follows the dashed slope of 1/sqrt(K). The right column shows that worst case growing "
    "with concentrability and with the horizon, under the tabular bound."
)
def draw(evidence: Evidence) -> Figure:
    figure, axes = panels(6)
    columns = dict.fromkeys(FAMILIES, "size") | {
        "concentrability": "concentrability",
        "horizon": "instance.horizon",
    }
    for panel, (sweep, column) in zip(
        [axes[i] for i in (0, 1, 3, 4, 2, 5)], columns.items(), strict=True
    ):
        cases = worst_cases(evidence, sweep, GROWTH_AXES.get(sweep, "size"))
        x = np.array([rows[column].iloc[0] for rows in cases], dtype=float)
        worst = [Mean.of(rows["suboptimality"]) for rows in cases]
        error_bars(panel, x, worst, color=PESSIMISTIC, label="worst gap", zorder=3)
        if sweep in FAMILIES:
            each = evidence[sweep].rows("size", GAP).pivot_table("suboptimality", "size", GAP)
            panel.plot(each.where(each > 0), color="#bbbbbb", linewidth=0.8)[0].set_label("one gap")
            panel.plot(x, worst[0].value * np.sqrt(x[0] / x), label="1/sqrt(K)", **THEORY)
            panel.set(xlabel="episodes K")
        else:
            panel.plot(x, [tabular_bound(rows) for rows in cases], label="tabular bound", **THEORY)
            panel.set(xlabel=sweep)
        title = f"{FAMILIES.get(sweep, f'tabular, by {sweep}')}\nslope {slope(cases, column)}"
        panel.set(xscale="log", yscale="log", ylabel="suboptimality", title=title)
        if sweep in FAMILIES and worst[-1].value > 0:
            panel.set_ylim(worst[-1].value / 10, 2 * max(mean.value for mean in worst))
    axes[5].set_xscale("log", base=2)
    axes[0].legend()
    axes[2].legend()
    return figure
