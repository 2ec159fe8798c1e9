"""Small tensor helpers, and the shape convention of the whole package.

Docstrings name dimensions with these letters, always in this order:

    D  datasets (one per seed)      H  steps
    B  penalty weights (betas)      T  H, or 1 for a table that all steps share
    M  ensemble members             S  states
    d  features                     A  actions

A *pair* is the flat index `state * A + action`. Everything is float64 except networks.
"""

import dataclasses
import warnings
from typing import Any, TypeVar

import torch
from torch import Tensor

_Record = TypeVar("_Record", bound=Any)


def at_step(table: Tensor, step: int) -> Tensor:
    """The slice of `table` [T, ...] that holds at `step`."""
    return table[step if len(table) > 1 else 0]


def moved(record: _Record, device: torch.device) -> _Record:
    """A copy of a dataclass with its tensors, and those of nested dataclasses, on `device`."""
    changes: dict[str, Any] = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if isinstance(value, Tensor):
            changes[field.name] = value.to(device)
        elif dataclasses.is_dataclass(value):
            changes[field.name] = moved(value, device)
    copy: _Record = dataclasses.replace(record, **changes)
    return copy


def sparse_matrix(rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    """A CSR matrix from entries [N]. Repeated entries add up."""
    entries = torch.sparse_coo_tensor(
        torch.stack([rows, columns]), values, shape, device=values.device, check_invariants=False
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return entries.coalesce().to_sparse_csr()
