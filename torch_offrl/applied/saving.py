"""Policies on disk. docs/policies.md describes the format."""

import io
import json
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch

from torch_offrl.applied.policy import Description, Policy
from torch_offrl.errors import InputError
from torch_offrl.files import npz_bytes, write_atomically

FORMAT_VERSION = 1
POLICY_FILE = "policy.npz"


def refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists; to replace it, add --overwrite (overwrite=True in Python)"
        )


def save_policy(policy: Policy, folder: str | os.PathLike[str], overwrite: bool) -> None:
    """One file, so that a policy is replaced whole or not at all."""
    path = Path(folder, POLICY_FILE)
    refuse_to_replace(path, overwrite)
    description = np.frombuffer(policy.description.model_dump_json().encode(), dtype=np.uint8)
    header = {"format_version": FORMAT_VERSION, "description": description}
    write_atomically(path, npz_bytes(header | policy.arrays))


def load_policy(folder: str | os.PathLike[str]) -> Policy:
    """Reads numbers and JSON only, so no code from the file can run."""
    path = Path(folder) if Path(folder).is_file() else Path(folder, POLICY_FILE)
    if not path.is_file():
        raise InputError(f"{folder} holds no {POLICY_FILE}; make one with offrl fit")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if (version := int(archive["format_version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade torch_offrl"
                )
            arrays = {name: archive[name] for name in archive if name != "format_version"}
        description = Description(**json.loads(arrays.pop("description").tobytes()))
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path} is damaged, or is not a saved policy: {reason}") from None
    return Policy(description, arrays)


def export_policy(policy: Policy, path: str | os.PathLike[str], overwrite: bool) -> None:
    refuse_to_replace(Path(path), overwrite)
    about = policy.description
    states = torch.zeros(2, dtype=torch.int64)
    if policy.has_vectors:
        states = torch.zeros(2, len(about.state_columns))
    example = states, torch.tensor(0), torch.ones(2, len(about.actions), dtype=torch.bool)
    rows = {0: torch.export.Dim("rows")}
    program = torch.export.export(policy.module, example, dynamic_shapes=(rows, None, rows))
    labels = json.dumps(about.model_dump(include={"actions", "states", "state_columns"}))
    content = io.BytesIO()
    torch.export.save(program, content, extra_files={"labels.json": labels})
    write_atomically(Path(path), content.getvalue())
