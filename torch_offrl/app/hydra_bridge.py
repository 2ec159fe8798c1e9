"""Hydra's override grammar, config groups and interpolation, through its public API."""

import copy
import difflib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import yaml
from hydra import initialize_config_module
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torch_offrl.app.catalog import CHOICE_GROUPS, CONFIG_MODULE, GROUPS, options, targets
from torch_offrl.errors import InputError

Axes = dict[str, list[Any]]  # each key with the values that it sweeps over
Plain = dict[str, Any]
# Commas part the items, except inside quotes or brackets.
_LIST_ITEM = r"""\s*(?:'[^']*'|"[^"]*")|(?:\([^)]*\)|\[[^\]]*\]|[^,])+"""
MAX_JOBS = 10_000
DEFAULT = "default"  # as a learner, the one that an instance gets where none is named
FOLDER_KEYS = ("out", "hydra.run.dir", "hydra.sweep.dir")
# For an option of hydra/launcher or hydra/sweeper: the extra that it needs, and that one's plugin.
_EXTRAS = {
    "cores": ("joblib", "joblib"),
    "joblib": ("joblib", "joblib"),
    "slurm": ("slurm", "submitit_slurm"),
    "submitit_local": ("slurm", "submitit_local"),
    "submitit_slurm": ("slurm", "submitit_slurm"),
    "optuna": ("optuna", "optuna"),
}


class Matched(str):
    """An option that `glob(...)` found, and that nobody asked for by name."""


