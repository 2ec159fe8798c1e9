"""The standings as tables and sentences for people to read."""

import math
import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import pandas as pd
import yaml

from torch_offrl.analysis.findings import listed
from torch_offrl.analysis.names import display_name, in_words
from torch_offrl.analysis.tables import Table, marked, size_text
from torch_offrl.experiments.leaderboard.rows import CELL, NAME, OTHER_LOGS
from torch_offrl.experiments.leaderboard.standings import LOGGER, Contest, Family

IN_HINDSIGHT = ", tuned in hindsight"
NOT_RUN = "not run"
SCORE = "A score is 0 for uniform play and 1 for optimal play, and all cases weigh the same."
IQM = "IQM is the interquartile mean, with a 95% stratified bootstrap interval."
ONE_SEED = "Cases with one seed are resampled together, which widens the intervals."
FEW_SEEDS = "A case's few seeds can miss its rare failures, which makes an interval too narrow."
TAILS = (
    "'worst tenth' is the mean of the lowest tenth of runs, 'below logger' the share that lose to "
    "the logging policy, and 'CPU s' the seconds of one fit."
)
OTHER_MACHINE = "Stored rows were timed on another machine."
HINDSIGHT = (
    "Tuning picks each case's best setting by the true score, which no offline learner can do."
)
_NO_FEATURES = "In the linear and lower-bound families FVI uses features, and the baselines tables."
_HOME = (
    "FVI's networks were developed on other logs of the control, continuous and Gymnasium "
    "problems, which favors them there."
)
# By how the name of a family or of one of its cases begins.
_NOTES = {
    "linear": _NO_FEATURES,
    "lower_bound/": _NO_FEATURES,
    "lower_bound": "A lower bound has two forms, and each entrant is scored on its worse one.",
    **dict.fromkeys(("control", "continuous", "gymnasium/", "gymnasium_"), _HOME),
    "continuous/lqr": "On lqr, where uniform play diverges, a heavy-handed controller scores 0.",
    "gymnasium": "Gymnasium scores come from rollouts, and there 1 is a trained expert.",
}
MOST_NAMED = 3  # cases, under a family's table
_OTHER_LOGS = (
    "Rows 'as stored' come from other logs than the runs here, as they do wherever the logging "
    "agent has been trained anew. Compare the two only roughly, or run those entrants too."
)


