"""The columns of a table of results.

There is a row for each size, seed and beta. Besides the columns named here, each setting has a
dotted one, such as `learner.ridge`. A column is empty where it does not apply. Below, Qbar is the
regression, Gamma the penalty, u the penalty at beta 1, Qhat the clipped Qbar - Gamma, and iota = r
+ g P Vhat - Qhat the error under the true MDP. E_pi sums over the steps along pi.

Columns:
    instance, behavior, task, target, learner, penalty: The job's choices.
    beta, beta_used: The weight that was asked for, and the number that it came to.
    size, seed: The dataset.
    estimate: What the learner believes that its policy is worth.
    value: The true value of that policy, or of the target in an evaluation.
    value_error: The standard error of `value`, which is 0 where that is exact.
    optimal_value, behavior_value, uniform_value: The true values of those policies.
    cloning_value: The true value of each state's most logged action.
    score: `value` on a scale where uniform play is 0 and optimal play is 1.
    suboptimality: `optimal_value - value`.
    spurious, intrinsic, optimization: Its three parts, which are -E_pihat[iota], E_pi*[iota] and
        E_pi*[Qhat - Vhat].
    suboptimality_bound: 2 E_pi*[Gamma].
    penalty_valid: Whether Gamma covers the Bellman error of Qbar everywhere. If so, `estimate` is
        at most `value`, and `suboptimality` is within its bound.
    value_lower_bound: A 95% lower confidence bound on `value`, from the data alone.
    converged: False after divergence, which leaves the scores empty. It does not say that a network
        trained for long enough.
    clipped_fraction: The share of logged rows whose Qhat was cut down to the upper cap.
    mean_penalty: Gamma at the policy's action, averaged over the logged states.
    width_rank: The rank correlation of u with the exact Bellman error, in the logged states. Only
        networks have the `width_` columns on more than their `traced_seeds`.
    width_coverage, width_ratio: The share of those errors that u covers, and the median of u over
        the median error. For a network, u is first multiplied by `covering_beta`.
    covering_beta: The multiple of u that should cover 90% of the errors, set from the log alone.
    optimal_width: E_pi*[u].
    gradient_step, loss: How many steps a network took, and its last loss.
    estimate_low, estimate_high: The 95% interval of `learner=estimator`.
    rollouts, discounted_estimate, discounted_value: Where scores come from rollouts: how many there
        were, and the discounted belief and return.
    gain_error: On `lqr`, the relative distance of the policy's slope from Riccati's gain.
    lspe_error: For LSPE, `estimate - value` by Lemma 3 of Wang, Foster and Kakade.
"""

from collections.abc import Iterable, Sequence

import pandas as pd

LABELS = ("instance", "behavior", "task", "target", "learner", "penalty", "beta")
FLAGS = ("penalty_valid", "converged")
FIRST_COLUMNS = (  # which every stored job has
    *LABELS,
    *("beta_used", "size", "seed", "estimate", "value", "optimal_value", "behavior_value"),
    *("cloning_value", "suboptimality", "spurious", "intrinsic", "optimization"),
    *("suboptimality_bound", "penalty_valid", "clipped_fraction", "converged"),
    *("value_lower_bound", "lspe_error"),
)
WIDTHS = ("width_rank", "width_coverage", "width_ratio", "optimal_width", "covering_beta")
COLUMNS = (*FIRST_COLUMNS, "uniform_value", "score", "value_error", *WIDTHS, "mean_penalty")
WORSE_FORM = "instance.form"  # marks the rows that stand for both forms of a lower bound


def beta_label(beta: float | str) -> str:
    """The weight that was asked for, as text, since it may be a word. No digits are lost."""
    return str(beta).removesuffix(".0")


def rescaled(results: pd.DataFrame, zero: str) -> "pd.Series[float]":
    """`value` with the column `zero` at 0 and the optimal value at 1. Empty where they meet."""
    room = results["optimal_value"] - results[zero]
    has_room = room > 1e-9 * results["optimal_value"].abs()
    return (results["value"] - results[zero]) / room.where(has_room)


def zero_policy(instances: Iterable[str]) -> str:
    """What scores 0 on them, and is worth their `uniform_value`. On lqr, uniform play diverges."""
    if "lqr" not in (names := set(instances)):
        return "uniform play"
    other = "a heavy-handed controller"
    return f"uniform play (on lqr, {other})" if len(names) > 1 else other