def suggestion(word: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(word, known, 1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


@contextmanager
def config_errors(context: str) -> Iterator[None]:
    """Turn the long errors of Hydra, OmegaConf and YAML into one line."""
    try:
        yield
    except yaml.YAMLError as error:
        raise InputError(f"{context}: {error}") from None
    except (HydraException, OmegaConfBaseException, UnicodeDecodeError, RecursionError) as error:
        lines = (str(error) or str(error.__cause__)).strip().splitlines()
        raise InputError(f"{context}: {lines[0]}") from None


class _UserFolder(SearchPathPlugin):
    """What `--config-dir` does in a Hydra app: look there after the built-in configs."""

    folder: ClassVar[Path | None] = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder is not None:
            search_path.append("user", f"file://{self.folder.resolve()}", SearchPathQuery("main"))


def _config_loader(config_dir: Path | None) -> ConfigLoader:
    """Hydra's global state is put back, since the caller may be a Hydra app itself."""
    Plugins.instance().register(_UserFolder)
    state = GlobalHydra.instance()
    outer, state.hydra, _UserFolder.folder = state.hydra, None, config_dir
    try:
        initialize_config_module(CONFIG_MODULE, job_name="offrl", version_base="1.3")
        return state.config_loader()
    finally:
        state.hydra, _UserFolder.folder = outer, None


class Composer:
    """Hydra, looking at the built-in configs and at the user's `config_dir`."""

    def __init__(self, config_dir: Path | None) -> None:
        if config_dir is not None:
            _check_config_dir(config_dir)
            _make_importable(config_dir.resolve())
        self._config_dir = config_dir and config_dir.resolve()
        self._loader = _config_loader(config_dir)
        self._parser = OverridesParser.create()
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._resolver_cache: dict[str, Any] = {}  # so that ${now:...} is one time for all jobs

    def __reduce__(self) -> tuple[type[Self], tuple[Path | None]]:
        return type(self), (self._config_dir,)

    def parse(self, override: str) -> tuple[str, list[Any]]:
        """The key of `key=value`, and its values: several if it is a sweep."""
        key, equals, text = override.partition("=")
        key = key.lstrip("+")
        if not equals or key.startswith("~"):
            raise InputError(f"{override!r} is not key=value; to unset a key, use key=null")
        if key.endswith(".path"):
            return key, _paths(text, may_sweep=True)
        if key in (*FOLDER_KEYS, "learner.command", "learner.folder"):
            return key, _paths(text, may_sweep=False)
        if key.startswith("columns."):  # names too are taken as typed
            names = [
                name.strip(" '\"") for name in re.findall(_LIST_ITEM, text[1:].removesuffix("]"))
            ]
            return key, [names if text.startswith("[") else _paths(text, may_sweep=False)[0]]
        with config_errors(f"cannot read {override!r}"):
            parsed = self._parser.parse_override(override)
            if not parsed.is_sweep_override():
                return key, [_unquoted(parsed.value())]
            if isinstance(pattern := parsed.value(), Glob):
                if matched := pattern.filter(self._loader.get_group_options(key)):
                    return key, [Matched(name) for name in matched]
                raise InputError(f"{override} matches no option of a config group")
            if parsed.is_interval_sweep():
                raise InputError(f"{override} needs a sweeper, such as hydra/sweeper=optuna")
            values = []
            for value in parsed.sweep_iterator():
                values.append(_unquoted(value))
                if len(values) > MAX_JOBS:
                    raise InputError(f"{override} makes more than {MAX_JOBS:,} jobs")
            return key, values

    def axes(self, overrides: Iterable[str]) -> Axes:
        """As `parse`, where `instance={states:7}` sets keys of the group and chooses nothing.

        A sweep over such dictionaries is kept under the key `instance.*`.
        """
        axes: Axes = {}
        for key, values in map(self.parse, overrides):
            if key == "learner" and DEFAULT not in self._loader.get_group_options(key):
                values = [None if value == DEFAULT else value for value in values]
            if key not in GROUPS or not any(isinstance(v, dict | list) for v in values):
                axes[key] = values
            elif key not in CHOICE_GROUPS or not all(isinstance(v, dict) for v in values):
                raise InputError(f"{key} takes a name; sweep over several with -m {key}=a,b")
            elif len(values) == 1:
                axes |= {f"{key}.{name}": [value] for name, value in values[0].items()}
            else:
                axes[f"{key}.*"] = values
        return axes

    def is_sweep(self, override: str) -> bool:
        """Whether Hydra's grammar reads a sweep here, of a key that is not a path."""
        if override.partition("=")[0].endswith((*FOLDER_KEYS, ".path", ".command", ".folder")):
            return False
        with config_errors(f"cannot read {override!r}"):
            return self._parser.parse_override(override).is_sweep_override()

    def compose(self, choices: dict[str, Any], hydra_overrides: Sequence[str] = ()) -> DictConfig:
        """The config with an option chosen for some groups. Callers must not change it."""
        overrides = (*(f"{group}={name}" for group, name in choices.items()), *hydra_overrides)
        if overrides not in self._composed:
            searched = [text for text in hydra_overrides if text.startswith("hydra.searchpath=")]
            for override in overrides:
                group, _, name = override.partition("=")
                if group in (*choices, "hydra/launcher", "hydra/sweeper"):
                    self._check_option(group, name, searched)
            with config_errors(f"cannot load {' '.join(overrides)}"):
                self._composed[overrides] = self._loader.load_configuration(
                    "config", list(overrides), RunMode.MULTIRUN, from_shell=False
                )
        return self._composed[overrides]

    def targets(self, group: str) -> list[str]:
        """The `_target_` of each option of a group, the user's included."""
        return targets(group, self._config_dir)

    def environment_id(self, name: str) -> str:
        """As `MODULE:ID` if a file in the user's folder registers it, which Gymnasium then runs."""
        for path in sorted(self._config_dir.glob("*.py")) if self._config_dir else ():
            call = rf"register\(\s*(id\s*=\s*)?['\"]{re.escape(name)}['\"]"
            if re.search(call, path.read_text(errors="replace")):
                return f"{path.stem}:{name}"
        return name

    def resolved(
        self, config: DictConfig, values: Plain, implied: Callable[[Plain], Plain]
    ) -> Plain:
        """The job's part of `config` as plain data, with dotted `values` put in.

        Interpolations may also refer to what `implied` makes of that data, such as defaults.
        """
        job = OmegaConf.create({k: node for k, node in config.items_ex(False) if k != "hydra"})
        for key, value in values.items():
            with config_errors(f"cannot set {key}"):
                OmegaConf.update(job, key, value, force_add=True)
        with config_errors("cannot resolve the config"):
            plain = cast(Plain, OmegaConf.to_container(job, throw_on_missing=True))
            if "${" not in str(plain):
                return plain
            whole = copy.deepcopy(config)
            OmegaConf.set_struct(whole, False)
            whole.merge_with(_filled(implied(plain), plain))
            OmegaConf.set_cache(whole, self._resolver_cache or OmegaConf.get_cache(whole))
            self._resolver_cache = OmegaConf.get_cache(whole)
            outer = HydraConfig.instance().cfg
            try:
                HydraConfig.instance().set_config(whole)  # for ${hydra:...}
                return _interpolated(plain, whole)
            finally:
                HydraConfig.instance().cfg = outer

    def _check_option(self, group: str, name: str, searched: list[str]) -> None:
        with config_errors(f"cannot load {' '.join(searched)}"):
            known = self._loader.get_group_options(group, overrides=searched)
        if group.startswith("hydra/") and name in _EXTRAS and _EXTRAS[name][1] not in known:
            raise InputError(f"{group}={name} needs: pip install 'torch_offrl[{_EXTRAS[name][0]}]'")
        if name not in known:
            raise InputError(f"unknown {group} {name!r}; {suggestion(name, known)}")


def _filled(defaults: Plain, given: Plain) -> Plain:
    """`given`, with `defaults` wherever it has no value."""
    filled = dict(defaults)
    for key, value in given.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            filled[key] = _filled(defaults[key], value)
        elif value is not None or key not in defaults:
            filled[key] = value
    return filled


def _interpolated(plain: Plain, whole: DictConfig) -> Plain:
    """`plain`, with each value that holds an interpolation looked up in `whole`."""
    found = dict(plain)
    for key, value in plain.items():
        if "${" in str(value) and isinstance(value, dict):
            found[key] = _interpolated(value, whole[key])
        elif "${" in str(value):
            node = whole[key]
            is_nested = OmegaConf.is_config(node)
            found[key] = OmegaConf.to_container(node, resolve=True) if is_nested else node
    return found


def _check_config_dir(folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"--config-dir {folder} is not a folder")
    for group in GROUPS:
        for name in options(group):
            if (path := folder / group / f"{name}.yaml").exists():
                raise InputError(f"{path} has the name of a built-in {group}; rename it")


def _make_importable(folder: Path) -> None:
    """For a `_target_` that lies beside its config, here and in a launcher's workers."""
    if str(folder) not in sys.path and any(folder.glob("*.py")):
        sys.path.append(str(folder))
        paths = filter(None, [os.environ.get("PYTHONPATH"), str(folder)])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def _paths(text: str, may_sweep: bool) -> list[Any]:
    """Paths are taken as typed, since Hydra's grammar refuses many ordinary ones."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]:
        return [text[1:-1]]
    if may_sweep and "," in text and not Path(text).expanduser().exists():
        return [path for part in text.split(",") for path in _paths(part, may_sweep=False)]
    return [None if text == "null" else text]


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    if isinstance(value, dict):
        return {key: _unquoted(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
