"""The settings of one job. They mirror the keys of `offrl run`."""

import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import AfterValidator, Field, InstanceOf, model_validator

from torch_offrl.algorithms.base import Learner
from torch_offrl.errors import InputError
from torch_offrl.files import file_of
from torch_offrl.instances.base import Instance
from torch_offrl.learners.fitted import Tabular
from torch_offrl.penalties.auto import Auto
from torch_offrl.penalties.base import Penalty
from torch_offrl.sampling.behaviors import Behavior
from torch_offrl.settings import (
    Choice,
    Count,
    Integer,
    OneOrMore,
    Probability,
    Seed,
    Settings,
    UserPath,
    distinct,
)


def _is_npy(path: Path) -> Path:
    if path.suffix != ".npy":
        raise ValueError(f"should be a .npy file, or one of {', '.join(get_args(Target))}")
    return path


def _located(path: Path) -> Path:
    if path.exists():
        return path
    from torch_offrl.logs.formats import minari  # the readers are slow to load

    return minari.folder(path)


MAX_SIZE = 10**14  # counts stay exact in float64
Size = Annotated[Count, Field(le=MAX_SIZE)]
Target = Literal["uniform", "optimal", "behavior", "first_action", "last_action"]
TargetFile = Annotated[UserPath, AfterValidator(_is_npy)]


class Data(Settings):
    """How much data there is, or which log stands in for it.

    Attributes:
        size: Episodes, or samples per step where the data is i.i.d. One number or several.
        path: A log to use instead of sampling: a file, a folder, or the id of a Minari dataset.
            Every seed sees the same log.
        target_share: The share of the data that is episodes of the `target` policy.
        keep_best: Play more episodes and keep only this share, those with the highest returns. Such
            a log no longer follows the MDP.
        known_behavior: Tell the learner the behavior policy, and so each row's propensity.
        instance_per_seed: Give each seed an MDP of its own, by adding it to `instance.seed`.
    """

    size: Annotated[tuple[Size, ...] | Size, OneOrMore, AfterValidator(distinct)] | None = None
    path: Annotated[UserPath, AfterValidator(_located)] | None = None
    target_share: Probability = 0.0
    keep_best: Annotated[Probability, Field(gt=0)] = 1.0
    known_behavior: bool | None = None
    instance_per_seed: Annotated[bool | None, AfterValidator(lambda flag: flag or None)] = None


