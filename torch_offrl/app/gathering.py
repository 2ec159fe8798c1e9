"""Read everything that the jobs under a folder have produced."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import nan
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from torch_offrl import experiments
from torch_offrl.analysis.claims import Verdict
from torch_offrl.analysis.evidence import Evidence, JobOutput, Refusal
from torch_offrl.analysis.findings import findings
from torch_offrl.analysis.forms import lone_forms, worse_forms
from torch_offrl.analysis.results import (
    COLUMNS,
    FIRST_COLUMNS,
    distinct_rows,
    group_ids,
    learner_names,
    problem_columns,
    problem_names,
    setting_columns,
)
from torch_offrl.analysis.statistics import CVAR_LEVELS, best_within_error, summarize
from torch_offrl.app import storage
from torch_offrl.app.storage import JobFolder, read_arrays, read_table
from torch_offrl.errors import InputError, one_line


class LeftOut(NamedTuple):
    job: str
    state: str  # failed, damaged or unfinished
    cause: str
    experiment: str | None
    sweep: str | None


class ExperimentReport:
    """What one experiment makes of its finished jobs."""

    def __init__(self, name: str, experiment: experiments.Experiment, evidence: Evidence) -> None:
        self.name, self.experiment, self.evidence = name, experiment, evidence
        self.verdicts: list[Verdict] = experiment.verdicts(evidence)
        self.tables = experiment.tables(evidence)


class Part(NamedTuple):
    """The jobs of one section of the report."""

    title: str
    jobs: list[JobOutput]
    report: ExperimentReport | None

    @property
    def names(self) -> set[str]:
        return {job.name for job in self.jobs}


@dataclass
class Gathered:
    """`cvar` holds the levels that the user chose, if any."""

    cvar: Sequence[float] = ()
    outputs: list[JobOutput] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    display_names: dict[str, str] = field(default_factory=dict)
    _findings: dict[object, list[str]] = field(default_factory=dict, init=False, repr=False)

    @property
    def levels(self) -> Sequence[float]:
        return self.cvar or CVAR_LEVELS

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """Every job's rows, with the job's name as the first level of the index."""
        tables = [output.results for output in self.outputs]
        return pd.concat(tables, keys=[output.name for output in self.outputs])

    @cached_property
    def results(self) -> pd.DataFrame:
        if not self.outputs:
            return pd.DataFrame(columns=list(COLUMNS))
        return distinct_rows(self._rows)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarize(self.results, self.levels)

    @cached_property
    def experiments(self) -> list[ExperimentReport]:
        judged = []
        for name in experiments.names():
            jobs = _at_latest_revision([job for job in self.outputs if job.experiment == name])
            if jobs and (experiment := experiments.find(name)):
                unfinished = {left.sweep for left in self.left_out if left.experiment == name}
                refusals = [refusal for refusal in self.refusals if refusal.experiment == name]
                evidence = Evidence(jobs, unfinished, refusals, self.display_names)
                judged.append(ExperimentReport(name, experiment, evidence))
        return judged

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        rows = [
            {**verdict._asdict(), "experiment": part.name}
            for part in self.experiments
            for verdict in part.verdicts
        ]
        columns = ["claim", "predicted", "measured", "holds", "experiment", "tolerance", "control"]
        return pd.DataFrame(rows, columns=columns).astype({"holds": "boolean"})

    @cached_property
    def parts(self) -> list[Part]:
        """One for each experiment with claims or tables of its own, and one for all other jobs."""
        apart = [own for own in self.experiments if own.verdicts or own.tables]
        parts = [Part(own.name, own.evidence.jobs, own) for own in apart]
        shown = {job for part in parts for job in part.jobs}
        others = [job for job in self.outputs if job not in shown]
        return parts + ([Part("comparison", others, None)] if others else [])

    def opening(self, names: set[str] | None = None) -> list[str]:
        """The findings of the named jobs. Of several parts, it has the first sentence of each."""
        parts = [part for part in self.parts if names is None or names & part.names]
        if len(parts) == 1:
            return self.findings(parts[0], names)
        return [f"{part.title}: {self.findings(part, names)[0]}" for part in parts]

    def findings(self, part: Part, names: set[str] | None = None) -> list[str]:
        """They are kept, since the page and the terminal mostly ask for the same."""
        key = part.title, frozenset(part.names & (names or part.names))
        if key not in self._findings:
            own = part.report and part.report.experiment.findings(part.report.evidence)
            self._findings[key] = own or self._general_findings(set(key[1]))
        return self._findings[key]

    def _general_findings(self, names: set[str]) -> list[str]:
        rows = self._named(self._shown, names)
        is_lone = lone_forms(rows, self._form_keys)
        rivals = rows.groupby(["problem", "size"])["method"].transform("nunique")
        if not (is_unfair := is_lone & (rivals > 1)).any():
            return findings(rows)
        instance = rows.loc[is_unfair, "instance"].iloc[0]
        unfair = (
            f"No winner is named on one form of {instance} alone, where a fixed guess looks good; "
            f"{self._form_keys[instance]}=0,1 runs both."
        )
        return [*([] if is_unfair.all() else findings(rows[~is_unfair])), unfair]

    @cached_property
    def _form_keys(self) -> dict[str, str]:
        lower_bounds = (job for job in self.outputs if job.form_key)
        return {job.results["instance"][0]: f"instance.{job.form_key}" for job in lower_bounds}

    @cached_property
    def _shown(self) -> pd.DataFrame:
        """The rows that pages and the terminal go by."""
        return worse_forms(self.results, self._form_keys)

    @cached_property
    def _shown_summary(self) -> pd.DataFrame:
        summary = summarize(self._shown, self.levels) if self._form_keys else self.summary
        return summary.join(best_within_error(self._shown))

    def summary_of(self, names: set[str] | None) -> pd.DataFrame:
        """The summary's rows that the named jobs have a part in, with readable names."""
        return self._named(self._shown_summary, names or {job.name for job in self.outputs})

    def _named(self, table: pd.DataFrame, names: set[str]) -> pd.DataFrame:
        """Names are given within whole parts, so that the terminal's are those of the page."""
        whole = {name for part in self.parts if names & part.names for name in part.names}
        if (table := self._within(table, whole)).empty:
            return table
        details = [name for name in problem_columns(table) if "." in name]
        table = table.assign(first=group_ids(table, ["instance", "behavior", "task"]))
        table = table.sort_values(["first", *details], kind="stable")
        settings = group_ids(table, setting_columns(table))
        once = table[~settings.duplicated()]  # a million rows may have only a few names
        labels = {"problem": problem_names(once), "method": learner_names(once)}
        named = table.assign(**{k: texts.to_numpy()[settings] for k, texts in labels.items()})
        return named if names >= whole else self._within(named, names)

    def _within(self, table: pd.DataFrame, names: set[str]) -> pd.DataFrame:
        """The rows of `table` whose settings and size one of the named jobs has, in either form."""
        if all(job.name in names for job in self.outputs):
            return table
        own = self._rows[self._rows.index.isin(names, level=0)]
        keys = [
            *(key for key in setting_columns(own) if key not in self._form_keys.values()),
            "size",
        ]
        cells = group_ids(pd.concat([table[keys], own[keys]], ignore_index=True), keys)
        return table[cells[: len(table)].isin(cells[len(table) :]).to_numpy()]

    def warnings(self, names: set[str] | None = None) -> list[str]:
        jobs = [job for job in self.outputs if names is None or job.name in names]
        found = [
            f"{job.name}: {diverged} of {len(job.results)} fits did not converge; "
            f"their scores are empty"
            for job in jobs
            if (diverged := (~job.results["converged"]).sum())
        ]
        unidentified = [
            job.name
            for job in jobs
            if job.results["task"].iloc[0] == "evaluation"
            and not job.diagnostics["identified"].all()
        ]
        if unidentified:
            others = f" and {len(unidentified) - 1} more" if len(unidentified) > 1 else ""
            found.append(
                f"{unidentified[0]}{others}: the target's value is not identified by any amount "
                f"of this data"
            )
        return found


