"""The sentences that open a report: who won, who is tied with the winner, and why it won."""

import itertools
import math
from collections.abc import Iterator, Sequence

import pandas as pd

from torch_offrl.analysis.results import logger_scores, zero_policy
from torch_offrl.analysis.statistics import ROUNDING, margin_95
from torch_offrl.analysis.tables import size_text, weights_text

CASE = ["problem", "size"]
MOST_LISTED = 4
# The third part of the suboptimality is never above 0 for a greedy policy, so it explains no loss.
FAULTS = {
    "spurious": "overvalues the actions it picks",
    "intrinsic": "undervalues the optimal actions",
}


def findings(results: pd.DataFrame) -> list[str]:
    """Of `results` that name each row's `problem` and `method`. The first sentence stands alone.

    Learners are ranked by their mean score, or in an evaluation by their mean absolute error.
    """
    is_control = results["task"] == "control"
    error = (results["estimate"] - results["value"]).abs()
    results = results.assign(score=results.reindex(columns=["score"])["score"])
    # A fit that diverged has no answer. Leaving it out would reward diverging.
    score = results["score"].where(results["converged"], 0)
    rows = results.assign(merit=score.where(is_control, -error.fillna(math.inf)))
    rows = rows[rows["merit"].notna()]
    if rows.empty:
        return ["There is no winner, since no policy can be scored against uniform play here."]
    shown = _widest_contest(rows)
    sentences = [*_ranking(shown), *_weights(shown)]
    if (others := rows.groupby(CASE).ngroups - shown.groupby(CASE).ngroups) > 0:
        sentences.append(f"The tables also hold {_cases(others)} with other learners or tasks.")
    return sentences


def _widest_contest(rows: pd.DataFrame) -> pd.DataFrame:
    """The cases with one task and one set of learners that hold the most comparisons."""
    contests: dict[object, list[pd.DataFrame]] = {}
    for _, case in rows.groupby(CASE, sort=False):
        contests.setdefault((case["task"].iloc[0], frozenset(case["method"])), []).append(case)
    sizes = {
        key: (len(cases) * (cases[0]["method"].nunique() - 1), len(cases))
        for key, cases in contests.items()
    }
    return pd.concat(contests[max(sizes, key=sizes.__getitem__)])


def _ranking(rows: pd.DataFrame) -> Iterator[str]:
    is_control = rows["task"].iloc[0] == "control"
    # Of learners with equal results, the one without a penalty is named first.
    plain_first = rows.sort_values("beta", key=lambda beta: beta != "0", kind="stable")
    merits = plain_first.pivot_table("merit", [*CASE, "seed"], "method", sort=False)
    by_case = merits.groupby(CASE).mean()
    means = by_case.mean().sort_values(ascending=False, kind="stable")
    best, *others = map(str, means.index)

    def shown(name: str) -> str:
        if math.isinf(means[name]):
            return "diverged"
        return f"{means[name]:z.2f}" if is_control else f"{-means[name]:z.3g}"

    def with_means(names: Sequence[str]) -> str:
        return listed([f"{name} ({shown(name)})" for name in names])

    if not rows["converged"].any() or math.isinf(means[best]):
        yield f"{_place(rows)}, there is no winner, since every learner had fits that diverged."
        return
    measure = f"a mean {'score' if is_control else 'absolute error'} of {shown(best)}"
    unclear = [name for name in others if not _is_clear(merits[best] - merits[name])]
    # Being noisy must not lift a learner over one that is clearly behind.
    tied = list(itertools.takewhile(unclear.__contains__, others))
    behind = [name for name in others if name not in tied]
    if not others:
        yield f"{_place(rows)}, {best} has {measure}, and no other learner to compare with."
    elif tied:
        yield f"{_place(rows)}, {best} is best with {measure}, tied with {with_means(tied)}."
        yield _about_ties(merits, best, tied)
    else:
        yield f"{_place(rows)}, {best} wins with {measure}."
    if behind:
        yield f"Behind it {'are' if len(behind) > 1 else 'is'} {with_means(behind)}."
    if noisy := [name for name in behind if name in unclear]:
        yield f"The seeds vary too much to be sure of that for {listed(noisy)}."
    if is_control and "uniform_value" in rows:
        logged = logger_scores(rows).groupby([rows[key] for key in CASE]).mean().mean()
        logger = "" if math.isnan(logged) else f", the logger {logged:z.2f}"
        played = rows[rows.reindex(columns=["rollouts"])["rollouts"].notna()]
        names = set(rows.get("instance", ()))
        top = "optimal play" if played.empty or names == {"lqr"} else "the reference return"
        yield f"{zero_policy(names).capitalize()} scores 0{logger}, and {top} 1."
        if not played.empty:
            room = played["optimal_value"] - played["uniform_value"]
            yield (
                f"Scores from rollouts are not exact: each has a standard error of about "
                f"{(played['value_error'] / room).mean():.3f}."
            )
    losers = behind or others[-1:]
    for loser in dict.fromkeys(losers[:1] + losers[-1:]):
        if (gaps := by_case[best] - by_case[loser]).max() > ROUNDING:
            problem, size = gaps.index[int(gaps.argmax())]
            case = rows[(rows["problem"] == problem) & (rows["size"] == size)]
            reason = _reason(*(case[case["method"] == name] for name in (loser, best)))
            where = f" (most of all on {problem}, at size {size_text(size)})" * (len(gaps) > 1)
            if reason:
                yield f"Why {loser} does worse{where}: {reason}."


