"""What a learner needs of its data, whichever way the data is stored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints


class Rows(NamedTuple):
    """Columns [N]. A row stands for `samples` transitions that differ only in their reward.

    Squared loss needs nothing more, so a fit costs what the rows cost, whatever they stand for.
    """

    dataset: Ints
    step: Ints
    pair: Ints
    next_state: Ints
    terminated: NDArray[np.bool_]
    samples: NDArray[Any]
    reward_sum: Floats
    reward_square_sum: Floats

    def select(self, which: NDArray[Any]) -> "Rows":
        return Rows._make(column[which] for column in self)


@dataclass(frozen=True, eq=False)
class Dataset(ABC):
    """D independent datasets of one problem.

    Attributes:
        seeds: One for each dataset. A learner draws its own randomness from them.
        size: Episodes in each dataset, or samples per step for i.i.d. data.
        start_counts: [S] how many episodes began in each state, where step 0 does not show it.
    """

    problem: Problem
    seeds: tuple[int, ...]
    size: int
    start_counts: Tensor | None = field(default=None, kw_only=True)

    def starts(self) -> tuple[Tensor, Tensor]:
        """The start distribution [D, S], and how many episodes [D] it was estimated from."""
        given = self.start_counts
        counts = self.at_step(0).counts.sum(-1) if given is None else given
        # An episode that begins in a terminal state has no rows, and still counts.
        episodes = counts.expand(len(self.seeds), -1).sum(-1).clamp(min=self.size)
        return counts / episodes[:, None], episodes

    @property
    @abstractmethod
    def counts(self) -> Tensor:
        """[D, S, A] how often each pair was logged."""

    @abstractmethod
    def at_step(self, step: int) -> Self:
        """What was logged at `step`."""

    @abstractmethod
    def target_sums(self, next_values: Tensor) -> Tensor:
        """[D, ..., S, A] each pair's sum of r + g V(s'), for V = `next_values` [D, ..., S]."""

    @abstractmethod
    def target_square_sums(self, next_values: Tensor) -> Tensor:
        """Likewise, the sum of (r + g V(s'))^2."""

    @abstractmethod
    def arrivals(self, weights: Tensor) -> Tensor:
        """[D, ..., S] the sum of `weights` [D, ..., S, A] over the transitions on to each state."""

    @abstractmethod
    def rows(self) -> Rows:
        """The data as weighted rows, on the CPU."""

    def table(self) -> pd.DataFrame:
        """The weighted rows, for people and for other tools."""
        columns = self.rows()._asdict()
        state, action = np.divmod(columns.pop("pair"), self.problem.actions)
        seed = np.array(self.seeds)[columns.pop("dataset")]
        first = {"seed": seed, "step": columns.pop("step"), "state": state, "action": action}
        return pd.DataFrame(first | columns).astype({"samples": "int64"})
