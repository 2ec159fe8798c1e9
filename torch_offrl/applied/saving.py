"""Policies on disk. docs/formats.md describes the format."""

import io
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from torch_offrl.applied import format_1, format_2
from torch_offrl.archives import open_npz
from torch_offrl.errors import InputError, users_code
from torch_offrl.files import npz_bytes, refuse_to_replace, write_atomically
from torch_offrl.folders import replace_files

FORMAT_VERSION = 3
POLICY_FILE, VERDICT_FILE, REPORT_FILE = "policy.npz", "verdict.json", "report.html"
DEPARTURES_FILE, CONFIG_FILE = "departures.csv", "config.yaml"
EVENTS_FILE = "events.out.tfevents.offrl"
# The files that describe a policy, and what tells each from a user's own of the same name.
COMPANIONS = {
    VERDICT_FILE: rb'(?s)"format_version".*"gain_low".*"reasons"',
    REPORT_FILE: rb"<title>Policy from .* torch_offrl</title>",
    DEPARTURES_FILE: rb"policy_action.*policy_samples.*usual_action",
    CONFIG_FILE: rb"(?s)^horizon: \S+\s+discount: \S+\s+reward_range:.*\nlearner: .*\ncolumns:",
    EVENTS_FILE: rb"brain.Event",
}
Arrays = dict[str, NDArray[Any]]


def require_free(folder: Path, names: Collection[str], overwrite: bool) -> None:
    """Refuse unless a policy with files of these `names` may be written into `folder`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    for path in (folder / name for name in names):
        if os.path.lexists(path) and not _is_ours(path):
            raise InputError(
                f"{path} is not a policy's file, so it is never replaced; "
                "move it, or choose another folder"
            )
    for path in filter(_is_ours, (folder / name for name in (POLICY_FILE, *COMPANIONS))):
        refuse_to_replace(path, overwrite)


def _is_ours(path: Path) -> bool:
    if path.name not in COMPANIONS or not path.is_file():
        return path.name == POLICY_FILE and path.is_file()  # even a damaged one
    with path.open("rb") as file:
        start = file.read(2**20)
    return not start or bool(re.search(COMPANIONS[path.name], start))


def policy_bytes(description: str, arrays: Arrays) -> bytes:
    header = {
        "format_version": FORMAT_VERSION,
        "description": np.frombuffer(description.encode(), dtype=np.uint8),
    }
    return npz_bytes(header | arrays)


def write_folder(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """`files` begin with the policy's own. Nothing of an earlier policy stays beside them."""
    require_free(folder, files, overwrite)
    replace_files(folder, files, _is_ours)


@contextmanager
def read_policy(folder: Path) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """The description and the arrays. What goes wrong in using them is blamed on the file."""
    path = folder if folder.is_file() else folder / POLICY_FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no {POLICY_FILE}; make one with offrl fit")
    with open_npz(path, "is damaged, or is not a saved policy") as archive:
        if (version := int(archive["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade torch_offrl"
            )
        arrays = {name: archive[name] for name in archive if name != "format_version"}
        description = json.loads(arrays.pop("description").tobytes())
        if version == 1:
            arrays = format_1.upgrade(description, arrays)
        elif version == 2:
            arrays = format_2.upgrade(arrays)
        yield description, arrays


def write_program(
    path: Path, module: nn.Module, example: tuple[Tensor, ...], labels: object, overwrite: bool
) -> None:
    refuse_to_replace(path, overwrite)
    rows = {0: torch.export.Dim("rows")}
    with users_code("the policy cannot be exported"):
        program = torch.export.export(
            module, example, dynamic_shapes=(rows, None, rows)[: len(example)]
        )
    content = io.BytesIO()
    torch.export.save(program, content, extra_files={"labels.json": json.dumps(labels)})
    write_atomically(path, content.getvalue())
