"""Means over seeds, with intervals, and paired differences from the naive learner."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from torch_offrl.analysis.results import distinct_rows, group_ids, setting_columns

AVERAGED = (
    *("beta_used", "estimate", "value", "optimal_value", "behavior_value", "cloning_value"),
    *("spurious", "intrinsic", "optimization", "suboptimality_bound", "penalty_valid"),
    *("clipped_fraction", "value_lower_bound"),
)


def summarize(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each combination of settings, beta and size.

    `mean` is that of the `metric`: suboptimality for control, absolute error for evaluation.
    `difference` is its mean change from the naive learner on the same datasets, so below zero
    pessimism wins. `_low` and `_high` are 95% Student intervals. Fits that did not converge are
    left out of the averages and counted in `diverged`.
    """
    results = distinct_rows(results)
    keys = [*setting_columns(results), "size"]
    cell = group_ids(results, keys)
    is_control = results["task"] == "control"
    overestimation = results["estimate"] - results["value"]
    metric = results["suboptimality"].where(is_control, overestimation.abs())
    difference = metric - _naive(results, metric)
    rank = metric.groupby(cell).rank(method="first", ascending=False)
    is_worst = rank <= np.ceil(metric.groupby(cell).transform("count") / 10)
    parts = [
        results.loc[~cell.duplicated(), keys].reset_index(drop=True),
        cell.groupby(cell).size().rename("seeds"),
        (~results["converged"].astype(bool)).groupby(cell).sum().rename("diverged"),
        is_control.map({True: "suboptimality", False: "absolute_error"})
        .groupby(cell)
        .first()
        .rename("metric"),
        mean_interval(metric, cell, "mean"),
        metric.where(is_worst).groupby(cell).mean().rename("worst_tenth"),
        mean_interval(difference, cell, "difference"),
        difference.groupby(cell).count().rename("pairs"),
        mean_interval(overestimation, cell, "overestimation"),
        results[list(AVERAGED)].astype(float).groupby(cell).mean(),
    ]
    summary = pd.concat(parts, axis="columns").reset_index(drop=True)
    # Seeds that all see one log say nothing about the next log.
    summary.loc[summary["behavior"] == "log", summary.columns.str.endswith(("_low", "_high"))] = (
        np.nan
    )
    return summary


def mean_interval(values: "pd.Series[float]", cell: "pd.Series[int]", name: str) -> pd.DataFrame:
    groups = values.groupby(cell)
    mean, margin = groups.mean(), groups.sem() * stdtrit(groups.count() - 1, 0.975)
    return pd.DataFrame({name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin})


def _naive(results: pd.DataFrame, metric: "pd.Series[float]") -> "pd.Series[float]":
    """For each penalized row, the metric of the same learner on the same data with no penalty."""
    penalty = setting_columns(results, ["penalty", "beta"])
    shared = [name for name in setting_columns(results) if name not in penalty]
    dataset = group_ids(results, [*shared, "size", "seed"])
    # Other penalties change the regression itself, so they are not naive at beta 0.
    is_naive = (results["beta_used"] == 0) & results["penalty"].isin(["none", "elliptical"])
    is_naive &= results["beta"] != "auto"
    return metric.where(is_naive).groupby(dataset).transform("first").mask(is_naive)
