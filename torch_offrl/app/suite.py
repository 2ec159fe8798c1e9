"""The rows that the leaderboard's suite calls for, and keeping the stored ones in step with it."""

import itertools
import pkgutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from torch_offrl.analysis.forms import FORMS
from torch_offrl.app.gathering import gather, require_jobs
from torch_offrl.app.hydra_bridge import Axes, Composer
from torch_offrl.app.storage import csv_bytes
from torch_offrl.app.sweeps import grids
from torch_offrl.errors import InputError
from torch_offrl.experiments.leaderboard import rows as leaderboard
from torch_offrl.experiments.leaderboard.rows import CELL, METHOD, NAME, RUN, TUNED, among, typed
from torch_offrl.files import write_atomically

_ENTRY = ["family", "case", "entrant"]


def suite_rows() -> pd.DataFrame:
    """A row without a score for each run of the suite, at the learners' present revisions."""
    composer, rows = Composer(None), list[tuple[object, ...]]()
    first_seed = composer.compose({"experiment": NAME}).first_seed
    kinds = {
        kind.name: kind
        for group in ("instance", "learner")
        for kind in map(pkgutil.resolve_name, composer.targets(group))
    }
    for _, sweep, entrant, axes in grids(composer, {"experiment": [NAME]}, []):
        assert sweep
        assert entrant
        instance, learner = (kinds.get(axes[group][0]) for group in ("instance", "learner"))
        assert learner
        rows += itertools.product(
            *([name] for name in sweep.split("/")),
            _listed(axes["data.size"][0]),
            map(str, FORMS) if instance and instance.form_key else [""],
            range(first_seed, first_seed + axes["seeds"][0]),
            [entrant.removesuffix(TUNED)],
            _settings(axes) if entrant.endswith(TUNED) else [""],
            [learner.revision],
        )
    return typed(pd.DataFrame(rows, columns=[*RUN, *METHOD, "revision"]))


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _settings(axes: Axes) -> Iterator[str]:
    if "penalty.beta" in axes:  # one job fits them side by side
        axes = axes | {"penalty.beta": _listed(axes["penalty.beta"][0])}
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        point |= {f"learner.{key}": value for key, value in point.pop("learner.*", {}).items()}
        yield leaderboard.setting_name(point)


def in_suite(rows: pd.DataFrame, suite: pd.DataFrame) -> "pd.Series[bool]":
    """Which `rows` are of the suite's cases, seeds and settings, and of present revisions."""
    is_refusal = (rows["reason"] != "") & among(rows, suite, _ENTRY)
    return is_refusal | among(rows, suite, [*RUN, *METHOD, "revision"])


def missing(rows: pd.DataFrame, suite: pd.DataFrame) -> pd.DataFrame:
    """The cells of the `suite` with neither rows nor a reason, or with too few seeds.

    `seeds` is how many they have, and `wanted` how many the suite has.
    """
    open_runs = suite[~among(suite, rows[rows["reason"] != ""], _ENTRY)]
    has_row = among(open_runs, rows, [*RUN, *METHOD, "revision"])
    seeds = open_runs.assign(has_row=has_row).groupby([*CELL, *METHOD, "seed"])["has_row"].all()
    cells = seeds.groupby([*CELL, *METHOD]).agg(seeds="sum", wanted="size").reset_index()
    return cells[cells["seeds"] < cells["wanted"]]


def store(folders: Iterable[Path], suite: pd.DataFrame) -> tuple[int, int]:
    """Merge the folders' finished jobs into the stored rows, and drop all that the suite lacks.

    Returns how many rows the folders gave, and how many rows, new or stored, were dropped.
    """
    new = pd.concat([typed(pd.DataFrame()), *map(_rows_of, folders)], ignore_index=True)
    new = new[~new["reason"].str.contains("pip install")]  # that is about one machine
    new["cpu_seconds"] = new["cpu_seconds"].map(lambda seconds: float(f"{seconds:.3g}"))
    rows = pd.concat([leaderboard.stored_rows(), new], ignore_index=True)
    is_kept = in_suite(rows, suite)
    rows = rows[is_kept].drop_duplicates([*RUN, *METHOD], keep="last")
    runs = rows[rows["reason"] == ""]
    rows = rows[(rows["reason"] == "") | ~among(rows, runs, _ENTRY)]
    loggers = runs.groupby(RUN)["logger"]
    if (apart := loggers.max() - loggers.min() > leaderboard.SAME_LOGGER).any():
        family, case, *_ = apart[apart].index[0]
        raise InputError(
            f"the rows of {family}/{case} come from different logs; store all of its entrants "
            f"at once, or first delete its rows from {leaderboard.STORED}"
        )
    write_atomically(
        leaderboard.STORED, csv_bytes(rows.sort_values([*CELL, *METHOD, "form", "seed"]))
    )
    return len(new), int((~is_kept).sum())


def _rows_of(folder: Path) -> pd.DataFrame:
    require_jobs(folder)
    for report in gather(folder).experiments:
        if report.name == NAME:
            return leaderboard.own_rows(report.evidence)
    raise InputError(f"{folder} holds no finished job of the leaderboard")
