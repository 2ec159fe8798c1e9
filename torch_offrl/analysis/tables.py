"""The summary as tables for people to read."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from torch_offrl.analysis.names import FVI
from torch_offrl.analysis.results import in_reading_order, zero_policy
from torch_offrl.analysis.statistics import SCALES, cvar_column

BOLD = "Bold marks the best, and the runners-up that a paired 95% interval cannot tell from it."
MARGIN = "± is a 95% interval over seeds."
# What a table says of each of these columns, if it has it.
_MEANINGS = {
    "size": "'size' is the number of episodes in a log, or of samples for each step.",
    "suboptimality": "'suboptimality' is the optimal value less the learned policy's.",
    "absolute error": "'absolute error' is that of the estimate of the target policy's value.",
    "worst tenth": "'worst tenth' is its mean over the worst tenth of the seeds.",
    "vs naive": (
        "'vs naive' is the paired difference from the same learner with no penalty: below zero, "
        "pessimism wins."
    ),
    "estimate": "'estimate' is the learner's value for the policy, and 'value' the true one.",
    "cloning": "'cloning' is the value of behavior cloning on the same logs.",
    "clipped": (
        "'clipped' is the share of the log whose value was cut down to the cap, which can hide "
        "divergence."
    ),
    "score": (
        "'score' is 0 for uniform play or its stand-in, and 'improvement' is 0 for the logger; "
        "both are 1 for optimal play or the reference."
    ),
    "overvalues": (
        "'overvalues' is the estimate less the true value, and 'undervalues' is how far the values "
        "of the optimal policy's actions fall below their backups. With 'optimization' they add up "
        "to the suboptimality."
    ),
    "width covers": (
        "'covers' is the share of exact Bellman errors within the width, and 'rank' the rank "
        "correlation of the two."
    ),
}
# The same, where policies are scored by rollouts.
_PLAYED_MEANINGS = _MEANINGS | {
    "size": "'size' is the number of episodes in a log.",
    "suboptimality": (
        "'value' is the policy's mean return, and 'suboptimality' the reference return less that."
    ),
    "rollouts' error": "The rollouts' error is the standard error of one policy's value.",
}
_CVAR = "A CVaR is the mean over that worst share of seeds."
MAX_OVERVIEW_LEARNERS = 12


class Best(str):
    """The text of a cell that is the best of its rivals, or within error of it."""


def marked(text: str, is_best: object) -> str:
    return Best(text) if is_best else text


class Table(NamedTuple):
    """`cells` are text. A page gives the `note` with the table, and each line of `legend` once."""

    heading: str
    cells: pd.DataFrame
    legend: Sequence[str] = ()
    note: str = ""


def legend(tables: Sequence[Table], has_bold: bool = True) -> str:
    return " ".join(legend_lines(tables, has_bold))


def legend_lines(tables: Sequence[Table], has_bold: bool = True) -> list[str]:
    lines = [line for table in tables for line in table.legend]
    texts = [text for table in tables for text in (*table.cells, *table.cells.to_numpy().flat)]
    lines += [BOLD] * (has_bold and any(isinstance(text, Best) for text in texts))
    lines += [FVI] * any("FVI" in text for text in (*texts, *lines))
    return list(dict.fromkeys(lines))


def number(value: float, sign: str = "", like: float | None = None, decimals: int = 3) -> str:
    """`value` in the notation that suits it, or that suits `like`."""
    if math.isnan(value):
        return "-"
    size = abs(value if like is None else like)
    is_plain = size < 1e-12 or 1e-3 <= size < 1e5
    return f"{value:{sign}z.{decimals}f}" if is_plain else f"{value:{sign}.1e}"


def _with_margin(row: Any, column: str, sign: str = "", decimals: int = 3) -> str:
    mean, margin = row[column], row[f"{column}_high"] - row[column]
    text = number(mean, sign, decimals=decimals)
    text += "" if math.isnan(margin) else f" ± {number(margin, like=mean, decimals=decimals)}"
    return marked(text, row.get(f"{column}_is_best"))


def size_text(size: int) -> str:
    return f"{size:,}" if size < 10**7 else f"{size:.3g}"


def weights_text(least: float, most: float, zeros: int, fits: int) -> str:
    span = " to ".join(dict.fromkeys(f"{weight:.3g}" for weight in (least, most)))
    return span + (f" (0 in {zeros} of {fits} fits)" if 0 < zeros < fits else "")


def _labels(row: Any) -> dict[str, str]:
    diverged = f" ({row['diverged']} diverged)" if row["diverged"] else ""
    seeds = f"{row['seeds']}{diverged}"
    return {"learner": row["method"], "size": size_text(row["size"]), "seeds": seeds}


def _percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.0%}"


def _by_problem(summary: pd.DataFrame) -> dict[str, list[Any]]:
    problems: dict[str, list[Any]] = {problem: [] for problem in summary["problem"]}
    for row in in_reading_order(summary).to_dict("records"):
        problems[row["problem"]].append(row)
    return problems


def _table(heading: str, lines: list[dict[str, str]], is_played: bool = False) -> Table:
    """The `lines`, less their empty columns, with what the others mean."""
    names = [name for name in lines[0] if any(line[name] != "-" for line in lines)]
    rows = [[line[name] for name in names] for line in lines]
    has_margin = any("±" in cell for row in rows for cell in row)
    known = _PLAYED_MEANINGS if is_played else _MEANINGS
    meanings = [text for name, text in known.items() if name in names]
    meanings += [_CVAR] * any("CVaR" in name for name in names)
    cells = pd.DataFrame(rows, columns=names, dtype=object)  # or a Best would become plain text
    return Table(heading, cells, [MARGIN] * has_margin + meanings)


def overview(summary: pd.DataFrame) -> Iterator[Table]:
    """One table of scores with a column per learner, if there is something to compare."""
    scored = summary[summary["score"].notna() & (summary["task"] == "control")]
    if scored.empty:
        return
    methods = in_reading_order(scored.assign(size=0))["method"].unique()
    lines: dict[tuple[str, int], dict[str, str]] = {}
    for problem, rows in _by_problem(scored).items():
        for row in rows:
            empty = {"problem": problem, "size": size_text(row["size"])} | dict.fromkeys(
                methods, "-"
            )
            line = lines.setdefault((problem, row["size"]), empty)
            line[row["method"]] = _with_margin(row, "score")
    if 1 < len(methods) <= MAX_OVERVIEW_LEARNERS:
        seeds = " to ".join(dict.fromkeys(map(str, scored["seeds"].agg(["min", "max"]))))
        played = scored["rollouts"] > 0
        top = "optimal play" + ", or the reference return where that is unknown" * bool(
            played.any()
        )
        top = "the reference return" if played.all() and "lqr" not in {*scored["instance"]} else top
        legend = [
            f"A score is 0 for {zero_policy(scored['instance'])} and 1 for {top}.",
            (_PLAYED_MEANINGS if played.all() else _MEANINGS)["size"],
        ]
        table = _table(f"Mean score over {seeds} seed{'s' * (seeds != '1')}", list(lines.values()))
        yield table._replace(legend=[MARGIN] * (MARGIN in table.legend) + legend)


def score_tables(summary: pd.DataFrame, levels: Sequence[float]) -> Iterator[Table]:
    """For each control problem, the scores on both scales, with their tails."""
    for problem, rows in _by_problem(summary[summary["task"] == "control"]).items():
        lines = [_labels(row) for row in rows]
        for line, row in zip(lines, rows, strict=True):
            for name in SCALES:
                line[name] = _with_margin(row, name)
                for level in levels:
                    line[f"{name}, {100 * level:g}% CVaR"] = number(row[cvar_column(name, level)])
            line["below logger"] = _percent(row["below_logger"])
        yield _table(f"{problem}: scores", lines, rows[0]["rollouts"] > 0)


def reason_tables(summary: pd.DataFrame) -> Iterator[Table]:
    """For each control problem, the parts of the suboptimality and what the penalty did."""
    for problem, rows in _by_problem(summary[summary["spurious"].notna()]).items():
        lines = [
            {
                **_labels(row),
                "auto chose": _chosen_weights(row),
                "mean penalty": number(row["mean_penalty"]),
                "overvalues": number(row["spurious"]),
                "undervalues": number(row["intrinsic"]),
                "optimization": number(row["optimization"]),
                "width covers": _percent(row["width_coverage"]),
                "width rank": number(row["width_rank"]),
            }
            for row in rows
        ]
        yield _table(f"{problem}: why", lines)


def _chosen_weights(row: Any) -> str:
    if row["beta"] != "auto":
        return "-"
    return weights_text(row["beta_least"], row["beta_most"], row["unpenalized"], row["seeds"])


def _interval_figures(row: Any) -> dict[str, str]:
    """What only an estimator's rows have."""
    coverage = row.get("coverage", math.nan)
    return {
        "bias": "-" if math.isnan(coverage) else _with_margin(row, "overestimation", "+"),
        "RMS error": "-" if math.isnan(coverage) else number(row["root_mean_squared_error"]),
        "interval held": _percent(coverage),
        "width": number(row.get("width", math.nan)),
    }


