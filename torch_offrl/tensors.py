"""Small tensor helpers, and the shape convention of the whole package.

Docstrings name dimensions with these letters, always in this order:

    D  datasets (one per seed)      H  steps
    B  penalty weights (betas)      T  H, or 1 for a table that all steps share
    M  ensemble members             S  states
    d  features                     A  actions
    m  a continuous action's numbers

A *pair* is the flat index `state * A + action`. Everything is float64 except networks.

Tables of values [..., S, A] have their states adjacent in memory. Sums over actions are then
several times faster, and so is arithmetic between tables, as long as all are laid out alike.
"""

import dataclasses
import warnings
from collections.abc import MutableMapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.utils.weak import WeakTensorKeyDictionary

from torch_offrl.randomness import Floats

_Record = TypeVar("_Record", bound=Any)
_TRANSPOSED: MutableMapping[Tensor, Tensor] = WeakTensorKeyDictionary()


def at_step(table: Tensor, step: int) -> Tensor:
    """The slice of `table` [T, ...] that holds at `step`."""
    return table[step if len(table) > 1 else 0]


def moved(record: _Record, device: torch.device) -> _Record:
    """A dataclass with its tensors, and those of its tuples and dataclasses, on `device`."""
    changes: dict[str, Any] = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if isinstance(value, Tensor) or dataclasses.is_dataclass(value):
            there = value.to(device) if isinstance(value, Tensor) else moved(value, device)
            if there is not value:
                changes[field.name] = there
        elif type(value) is tuple and any(
            isinstance(x, Tensor) and x.device != device for x in value
        ):
            changes[field.name] = tuple(x.to(device) for x in value)
    copy: _Record = dataclasses.replace(record, **changes) if changes else record
    return copy


def sparse_matrix(
    rows: np.ndarray,
    columns: np.ndarray,
    values: Floats,
    shape: tuple[int, int],
    device: torch.device,
) -> Tensor:
    """A CSR matrix from entries [N], of which repeated ones add up."""
    from scipy.sparse import csr_array  # which sorts by counting, in a third of torch's time

    # Products convert wider indices on every call.
    index = np.int32 if max(*shape, len(values)) < 2**31 else np.int64
    entries: Any = values, (rows.astype(index), columns.astype(index))
    found = csr_array(entries, shape)
    starts, places, sums = map(torch.from_numpy, (found.indptr, found.indices, found.data))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            starts, places, sums, shape, device=device, check_invariants=False
        )


def product(matrix: Tensor, columns: Tensor) -> Tensor:
    """[R, N] a `sparse_matrix` [R, C] times `columns` [C, N]."""
    if matrix.is_cuda:
        return product_by_rows(matrix, columns)
    # The routine for one vector is about twice as fast.
    return (matrix @ columns[:, 0])[:, None] if columns.shape[1] == 1 else matrix @ columns


def product_by_rows(matrix: Tensor, columns: Tensor) -> Tensor:
    """One thread adds up each entry of the result. cuSPARSE's order of adding is not fixed."""
    places, starts, entries = matrix.col_indices(), matrix.crow_indices(), matrix.values()
    return embedding_bag(places, columns, starts[:-1], mode="sum", per_sample_weights=entries)


def pieces(tensor: Tensor, size: int, dim: int = 0) -> Sequence[Tensor]:
    """Parts of `size` along `dim`. An exported program takes any length, so it gets one part."""
    return [tensor] if torch.compiler.is_compiling() else torch.split(tensor, size, dim)


def row_at(table: Tensor, step: Tensor, dim: int = 0) -> Tensor:
    """Like `at_step`, for a `step` that is a tensor, so that it can be exported."""
    return table.index_select(dim, step.clamp(max=table.shape[dim] - 1).view(1)).squeeze(dim)


def picked(table: Tensor, index: Tensor, dim: int) -> Tensor:
    """`take_along_dim` for one `index` along `dim`, in a form that is exported for any length."""
    table, index = torch.broadcast_tensors(table, index)  # type: ignore[no-untyped-call]
    return table.gather(dim, index.narrow(dim, 0, 1))


def total(steps: Tensor) -> Tensor:
    """The sum over the first dimension, with no copy if it has one entry."""
    return steps[0] if len(steps) == 1 else steps.sum(0)


def pair_values(weights: Tensor, features: Tensor) -> Tensor:
    """[..., S, A] <phi(s, a), w>, for `weights` [..., d] and `features` [S, A, d]."""
    if weights.ndim == 1:
        return features @ weights
    if torch.compiler.is_compiling():
        return torch.einsum("sad,...d->...sa", features, weights)
    values = weights.flatten(0, -2) @ _transposed(features)
    return values.view(*weights.shape[:-1], -1, len(features)).mT


def feature_sums(table: Tensor, features: Tensor) -> Tensor:
    """[..., d] the sum of `table` [..., S, A] times `features` [S, A, d] over all pairs."""
    rows = table.mT.reshape(-1, features[..., 0].numel())
    return (_transposed(features) @ rows.T).T.reshape(*table.shape[:-2], -1)


def _transposed(features: Tensor) -> Tensor:
    """[d, A * S] a copy that lives as long as `features`. Thin products are fastest with it."""
    if features not in _TRANSPOSED:
        flipped = features.permute(2, 1, 0).detach().clone(memory_format=torch.contiguous_format)
        _TRANSPOSED[features] = flipped.flatten(1)
    return _TRANSPOSED[features]


def actions_first(table: Tensor) -> Tensor:
    """The same `table` [..., S, A], with its states adjacent in memory."""
    return table.mT.contiguous().mT
