"""Means over seeds, with intervals, and paired differences from the naive learner."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from torch_offrl.analysis.results import (
    WIDTHS,
    distinct_rows,
    group_ids,
    problem_columns,
    rescaled,
    setting_columns,
)
from torch_offrl.errors import InputError
from torch_offrl.randomness import Floats

AVERAGED = (
    *("beta_used", "estimate", "value", "optimal_value", "behavior_value", "cloning_value"),
    *("spurious", "intrinsic", "optimization", "suboptimality_bound", "penalty_valid"),
    *("clipped_fraction", "value_lower_bound", "uniform_value", "mean_penalty", *WIDTHS),
    *("value_error", "rollouts"),
)
CVAR_LEVELS = (0.1, 0.01)
ROUNDING = 1e-9
SCALES = {"score": "uniform_value", "improvement": "behavior_value"}  # with what each puts at 0


def summarize(results: pd.DataFrame, cvar: Sequence[float] = CVAR_LEVELS) -> pd.DataFrame:
    """A row for each combination of settings, beta and size.

    `mean` is that of the `metric`: suboptimality for control, absolute error for evaluation.
    `difference` is its mean change from the naive learner on the same datasets, so below zero
    pessimism wins. `_low` and `_high` are 95% Student intervals. Fits that did not converge are
    left out of the averages and counted in `diverged`.

    `score` and `improvement` put the optimal policy at 1, and the uniform policy or the logger at
    0. Each share in `cvar` adds columns such as `score_cvar_10`, the mean over that worst share
    of the seeds, which is empty where the share is less than one seed.

    `overestimation` is `estimate - value`, `worst_tenth` is the metric over its worst tenth of
    seeds, and `below_logger` is the share of seeds that are worse than the logger. `beta_least` and
    `beta_most` are the range of `beta_used`, and `unpenalized` counts its zeros. An estimator also
    has `root_mean_squared_error`, `coverage` and its median `width`.
    """
    check_levels(cvar)
    results = distinct_rows(results)
    missing = [name for name in AVERAGED if name not in results]  # from older stored jobs
    results = results.assign(**dict.fromkeys(missing, np.nan))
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
        results["beta_used"].groupby(cell).agg(beta_least="min", beta_most="max"),
        (results["beta_used"] == 0).groupby(cell).sum().rename("unpenalized"),
        below_logger(results).groupby(cell).mean().rename("below_logger"),
    ]
    if "estimate_low" in results:
        width = results["estimate_high"] - results["estimate_low"]
        parts += [
            ((overestimation**2).groupby(cell).mean() ** 0.5).rename("root_mean_squared_error"),
            covers(results).groupby(cell).mean().rename("coverage"),
            width.groupby(cell).median().rename("width"),
        ]
    for name, zero in SCALES.items():
        values = rescaled(results, zero)
        parts.append(mean_interval(values, cell, name))
        scored = [np.asarray(own.dropna(), np.float64) for _, own in values.groupby(cell)]
        for level in dict.fromkeys(cvar):
            tails = [float(worst_share(own, level)) for own in scored]
            parts.append(pd.Series(tails, name=cvar_column(name, level), dtype=float))
    summary = pd.concat(parts, axis="columns").reset_index(drop=True)
    # Seeds that all see one log say nothing about the next log.
    summary.loc[summary["behavior"] == "log", summary.columns.str.endswith(("_low", "_high"))] = (
        np.nan
    )
    return summary


def best_within_error(results: pd.DataFrame) -> pd.DataFrame:
    """For each row of the summary of distinct `results`, whether it is the best on its problem.

    So are the next best, for as long as their paired differences from it have 0 in their 95%
    intervals. One with a fit that diverged is not, and none is without a rival or an interval.
    """
    cell = group_ids(results, [*setting_columns(results), "size"])
    problem = group_ids(results, [*problem_columns(results), "size"])
    is_rival = results["converged"].astype(bool).groupby(cell).transform("all")
    is_rival &= (cell.groupby(problem).transform("nunique") > 1) & (results["behavior"] != "log")
    error = (results["estimate"] - results["value"]).abs()
    losses = {"mean": results["suboptimality"].where(results["task"] == "control", error)}
    if "uniform_value" in results:  # which the oldest stored jobs lack
        losses["score"] = -rescaled(results, "uniform_value")
    found = {}
    for name, loss in losses.items():
        means = loss.where(is_rival).groupby(cell).transform("mean")
        is_least = means == means.groupby(problem).transform("min")
        least = loss.where(is_least).groupby([problem, results["seed"]]).transform("first")
        gaps = mean_interval((loss - least).where(is_rival), cell, "gap")
        is_tied = (gaps["gap_low"] <= ROUNDING)[means.groupby(cell).first().sort_values().index]
        found[f"{name}_is_best"] = is_tied.groupby(problem.groupby(cell).first()).cummin()
    return pd.DataFrame(found).sort_index().reset_index(drop=True)


def margin_95(error: Any, freedom: Any) -> Any:
    """Half the width of a 95% Student interval, for standard errors with that many degrees."""
    return error * stdtrit(freedom, 0.975)


def mean_interval(values: "pd.Series[float]", cell: "pd.Series[int]", name: str) -> pd.DataFrame:
    groups = values.groupby(cell)
    mean, margin = groups.mean(), margin_95(groups.sem(), groups.count() - 1)
    return pd.DataFrame({name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin})


def check_levels(levels: Sequence[float]) -> None:
    for level in levels:
        if not 0 < level <= 1:
            raise InputError(f"a CVaR level is a share above 0 and at most 1, not {level:g}")


def cvar_column(name: str, level: float) -> str:
    # A dot would make it the name of a setting.
    return f"{name}_cvar_{100 * level:.12g}".replace(".", "_")


def below_logger(results: pd.DataFrame) -> "pd.Series[float]":
    """1 where the policy is worse than the logger by more than rounding, and otherwise 0."""
    shortfall = results["behavior_value"] - results["value"]
    rounding = 1e-9 * results[["behavior_value", "optimal_value"]].abs().max(axis="columns")
    return (shortfall > rounding).astype(float).where(shortfall.notna())


def covers(results: pd.DataFrame) -> "pd.Series[float]":
    """1 where an estimator's interval holds the true value, and otherwise 0."""
    value, rounding = results["value"], 1e-9 * results["value"].abs()
    is_inside = value.between(
        results["estimate_low"] - rounding, results["estimate_high"] + rounding
    )
    return is_inside.astype(float).where(results["estimate_low"].notna())


