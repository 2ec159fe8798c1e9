"""Whether a random action predicts a column of the state, which then was written after it.

With the logger's true chances p, the mean of 1[action = a] / p is 1 in any group of rows that was
settled before the action. So a group in which it differs from the rest was not.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from torch_offrl.logs.audit.questions import Finding
from torch_offrl.logs.cells import Flags, listed
from torch_offrl.logs.log import Log
from torch_offrl.randomness import Floats, Ints, stream

LEVEL = 0.03  # of Chernoff's bound over all groups, which is over ten times the true chance
MOST_CELLS, COMMONEST, CUTS = 5_000_000, 8, (0.1, 0.5, 0.9)


def outcomes_in_the_state(log: Log) -> Iterator[Finding]:
    if log.propensity is None or log.is_continuous:
        return
    if len(rows := _randomized(log, log.propensity)) < 2:
        return
    action, chance, actions = log.action[rows], log.propensity[rows], len(log.actions)
    if not _offers_all(action, chance, actions):
        return
    # Scaled by the least chance that any action can have had, the terms lie in [0, 1].
    terms = min(chance.min(), (1 - chance.max()) / (actions - 1)) / chance
    weight = np.ones(len(rows)) if log.weight is None else log.weight[rows] / log.weight.max()
    sums, size = np.bincount(action, weight * terms, actions).astype(float), weight.sum()

    def surprise(group: Flags) -> float:
        """The log-likelihood ratio for a mean of its own, for the action that has the greatest."""
        own = np.bincount(action[group], (weight * terms)[group], actions).astype(float)
        inside = weight[group].sum()
        apart = np.add(_likelihood(own, inside), _likelihood(sums - own, size - inside))
        return float((apart - _likelihood(sums, size)).max())

    states = log.state_table(log.state[rows])
    found = {name: [*map(surprise, _groups(states[name]))] for name in states}
    limit = np.log(actions * max(sum(map(len, found.values())), 1) / LEVEL)
    if leaks := [str(name) for name, each in found.items() if max(each, default=0) > limit]:
        others = ",".join(str(name) for name in states if name not in leaks)
        is_short = 0 < len(others) < 150
        yield Finding(
            "state",
            f"the propensities say that the action was random, and yet it predicts {listed(leaks)}"
            ", which then is its outcome and no part of the state (unless they are wrong, or were "
            "drawn once for each columns.unit)",
            f"set columns.state=[{others}]" if is_short else "leave that out of the state",
        )


def _randomized(log: Log, propensity: Floats) -> Ints:
    """Rows with a choice among all actions. One for each unit, whose rows may share a draw."""
    is_open: Flags = propensity < 1
    if log.available is not None:
        is_open &= np.asarray(log.available.all(1))[log.state]
    rows = stream("leaks").permutation(np.flatnonzero(is_open) if len(log.actions) > 1 else 0)
    if log.unit is not None:
        rows = rows[np.unique(log.unit[rows], return_index=True)[1]]
    return rows[: MOST_CELLS // len(log.state_columns)]


def _offers_all(action: Ints, chance: Floats, actions: int) -> bool:
    """The mean of 1 / p is the number of actions on offer. Fixed chances may have been rounded."""
    are_fixed = bool(pd.Series(chance).groupby(action).nunique().max() == 1)
    inverse = 1 / chance
    return are_fixed or abs(inverse.mean() - actions) < 3 * inverse.std() / len(inverse) ** 0.5


def _groups(column: pd.Series) -> Iterator[Flags]:
    if column.hasnans:
        yield column.isna().to_numpy()
    if column.dtype.kind in "fiM" and column.nunique() > COMMONEST:
        cuts = column.quantile(list(CUTS), interpolation="lower").unique()
        yield from ((column > cut).to_numpy() for cut in cuts)
    else:
        values = column.value_counts().index[:-1][:COMMONEST]
        yield from ((column == value).to_numpy() for value in values)


def _likelihood(successes: Floats, trials: float) -> Floats:
    """[A] the greatest log-likelihood of a coin."""
    counts = np.stack([successes, trials - successes]).clip(min=1e-300)
    found: Floats = (counts * np.log(counts / counts.sum(0))).sum(0)
    return found
