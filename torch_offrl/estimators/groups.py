"""Sums and places of rows by group."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.randomness import Floats, Ints

Flags = NDArray[np.bool_]
Rows = Ints | slice  # a slice copies nothing


def totals(group: Ints, values: Floats, groups: int = 0) -> Floats:
    """The sum of `values` [N] in each `group` [N], for at least that many `groups`."""
    return np.bincount(group, values, groups).astype(float, copy=False)


def rows_by(group: Ints, groups: int) -> list[Ints]:
    """For each number below `groups`, the places in `group` [N] that hold it."""
    is_small = group.min(initial=0) >= 0 and group.max(initial=0) < 2**16
    order = (group.astype(np.uint16) if is_small else group).argsort(kind="stable")  # by counting
    return np.split(order, np.searchsorted(group[order], np.arange(1, groups + 1)))[:groups]


def crossed(first: Ints, second: Ints) -> Ints:
    """[N] a number for each combination that occurs."""
    both = first * (second.max(initial=0) + 1) + second
    codes: Ints = renumbered(both) if both.max(initial=0) < len(both) else pd.factorize(both)[0]
    return codes


def distinct(values: Ints) -> tuple[Ints, Ints, Ints]:
    """As `np.unique` with each one's first place and the inverse, without sorting all `values`."""
    if 0 <= values.min() <= values.max() < len(values):
        inverse, found = renumbered(values), np.flatnonzero(np.bincount(values))
    else:
        inverse, found = pd.factorize(values, sort=True, size_hint=min(len(values), 2**16))
    first = np.full(len(found), len(values))
    np.minimum.at(first, inverse, np.arange(len(values)))
    return found, first, inverse


def renumbered(group: Ints) -> Ints:
    """[N] numbers from 0 without gaps, in the same order."""
    is_used = np.bincount(group) > 0
    numbers: Ints = group if is_used.all() else (is_used.cumsum() - 1)[group]
    return numbers
