"""The leaderboard: every entrant's scores over a fixed suite, with each family of cases apart.

A score is 0 for uniform play and 1 for optimal play.
"""

import functools
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_offrl.analysis.evidence import Evidence, JobOutput
from torch_offrl.analysis.findings import findings
from torch_offrl.analysis.results import differences, logger_scores, problem_columns
from torch_offrl.analysis.statistics import below_logger, mean_between
from torch_offrl.analysis.tables import number
from torch_offrl.experiments import Experiment, Tables
from torch_offrl.figures.style import PESSIMISTIC, REFERENCE, Drawn
from torch_offrl.randomness import Floats, stream

NAME = "leaderboard"
CHANGED = " (changed)"  # follows the name of a case that the command line has altered
LOGGER = "the logger"
TUNED, IN_HINDSIGHT = "_tuned", ", tuned in hindsight"  # how such a name ends, and how it is shown
STATISTICS = ("interquartile_mean", "mean", "below_logger")
REPLICATES = 1000
_CELL = ["family", "case", "size"]
LEGEND = (
    "A score is 0 for uniform play and 1 for optimal play, or for the trained expert where it is "
    "not exact. Cases weigh the same, and brackets are 95% bootstrap intervals. Tuning in "
    "hindsight saw the true scores. CPU seconds are for one log, and for all the settings tried. "
    "Compare only equal 'cases'."
)
CAPTION = (
    "The {} family. Left: each entrant's interquartile mean with its 95% interval, where 0 is "
    "uniform play and 1 is {}. Hollow points were tuned on the true score, which no offline "
    "learner can do. Right: its mean score on each case and size. Blue is better than the logger, "
    "and red is worse."
)


class Leaderboard(Experiment):
    def tables(self, evidence: Evidence) -> Tables | None:
        if (board := _standings(evidence)).runs.empty:
            return None
        files = {f"{NAME}.csv": board.table, f"{NAME}_cases.csv": board.cases}
        return Tables(list(_family_tables(board)), LEGEND, files)

    def findings(self, evidence: Evidence) -> list[str]:
        """For each family, among the entrants that never saw a true score."""
        runs = _standings(evidence).runs
        runs = runs[(runs["entrant"] != LOGGER) & ~runs["entrant"].str.endswith(IN_HINDSIGHT)]
        rows = runs.assign(problem=runs["case"], method=runs["entrant"])
        families = {str(family): findings(own) for family, own in rows.groupby("family")}
        if len(families) == 1:
            return families.popitem()[1]
        return [f"{name}: {' '.join(sentences)}" for name, sentences in families.items()]

    def figures(self, evidence: Evidence) -> Iterator[Drawn]:
        if not (board := _standings(evidence)).runs.empty:
            yield from _family_figures(board)


experiment = Leaderboard("Which learner does best, over many problems and logs?")


@functools.lru_cache(1)
def _standings(evidence: Evidence) -> "Standings":
    return Standings(evidence.jobs)


