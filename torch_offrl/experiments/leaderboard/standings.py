"""From rows to ranks, with intervals from a bootstrap that resamples the seeds of each case."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np
import pandas as pd

from torch_offrl.analysis.results import group_ids
from torch_offrl.analysis.statistics import ROUNDING, margin_95, mean_between
from torch_offrl.experiments.leaderboard.rows import CELL, METHOD, RUN
from torch_offrl.randomness import Floats, Ints, stream

LOGGER = "the logger"
REPLICATES = 1000
ORDER = ("tabular", "linear", "lower_bound", "control", "generated", "continuous", "gymnasium")


class Bootstrap:
    """Resamples the runs within each of their `cells` [N], which all weigh the same.

    Cells with one run have no spread of their own, so they are resampled together, which also
    counts how they differ and errs on the wide side.

    Attributes:
        weights: [1 + R, N] what each run weighs, in the sample and then in each replicate.
        freedom: The degrees of freedom of the replicates' spread.
    """

    def __init__(self, cells: Ints) -> None:
        rng, counts = stream("leaderboard"), np.bincount(cells)[cells]
        weights = np.tile(1 / counts, (1 + REPLICATES, 1))
        strata = np.where(counts > 1, cells, -1)
        for stratum in np.unique(strata):
            if (n := (members := strata == stratum).sum()) > 1:
                # Drawing one fewer than there are keeps the variance right when they are few.
                draws = rng.multinomial(n - 1, np.full(n, 1 / n), REPLICATES)
                weights[1:, members] *= draws * n / (n - 1)
        self.weights: Floats = weights / weights.sum(1, keepdims=True)
        self.freedom = len(cells) - len(np.unique(strata))
        self._is_pooled = bool((counts == 1).all())

    def interval(self, replicated: Floats) -> Floats:
        """[2, ...] the 95% interval, from a sample's value and its replicates [1 + R, ...].

        Between a cell's few seeds, the replicates' own quantiles would be far too close together.
        """
        if self._is_pooled and self.freedom:
            return np.quantile(replicated[1:], [0.025, 0.975], axis=0)
        margin = margin_95(replicated[1:].std(0), self.freedom)
        return np.array([replicated[0] - margin, replicated[0] + margin])


@dataclass(frozen=True)
class Contest:
    """The entrants of one family on the seeds that all have, each with its best of the settings."""

    rows: pd.DataFrame

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per entrant, case, size and seed. The logger is among the entrants."""
        rows = _on_shared_seeds(self.rows)
        # A fit that diverged has no policy. Leaving it out would reward diverging.
        rows = rows.assign(
            diverged=rows["score"].isna(),
            below_logger=~(rows["score"] >= rows["logger"]),
            score=rows["score"].fillna(0),
        )
        logged = rows.drop_duplicates(RUN).assign(entrant=LOGGER, setting="", cpu_seconds=np.nan)
        logged = logged.assign(score=logged["logger"], diverged=False, below_logger=False)
        rows = _extreme(pd.concat([rows, logged]), [*CELL, *METHOD], "form", best=False)
        tried = rows.groupby([*CELL, "entrant", "seed"])["cpu_seconds"]
        rows = rows.assign(
            cpu_seconds=tried.transform("sum").where(tried.transform("count") > 0),
            settings=tried.transform("size"),
        )
        runs = _extreme(rows, [*CELL, "entrant"], "setting", best=True)
        return runs.sort_values([*CELL, "seed"], ignore_index=True)

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row per entrant, case and size. `setting` is what hindsight chose."""
        return (
            self.runs.groupby([*CELL, "entrant"])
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

    def resampled(self) -> Iterator[tuple[str, pd.DataFrame, Bootstrap]]:
        """Each entrant with its runs. Equal runs are resampled alike, so differences are paired."""
        known: dict[bytes, Bootstrap] = {}
        numbered = self.runs.assign(cell=group_ids(self.runs, CELL))
        for entrant, runs in numbered.groupby("entrant"):
            cells = runs["cell"].to_numpy()
            if (key := cells.tobytes()) not in known:
                known[key] = Bootstrap(cells)
            yield str(entrant), runs, known[key]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per entrant, best first. One that is not `complete` lacks runs, and is not ranked.

        `X_is_best` says that the interval of the paired difference from the best in X includes 0,
        for it and for all that are ahead of it.
        """
        everything, lines, found = self.runs.groupby([*CELL, "seed"]).ngroups, {}, {}
        most = max(1, self.runs["score"].max())  # no exact score is above 1
        for entrant, runs, bootstrap in self.resampled():
            cells = runs.groupby(CELL)
            found[entrant] = _statistics(runs, bootstrap.weights)
            if entrant == LOGGER:  # who is in every run
                of_all = bootstrap
            lines[entrant] = {
                "cases": cells.ngroups,
                "runs": len(runs),
                "complete": len(runs) == everything,
                "diverged": runs["diverged"].sum(),
                "fewest_settings": runs["settings"].min(),
                "settings": runs["settings"].max(),
                "cpu_seconds": cells["cpu_seconds"].mean().mean(),
            }
            for name, values in found[entrant].items():
                least = 0 if name == "below_logger" else None
                low, high = bootstrap.interval(values).clip(least, most)
                lines[entrant] |= {name: values[0], f"{name}_low": low, f"{name}_high": high}
        table = pd.DataFrame.from_dict(lines, orient="index").rename_axis("entrant")
        rivals = [name for name in table.index[table["complete"]] if name != LOGGER]
        for name, sign in _BETTER.items():
            merits = {entrant: sign * found[entrant][name] for entrant in rivals}
            table[f"{name}_is_best"] = table.index.isin(_best(merits, of_all))
        return table.sort_values(["runs", "interquartile_mean"], ascending=False, kind="stable")


