"""How much each row of a log counts, and how much evidence it is.

A weight of 500 may say that 500 such rows were seen, or that one was seen in place of 500. The two
give the same estimates, and very different errors.
"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from torch_offrl.estimators.groups import crossed, renumbered
from torch_offrl.logs.reading import Log
from torch_offrl.randomness import Ints

MAX_EXPANDED_ROWS = 1_000_000
_PER_ROW = "step is_first state action reward next_state terminated propensity weight unit balance"


def take(log: Log, rows: Ints) -> Log:
    """A log of these `rows`, with the same numbers for states and actions."""
    columns = {name: getattr(log, name) for name in _PER_ROW.split()}
    taken: dict[str, Any] = {
        name: column[rows] for name, column in columns.items() if column is not None
    }
    taken |= {"episode": renumbered(log.episode[rows]), "places": log.places.select(rows)}
    for kind in ("times", "groupings"):
        taken[kind] = {name: column[rows] for name, column in getattr(log, kind).items()}
    return dataclasses.replace(log, **taken)


def as_sampled(log: Log) -> tuple[Log, list[str]]:
    """The log with a row for each observation, and notes on how it was read.

    Counts are written out as rows. Other weights are scaled to add up to Kish's effective sample
    size. Weights and units that make no difference are dropped.
    """
    notes = []
    if log.weight is not None and _is_frequency_table(log):
        notes.append(
            f"the weights count rows that were alike, so the log stands for {log.weight.sum():,.0f}"
        )
        log = _expanded(log)
    elif log.weight is not None:
        shares = log.weight / log.weight.max()
        weight = shares * (shares.sum() / (shares @ shares))
        log = dataclasses.replace(log, weight=weight)
        notes.append(
            f"the weights are sampling weights: they add no evidence, and the {len(shares):,} rows "
            f"are worth about {weight.sum():,.0f} unweighted ones"
        )
    if log.weight is not None and (log.weight == 1).all():
        log = dataclasses.replace(log, weight=None)
    if log.unit is not None and np.count_nonzero(np.bincount(log.unit)) == log.episodes:
        log = dataclasses.replace(log, unit=None)
    return log, notes


def _is_frequency_table(log: Log) -> bool:
    """Whether rows that were alike must have been merged, because by chance some would be."""
    assert log.weight is not None
    rows = len(log.weight)
    if (log.weight % 1).any() or log.episodes < rows or rows < 2:
        return False
    decision = crossed(crossed(log.state, log.action), log.step)
    decision = decision if log.unit is None else crossed(decision, log.unit)
    outcome = crossed(pd.factorize(log.reward)[0], log.next_state + 1)
    by_chance = _ties(decision) * _ties(outcome) / (rows * (rows - 1) / 2)
    # Where five ties are expected, fewer than one sample in a hundred has none. A table of under
    # 50 rows cannot reach five, and would be too small for a verdict if it were a sample.
    return not _ties(crossed(decision, outcome)) and by_chance >= min(5, rows / 10)


def _ties(codes: Ints) -> float:
    """How many couples of rows have the same code."""
    sizes = np.bincount(codes).astype(float)
    return float(sizes @ (sizes - 1)) / 2


def _expanded(log: Log) -> Log:
    """In a very large table, the commonest rows get fewer copies, and weights to make up for it."""
    assert log.weight is not None
    copies = log.weight
    if copies.sum() > MAX_EXPANDED_ROWS:
        copies = copies.clip(max=max(1, MAX_EXPANDED_ROWS // len(copies)))
    rows = np.arange(len(copies)).repeat(copies.astype(np.int64))
    weight = (log.weight / copies)[rows]
    unordered = dataclasses.replace(log, times={})  # copies stand together, whenever they happened
    return dataclasses.replace(take(unordered, rows), episode=np.arange(len(rows)), weight=weight)