class Job(Settings):
    """One learner on one instance, over several sizes, betas and seeds.

    Attributes:
        instance: The problem. On the command line it is `random_tabular` by default.
        behavior: Who collects the data. By default the instance's usual behavior.
        data: How much data there is.
        learner: By default `neural` where states are vectors to generalize over, `linear` on `lqr`,
            and otherwise `tabular`.
        penalty: What makes the learner pessimistic.
        task: `control`, or `evaluation` of the `target`. The default is evaluation on an instance
            where all policies are alike.
        target: The policy to evaluate: `uniform`, `optimal`, `behavior`, `first_action`,
            `last_action`, or a `.npy` file of actions [S] or [H, S], or of probabilities [S, A] or
            [H, S, A].
        seeds: How many independent datasets there are.
        first_seed: The number of the first of them.
        traced_seeds: How many of them have their error recorded after every backup. With 0, a
            network has no training curves either.
        lower_bound: Whether to work out `value_lower_bound`.
    """

    instance: InstanceOf[Instance]
    behavior: InstanceOf[Behavior] | None = None
    data: Data = Data()
    learner: InstanceOf[Learner] = Tabular()
    penalty: InstanceOf[Penalty] = Auto()
    task: Literal["control", "evaluation"] = "control"
    target: Annotated[Target | TargetFile, Field(union_mode="left_to_right")] = "uniform"
    seeds: Count = 5
    first_seed: Seed = 0
    traced_seeds: Annotated[Integer, Field(ge=0)] = 1
    lower_bound: bool = True

    @model_validator(mode="after")
    def _settle_task_and_penalty(self) -> Self:
        if self.data.path:
            vars(self)["instance"] = self.instance.for_log(self.data.path)
        self._settle_task()
        evaluates = self.task == "evaluation"
        if self.task not in self.learner.tasks():
            fault = "returns a policy, so it cannot evaluate one"
            fault = fault if evaluates else "learns no policy; use task=evaluation"
            raise InputError(f"learner={self.learner.name} {fault}")
        asked = self.penalty if "penalty" in self.model_fields_set else None
        vars(self)["penalty"] = self.learner.penalty_for(asked, evaluates)
        return self

    def _settle_task(self) -> None:
        if "learner" not in self.model_fields_set:
            vars(self)["learner"] = self.instance.usual_learner()
        if "task" not in self.model_fields_set:
            usual = self.instance.usual_task
            vars(self)["task"] = usual if usual in self.learner.tasks() else "control"

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A learner, task or penalty that was not named follows the rest of the copy."""
        copy = super().model_copy(update=update, deep=deep)
        copy._settle_task()
        if "penalty" not in copy.model_fields_set:
            vars(copy)["penalty"] = copy.learner.penalty_for(None, copy.task == "evaluation")
        return copy

    @model_validator(mode="after")
    def _log_replaces_sampling(self) -> Self:
        sampled = self.data.model_copy(update={"path": None}) != Data() or self.behavior
        if self.data.path and self.target == "behavior":
            raise InputError("target=behavior is not known for a log")
        if self.data.path and sampled:
            raise InputError(
                "data.path is a finished log, so behavior and the other data keys cannot be set"
            )
        return self

    def check_continuous(self) -> None:
        """Refuse what needs a policy's table of probabilities."""
        asked = {
            "task=evaluation": self.task == "evaluation",
            "data.target_share": self.data.target_share > 0,
            "data.keep_best": self.data.keep_best < 1,
            "data.known_behavior": self.data.known_behavior,
        }
        if key := next(filter(asked.get, asked), None):
            raise InputError(f"{key} needs discrete actions, and these are continuous")

    @property
    def behavior_used(self) -> Behavior:
        return self.behavior or self.instance.default_behavior()

    @property
    def behavior_name(self) -> str:
        return "log" if self.data.path else self.behavior_used.name

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Those to sample. A log has a size of its own."""
        size = self.data.size or self.instance.usual_size
        return size if isinstance(size, tuple) else (size,)

    def traced(self, seeds: Sequence[int]) -> int:
        """How many of these consecutive `seeds`, from the first on, are traced."""
        return max(0, min(len(seeds), self.first_seed + self.traced_seeds - seeds[0]))

    @property
    def uses_target(self) -> bool:
        return self.task == "evaluation" or self.data.target_share > 0

    @property
    def groups(self) -> dict[str, Settings]:
        """The groups of settings that are in effect."""
        behavior = {} if self.data.path else {"behavior": self.behavior_used}
        return {
            "instance": self.instance,
            **behavior,
            "data": self.data,
            "learner": self.learner,
            "penalty": self.penalty,
        }

    def description(self) -> dict[str, object]:
        """The columns that all of the job's rows share: all that affects one but size, beta, seed.

        Settings that are None are left out. A setting added in a later release must default to
        None, so that old jobs keep their description and their hash.
        """
        labels = {
            "instance": self.instance.name,
            "behavior": self.behavior_name,
            "task": self.task,
            "target": _as_cell(self.target) if self.uses_target else None,
            "learner": self.learner.name,
            "penalty": self.penalty.name,
        }
        details = {
            f"{group}.{key}": _as_cell(value)
            for group, settings in self.groups.items()
            for key, value in (*settings, ("source", _own_source(settings)))
            if (group, key) not in (("data", "size"), ("penalty", "beta"))
        }
        details["learner.revision"] = self.learner.revision if self.learner.revision > 1 else None
        return {key: value for key, value in (labels | details).items() if value is not None}


def _own_source(settings: Settings) -> Path | None:
    """The file that defines a user's own choice, so that editing it makes a different job."""
    if isinstance(settings, Instance) and (found := settings.source_file()):
        return found
    if not isinstance(settings, Choice) or settings.is_built_in():
        return None
    path = Path(getattr(sys.modules.get(settings.__module__), "__file__", None) or "")
    return path if path.is_file() else None


def _digest(path: Path) -> str | None:
    """Of a file, of all the files in a folder, or of the file in `FILE.py:FUNCTION`."""
    if path.is_dir():
        parts = (f"{p.relative_to(path)} {_digest(p)}" for p in sorted(path.iterdir()))
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()
    if not (path := file_of(path)).is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _as_cell(value: object) -> object:
    if isinstance(value, Path):  # a file is its contents and its name, wherever it lies
        return f"sha256:{found[:12]} {value.name}" if (found := _digest(value)) else str(value)
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, np.ndarray):
        return f"sha256:{hashlib.sha256(repr(value.tolist()).encode()).hexdigest()[:12]}"
    is_nested = isinstance(value, tuple | list | dict)
    return json.dumps(value, sort_keys=True) if is_nested else value
