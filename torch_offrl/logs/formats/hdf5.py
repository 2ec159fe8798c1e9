"""HDF5 as D4RL writes it, with a dataset for each column, or as d3rlpy does, for each episode."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import natural_order
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats.base import from_arrays, spread_array
from torch_offrl.logs.names import resembled
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.memory import require_bytes

_D4RL_NAMES = {
    **{"state": "observations", "action": "actions", "next_state": "next_observations"},
    **{"reward": "rewards", "terminated": "terminals", "truncated": "timeouts"},
    **{"episode": "episodes", "step": "steps", "action_mask": "infos/action_mask"},
}


def matches(path: Path, start: bytes) -> bool:
    return start.startswith(b"\x89HDF") or path.suffix.lower() in (".h5", ".hdf5")


def library(path: object) -> Any:
    try:
        import h5py
    except ImportError:
        raise InputError(f"{path} is HDF5, which needs: pip install 'torch_offrl[hdf5]'") from None
    return h5py


def as_bytes(log: dict[str, Any]) -> bytes:
    """D4RL's layout, for arrays under the names of a log's columns."""
    with library("the log").File(content := io.BytesIO(), "w") as file:
        for name, array in log.items():
            file[_D4RL_NAMES.get(name, name)] = array
    return content.getvalue()


def read(path: Path, columns: Columns) -> RawTable:
    h5py = library(path)
    with h5py.File(path, "r") as file:
        if "episode_0/rewards" in file:
            raise InputError(f"{path} is part of a Minari dataset; give the folder that holds it")
        found: dict[str, Any] = {}
        file.visititems(found.__setitem__)  # which follows no link to another file
        if any("pandas_type" in item.attrs for item in found.values()):
            raise InputError(f"{path} is in pandas' own HDF5 layout; save the frame as Parquet")
        is_d3rlpy = found.keys() >= {"columns", "num_episodes"}
        datasets = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
        wanted = {
            name: item
            for name, item in datasets.items()
            if is_d3rlpy or columns.roles_of(name) or resembled(name)
        }
        if outside := [name for name, item in wanted.items() if item.external or item.is_virtual]:
            raise InputError(f"{path}: {outside[0]} is stored in other files, which are not read")
        require_bytes(3 * sum(item.nbytes for item in wanted.values()), f"{path}, unpacked,")
        arrays = {name: item[()] if name in wanted else None for name, item in datasets.items()}
    return from_arrays(_d3rlpy_columns(arrays) if is_d3rlpy else arrays, str(path), columns)


def _d3rlpy_columns(arrays: dict[str, Any]) -> dict[str, Any]:
    """Episode 3 is `rewards_3` and so on, with `observations_3_0`, ... for a tuple of arrays."""
    episodes = range(int(arrays["num_episodes"]))
    lengths = np.array([len(arrays[f"rewards_{number}"]) for number in episodes])

    def joined(name: str) -> Any:
        return np.concatenate([arrays[name.format(number)] for number in episodes])

    firsts = [name for name in arrays if re.fullmatch(r"observations_0(_\d+)?", name)]
    parts = [joined(name.replace("_0", "_{}", 1)) for name in sorted(firsts, key=natural_order)]
    seen = [column for part in parts for column in spread_array("", part).values()]
    ends = np.zeros((2, lengths.sum()), dtype=bool)
    is_terminated = np.array([bool(arrays[f"terminated_{number}"]) for number in episodes])
    ends[:, lengths.cumsum() - 1] = is_terminated, ~is_terminated
    return {
        "episode": np.repeat(episodes, lengths),
        **{f"observations_{place}": column for place, column in enumerate(seen)},
        "actions": joined("actions_{}"),
        "rewards": joined("rewards_{}"),
        "terminated": ends[0],
        "truncated": ends[1],
    }