@dataclass(frozen=True)
class Board:
    """Standings, ready to be shown.

    Attributes:
        display_names: Those that users' learners gave themselves.
        ran_here: The entrants whose rows are a folder's own.
        refused: Their reasons for the families in which they have no run.
    """

    families: list[Family]
    display_names: Mapping[str, str] = field(default_factory=dict)
    ran_here: frozenset[str] = frozenset()
    refused: pd.DataFrame | None = None

    def name(self, entrant: str) -> str:
        return "Logger" if entrant == LOGGER else display_name(entrant, self.display_names)

    def tables(self) -> list[Table]:
        own = [self.family_table(family) for family in self.families]
        if len(own) < 2:
            return own
        is_tuned = any(family.is_tuned for family in self.families)
        tuned = [self.overview(tuned=True)] if is_tuned else []
        return [self.overview(), *tuned, *own, *self.small_form()]

    def overview(self, tuned: bool = False) -> Table:
        """Entrants by families: the interquartile mean, or why there is none."""
        shown = [family for family in self.families if family.is_tuned or not tuned]
        tables = [(family.hindsight if tuned else family.defaults).table for family in shown]
        # Entrants that ran everywhere come first, in the order of their mean rank.
        ranks = pd.concat([t["interquartile_mean"].rank(pct=True) for t in tables], axis="columns")
        merits = ranks.agg(["count", "mean"], axis="columns").drop(LOGGER)
        order = [*merits.sort_values(["count", "mean"], ascending=False).index, LOGGER]
        marks: dict[str, str] = {}

        def cell(family: Family, table: pd.DataFrame, entrant: str) -> str:
            if entrant in table.index:
                row = table.loc[entrant]
                text = _score(row, "interquartile_mean", 2)
                return text if row["complete"] else f"{text} ({_share(row, table)})"
            if entrant not in family.reasons:
                return NOT_RUN
            letter = string.ascii_lowercase[len(marks) % 26]
            return f"n/a ({marks.setdefault(_briefly(family.reasons[entrant]), letter)})"

        columns = {
            in_words(family.name): [cell(family, table, entrant) for entrant in order]
            for family, table in zip(shown, tables, strict=True)
        }
        # An entrant with one setting is in the contest, but must not pass for tuned.
        settings = pd.concat([table["settings"] for table in tables]).groupby(level=0).max()
        names = [
            self.name(entrant) + ", untuned" * bool(tuned and settings[entrant] == 1)
            for entrant in order[:-1]
        ]
        cells = pd.DataFrame({"learner": [*names, self.name(LOGGER)]} | columns, dtype=object)
        cells.loc[len(cells)] = ["Number of runs", *(f"{t['runs'].max():,}" for t in tables)]
        note = " ".join(f"({letter}) The learner {reason}." for reason, letter in marks.items())
        notes = [note for family in shown for note in _notes(family)]
        how = "tuned in hindsight" if tuned else "at the default settings"
        legend = (SCORE, *[HINDSIGHT] * tuned, *dict.fromkeys(notes))
        heading = f"{NAME}: interquartile mean score in each family, {how}"
        return Table(heading, cells, legend, note)

    def family_table(self, family: Family) -> Table:
        defaults, hindsight = family.defaults.table, family.hindsight.table
        lines = []
        for entrant in dict.fromkeys([*defaults.index, *hindsight.index]):
            line = {"learner": self.name(entrant)}
            if entrant in defaults.index:
                line |= _at_defaults(defaults.loc[entrant], defaults, entrant == LOGGER)
            if family.is_tuned and entrant in hindsight.index:
                line |= _in_hindsight(hindsight.loc[entrant], hindsight, entrant == LOGGER)
            lines.append(line)
        names = list(dict.fromkeys(name for line in lines for name in line))
        cells = pd.DataFrame(
            [[line.get(n, NOT_RUN) for n in names] for line in lines], dtype=object
        )
        contests = (family.defaults, family.hindsight)
        sizes = [_extent(contest) for contest in contests]
        cases = [in_words(case) for case in family.defaults.runs["case"].unique()]
        note = [
            f"Scores are over {sizes[0]}"
            + f" ({', '.join(cases)})" * (len(cases) <= MOST_NAMED)
            + f", and tuned ones over {sizes[1]}" * (sizes[0] != sizes[1])
            + ".",
            *self._gaps(family),
        ]
        seeds = pd.concat([contest.cases["seeds"] for contest in contests])
        is_mixed = bool(self.ran_here and set(defaults.index) - self.ran_here - {LOGGER})
        legend = (
            *(SCORE, *_notes(family), IQM),
            *[ONE_SEED] * bool((seeds == 1).any()),
            *[FEW_SEEDS] * bool(seeds.between(2, 4).any()),
            *(TAILS, *[OTHER_MACHINE] * is_mixed, *[HINDSIGHT] * family.is_tuned),
        )
        heading = f"{NAME}: {in_words(family.name)}"
        return Table(heading, cells.set_axis(names, axis="columns"), legend, " ".join(note))

    def _gaps(self, family: Family) -> Iterator[str]:
        """Why entrants lack cases, and whose fits diverged."""
        table, refusing = family.defaults.table, dict[str, list[str]]()
        for entrant, reason in family.reasons.items():
            if entrant not in table.index or not table.loc[entrant, "complete"]:
                refusing.setdefault(_briefly(reason), []).append(self.name(entrant))
        for reason, names in refusing.items():
            yield f"Left out: {', '.join(names)}. {'Each' if len(names) > 1 else 'It'} {reason}."
        if counts := [f"{n} of {self.name(str(e))}" for e, n in table["diverged"].items() if n]:
            yield f"Fits that diverged score 0: {', '.join(counts)}."

    def suite(self) -> Table:
        """What the families hold."""
        lines = []
        for family in self.families:
            cells = family.defaults.cases.query("entrant == @LOGGER")
            cells = cells.sort_values("size", kind="stable")
            sizes = (
                cells["size"].map(size_text).groupby(cells["case"], sort=False).agg(" and ".join)
            )
            seeds = dict.fromkeys(map(str, family.defaults.cases["seeds"].agg(["min", "max"])))
            cases = (
                f"{', '.join(own.index)} ({size})" for size, own in sizes.groupby(sizes, sort=False)
            )
            lines.append([in_words(family.name), in_words("; ".join(cases)), " to ".join(seeds)])
        note = (
            "A case is a problem, a logger and a size. A size counts episodes, or samples for each "
            "step where those are drawn apart. A run is one seed of one case."
        )
        columns = ["family", "problems and loggers (sizes)", "seeds"]
        return Table(f"{NAME}: the cases", pd.DataFrame(lines, columns=columns), (), note)

    def small_form(self) -> Iterator[Table]:
        """How well `sweep=small` ranks each family's entrants, if more than that has been run."""
        file = resources.files("torch_offrl.conf") / "experiment" / f"{NAME}.yaml"
        suite, lines = yaml.safe_load(file.read_text(encoding="utf-8")), []
        for family in self.families:
            rows = family.defaults.rows
            sweeps, number = rows["family"] + "/" + rows["case"], rows["seed"] - suite["first_seed"]
            parts = (sweeps.str.startswith(s) & (number < n) for s, n in suite["small"].items())
            small = rows[pd.concat(parts, axis="columns").any(axis="columns")]
            whole = family.defaults.table.query("complete").drop(LOGGER, errors="ignore")
            if 0 < len(small) < len(rows) and len(whole) > 2:
                part = Contest(small).table.reindex(whole.index)
                ranks = [table["interquartile_mean"].round(9).rank() for table in (whole, part)]
                costs = (f"{own['cpu_seconds'].sum():,.1f}" for own in (small, family.rows))
                line = {
                    "family": in_words(family.name),
                    "entrants": f"{len(whole)}",
                    "runs": f"{part['runs'].max():.0f} of {whole['runs'].max()}",
                    "CPU s of the fits": " of ".join(costs),
                    "rank correlation": f"{ranks[0].corr(ranks[1]):z.2f}",
                }
                lines.append(line)
        if lines:
            note = (
                "Spearman's correlation between the entrants' interquartile means on the runs of "
                "the small form, and on all runs, which include those. The whole cost includes "
                "tuning, and neither includes sampling and scoring."
            )
            yield Table(f"{NAME}: the small form", pd.DataFrame(lines), (), note)

    def findings(self) -> list[str]:
        """A sentence for each family, about the entrants at their defaults."""
        found = [self._finding(family) for family in self.families]
        if self.refused is not None:
            for row in self.refused.drop_duplicates(["family", "entrant"]).to_dict("records"):
                name, reason = self.name(row["entrant"]), _briefly(row["reason"])
                found.append(f"{in_words(row['family'])}: {name} {reason}.")
        return found

    def _finding(self, family: Family) -> str:
        table = family.defaults.table.drop(LOGGER)
        table = table[table["runs"] == table["runs"].max()]
        means, (best, *others) = table["interquartile_mean"], table.index
        text = f"{in_words(family.name)}: {self.name(best)} has "
        text += f"{'the best' if others else 'an'} interquartile mean"
        text += f"{',' if others else ' of'} {means[best]:z.3f}"
        if tied := [self.name(e) for e in others if table.loc[e, "interquartile_mean_is_best"]]:
            text += f", within error of {listed(tied)}"
        own = [entrant for entrant in others if entrant in self.ran_here]
        places = means.rank(method="min", ascending=False)
        for entrant in own if len(own) < len(others) else []:
            place = f"{places[entrant]:.0f} of {len(table)}"
            text += f"; {self.name(entrant)} has {means[entrant]:z.3f}, in place {place}"
        return text + "."

    def files(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A row per family and entrant, and one per entrant, case and size."""
        tables, cases = [], []
        for family in self.families:
            hindsight = family.hindsight
            chosen = hindsight.rows.loc[hindsight.rows["setting"] != "", "entrant"].unique()
            for contest in (family.defaults, *[hindsight] * (hindsight is not family.defaults)):
                both = [contest.table.reset_index(), contest.cases]
                if family.is_tuned and contest is hindsight:
                    both = [t[t["entrant"].isin(chosen)] for t in both]
                    both = [t.assign(entrant=t["entrant"] + IN_HINDSIGHT) for t in both]
                both[0].insert(0, "family", family.name)
                tables.append(both[0])
                cases.append(both[1])
        return pd.concat(tables), pd.concat(cases)


def _notes(family: Family) -> list[str]:
    sweeps = family.name + "/" + family.rows["case"].drop_duplicates()
    notes = [note for start, note in _NOTES.items() if sweeps.str.startswith(start).any()]
    return notes + [_OTHER_LOGS] * family.name.endswith(OTHER_LOGS)


def _briefly(reason: str) -> str:
    """A refusal without its subject and its advice."""
    text, is_about_learner = re.subn(r"^learner=\S+ ", "", reason.partition(";")[0])
    return text if is_about_learner else f"was left out: {text}"


def _extent(contest: Contest) -> str:
    cells, runs = contest.runs.groupby(CELL).ngroups, int(contest.table["runs"].max())
    return f"{runs:,} run{'s' * (runs > 1)} of {cells} case{'s' * (cells > 1)}"


def _share(row: Any, table: pd.DataFrame) -> str:
    return f"{row['runs']} of {table['runs'].max()} runs"


def _score(row: Any, name: str, digits: int = 3, spanned: bool = False) -> str:
    ends = ("", "_low", "_high") if spanned and not math.isnan(row[f"{name}_low"]) else ("",)
    value, *span = (f"{row[name + end]:z.{digits}f}" for end in ends)
    return marked(value + f" [{', '.join(span)}]" * bool(span), row[f"{name}_is_best"])


def _headline(row: Any, table: pd.DataFrame) -> str:
    text = _score(row, "interquartile_mean", spanned=True)
    return text if row["complete"] else f"{text} ({_share(row, table)})"


def _at_defaults(row: Any, table: pd.DataFrame, is_logger: bool) -> dict[str, str]:
    return {
        "IQM": _headline(row, table),
        "mean": _score(row, "mean"),
        "worst tenth": _score(row, "worst_tenth", 2),
        "below logger": "-" if is_logger else f"{row['below_logger']:.0%}",
        "CPU s": _seconds(row["cpu_seconds"]),
    }


def _seconds(seconds: float) -> str:
    if math.isnan(seconds):
        return "-"
    if seconds < 0.001:
        return "<0.001"
    return f"{seconds:#.2g}" if seconds < 9.95 else f"{seconds:,.0f}"


def _in_hindsight(row: Any, table: pd.DataFrame, is_logger: bool) -> dict[str, str]:
    counts = dict.fromkeys(map(str, (row["fewest_settings"], row["settings"])))
    return {
        "tuned IQM": _headline(row, table) if row["settings"] > 1 else "-",
        "settings": "-" if is_logger else " to ".join(counts),
    }
