"""A Minari dataset: its id, its folder, or the object."""

import json
import os
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from torch_offrl.archives import decoding
from torch_offrl.errors import InputError
from torch_offrl.logs.cells import natural_order
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats.base import from_arrays, spread_array
from torch_offrl.logs.raw_table import RawTable

_METADATA = ("metadata.json", "data/metadata.json")


def matches(path: Path, start: bytes) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in _METADATA)
    return not path.exists() and bool(re.fullmatch(r"[\w./-]+-v\d+", path.as_posix()))


def folder(path: Path) -> Path:
    """Where the dataset with this id is on this machine. Any other `path` is itself."""
    return _root() / path if not path.exists() and metadata(_root() / path) else path


def _root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()


def metadata(path: Path) -> dict[str, Any]:
    """What the dataset in a folder says of itself. It is empty for any other log."""
    files = (file for name in _METADATA if (file := path / name).is_file())
    with decoding(path):
        return dict(next((json.loads(file.read_bytes()) for file in files), {}))


def _library(why: str) -> Any:
    try:
        import minari
    except ImportError:
        raise InputError(f"{why} Minari datasets: pip install 'torch_offrl[minari]'") from None
    return minari


def require_free(name: str) -> None:
    """Refuse an id that `write` could not use."""
    _library("to write")
    if not re.fullmatch(r"([\w-]{2,}/)*[\w-]+-v\d+", name):
        raise InputError(f"{name} is not a Minari id, such as mine/pendulum-v0")
    if (_root() / name).exists():
        raise InputError(f"{_root() / name} exists; give the dataset another name or version")


def write(name: str, log: dict[str, Any], **about: Any) -> None:
    """From arrays under the names of a log's columns. `about` has the spaces, and the metadata."""
    minari = _library("to write")
    if "episode" not in log:
        raise InputError("Minari holds episodes, and these are separate steps; use another format")

    def shaped(values: Any, space: Any) -> Any:
        return values.astype(space.dtype).reshape(-1, *space.shape)

    episodes = []
    for rows in np.split(np.arange(len(log["step"])), np.flatnonzero(np.diff(log["episode"])) + 1):
        own = {column: values[rows] for column, values in log.items()}
        seen = np.concatenate([own["state"], own["next_state"][-1:]])
        if not np.array_equal(seen[1:], own["next_state"]):
            raise InputError("Minari holds whole episodes, and these have gaps; use another format")
        masks = own.get("action_mask")
        episodes.append(
            minari.data_collector.EpisodeBuffer(
                observations=shaped(seen, about["observation_space"]),
                actions=shaped(own["action"], about["action_space"]),
                rewards=own["reward"],
                terminations=own["terminated"],
                truncations=own["truncated"],
                infos={} if masks is None else {"action_mask": np.vstack([masks, masks[-1]])},
            )
        )
    require_free(name)
    try:
        with warnings.catch_warnings(action="ignore"):  # that it names no author, and the like
            minari.create_dataset_from_buffers(name, episodes, **about)
    except BaseException:
        shutil.rmtree(_root() / name, ignore_errors=True)
        raise


def read(path: Path, columns: Columns) -> RawTable:
    minari = _library(f"{path} is not a file; to read")
    if path.is_dir():
        dataset = minari.MinariDataset(path / "data" if (path / "data").is_dir() else path)
    else:
        with decoding(path, "is not a file, nor a Minari dataset on this machine"):
            dataset = minari.load_dataset(path.as_posix(), download=False)
    return from_dataset(dataset, str(path), columns)


def from_dataset(dataset: Any, source: str, columns: Columns) -> RawTable:
    parts = [_episode(episode, source) for episode in dataset.iterate_episodes()]
    if not parts:
        raise InputError(f"{source} has no rows")
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return from_arrays(arrays, source, columns)


def space_columns(name: str, values: Any) -> dict[str, Any]:
    """Columns [T], from values [T, ...] of a Gymnasium space, in the order that logs have them."""
    if isinstance(values, dict):
        parts = [space_columns(f"{name}.{key}", part) for key, part in values.items()]
        found = {column: array for part in parts for column, array in part.items()}
        return {column: found[column] for column in sorted(found, key=natural_order)}
    if isinstance(values, tuple):
        arrays = [array for part in values for array in space_columns(name, part).values()]
        return {f"{name}_{place}": array for place, array in enumerate(arrays)}
    return spread_array(name, np.asarray(values))


def _episode(episode: Any, source: str) -> dict[str, Any]:
    seen, steps = space_columns("state", episode.observations), len(episode.rewards)
    if wrong := {len(values) for values in seen.values()} - {steps + 1}:
        raise InputError(
            f"{source}, episode {episode.id}: {min(wrong)} observations for {steps} steps, "
            f"where there should be one more"
        )
    # Gymnasium's environments give the mask among the infos, and PettingZoo's in the observation.
    holders = (part for part in (episode.infos, episode.observations) if isinstance(part, dict))
    masks = [np.asarray(part["action_mask"])[:steps] for part in holders if "action_mask" in part]
    return {
        **({"action_mask": masks[0]} if masks else {}),
        "episode": np.full(steps, episode.id),
        "step": np.arange(steps),
        **{name: values[:-1] for name, values in seen.items()},
        **space_columns("action", episode.actions),
        "reward": episode.rewards,
        **{f"next_{name}": values[1:] for name, values in seen.items()},
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }
