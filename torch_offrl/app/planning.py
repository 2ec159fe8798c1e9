"""Expand a command line, and the experiments it names, into a list of typed jobs."""

import functools
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from torch_offrl.algorithms.custom import External
from torch_offrl.analysis.forms import FORMS
from torch_offrl.app.catalog import CHOICE_GROUPS
from torch_offrl.app.hydra_bridge import FOLDER_KEYS, MAX_JOBS, Axes, Composer, Matched
from torch_offrl.app.schema import RunOptions, implied, parse_config
from torch_offrl.app.sweeps import (
    ENTRANT,
    SWEEP,
    Grid,
    choose_experiment,
    grids,
    has_sweeper,
    names_a_method,
)
from torch_offrl.benchmark.job import Job
from torch_offrl.errors import InputError
from torch_offrl.experiments.leaderboard import rows as leaderboard

_LIST_KEYS = ("data.size", "penalty.beta", "learner.hidden", "instance.value_range")
_EXPERIMENT_KEYS = ("sweeps", "experiments", "entrants", "small", "objective")
# With other values of these, an experiment still asks the same question.
_SAME_QUESTION = {"experiment", "seeds", "first_seed", "device", "threads", ENTRANT, SWEEP}
_SAME_SUITE = {*_SAME_QUESTION, "out", "instance", "lower_bound", "traced_seeds"}
# Jobs name their own folders and keep their own records. Each key has its value in config.yaml.
_OWN_FOLDERS = {"sweep.subdir": ".", "output_subdir": None, "job.chdir": False}


@dataclass(frozen=True)
class PlannedJob:
    """A job, and the experiment and the sweep of it that asked for the job.

    `entrant` is the command line's learner and penalty, where they replace an experiment's own,
    or else the name that the experiment gives them.
    `matched` names the choices that only a glob asked for. If they do not suit, it is left out.
    """

    job: Job
    options: RunOptions
    experiment: str | None = None
    sweep: str | None = None
    entrant: str | None = None
    matched: str = ""

    @property
    def changed(self) -> list[str]:
        """`key=value` for each setting that is not at its default."""
        described = self.job.description()
        keys = (
            f"{group}.{key}"
            for group, settings in self.job.groups.items()
            for key in settings.model_dump(exclude_defaults=True)
        )
        return [f"{key}={described[key]}" for key in keys if key in described]

    @cached_property
    def name(self) -> str:
        """The name of its folder: readable words, then a hash of all that affects its results."""
        job = self.job
        identity = job.description() | {
            "sizes": None if job.data.path else job.sizes,
            "betas": job.penalty.betas,
            "seeds": [job.first_seed, job.seeds, job.traced_seeds],
            "lower_bound": job.lower_bound,
            "entrant": self.entrant,
        }
        subject = self.sweep or job.instance.name
        words = filter(None, [self.experiment, subject, job.learner.name, job.penalty.name])
        return re.sub(r"[^\w-]", "_", "-".join([*words, _digest(identity)]))


@dataclass(frozen=True)
class Plan:
    """`launcher` is the config that holds Hydra's own settings."""

    jobs: list[PlannedJob]
    out: Path
    launcher: DictConfig
    notices: list[str]
    is_sweep: bool


