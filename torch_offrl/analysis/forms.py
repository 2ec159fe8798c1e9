"""A lower bound has two forms, and its theorem is about a learner's result on the worse one."""

import math
from collections.abc import Mapping

import pandas as pd

from torch_offrl.analysis.results import WORSE_FORM, group_ids, setting_columns

FORMS = (0, 1)


def worse_forms(results: pd.DataFrame, keys: Mapping[str, str]) -> pd.DataFrame:
    """`results`, with only the worse form's rows wherever a learner has met both at one size.

    Args:
        keys: For each instance that has two forms, the setting that tells them apart.
    """
    for instance, key in keys.items():
        rows = results[(results["instance"] == instance) & results[key].isin(FORMS)]
        cell = group_ids(rows, [*(name for name in setting_columns(rows) if name != key), "size"])
        error = (rows["estimate"] - rows["value"]).abs()
        metric = rows["suboptimality"].where(rows["task"] == "control", error).fillna(math.inf)
        means = metric.groupby([cell, rows[key]]).transform("mean")
        has_both = rows[key].groupby(cell).transform("nunique") == len(FORMS)
        worse = rows[key].where(means == means.groupby(cell).transform("max"))
        is_kept = rows[key] == worse.groupby(cell).transform("max")
        results = results.drop(rows.index[has_both & ~is_kept])
        if len(kept := rows.index[has_both & is_kept]):
            results[key] = results[key].mask(results.index.isin(kept))
            results.loc[kept, WORSE_FORM] = "the worse"
    return results


def lone_forms(results: pd.DataFrame, keys: Mapping[str, str]) -> "pd.Series[bool]":
    """Which rows of `worse_forms` are from a learner that met one form alone."""
    found = pd.Series(False, results.index)
    for instance, key in keys.items():
        found |= (results["instance"] == instance) & results[key].notna()
    return found
