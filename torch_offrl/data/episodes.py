"""The one container of logged data, from a simulator or a file alike."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_offrl.randomness import Floats, Ints


class Episodes(NamedTuple):
    """Columns [N]. A row stands for `samples` transitions that differ only in their reward.

    Squared loss needs nothing more, so a fit costs what the rows cost, whatever they stand for.

    Attributes:
        dataset: Which of the independent datasets it is in.
        pair, next_state: Numbered as by a `Problem`, which has the spaces and the observations.
        episode: Its number within the dataset; None if the data was counted, not played out.
        propensity: The chance that the logger gave its action; None if that was not logged.
        action: [N, m] the actions, where they are continuous. A `pair` is then just the state.
    """

    dataset: Ints
    step: Ints
    pair: Ints
    next_state: Ints
    terminated: NDArray[np.bool_]
    samples: NDArray[Any]
    reward_sum: Floats
    reward_square_sum: Floats
    episode: Ints | None = None
    propensity: Floats | None = None
    action: Floats | None = None

    @classmethod
    def join(cls, parts: Iterable["Episodes"]) -> "Episodes":
        first, *more = parts
        if not more:
            return first
        columns = zip(first, *more, strict=True)
        return cls._make(None if any(p is None for p in c) else np.concatenate(c) for c in columns)

    def select(self, which: NDArray[Any] | slice) -> "Episodes":
        return Episodes._make(None if column is None else column[which] for column in self)

    def by_dataset(self, datasets: int) -> list["Episodes"]:
        """Each dataset's rows, episode after episode."""
        keys = (self.dataset,) if self.episode is None else (self.step, self.episode, self.dataset)
        order = np.lexsort(keys)
        if datasets == 1 and self.samples.all() and (np.diff(order) == 1).all():
            return [self]  # as a user's log is, which may be too large to copy
        parts = np.split(order, np.bincount(self.dataset, minlength=datasets).cumsum())
        return [self.select(part[self.samples[part] > 0]) for part in parts[:-1]]

    def after(self, episodes: int) -> "Episodes":
        """Renumbered to follow that many earlier `episodes`."""
        return self if self.episode is None else self._replace(episode=self.episode + episodes)