def mean_between(values: Floats, weights: Floats, low: float, high: float) -> Floats:
    """[...] the mean of `values` [..., N] between two quantiles, under `weights` [..., N].

    The weights sum to 1. From 0 to a level this is the CVaR, and from 1/4 to 3/4 the interquartile
    mean.
    """
    shape = np.broadcast_shapes(values.shape, weights.shape)
    order = np.broadcast_to(values.argsort(-1), shape)
    values, weights = (
        np.take_along_axis(np.broadcast_to(x, shape), order, -1) for x in (values, weights)
    )
    inside = np.diff(weights.cumsum(-1).clip(low, high), axis=-1, prepend=low)
    means: Floats = (inside * values).sum(-1) / (high - low)
    return means


def worst_share(values: Floats, level: float) -> Floats:
    """[...] the CVaR of `values` [..., N]. It is NaN if that share is less than one of them."""
    if level * (count := values.shape[-1]) < 1 - 1e-9:
        return np.full(values.shape[:-1], np.nan)
    return mean_between(values, np.full(count, 1 / count), 0, level)


def _naive(results: pd.DataFrame, metric: "pd.Series[float]") -> "pd.Series[float]":
    """For each penalized row, the metric of the same learner on the same data with no penalty."""
    penalty = setting_columns(results, ["penalty", "beta"])
    shared = [name for name in setting_columns(results) if name not in penalty]
    dataset = group_ids(results, [*shared, "size", "seed"])
    # Other penalties change the regression itself, so they are not naive at beta 0.
    is_naive = (results["beta_used"] == 0) & results["penalty"].isin(["none", "elliptical"])
    is_naive &= results["beta"] != "auto"
    return metric.where(is_naive).groupby(dataset).transform("first").mask(is_naive)
