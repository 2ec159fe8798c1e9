"""Writing files whole."""

import contextlib
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torch_offrl.errors import InputError

_LARGE_BYTES = 2**22


def file_of(path: Path) -> Path:
    """The file in `FILE.py:FUNCTION`. Any other `path` is itself."""
    return Path(re.sub(r"\.py:\w+$", ".py", str(path)))


def refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists; to replace it, add --overwrite (overwrite=True in Python)"
        )


def write_atomically(path: Path, content: bytes | str) -> None:
    """Readers see the old file or the whole new one."""
    # TensorBoard would read a partial file that had "tfevents" in its name.
    partial = path.with_name(f".partial-{os.getpid()}")
    try:
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_durably(partial, content.encode() if isinstance(content, str) else content)
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Blame a failed write on `path`, and not on a temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot be written: {error.strerror}", str(path)) from None


def npz_bytes(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, array in arrays.items():
            np.lib.format.write_array(entry := io.BytesIO(), np.asanyarray(array))
            content, level = entry.getvalue(), 6
            if len(content) > _LARGE_BYTES:
                # Measured values hardly shrink, and many take seconds to find that out.
                level = int(len(zlib.compress(content[-(2**16) :], 1)) < 0.8 * 2**16)
            file.writestr(zipfile.ZipInfo(f"{name}.npy"), content, zipfile.ZIP_DEFLATED, level)
    return buffer.getvalue()