def logger_scores(results: pd.DataFrame) -> "pd.Series[float]":
    """The `score` of the policy that collected each row's data."""
    return rescaled(results.assign(value=results["behavior_value"]), "uniform_value")


def setting_columns(table: pd.DataFrame, groups: Sequence[str] | None = None) -> list[str]:
    """The columns that describe a row's settings, or only those of the given config groups."""
    described = (str(name) for name in table if name in LABELS or "." in str(name))
    return [name for name in described if groups is None or name.split(".")[0] in groups]


def problem_columns(table: pd.DataFrame) -> list[str]:
    """The settings that learners must share for a comparison to be fair."""
    return setting_columns(table, ["instance", "behavior", "data", "task", "target"])


def group_ids(table: pd.DataFrame, columns: Iterable[str]) -> "pd.Series[int]":
    """One number for each combination of `columns`, in order of appearance."""
    return table.groupby(list(columns), dropna=False, sort=False).ngroup()


def distinct_rows(results: pd.DataFrame) -> pd.DataFrame:
    """A row that several jobs hold counts once."""
    keys = [*setting_columns(results), "size", "seed"]
    rows = results.reset_index(drop=True)
    gaps = rows.reindex(columns=["value_lower_bound", "score"]).isna().to_numpy() @ [2, 1]
    fullest_first: pd.DataFrame = rows.iloc[gaps.argsort(kind="stable")]
    return fullest_first.drop_duplicates(keys).sort_index().reset_index(drop=True)


def differences(table: pd.DataFrame, groups: Sequence[str]) -> "pd.Series[str]":
    """For each row, the settings of `groups` that tell it from other rows of the same choices."""
    labels = [name for name in groups if name in table]
    words = pd.Series("", table.index)
    for name in setting_columns(table, groups):
        group = name.split(".")[0]
        if name not in labels and table[name].nunique(dropna=False) > 1:
            peers = table[group] if group in labels else table["instance"]
            values = table[name].map(lambda value: "unset" if pd.isna(value) else _short(value))
            varies = values.groupby(peers).transform("nunique") > 1
            words += (f" {name}=" + values).where(varies, "")
    return words.str.strip()


def _short(value: object) -> str:
    return beta_label(value) if isinstance(value, float) else str(value)


def problem_names(table: pd.DataFrame) -> "pd.Series[str]":
    """A short name for each row's instance, data and task."""
    ids = table.get("instance.id", table["instance"])
    is_named = table["instance"] == "gymnasium"
    short = ids.astype(str).str.rpartition(":")[2]  # without the module that registers it
    if short[is_named].nunique() == ids[is_named].nunique():
        ids = short
    names = table["instance"].mask(is_named, ids) + ", " + table["behavior"] + " data"
    target = table["target"].map(lambda name: "" if pd.isna(name) else str(name))
    names += pd.Series(", evaluation", table.index).where(table["task"] == "evaluation", "")
    names += (", target " + target).where(target != "", "")
    settings = table.drop(columns=WORSE_FORM, errors="ignore")
    details = differences(settings, ["instance", "behavior", "data"])
    details = details.mask(is_named, details.str.replace(r"instance\.id=\S+ ?", "", regex=True))
    details = details.str.strip()
    if WORSE_FORM in table:
        is_worse = table[WORSE_FORM].notna()
        names = names.mask(is_worse, names + ", the worse of its two forms")
        details = details.mask(is_worse, details.str.replace(r" ?\S+=unset", "", regex=True))
        details = details.str.strip()
    return names + (", " + details).where(details != "", "")


def learner_names(table: pd.DataFrame) -> "pd.Series[str]":
    """A short name for each row's learner, penalty and beta."""
    penalty = table["penalty"] + " beta=" + table["beta"]
    penalty = penalty.replace({"elliptical beta=0": "naive (beta=0)", "auto beta=auto": "default"})
    names = table["learner"].replace("lspi", "lspi (not offline)")
    has_q = table["beta_used"].notna()  # a learner that returns only a policy is not naive
    names += (" " + penalty.where(table["penalty"] != "none", "naive")).where(has_q, "")
    return (names + " " + differences(table, ["learner", "penalty"])).str.strip()


def in_reading_order(summary: pd.DataFrame) -> pd.DataFrame:
    """By size and learner, each naive learner before its penalized forms."""
    details = [name for name in setting_columns(summary, ["learner", "penalty"]) if "." in name]
    keyed = summary.assign(has_penalty=summary["penalty"] != "none")
    return keyed.sort_values(["size", "learner", "has_penalty", "penalty", *details, "beta_used"])
