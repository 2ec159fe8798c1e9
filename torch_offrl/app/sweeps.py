"""An experiment's file, and the command line that narrows it, as grids of overrides."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from torch_offrl.app.catalog import CHOICE_GROUPS
from torch_offrl.app.hydra_bridge import Axes, Composer, suggestion
from torch_offrl.errors import InputError
from torch_offrl.experiments.leaderboard import rows as leaderboard

ENTRANT = "entrant"  # the key that picks some of an experiment's entrants
SWEEP = "sweep"  # and the one that picks its sweeps, by how their names begin
SMALL = "small"  # as a sweep, the part of them that the file lists under this key
_SWEEPS_FORM = "sweeps must give each name one line of overrides, or a list of parts to combine"
_OVERRIDE = re.compile(r"(\S.*?)(?=\s+[+~]*[\w./]+=|$)", re.DOTALL)


class Grid(NamedTuple):
    """Each combination of its `axes` is a job. The names say which part of a file asked for it."""

    experiment: str | None
    sweep: str | None
    entrant: str | None
    axes: Axes


def names_a_method(key: str) -> bool:
    return key.split(".")[0] in ("learner", "penalty")


def has_sweeper(config: DictConfig) -> bool:
    """Whether a plugin proposes the jobs, in place of Hydra's grid."""
    return "BasicSweeper" not in config.hydra.sweeper._target_


def choose_experiment(name: str | None) -> dict[str, Any]:
    return {} if name is None else {"experiment": name}


def grids(composer: Composer, asked: Axes, for_hydra: list[str]) -> Iterator[Grid]:
    """Each sweep of the experiments that are `asked` for, with the command line's values in it."""
    own = {key: values for key, values in asked.items() if key not in ("experiment", SWEEP)}
    for name in dict.fromkeys(_expanded(composer, asked.get("experiment", [None]), for_hydra, [])):
        config = composer.compose(choose_experiment(name), for_hydra)
        sweeps, (lines, is_named) = _sweeps(composer, config), _entrants(composer, config)
        if name == leaderboard.NAME:
            _require_suite(sweeps, asked)
        small = config.get(SMALL, {}) if SMALL in asked.get(SWEEP, []) else {}
        sweeps = _picked(sweeps, asked.get(SWEEP), small)
        if small and ENTRANT not in asked:
            lines = {key: line for key, line in lines.items() if leaderboard.TUNED not in key}
        narrowing = asked
        if lines and any(map(names_a_method, asked)):
            narrowing = {key: values for key, values in asked.items() if not names_a_method(key)}
            if not is_named or _is_new_method(asked, [*lines.values(), *sweeps.values()]):
                lines, is_named = {}, False  # the command line's method then meets every case
        for label, axes in _narrowed(sweeps, narrowing).items():
            chosen = _without_other_sweeps(own, narrowing, axes, sweeps)
            if is_named:
                for entrant, entry in _entries(lines, axes, chosen):
                    if _begins(label, entry.pop(SWEEP, None)):
                        yield Grid(name, label, entrant, entry)
            else:
                for line in lines.values() or [{}]:
                    yield Grid(name, label, None, line | axes | chosen)


def _begins(label: str | None, starts: Sequence[object] | None) -> bool:
    return starts is None or bool(label and label.startswith(tuple(map(str, starts))))


def _picked(
    sweeps: dict[str | None, Axes], starts: Sequence[object] | None, small: Mapping[str, int]
) -> dict[str | None, Axes]:
    """Those whose names begin with one of `starts`, and those of `small` with its fewer seeds."""
    if small and starts:
        starts = [start for start in starts if start != SMALL]
    for start in starts or []:
        if not any(_begins(label, [start]) for label in sweeps):
            known = [label for label in sweeps if label]
            hint = suggestion(str(start), known) if known else "name an experiment"
            raise InputError(f"no sweep's name begins with {start}; {hint}")
    return {
        label: axes | {"seeds": [seeds]}
        for label, axes in sweeps.items()
        for start, seeds in small.items()
        if _begins(label, [start])
    } | {label: axes for label, axes in sweeps.items() if _begins(label, starts)}


def _sweeps(composer: Composer, config: DictConfig) -> dict[str | None, Axes]:
    sweeper: Any = {} if has_sweeper(config) else OmegaConf.to_container(config.hydra.sweeper)
    shared = composer.axes(f"{k}={v}" for k, v in (sweeper.get("params") or {}).items())
    if not (listed := config.get("sweeps")):
        return {None: shared}
    if not isinstance(listed, DictConfig):
        raise InputError(_SWEEPS_FORM)
    plain: Any = OmegaConf.to_container(listed, resolve=True)
    lines = (line for label, parts in plain.items() for line in _combinations(str(label), parts))
    return {label: shared | _axes(composer, text) for label, text in lines}


