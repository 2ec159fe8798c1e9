"""Writing files whole."""

import contextlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np


def write_atomically(path: Path, content: bytes | str) -> None:
    """Readers see the old file or the whole new one."""
    # TensorBoard would read a partial file that had "tfevents" in its name.
    partial = path.with_name(f".partial-{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot be written: {error.strerror}", str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def npz_bytes(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()
