"""What a learner is handed: the problem, and its episodes as counts, minibatches or a table."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor

from torch_offrl.data.episodes import Episodes
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.errors import InputError
from torch_offrl.problem import Problem
from torch_offrl.tensors import actions_first

MAX_KEPT_CELLS, TABLES_PER_STEP = 2**22, 8


@dataclass(frozen=True, eq=False)
class Dataset(ABC):
    """D independent datasets of one problem.

    Attributes:
        problem: All that a learner is told besides the rows.
        seeds: One for each dataset. A learner draws its own randomness from them.
        size: Episodes in each dataset, or samples per step for i.i.d. data.
        start_counts: [S] how many episodes began in each state, where step 0 does not show it.
        behavior_policy: [T, S, A] the policy that collected the data, if the learner is told.
            It is [D, T, S, A] where each dataset is from an MDP of its own.
    """

    problem: Problem
    seeds: tuple[int, ...]
    size: int
    start_counts: Tensor | None = field(default=None, kw_only=True)
    behavior_policy: Tensor | None = field(default=None, kw_only=True)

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

    @cached_property
    def batch_counts(self) -> Tensor:
        """[D, 1, S, A] the counts, laid out as tables of values are."""
        return actions_first(self.counts)[:, None]

    @property
    def logger_chances(self) -> Tensor | None:
        """[D, S, A] the behavior policy's, as a mean over the steps, if they are known."""
        told = self.behavior_policy
        return None if told is None else told.mean(-3).expand_as(self.counts)

    def at_step(self, step: int) -> Self:
        """What was logged at `step`."""
        # The candidates for beta, the bound and the scores all pass over the steps. So a step is
        # kept with all that they derive from it, unless that would take much memory.
        if step in self._steps:
            return self._steps[step]
        rows = self._slice(step)
        if self.kept_numbers(self.problem, len(self.seeds)):
            self._steps[step] = rows
        return rows

    @staticmethod
    def kept_numbers(problem: Problem, datasets: int) -> int:
        """About how many float64s the kept steps of that many `datasets` come to."""
        cells = datasets * problem.available.numel() * (problem.horizon or 1)
        return TABLES_PER_STEP * cells if cells <= MAX_KEPT_CELLS else 0

    @cached_property
    def _steps(self) -> dict[int, Self]:
        return {}

    @abstractmethod
    def _slice(self, step: int) -> Self: ...

    @abstractmethod
    def target_sums(self, next_values: Tensor) -> Tensor:
        """[D, ..., S, A] each pair's sum of r + g V(s'), for V = `next_values` [D, ..., S]."""

    @abstractmethod
    def target_square_sums(self, next_values: Tensor) -> Tensor:
        """Likewise, the sum of (r + g V(s'))^2."""

    def target_moments(self, next_values: Tensor) -> tuple[Tensor, Tensor]:
        """Both of those, which may cost less together."""
        return self.target_sums(next_values), self.target_square_sums(next_values)

    @abstractmethod
    def arrivals(self, weights: Tensor) -> Tensor:
        """[D, ..., S] the sum of `weights` [D, ..., S, A] over the transitions on to each state."""

    @abstractmethod
    def rows(self) -> Episodes:
        """The data as weighted rows, on the CPU."""

    def minibatches(self, size: int) -> Iterator[Batch]:
        """Endless batches of `size` transitions from each dataset, drawn with its own seed."""
        replay = self.replay(self.problem.stationary, "batches")
        return (replay.draw(number, size) for number in itertools.count())

    def replay(self, pooled: bool, purpose: str) -> Replay:
        """What draws batches from each dataset."""
        logs = self.rows().by_dataset(len(self.seeds))
        if not all(len(rows.pair) for rows in logs):
            raise InputError("a dataset has no transitions to learn from; raise data.size")
        return Replay(self.problem, self.seeds, logs, pooled, purpose)

    def reward_moments(self) -> tuple[Tensor, Tensor]:
        """[D] the mean and the deviation of the logged rewards. The latter is never 0."""
        no_future = self.problem.zeros(len(self.seeds), self.problem.states)
        samples = self.counts.sum((1, 2)).clamp(min=1)
        mean, square = (sums.sum((1, 2)) / samples for sums in self.target_moments(no_future))
        variance = square - mean**2
        return mean, variance.sqrt().where(variance > 1e-13 * square, self.problem.reward_scale / 2)

    def table(self) -> pd.DataFrame:
        """The weighted rows, for people and for other tools, with propensities where known."""
        return self._frame(self.rows_with_propensities()._replace(episode=None))

    def episodes(self) -> pd.DataFrame:
        """The same with an `episode` column, in order of seed, episode and step."""
        rows = self.rows_with_propensities()
        if rows.episode is None:
            raise InputError("this data was counted, not played out, so it has no whole episodes")
        return self._frame(rows.select(np.lexsort((rows.step, rows.episode, rows.dataset))))

    def rows_with_propensities(self) -> Episodes:
        """The `rows`, with the behavior policy's chances if the learner is told them."""
        rows = self.rows()
        if self.behavior_policy is None:
            return rows
        told = self.behavior_policy.expand(len(self.seeds), -1, -1, -1).flatten(2).cpu().numpy()
        return rows._replace(propensity=told[rows.dataset, rows.step % told.shape[1], rows.pair])

    def _frame(self, rows: Episodes) -> pd.DataFrame:
        columns = {name: column for name, column in rows._asdict().items() if column is not None}
        state, action = np.divmod(columns.pop("pair"), self.problem.actions)
        seed = np.array(self.seeds)[columns.pop("dataset")]
        first = {"seed": seed, "step": columns.pop("step"), "state": state}
        table = pd.DataFrame(first | action_columns(columns.pop("action", action)) | columns)
        return table if (rows.samples % 1).any() else table.astype({"samples": "int64"})


def action_columns(actions: np.ndarray) -> dict[str, np.ndarray]:
    """Numbers [N] or vectors [N, m] as the columns of a log."""
    if actions.ndim == 1 or actions.shape[1] == 1:
        return {"action": actions.reshape(-1)}
    return {f"action_{number}": column for number, column in enumerate(actions.T)}