def _combinations(label: str, parts: object) -> Iterator[tuple[str, str]]:
    """The name and line of each sweep that takes one line from each part. Names follow `label`."""
    listed = parts if isinstance(parts, list) else [parts]
    named: list[dict[Any, Any]] = [
        part if isinstance(part, dict) else {"": part} for part in listed
    ]
    if isinstance(parts, dict) or not all(type(v) is str for own in named for v in own.values()):
        raise InputError(_SWEEPS_FORM)
    for chosen in itertools.product(*(part.items() for part in named)):
        names = (str(name) for name, _ in chosen if name != "")
        yield label + "_".join(names), " ".join(text for _, text in chosen)


def _entrants(composer: Composer, config: DictConfig) -> tuple[dict[str, Axes], bool]:
    """Each entrant's overrides, and whether the file names them or only lists them."""
    entrants: Any = config.get("entrants") or []
    is_named = isinstance(entrants, DictConfig)
    texts = list(entrants.values() if is_named else entrants)
    if isinstance(entrants, str) or not all(isinstance(text, str) for text in texts):
        raise InputError("entrants must give one line of overrides for each")
    lines = {str(name): _axes(composer, text) for name, text in zip(entrants, texts, strict=True)}
    return lines, is_named


def _is_new_method(asked: Axes, lines: list[Axes]) -> bool:
    """Whether the command line enters a method of its own, and does not just pick from `lines`."""
    listed = [name for line in lines for name in line.get("learner", [])]
    has_settings = any(names_a_method(key) and key != "learner" for key in asked)
    return has_settings or any(name not in listed for name in asked.get("learner", []))


def _entries(entrants: dict[str, Axes], case: Axes, asked: Axes) -> Iterator[tuple[str, Axes]]:
    """Each entrant's name and its overrides on one case, followed by the command line's.

    An entrant's `instance` lists the only instances that it meets. `entrant` and `learner` on
    the command line keep only the entrants that have them.
    """
    names = [key.partition("/")[0] for key in entrants]  # X/a and X/b are lines of one entrant
    for name in asked.get(ENTRANT, []):
        if name not in names:
            known = list(dict.fromkeys(names))
            raise InputError(f"unknown entrant {name}; {suggestion(f'{name}', known)}")
    others = {key: values for key, values in asked.items() if key not in (ENTRANT, "learner")}
    for name, line in zip(names, entrants.values(), strict=True):
        axes = case | line | others
        if "instance" in line:
            offered = (case | others).get("instance", line["instance"])
            axes["instance"] = [instance for instance in offered if instance in line["instance"]]
        if "learner" in asked:
            axes["learner"] = [one for one in axes.get("learner", []) if one in asked["learner"]]
        if all(axes.values()) and name in asked.get(ENTRANT, [name]):
            yield name, axes


def _require_suite(sweeps: dict[str | None, Axes], asked: Axes) -> None:
    """Refuse what would be scored under the name of a case that it has nothing to do with."""
    listed = {name for axes in sweeps.values() for name in axes["instance"]}
    if outside := [name for name in asked.get("instance", []) if name not in listed]:
        raise InputError(f"instance={outside[0]} is not in the leaderboard's suite")
    if None in asked.get("learner", []):
        raise InputError("on the leaderboard, the default learner is entrant=default")
    if "evaluation" in asked.get("task", []):
        raise InputError("the leaderboard scores learned policies, so task must be control")


def _axes(composer: Composer, line: str) -> Axes:
    # A space starts a new override only before `key=`, so lists may have spaces.
    return composer.axes(re.findall(_OVERRIDE, line.strip()))


def _expanded(
    composer: Composer, names: Sequence[str | None], for_hydra: list[str], within: list[str | None]
) -> Iterator[str | None]:
    """The named experiments, with those that list others replaced by them."""
    for name in names:
        config = composer.compose(choose_experiment(name), for_hydra)
        if "experiment" in config:
            raise InputError(f"the file of experiment={name} must begin with: # @package _global_")
        if name in within:
            raise InputError(f"experiment={name} includes itself")
        if listed := config.get("experiments"):
            inner = [listed] if isinstance(listed, str) else listed
            yield from _expanded(composer, inner, for_hydra, [*within, name])
        else:
            yield name


def _narrowed(sweeps: dict[str | None, Axes], asked: Axes) -> dict[str | None, Axes]:
    """Asking for an instance or a learner that some sweeps have keeps only those sweeps."""
    for group in CHOICE_GROUPS:
        wanted = asked.get(group, [])
        having = {
            label: axes
            for label, axes in sweeps.items()
            if any(name in wanted for name in axes.get(group, []))
        }
        sweeps = having or sweeps
    return sweeps


def _without_other_sweeps(
    own: Axes, narrowing: Axes, axes: Axes, sweeps: dict[str | None, Axes]
) -> Axes:
    """`own`, less the choices that were named to keep some other sweep than `axes`."""
    kept = dict(own)
    for group in narrowing.keys() & set(CHOICE_GROUPS):
        listed = {name for other in sweeps.values() for name in other.get(group, [])}
        kept[group] = [n for n in own[group] if n in axes.get(group, []) or n not in listed]
    return kept
