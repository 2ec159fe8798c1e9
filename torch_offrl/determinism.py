"""The same results from run to run on a GPU, where threads add up in no fixed order."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
_WARN = 1  # the level at which an operation that has no deterministic form still runs


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """PyTorch's deterministic mode if `device` is a GPU, and then the caller's settings again.

    The package uses no operation that the mode would refuse. One in a user's own code gets a
    warning. The mode does not cover sparse products, for which there is `tensors.product`.
    """
    if device.type != "cuda":
        yield
        return
    level, is_set = torch.get_deterministic_debug_mode(), _WORKSPACE in os.environ
    os.environ.setdefault(_WORKSPACE, ":4096:8")  # one of the two that make cuBLAS repeatable
    torch.set_deterministic_debug_mode(max(level, _WARN))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(level)
        if not is_set:
            del os.environ[_WORKSPACE]