@dataclass(frozen=True)
class Standings:
    """Each job's sweep is named family/case."""

    jobs: Sequence[JobOutput]

    @property
    def title(self) -> str:
        is_changed = any(str(job.sweep).endswith(CHANGED) for job in self.jobs)
        return NAME + ", with changed cases" * is_changed

    def is_played(self, family: object) -> bool:
        return "rollouts" in self.runs and family in set(self.runs.query("rollouts > 0")["family"])

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per entrant, case, size and seed."""
        tables = [job.results for job in self.jobs]
        labels = pd.DataFrame(
            (job.sweep, job.entrant, job.cpu_seconds / len(job.results)) for job in self.jobs
        ).set_axis(["sweep", "entrant", "cpu_seconds"], axis="columns")
        labels = labels.loc[labels.index.repeat([len(table) for table in tables])]
        rows = pd.concat(tables, ignore_index=True).join(labels.reset_index(drop=True))
        rows[["family", "case"]] = _case_names(rows).str.split("/", n=1, expand=True)
        logged = logger_scores(rows)
        # A fit that diverged has no policy. Leaving it out would reward diverging.
        rows = rows.assign(
            logged=logged,
            diverged=rows["value"].isna(),
            score=rows["score"].fillna(0),
            below_logger=below_logger(rows).fillna(1),
            setting="",
        )[logged.notna()]
        runs = pd.concat(_entrants(rows)).drop_duplicates([*_CELL, "entrant", "seed"])
        return runs.reset_index(drop=True)

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row per entrant, case and size. `setting` is what hindsight chose."""
        return (
            self.runs.groupby([*_CELL, "entrant"])
            .agg(
                score=("score", "mean"),
                error=("score", "sem"),
                seeds=("score", "count"),
                below_logger=("below_logger", "mean"),
                cpu_seconds=("cpu_seconds", "mean"),
                setting=("setting", "first"),
            )
            .reset_index()
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per family and entrant, best first. Every case and size weighs the same."""
        rows = []
        for (family, entrant), runs in self.runs.groupby(["family", "entrant"]):
            cells = runs.sort_values("seed").groupby(_CELL)
            row = {"family": family, "entrant": entrant, "cases": cells.ngroups}
            row["diverged"] = runs["diverged"].sum()
            row |= with_intervals([cell[["score", "below_logger"]].to_numpy() for _, cell in cells])
            rows.append(row | {"cpu_seconds": cells["cpu_seconds"].mean().mean()})
        order = ["family", "cases", "interquartile_mean"]
        table = pd.DataFrame(rows)
        return table.sort_values(order, ascending=[True, False, False], ignore_index=True)


def _case_names(rows: pd.DataFrame) -> "pd.Series[str]":
    """Each row's sweep, and the settings of its problem that vary within that sweep."""
    by_sweep = rows[problem_columns(rows)].assign(instance=rows["sweep"], behavior=rows["sweep"])
    changed = differences(by_sweep, ["instance", "behavior", "data"])
    names: pd.Series[str] = (rows["sweep"] + " " + changed).str.strip()
    return names


def _entrant_names(own: pd.DataFrame) -> "pd.Series[str]":
    """The name of one entrant's rows, and what tells them apart where that is needed."""
    names: pd.Series[str] = own["entrant"].astype(str)
    if own.groupby("sweep")["beta"].nunique().max() > 1:
        names += " at beta " + own["beta"]
    if "learner.source" in own and own["learner.source"].nunique() > 1:  # its code was edited
        names += " " + own["learner.source"].str[:13]
    return names


def _entrants(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    for entrant, own in rows.groupby("entrant"):
        if (name := str(entrant).removesuffix(TUNED)) == entrant or not name.isidentifier():
            yield own.assign(entrant=_entrant_names(own))
        else:  # the defaults are among the choices, and are not run twice
            defaults = rows[(rows["entrant"] == name) & rows["family"].isin(own["family"])]
            choices = pd.concat([defaults, own])
            yield _best_in_hindsight(choices).assign(entrant=name + IN_HINDSIGHT)
    unlearned = {"below_logger": 0.0, "diverged": False, "cpu_seconds": np.nan}
    yield rows.assign(entrant=LOGGER, score=rows["logged"], **unlearned)


def _best_in_hindsight(rows: pd.DataFrame) -> pd.DataFrame:
    """For each case and size, the setting with the best mean. It costs what all settings cost."""
    chosen = []
    for _, family in rows.groupby("family"):
        settings = differences(family, ["learner", "penalty"])
        if family["beta"].nunique() > 1:
            settings = (settings + " penalty.beta=" + family["beta"]).str.strip()
        runs = family.assign(setting=settings).drop_duplicates([*_CELL, "setting", "seed"])
        costs = runs.groupby([*_CELL, "seed"])["cpu_seconds"]
        runs["cpu_seconds"] = costs.transform("sum").where(costs.transform("count") > 0)
        merits = runs.groupby([*_CELL, "setting"])["score"].agg(["count", "mean"]).reset_index()
        best = merits.sort_values(["count", "mean"], ascending=False).drop_duplicates(_CELL)
        chosen.append(runs.merge(best[[*_CELL, "setting"]]))
    return pd.concat(chosen)


def with_intervals(cases: list[Floats]) -> dict[str, float]:
    """The statistics, and 95% intervals from resampling the seeds of each case.

    Each case is [seeds, 2]: the score, and whether it is below the logger's.
    """
    rng = stream("leaderboard")
    # Drawing one fewer than there are seeds keeps the variance right when they are few.
    draws = [rng.choice(runs, (REPLICATES, max(1, len(runs) - 1))) for runs in cases]
    found, replicated = _statistics([runs[None] for runs in cases]), _statistics(draws)
    has_spread = min(map(len, cases)) > 1
    columns: dict[str, float] = {}
    for name, value, replicates in zip(STATISTICS, found, replicated, strict=True):
        low, high = np.quantile(replicates, [0.025, 0.975]) if has_spread else (np.nan, np.nan)
        columns |= {name: value[0], f"{name}_low": low, f"{name}_high": high}
    return columns


def _statistics(cases: list[Floats]) -> tuple[Floats, ...]:
    """Each [R], from [R, seeds, 2] for each case."""
    scores, is_below = np.moveaxis(np.hstack(cases), -1, 0)
    weights = np.hstack([np.full(c.shape[1], 1 / c.shape[1] / len(cases)) for c in cases])
    return mean_between(scores, weights, 0.25, 0.75), scores @ weights, is_below @ weights


def _spanned(row: Any, name: str, form: str) -> str:
    layout = "{}" if pd.isna(row[f"{name}_low"]) else "{} [{}, {}]"
    return layout.format(*(f"{row[name + end]:{form}}" for end in ("", "_low", "_high")))


def _family_tables(board: Standings) -> Iterator[tuple[str, pd.DataFrame]]:
    for family, table in board.table.groupby("family"):
        lines = [
            {
                "learner": row["entrant"],
                "cases": f"{row['cases']}"
                + (f" ({row['diverged']} fits diverged)" if row["diverged"] else ""),
                "interquartile mean": _spanned(row, "interquartile_mean", "z.3f"),
                "mean": _spanned(row, "mean", "z.3f"),
                "below logger": _spanned(row, "below_logger", ".0%"),
                "CPU seconds": number(row["cpu_seconds"], like=1),
            }
            for row in table.to_dict("records")
        ]
        how = ", by rollouts, so not exact" * board.is_played(family)
        yield f"{board.title}: {family}{how}", pd.DataFrame(lines)


def _family_figures(board: Standings) -> Iterator[Drawn]:
    for family, table in board.table.groupby("family"):
        cases = board.cases[board.cases["family"] == family]
        scores = cases.pivot(index="entrant", columns=["case", "size"], values="score")
        scores = scores.reindex(table["entrant"])
        width, height = 0.36 * scores.shape[1], 1.9 + 0.24 * len(scores)
        figure = Figure(figsize=(4.6 + width, height), layout="constrained")
        means, cells = figure.subplots(1, 2, sharey=True, width_ratios=[2, width])
        _draw_cases(cells, scores)
        _draw_means(means, table)
        top = "the trained expert, by rollouts" if board.is_played(family) else "optimal"
        yield Drawn(f"{NAME}_{family}", figure, CAPTION.format(family, top))


def _draw_means(axes: Axes, table: pd.DataFrame) -> None:
    for place, row in enumerate(table.to_dict("records")):
        color = REFERENCE if row["entrant"] == LOGGER else PESSIMISTIC
        face = "white" if row["entrant"].endswith(IN_HINDSIGHT) else color
        axes.hlines(place, row["interquartile_mean_low"], row["interquartile_mean_high"], color)
        axes.plot(row["interquartile_mean"], place, "o", color=color, markerfacecolor=face)
    axes.axvline(1, color="black", linewidth=0.5, linestyle="--")
    names = [textwrap.shorten(name, 45) for name in table["entrant"]]
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="interquartile mean")
    axes.grid(color="#eeeeee")


def _draw_cases(axes: Axes, scores: pd.DataFrame) -> None:
    gains = scores.to_numpy() - scores.loc[[LOGGER]].to_numpy()
    axes.imshow(gains.clip(-1, 1), cmap="RdBu", vmin=-1.6, vmax=1.6, aspect="auto")
    for (row, column), score in np.ndenumerate(scores):
        text = "" if np.isnan(score) else f"{score:z.{2 if score > -1 else 1}f}"
        axes.text(column, row, text, ha="center", va="center", fontsize=7, in_layout=False)
    labels = [f"{column[0]}, {column[1]:,}" for column in scores.columns]
    axes.set_xticks(range(len(labels)), labels, parse_math=False, size=8, rotation=50, ha="right")
    axes.tick_params(left=False)
