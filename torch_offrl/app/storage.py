"""Job folders on disk. docs/formats.md describes the format."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import BaseFileLock, FileLock

from torch_offrl.analysis.results import FLAGS, LABELS
from torch_offrl.errors import InputError
from torch_offrl.files import write_atomically
from torch_offrl.randomness import Floats

FORMAT_VERSION = 2
MANIFEST, CONFIG, ERROR = "job.json", "config.yaml", "error.txt"
RESULTS, DIAGNOSTICS, MAPS = "results.csv", "diagnostics.csv", "maps.npz"
ITERATIONS, TRAINING = "iterations.csv", "training.csv"
_JOB_FILES = (MANIFEST, CONFIG, ERROR, RESULTS, DIAGNOSTICS, ITERATIONS, TRAINING, MAPS)
_JOB_NAME = re.compile(r"-[0-9a-f]{10}(-r\d+)?$")
# Before 3.1, pandas by default misreads a float's last digit, so a resumed job would differ.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT_FLOATS: dict[str, Any] = {} if _IS_EXACT else {"float_precision": "round_trip"}


def csv_bytes(table: pd.DataFrame) -> bytes:
    return table.to_csv(index=False, lineterminator="\n").encode()


def read_table(path: Path) -> pd.DataFrame:
    types = dict.fromkeys(LABELS, "str") | dict.fromkeys((*FLAGS, "identified"), "boolean")
    table: pd.DataFrame = pd.read_csv(path, dtype=types | {"shifts": "str"}, **_EXACT_FLOATS)
    return table


def read_arrays(path: Path) -> dict[str, Floats]:
    with np.load(path) as archive:
        return dict(archive)


def folder_lock(folder: Path) -> BaseFileLock:
    """A lock that the operating system releases when its process dies."""
    return FileLock(folder / ".lock")


def set_aside(folder: Path, names: Iterable[str], title: str) -> Path:
    """Move these files of `folder` into a new subfolder of it, which is returned."""
    places = (folder / f"{title}_{number}" for number in itertools.count(1))
    place = next(place for place in places if not os.path.lexists(place))
    for name in names:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(place / name)
    return place


def remove(folder: Path, names: Iterable[str]) -> None:
    """Delete these files of `folder`, and the folders that this leaves empty. Others stay."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it is not empty
            for parent in Path(name).parents:
                (folder / parent).rmdir()


@dataclass(frozen=True)
class JobFolder:
    """A job is finished once its manifest lists its files, which is the last thing written."""

    path: Path

    def manifest(self) -> dict[str, Any]:
        """Empty if the job has not started, or if the manifest itself is damaged."""
        try:
            manifest = dict(json.loads((self.path / MANIFEST).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}
        if not isinstance(manifest.get("format_version"), int):  # another program's
            return {}
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {manifest['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}; upgrade torch_offrl"
            )
        return _from_format_1(manifest) if manifest["format_version"] == 1 else manifest

    def adopt_renamed(self) -> None:
        """Take over this job's folder from when the leaderboard was called leaderboard_v2."""
        earlier = self.path.with_name(re.sub("^leaderboard-", "leaderboard_v2-", self.path.name))
        if not self.path.exists():
            with contextlib.suppress(FileNotFoundError):
                earlier.rename(self.path)

    def write_manifest(self, **entries: object) -> None:
        manifest = {"format_version": FORMAT_VERSION, **entries}
        write_atomically(self.path / MANIFEST, json.dumps(manifest, indent=2) + "\n")

    def damage(self) -> str | None:
        """What has happened to the files of a job that had finished."""
        manifest = self.manifest()
        if not manifest and self._present():
            return f"{MANIFEST} is missing or unreadable"
        for name, size in manifest.get("files", {}).items():
            if not (self.path / name).exists():
                return f"{name} is missing"
            if (found := (self.path / name).stat().st_size) != size:
                return f"{name} is truncated or changed: it has {found} bytes, not {size}"
        return None

    def set_damage_aside(self) -> None:
        """What looks like damage may be somebody's edit, so the job does not write over it."""
        if self.damage():
            set_aside(self.path, self._present(), "damaged")

    def _present(self) -> list[str]:
        return [name for name in _JOB_FILES if (self.path / name).exists()]

    def is_finished(self) -> bool:
        return "files" in self.manifest() and self.damage() is None

    def error(self) -> str | None:
        """The one-line cause of the last failure."""
        try:
            return (self.path / ERROR).read_text(encoding="utf-8").partition("\n")[0]
        except FileNotFoundError:
            return None


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Two names meant other experiments then. Their jobs are now reported as any sweep's are."""
    names = {"leaderboard": "first leaderboard", "leaderboard_v2": "leaderboard"}
    if not manifest.get("entrant"):
        names["quickstart"] = "first quickstart"
    name = manifest.get("experiment", "")
    return manifest | {"experiment": names.get(name, name)}


def job_folders(root: Path) -> Iterator[JobFolder]:
    """The job folders at any depth under `root`, in order of name."""
    for folder, children, names in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith("."))
        job = JobFolder(Path(folder))
        # Other programs write files of these names too.
        if {MANIFEST, RESULTS} & set(names) and (_JOB_NAME.search(folder) or job.manifest()):
            children.clear()
            yield job
