"""The state of a long training on disk, so that a job that was stopped goes on from there."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torch_offrl.archives import open_npz
from torch_offrl.files import npz_bytes, write_atomically

PAUSE = 30.0  # seconds between two saves, at least
_PLACE: ContextVar[tuple[Path, str] | None] = ContextVar("checkpoints", default=None)


@contextmanager
def checkpoints_in(folder: Path, work: str) -> Iterator[None]:
    """Trainings in this block save to `folder`, under the name of the `work`, until it is done."""
    token = _PLACE.set((folder, work))
    try:
        yield
    finally:
        _PLACE.reset(token)
    for path in folder.glob(f"checkpoint-{work}-*.npz"):
        path.unlink()


class Checkpoint:
    """Keeps the `state` of one training, which its `purpose` and its starting point identify."""

    def __init__(self, state: Sequence[Tensor], purpose: str) -> None:
        self._state, self._due, self._path = state, time.monotonic() + PAUSE, None
        if place := _PLACE.get():
            digest = hashlib.sha256(purpose.encode() + state[0].numpy(force=True).tobytes())
            self._path = place[0] / f"checkpoint-{place[1]}-{digest.hexdigest()[:12]}.npz"

    def restore(self) -> int:
        """Load what was saved, and say how far it had come."""
        if not (self._path and self._path.exists()):
            return 0
        with open_npz(self._path, "is damaged; delete it to train from the start") as archive:
            for number, tensor in enumerate(self._state):
                tensor.copy_(torch.from_numpy(archive[f"state_{number}"]))
            return int(archive["progress"])

    def offer(self, progress: int) -> None:
        """Save, if enough time has passed."""
        if self._path and time.monotonic() >= self._due:
            arrays = {
                f"state_{n}": tensor.numpy(force=True) for n, tensor in enumerate(self._state)
            }
            write_atomically(self._path, npz_bytes(arrays | {"progress": np.array(progress)}))
            self._due = time.monotonic() + PAUSE