def _at_latest_revision(jobs: list[JobOutput]) -> list[JobOutput]:
    """An experiment gives a learner one name, so it must not mix two revisions of it."""
    firsts = [job.results.iloc[0] for job in jobs]
    methods = [(row["learner"], row.get("learner.revision", 1)) for row in firsts]
    latest = dict(sorted(methods))
    return [job for job, (name, own) in zip(jobs, methods, strict=True) if own == latest[name]]


def require_jobs(root: Path) -> None:
    first = next(storage.job_folders(root), None)
    if first is None:
        raise InputError(f"{root} holds no jobs")
    if first.path == root:
        raise InputError(f"{root} is one job's folder; give the folder that holds it")


def gather(root: Path, cvar: Sequence[float] = ()) -> Gathered:
    gathered = Gathered(cvar)
    for folder in storage.job_folders(root):
        manifest = folder.manifest()
        gathered.display_names |= manifest.get("display_names", {})
        if "refusal" in manifest:
            keys = ("experiment", "sweep", "entrant", "refusal")
            gathered.refusals.append(Refusal(*(manifest[key] for key in keys)))
            continue
        if damage := folder.damage():
            state, cause = "damaged", f"{damage}; run its command again to redo it"
        elif folder.is_finished():
            try:
                gathered.outputs.append(_read(folder))
                continue
            except (ValueError, KeyError, zipfile.BadZipFile) as error:
                state, cause = "damaged", f"{one_line(error)}; delete its folder and run it again"
        elif error_line := folder.error():
            state, cause = "failed", error_line
        else:
            state, cause = "unfinished", "still running, or stopped"
        origin = map(manifest.get, ("experiment", "sweep"))
        gathered.left_out.append(LeftOut(folder.path.name, state, cause, *origin))
    return gathered


def _read(folder: JobFolder) -> JobOutput:
    manifest, path = folder.manifest(), folder.path
    files, results = manifest["files"], read_table(path / storage.RESULTS)
    if missing := set(FIRST_COLUMNS) - set(results):
        raise KeyError(f"{storage.RESULTS} has no column {min(missing)}")
    experiment = experiments.find(manifest["experiment"])
    is_traced = storage.ITERATIONS in files and experiment and experiment.claims  # only they ask
    return JobOutput(
        name=path.name,
        experiment=manifest["experiment"],
        sweep=manifest["sweep"],
        entrant=manifest.get("entrant"),
        changed=manifest.get("changed", ()),
        form_key=manifest.get("form_key"),
        cpu_seconds=manifest.get("cpu_seconds", nan),
        results=results,
        diagnostics=read_table(path / storage.DIAGNOSTICS),
        iterations=read_table(path / storage.ITERATIONS) if is_traced else None,
        maps=read_arrays(path / storage.MAPS) if storage.MAPS in files else {},
    )
