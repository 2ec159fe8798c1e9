"""From a composed config to typed settings, with one clear line for anything wrong."""

import contextlib
import inspect
import pkgutil
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

import torch_offrl
from torch_offrl.algorithms.base import Learner
from torch_offrl.app.hydra_bridge import Composer, suggestion
from torch_offrl.benchmark.job import Data, Job
from torch_offrl.benchmark.runner import Device
from torch_offrl.errors import InputError, one_line
from torch_offrl.files import file_of
from torch_offrl.instances.base import Instance
from torch_offrl.learners.fitted import Tabular
from torch_offrl.penalties.base import Penalty
from torch_offrl.sampling.behaviors import Behavior
from torch_offrl.settings import Choice, Settings, Threads, UserPath

_Typed = TypeVar("_Typed", bound=Settings)
BASES: dict[str, type[Choice]] = {
    "instance": Instance,
    "behavior": Behavior,
    "learner": Learner,
    "penalty": Penalty,
}


class RunOptions(Settings):
    """The keys that say where and how jobs run. They are not part of a job's identity.

    Attributes:
        out: The output folder. By default it is under `runs/`.
        device: `auto`, `cpu` or `cuda`.
        threads: Torch threads for each job.
    """

    out: UserPath | None = None
    device: Device = "auto"
    threads: Threads = 1


def parse_config(composer: Composer, config: dict[str, Any]) -> tuple[Job, RunOptions, set[str]]:
    """Also returns the keys that were left out because only other choices of a group have them.

    Leaving them out is what lets `penalty=none,elliptical penalty.beta=3` be one sweep.
    """
    refuse_unknown(config, [*Job.model_fields, *RunOptions.model_fields], "")
    fields = {key: value for key, value in config.items() if key in Job.model_fields}
    if fields.get("task") is None:
        fields.pop("task", None)
    fields["data"] = typed(Data, _section(config, "data"), "data.")
    unused: set[str] = set()
    for group in BASES:
        given = _section(config, group)
        if group in ("behavior", "learner") and "_target_" not in given:
            if group == "behavior" and not given:
                fields[group] = None
                continue
            instance = fields["instance"]
            usual = instance.default_behavior() if group == "behavior" else instance.usual_learner()
            named = usual.model_dump(exclude_unset=True)
            given = {"_target_": _public_name(type(usual))} | named | given
        if group == "instance" and isinstance(name := given.get("id"), str):
            given["id"] = composer.environment_id(name)
        fields[group], left_out = choose(composer, group, given)
        if group == "instance" and (path := fields["data"].path):
            fields[group] = fields[group].for_log(path)
        unused |= left_out
    options = {key: config[key] for key in RunOptions.model_fields if key in config}
    job = typed(Job, fields, "")
    if not job.learner.takes_penalty:
        unused |= {"penalty", *(f"penalty.{key}" for key in _section(config, "penalty"))}
    return job, typed(RunOptions, options, ""), unused | (set() if job.uses_target else {"target"})


def choose(composer: Composer, group: str, given: dict[str, Any]) -> tuple[Choice, set[str]]:
    """The option that `_target_` names, and the given keys that only other options have."""
    kind = _target(group, given.get("_target_"))
    others = given.keys() - {"_target_", *kind.model_fields}
    if others:
        others &= {key for option in known_options(composer, group) for key in option.model_fields}
    own = {key: value for key, value in given.items() if key not in {"_target_", *others}}
    return typed(kind, own, f"{group}."), {f"{group}.{key}" for key in others}


def full_config(job: Job, options: RunOptions) -> dict[str, Any]:
    """Every key with its value, defaults included."""
    config = job.model_dump(mode="json", exclude={*BASES, "data"})
    groups = {
        group: ({"_target_": _public_name(type(settings))} if group in BASES else {})
        | settings.model_dump(mode="json")
        for group, settings in job.groups.items()
    }
    if not job.data.path:
        groups["data"]["size"] = list(job.sizes)
    return groups | config | options.model_dump(mode="json")


