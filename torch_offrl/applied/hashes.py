"""A log's contents as 64-bit hashes, which do not depend on its format or on its rows' order.

Saved policies hold what is made of these, so they must not change.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.logs.reading import Log
from torch_offrl.randomness import Ints

Hashes = NDArray[np.uint64]
_PIECE = 2**13  # numbers at a time, so that they stay in the cache


def digest(log: Log) -> str:
    """Of all in the log that can change a result."""
    states = state_hashes(log, np.float64)
    if log.available is not None:
        states = combined(states, log.available @ label_hashes(log.actions))
    rows = combined(
        states[log.state],
        action_hashes(log, np.float64)[log.action],
        np.where(log.next_state >= 0, states[log.next_state], 0),
        combined(log.step, 2 * log.is_first + log.terminated),
        *(
            number_hashes(np.ones(1) if column is None else column, np.float64)
            for column in (log.reward, log.weight)
        ),
        number_hashes(np.zeros(1) if log.propensity is None else log.propensity, np.float64),
    )
    parts = combined(sums(rows, log.episode))
    if log.unit is not None:
        unit = np.empty(len(parts), dtype=np.int64)
        unit[log.episode] = log.unit
        parts = combined(sums(parts, np.unique(unit, return_inverse=True)[1]))
    return f"{log.kind}:{parts.sum():016x}"


def format_2_digest(log: Log) -> str:
    """It covers only states, actions and rewards."""
    states = log.states
    if log.has_vectors:  # in parts, since nansum copies what it is given
        parts = np.array_split(states, 1 + len(states) // 2**14)
        states = np.concatenate([np.nansum(part, 1) for part in parts])
    state, action = pd.util.hash_array(states), pd.util.hash_array(log.actions)
    mixed = state[log.state] + 3 * action[log.action] + pd.util.hash_array(log.reward)
    return f"{pd.util.hash_array(mixed).sum():016x}"


def combined(*columns: NDArray[Any]) -> Hashes:
    """[N] a hash of each row of integer `columns`, each [N] or [1]. The mixing is SplitMix64's."""
    whole = np.broadcast_arrays(*columns)
    hashes = np.zeros(whole[0].shape, dtype=np.uint64)
    for start in range(0, len(hashes), _PIECE):
        piece = hashes[start : start + _PIECE]
        for column in whole:
            piece += column[start : start + _PIECE].astype(np.uint64) + 0x9E3779B97F4A7C15
            for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
                piece ^= piece >> shift
                piece *= factor
            piece ^= piece >> 31
    return hashes


def sums(hashes: Hashes, group: Ints) -> Hashes:
    """A hash for each group, whatever the order of its members."""
    totals = np.zeros(group.max() + 1, dtype=np.uint64)
    np.add.at(totals, group, hashes)
    return totals


def label_hashes(labels: NDArray[np.object_]) -> Hashes:
    return pd.util.hash_array(labels, categorize=False)


def number_hashes(numbers: NDArray[Any], precision: type[np.floating[Any]]) -> Hashes:
    with np.errstate(over="ignore"):
        rounded = numbers.astype(precision) + 0.0  # which turns -0 into 0
    return combined(np.where(np.isnan(rounded), np.inf, rounded).astype(float).view(np.uint64))


def state_hashes(log: Log, precision: type[np.floating[Any]]) -> Hashes:
    """[S]"""
    return _hashes(log.states, precision)


def action_hashes(log: Log, precision: type[np.floating[Any]]) -> Hashes:
    """[A]"""
    return _hashes(log.actions, precision)


def _hashes(table: NDArray[Any], precision: type[np.floating[Any]]) -> Hashes:
    if table.ndim == 1:
        return label_hashes(table)
    factors = combined(np.arange(table.shape[1])) | 1
    parts = np.array_split(table, 1 + table.size // _PIECE)
    return np.concatenate([number_hashes(part, precision) @ factors for part in parts])
