"""What an experiment measured, looked up by sweep and setting."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from torch_offrl.analysis.results import distinct_rows, group_ids, setting_columns
from torch_offrl.analysis.statistics import summarize
from torch_offrl.randomness import Floats


class NotMeasuredError(Exception):
    """The finished jobs cannot decide a claim."""


@dataclass(frozen=True, eq=False)
class JobOutput:
    name: str
    experiment: str | None
    sweep: str | None
    results: pd.DataFrame
    diagnostics: pd.DataFrame
    iterations: pd.DataFrame | None
    maps: dict[str, Floats]
    entrant: str | None = None
    changed: Sequence[str] = ()
    cpu_seconds: float = math.nan
    form_key: str | None = None


class Refusal(NamedTuple):
    """Why an entrant cannot run on a sweep."""

    experiment: str | None
    sweep: str
    entrant: str
    reason: str


class Evidence:
    """The finished jobs of one experiment, looked up by the name of their sweep.

    In `where`, `instance__horizon=4` selects rows whose `instance.horizon` is 4.
    `display_names` are those that users' learners gave themselves.
    """

    def __init__(
        self,
        jobs: list[JobOutput],
        incomplete: Collection[str | None] = (),
        refusals: Sequence[Refusal] = (),
        display_names: Mapping[str, str] | None = None,
    ) -> None:
        self.jobs, self.incomplete, self.refusals = jobs, incomplete, refusals
        self.display_names = display_names or {}
        self._cache: dict[str, Sweep] = {}

    def __getitem__(self, sweep: str) -> "Sweep":
        if sweep not in self._cache:
            jobs = [job for job in self.jobs if job.sweep == sweep]
            if not jobs or sweep in self.incomplete:
                raise NotMeasuredError(f"the sweep '{sweep}' has not finished")
            self._cache[sweep] = Sweep(sweep, jobs)
        return self._cache[sweep]


@dataclass
class Sweep:
    name: str
    jobs: list[JobOutput]

    @cached_property
    def results(self) -> pd.DataFrame:
        """All rows, each with the diagnostics of its job and size."""
        tables = (job.results.merge(job.diagnostics, on="size") for job in self.jobs)
        results = distinct_rows(pd.concat(tables))
        return results.assign(error=results["estimate"] - results["value"])

    def rows(self, *axes: str, **where: Any) -> pd.DataFrame:
        """The matching rows, which must differ in nothing but the seed and the given `axes`."""
        rows = self.results
        for key, value in where.items():
            column = key.replace("__", ".")
            rows = rows[rows[column] == value] if column in rows else rows[:0]
        wanted = " ".join(f"{key.replace('__', '.')}={value}" for key, value in where.items())
        if rows.empty or not set(axes) <= set(rows):
            raise NotMeasuredError(f"the sweep '{self.name}' has no rows with {wanted or axes}")
        cells = group_ids(rows, [*setting_columns(rows), "size"]).nunique()
        if cells != (group_ids(rows, axes).nunique() if axes else 1):
            raise NotMeasuredError(f"the sweep '{self.name}' was run with several settings")
        if rows["seed"].nunique() < 2:
            raise NotMeasuredError("a standard error needs at least two seeds")
        return rows.sort_values([*axes, "seed"])

    def along(self, axis: str, *more: str, **where: Any) -> list[pd.DataFrame]:
        """The `rows` at each value of `axis`, in order. Each part may vary in `more` axes."""
        return [part for _, part in self.rows(axis, *more, **where).groupby(axis)]

    def cells(self, *axes: str, **where: Any) -> pd.DataFrame:
        """The summary of `rows`: one row for each combination of the `axes`."""
        return summarize(self.rows(*axes, **where))

    def job(self, **where: Any) -> JobOutput:
        """The job with these settings that has the first seed."""
        self.rows(**where)
        columns = {key.replace("__", "."): value for key, value in where.items()}
        matching = (
            job
            for job in self.jobs
            if all(job.results.iloc[0].get(key) == value for key, value in columns.items())
        )
        return min(matching, key=lambda job: (job.results["seed"].min(), -len(job.results)))

    def iterations(self, **where: Any) -> pd.DataFrame:
        """The trace of the job with these settings."""
        trace = self.job(**where).iterations
        if trace is None:
            raise NotMeasuredError("no seed was traced")
        return trace