def _decimals(row: Any) -> int:
    """Returns by rollouts are shown to about a thousandth of a score, and no finer."""
    room = abs(row["optimal_value"] - row["uniform_value"])
    is_noisy = row["rollouts"] > 0 and row["value_error"] > 0 and 1 < room < math.inf
    return max(0, 3 - int(math.log10(room))) if is_noisy else 3


def problem_tables(summary: pd.DataFrame) -> Iterator[Table]:
    """A table for each instance, data and task."""
    for problem, rows in _by_problem(summary).items():
        is_played, decimals = rows[0]["rollouts"] > 0, min(map(_decimals, rows))
        rounded = functools.partial(number, decimals=decimals)
        lines = [
            {
                **_labels(row),
                row["metric"].replace("_", " "): _with_margin(row, "mean", "", decimals),
                "worst tenth": rounded(row["worst_tenth"]),
                **_interval_figures(row),
                "vs naive": _with_margin(row, "difference", "+", decimals)
                + (f" ({row['pairs']} pairs)" if 0 < row["pairs"] < row["seeds"] else ""),
                "estimate": rounded(row["estimate"]),
                "lower bound": rounded(row["value_lower_bound"]),
                "value": rounded(row["value"]),
                "rollouts' error": rounded(row["value_error"]) if is_played else "-",
                "cloning": rounded(row["cloning_value"]),
                "clipped": _percent(row["clipped_fraction"]),
            }
            for row in rows
        ]
        values = {
            name: {rounded(row[f"{name}_value"]) for row in rows}
            for name in ("optimal", "behavior", "uniform")
        }
        if rows[0]["instance"] == "lqr":
            values["heavy-handed"] = values.pop("uniform")
        known = [f"{name} {min(v)}" for name, v in values.items() if len(v) == 1 and v != {"-"}]
        heading = problem + (f" ({', '.join(known)})" if known else "")
        if is_played:
            heading = heading.replace("(optimal", "(reference") + ": by rollouts, so not exact"
        yield _table(heading, lines, is_played)
