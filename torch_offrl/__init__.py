"""Offline reinforcement learning with exact scores. docs/python.md describes these names."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch_offrl.api import *  # noqa: F403

__version__ = "0.1.0"


# Loading torch takes seconds, and `offrl --help` imports this package.
def __getattr__(name: str) -> object:
    if name.startswith("_") and name != "__all__":
        raise AttributeError(name)
    api = importlib.import_module("torch_offrl.api")
    if name != "__all__" and name not in api.__all__:
        raise AttributeError(f"module 'torch_offrl' has no attribute {name!r}")
    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted(importlib.import_module("torch_offrl.api").__all__)