class Request:
    """A command line: `asked` has the jobs' keys, and `config` has Hydra's own settings."""

    def __init__(self, composer: Composer, overrides: Sequence[str], multirun: bool = True) -> None:
        self.composer = composer
        self.for_hydra = [text for text in overrides if _is_for_hydra(text)]
        self.asked = composer.axes(text for text in overrides if not _is_for_hydra(text))
        self.experiments = self.asked.get("experiment", [None])
        self.config = composer.compose(choose_experiment(self.experiments[0]), self.for_hydra)
        lists = self.config.get("sweeps") or self.config.get("experiments")
        self.is_sweep = multirun or "MULTIRUN" in str(self.config.hydra.mode) or bool(lists)
        hydra: Any = OmegaConf.to_container(self.config.hydra)
        folders = [self.asked.pop(f"hydra.{k}.dir", [hydra[k]["dir"]]) for k in ("run", "sweep")]
        if named := [folder for folder in folders if folder != ["${out}"]]:
            self.asked.setdefault("out", named[-1] if self.is_sweep else named[0])
        self.notices = [
            f"hydra.{key} has no effect: each job names its own folder, and stays in this one"
            for key, usual in _OWN_FOLDERS.items()
            if functools.reduce(dict.__getitem__, key.split("."), hydra) != usual
        ]
        words = sorted(
            text for text in overrides if not text.lstrip("+").startswith(("hydra", "out="))
        )
        self._job = {"override_dirname": ",".join(words)}

    def settings(self, experiment: str | None, point: dict[str, Any]) -> dict[str, Any]:
        """The plain config at one `point` of the sweep."""
        choices = {group: point[group] for group in CHOICE_GROUPS if point.get(group) is not None}
        values = {key: value for key, value in point.items() if key not in CHOICE_GROUPS}
        searched = [text for text in self.for_hydra if text.startswith("hydra.searchpath=")]
        if experiment is None and _names_an_environment(values.get("data.path")):
            choices.setdefault("instance", "gymnasium")
        config = self.composer.compose(choose_experiment(experiment) | choices, searched)

        def defaults(given: dict[str, Any]) -> dict[str, Any]:
            found = implied(given)
            learner = config.hydra.runtime.choices.learner or found["learner"]["name"]
            runtime = {"choices": {"learner": learner}}
            return found | {"hydra": {"job": self._job, "runtime": runtime}}

        plain = self.composer.resolved(config, values, defaults)
        return {k: v for k, v in plain.items() if k not in _EXPERIMENT_KEYS or k in values}

    def out(self) -> Path | None:
        """The folder that was asked for, where no job has been planned yet."""
        point = {key: values[0] for key, values in self.asked.items() if key != "experiment"}
        out = self.settings(self.experiments[0], point)["out"]
        return None if out is None else Path(out).expanduser()

    def digest(self, more: object) -> str:
        return _digest([self.asked, more])


def _names_an_environment(path: object) -> bool:
    """Whether it is a Minari dataset, which needs no `instance=`."""
    if not isinstance(path, str):
        return False
    from torch_offrl.logs.formats import minari  # the readers are slow to load

    return bool(minari.metadata(minari.folder(Path(path).expanduser())))


def _is_for_hydra(override: str) -> bool:
    key = override.lstrip("+~").partition("=")[0]
    return key.startswith(("hydra.", "hydra/")) and key not in FOLDER_KEYS


def needs_search(composer: Composer, overrides: Sequence[str]) -> bool:
    deciding = [t for t in overrides if _is_for_hydra(t) or t.lstrip("+").startswith("experiment=")]
    return has_sweeper(Request(composer, deciding).config)