def implied(config: dict[str, Any]) -> dict[str, Any]:
    """The defaults that the choices in `config` bring, and their names, for interpolations."""
    found = _defaults(Job) | {"data": _defaults(Data), "behavior": {}}
    learner: type[Learner] = Tabular
    for group in BASES:
        if target := _section(config, group).get("_target_"):
            kind = _target(group, target)
            found[group] = _defaults(kind) | {"name": kind.name}
            if issubclass(kind, Instance):
                usual = kind.usual_behavior
                found["behavior"] = usual.model_dump(mode="json") | {"name": usual.name}
                found["data"]["size"] = kind.usual_size
                found["task"] = kind.usual_task
                with contextlib.suppress(ValueError):  # its own keys may be yet to interpolate
                    keys = {k: v for k, v in config[group].items() if k in kind.model_fields}
                    learner = type(kind(**keys).usual_learner())
                found["learner"] = _defaults(learner) | {"name": learner.name}
    return found


def _defaults(kind: type[Settings]) -> dict[str, Any]:
    fields = {key: field for key, field in kind.model_fields.items() if not field.is_required()}
    values = {key: field.get_default(call_default_factory=True) for key, field in fields.items()}
    return {k: to_jsonable_python(v) for k, v in values.items() if not isinstance(v, Settings)}


def _public_name(kind: type) -> str:
    for module in (torch_offrl, torch_offrl.instances):
        if getattr(module, kind.__name__, None) is kind:
            return f"{module.__name__}.{kind.__name__}"
    return f"{kind.__module__}.{kind.__qualname__}"


def _section(config: dict[str, Any], group: str) -> dict[str, Any]:
    section = config.get(group) or {}
    if not isinstance(section, dict):
        raise InputError(
            f"{group} holds keys, and cannot be set to {section!r}; in a config file, choose an "
            f"option in the defaults list or in sweeps"
        )
    return dict(section)


def _target(group: str, name: str | None) -> type[Choice]:
    try:
        kind = pkgutil.resolve_name(str(name))
    except Exception as error:  # importing runs the user's code
        raise InputError(f"{group}._target_={name} cannot be imported: {one_line(error)}") from None
    if not (isinstance(kind, type) and issubclass(kind, BASES[group])):
        raise InputError(
            f"{group}._target_={name} is not a kind of {group}; see docs/algorithms.md"
        )
    if inspect.isabstract(kind):
        missing = ", ".join(sorted(kind.__abstractmethods__))
        raise InputError(f"{group}._target_={name} must define {missing}")
    return kind


def known_options(composer: Composer, group: str) -> list[type[Choice]]:
    """The classes of a group's options, built-in or not. One that cannot be used is left out."""
    kinds = []
    for name in composer.targets(group):
        with contextlib.suppress(InputError):
            kinds.append(_target(group, name))
    return kinds


def refuse_unknown(given: dict[str, Any], known: list[str], prefix: str) -> None:
    for key in given:
        if key not in known:
            hint = suggestion(f"{key}", known) if known else "this choice has no keys"
            raise InputError(f"unknown key {prefix}{key}; {hint}")


def typed(kind: type[_Typed], given: dict[str, Any], prefix: str) -> _Typed:
    refuse_unknown(given, list(kind.model_fields), prefix)
    try:
        settings = kind(**given)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not first["loc"]:
            choice = f"{prefix[:-1]}={kind.name}: " if issubclass(kind, Choice) else ""
            raise InputError(choice + reason) from None
        key = f"{prefix}{first['loc'][0]}"
        reason += ", auto or theory" if key == "penalty.beta" and "valid number" in reason else ""
        if first["type"] == "missing":
            raise InputError(f"{key} must be given") from None
        raise InputError(f"{key}={given[str(first['loc'][0])]}: {reason}") from None
    for key, value in settings:
        if key == "path" and isinstance(value, Path) and not file_of(value).exists():
            nor = ", nor a Minari dataset on this machine" * (kind is Data and not value.suffix)
            raise InputError(f"{prefix}path={value}: no such file{nor}")
    return settings
