"""Offline reinforcement learning with exact scores. docs/python.md describes these names."""

import ast
import functools
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch_offrl.api import *  # noqa: F403

__version__ = "0.1.0"


@functools.cache
def _homes() -> dict[str, str]:
    """The module of each name that api.py imports, read without running it."""
    statements = ast.parse(Path(__file__).with_name("api.py").read_bytes()).body
    imports = (line for line in statements if isinstance(line, ast.ImportFrom))
    return {alias.name: str(line.module) for line in imports for alias in line.names}


# A name is loaded when it is first used, so that a command pays only for what it needs.
def __getattr__(name: str) -> object:
    if name == "instances":
        return importlib.import_module("torch_offrl.instances")
    if name == "__all__":
        return __dir__()
    if name not in _homes():
        raise AttributeError(f"module 'torch_offrl' has no attribute {name!r}")
    return getattr(importlib.import_module(_homes()[name]), name)


def __dir__() -> list[str]:
    return sorted(_homes())