def make_plan(composer: Composer, overrides: Sequence[str], multirun: bool) -> Plan:
    request = Request(composer, overrides, multirun)
    asked, launcher = request.asked, request.config
    if "objective" in asked:
        raise InputError("objective needs a sweeper, such as hydra/sweeper=optuna")
    for key, values in asked.items():
        if len(values) > 1 and not request.is_sweep:
            hint = ", or write a list as [a,b]" if key in _LIST_KEYS else ""
            raise InputError(f"{key} has several values; add -m to sweep over them{hint}")

    entry = set(filter(names_a_method, asked)) if launcher.get("entrants") else set()
    jobs: dict[str, PlannedJob] = {}
    given: set[str] = set()
    used: set[str] = set()
    skipped: dict[str, str] = {}  # a notice for each cause
    for (experiment, sweep, entrant, _), point in _points(
        grids(composer, asked, request.for_hydra)
    ):
        entrant = entrant or " ".join(f"{key}={point[key]}" for key in sorted(entry)) or None
        for key in [key for key in point if key.endswith(".*")]:
            point |= {key[:-1] + name: value for name, value in point.pop(key).items()}
        matched = " ".join(f"{k}={v}" for k, v in point.items() if isinstance(v, Matched))
        try:
            job, options, unused = parse_config(composer, request.settings(experiment, point))
        except InputError as error:
            if not matched:
                raise
            skipped.setdefault(str(error), f"{matched} is left out: {error}")
            continue
        if entrant and isinstance(job.learner, External):
            entrant = job.learner.label or entrant
        if entrant and "learner" not in entry and (reason := _penalty_refusal(job)):
            skipped[f"{sweep} {reason}"] = f"{sweep} is left out: {reason}"
            continue
        if experiment == leaderboard.NAME and asked.keys() - entry - _SAME_SUITE:
            sweep = f"{sweep}{leaderboard.CHANGED}"
        for form in _forms(job):
            planned = PlannedJob(form, options, experiment, sweep, entrant, matched)
            jobs.setdefault(planned.name, planned)
        given, used = given | point.keys(), used | (point.keys() - unused)
    if not jobs:
        raise InputError("; ".join(["the sweep has no jobs", *skipped.values()]))
    planned_jobs = list(jobs.values())
    narrowed = asked.keys() & {*CHOICE_GROUPS, ENTRANT, SWEEP}  # so the file's keys may fall away
    notices = [
        _unused_notice(key, planned_jobs)
        for key in sorted(given - used)
        if key in asked or not narrowed
    ]
    question = {key: values for key, values in asked.items() if key not in entry}
    notices = [*request.notices, *skipped.values(), *notices]
    return Plan(planned_jobs, _out(planned_jobs, question), launcher, notices, request.is_sweep)


def _points(found: Iterable[Grid]) -> Iterator[tuple[Grid, dict[str, Any]]]:
    """Each combination of each grid's values."""
    listed = list(found)
    if sum(math.prod(map(len, grid.axes.values())) for grid in listed) > MAX_JOBS:
        raise InputError(f"the sweep has more than {MAX_JOBS:,} jobs")
    for grid in listed:
        for combination in itertools.product(*grid.axes.values()):
            yield grid, dict(zip(grid.axes, combination, strict=True))


def _forms(job: Job) -> list[Job]:
    """Both forms of a lower bound, unless one was named. On one alone, a fixed guess looks good."""
    instance, key = job.instance, job.instance.form_key
    if key is None or key in instance.model_fields_set or job.data.path:
        return [job]
    forms = (type(instance)(**dict(instance) | {key: form}) for form in FORMS)
    return [job.model_copy(update={"instance": form}) for form in forms]


def _penalty_refusal(job: Job) -> str | None:
    """Why the job's penalty cannot work with its learner."""
    try:
        job.learner.check_penalty(job.penalty)
    except InputError as error:
        return str(error)
    return None


def _unused_notice(key: str, jobs: list[PlannedJob]) -> str:
    group = "task" if key == "target" else key.split(".")[0]
    if group == "penalty" and not any(p.job.learner.takes_penalty for p in jobs):
        group = "learner"
    names = {str(planned.job.description()[group]) for planned in jobs}
    chosen = f"{group}={','.join(sorted(names))}"
    if group == "instance":
        raise InputError(f"{chosen} has no key {key}")
    return f"{key} has no effect with {chosen}"


def _out(jobs: list[PlannedJob], asked: Axes) -> Path:
    """The default depends on the command alone, so that repeating a command resumes it."""
    if jobs[0].options.out:
        if len({planned.options.out for planned in jobs}) > 1:
            raise InputError("out must be the same for all jobs; each gets its own folder in it")
        return jobs[0].options.out
    named = asked.get("experiment", [None])
    if named == [None]:
        instances = {planned.job.instance.name for planned in jobs}
        return Path("runs", instances.pop() if len(instances) == 1 else "sweep")
    # A changed experiment gets a folder of its own, or its verdicts would mix two settings.
    changes = {key: values for key, values in asked.items() if key not in _SAME_QUESTION}
    name = str(named[0]) if len(named) == 1 else "experiments"
    return Path("runs", f"{name}-{_digest(changes)}" if changes else name)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