def _about_ties(merits: pd.DataFrame, best: str, tied: list[str]) -> str:
    seeds = merits.groupby("seed").mean()
    if len(seeds) == 1:
        return "One seed cannot show a difference."
    text = f"Tied means that {len(seeds)} seeds cannot show a difference with 95% confidence"
    beaten = [name for name in tied if (seeds[best] - seeds[name] > ROUNDING).all()]
    return text + (f", although it beats {listed(beaten)} on every one." if beaten else ".")


def _is_clear(lead: "pd.Series[float]") -> bool:
    """Whether the 95% interval of a `lead` [case, seed] is above 0. Every case weighs the same."""
    if (lead == math.inf).any():
        return True
    table = lead.dropna().unstack("seed")
    # One seed's datasets can be related, so cases are averaged before seeds are compared.
    seeds = table.dropna(axis="columns").mean()
    return len(seeds) > 1 and seeds.mean() - margin_95(seeds.sem(), len(seeds) - 1) > ROUNDING


def _reason(loser: pd.DataFrame, winner: pd.DataFrame) -> str | None:
    """The `loser`'s bias, or the part of its suboptimality that most exceeds the `winner`'s."""
    if diverged := (~loser["converged"]).sum():
        return f"{diverged} of its {len(loser)} fits diverged"
    if loser["task"].iloc[0] != "control":
        errors = loser["estimate"] - loser["value"]
        if abs(bias := errors.mean()) < errors.std():
            return f"its estimates vary from log to log, with a deviation of {errors.std():.3g}"
        return f"its estimates are too {'high' if bias > 0 else 'low'}, by {abs(bias):.3g}"
    if "rollouts" in loser and loser["rollouts"].notna().any():
        return None  # only the true dynamics can show a cause
    if loser["spurious"].isna().all():
        value, logged = loser[["value", "behavior_value"]].mean()
        return (
            f"it learns no values, and its policy is worth {value:.3g}, the logger's {logged:.3g}"
        )
    parts, winners = (rows[list(FAULTS)].mean() for rows in (loser, winner))
    part = str((parts - winners.fillna(0)).where(parts > 0, -math.inf).idxmax())
    reason, own = f"it {FAULTS[part]} by {parts[part]:z.3g}", winners[part]
    if math.isnan(own):
        return reason
    verb = "undervalues" if (part == "intrinsic") == (own > 0) else "overvalues"
    them = "them" if part == "intrinsic" else "its own"
    return f"{reason}, where the best {verb} {them} by {abs(own):.3g}"


def _weights(rows: pd.DataFrame) -> Iterator[str]:
    chosen = rows[(rows["beta"] == "auto") & rows["beta_used"].notna()].groupby(
        "method", sort=False
    )
    parts = [
        f"{weights_text(own.min(), own.max(), (own == 0).sum(), len(own))} for {name}"
        for name, own in chosen["beta_used"]
    ]
    if parts:
        yield f"The weight that auto chose was {listed(parts)}."


def _place(rows: pd.DataFrame) -> str:
    problems, sizes = rows["problem"].unique(), rows["size"].unique()
    if len(problems) > 1:
        return f"Over {len(problems)} problems" + " at all their sizes" * (len(sizes) > 1)
    return f"On {problems[0]}, " + (
        f"over {len(sizes)} sizes" if len(sizes) > 1 else f"at size {size_text(sizes[0])}"
    )


def _cases(count: int) -> str:
    return f"{count} more {'cases' if count > 1 else 'case'}"


def listed(parts: list[str]) -> str:
    if len(parts) > MOST_LISTED + 1:
        parts = [*parts[:MOST_LISTED], f"{len(parts) - MOST_LISTED} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