_BETTER = {"interquartile_mean": 1, "mean": 1, "worst_tenth": 1, "below_logger": -1}


def _statistics(runs: pd.DataFrame, weights: Floats) -> dict[str, Floats]:
    scores = runs["score"].to_numpy()
    return {
        "interquartile_mean": mean_between(scores, weights, 0.25, 0.75),
        "mean": weights @ scores,
        "worst_tenth": mean_between(scores, weights, 0, 0.1),
        "below_logger": weights @ runs["below_logger"].to_numpy(float),
    }


def _best(merits: dict[str, Floats], bootstrap: Bootstrap) -> list[str]:
    if len(merits) < 2 or not bootstrap.freedom:
        return []
    ranked = sorted(merits, key=lambda name: -merits[name][0])
    lead = {name: bootstrap.interval(merits[ranked[0]] - merits[name])[0] for name in ranked}
    # Being noisy must not lift an entrant over one that is clearly behind.
    return list(takewhile(lambda name: lead[name] <= ROUNDING, ranked))


def _on_shared_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """In each case and size, the seeds that all who ran it have, in all of its forms."""
    for keys in ([*METHOD, "seed"], ["seed"]):
        count = rows.groupby([*CELL, *keys])["entrant"].transform("size")
        rows = rows[count == count.groupby(group_ids(rows, CELL)).transform("max")]
    return rows


def _extreme(rows: pd.DataFrame, keys: list[str], choice: str, best: bool) -> pd.DataFrame:
    """For each of `keys`, the rows of the `choice` with the best or the worst mean score."""
    means = rows.groupby([*keys, choice])["score"].mean().reset_index()
    chosen = means.sort_values("score", ascending=not best, kind="stable").drop_duplicates(keys)
    return rows.merge(chosen[[*keys, choice]])


@dataclass(frozen=True)
class Family:
    """Tuning may have been run on fewer seeds than the defaults, so each has its own contest."""

    name: str
    rows: pd.DataFrame

    @cached_property
    def defaults(self) -> Contest:
        runs = self.hindsight.rows
        is_default = runs["setting"] == ""
        return Contest(runs[is_default]) if self.is_tuned and is_default.any() else self.hindsight

    @cached_property
    def hindsight(self) -> Contest:
        return Contest(self.rows[self.rows["reason"] == ""])

    @property
    def is_tuned(self) -> bool:
        return bool((self.rows["setting"] != "").any())

    @cached_property
    def reasons(self) -> dict[str, str]:
        """For each entrant that cannot take some case, why not."""
        refused = self.rows[self.rows["reason"] != ""]
        return dict(zip(refused["entrant"], refused["reason"], strict=True))


def families(rows: pd.DataFrame) -> list[Family]:
    def place(name: str) -> tuple[int, str]:
        return next((i for i, start in enumerate(ORDER) if name.startswith(start)), -1), name

    names = sorted(rows.loc[rows["reason"] == "", "family"].unique(), key=place)
    return [Family(name, rows[rows["family"] == name]) for name in names]
