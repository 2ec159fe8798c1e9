"""Data as weighted rows, for several independent datasets at once."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints
from torch_offrl.tensors import sparse_matrix


class Rows(NamedTuple):
    """The columns [N] of `Transitions`, as samplers and readers produce them."""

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
class Transitions:
    """Rows [N] in order of step. A row stands for `samples` transitions that differ only in reward.

    Squared loss needs nothing more, so a fit costs what the rows cost, whatever they stand for.

    Attributes:
        seeds: One for each dataset. A learner draws its own randomness from them.
        size: Episodes in each dataset, or samples per step for i.i.d. data.
        dataset: Which of the datasets a row belongs to.
        pair: `state * A + action`.
    """

    problem: Problem
    seeds: tuple[int, ...]
    size: int
    dataset: Tensor
    step: Tensor
    pair: Tensor
    next_state: Tensor
    terminated: Tensor
    samples: Tensor
    reward_sum: Tensor
    reward_square_sum: Tensor

    @classmethod
    def from_rows(
        cls, problem: Problem, seeds: Sequence[int], size: int, parts: Iterable[Rows]
    ) -> "Transitions":
        rows = Rows(*map(np.concatenate, zip(*parts, strict=True)))
        rows = rows._replace(samples=rows.samples.astype(float, copy=False))
        if (rows.step[1:] < rows.step[:-1]).any():
            rows = rows.select(rows.step.argsort(kind="stable"))
        return cls(problem, tuple(seeds), size, *map(torch.from_numpy, rows))

    @property
    def state(self) -> Tensor:
        return self.pair // self.problem.actions

    @property
    def action(self) -> Tensor:
        return self.pair % self.problem.actions

    def rows(self) -> Rows:
        return Rows(*(getattr(self, name).cpu().numpy() for name in Rows._fields))

    def at_step(self, step: int) -> "Transitions":
        """The rows logged at `step`."""
        start, stop = torch.searchsorted(self.step, self.step.new_tensor([step, step + 1])).tolist()
        columns = {name: getattr(self, name)[start:stop] for name in Rows._fields}
        return dataclasses.replace(self, **columns)

    def pair_sums(self, per_row: Tensor) -> Tensor:
        """[D, S, A] the sum of `per_row` [N] over the rows of each pair."""
        sums = self.problem.zeros(len(self.seeds), self.problem.states, self.problem.actions)
        sums.view(-1).scatter_add_(0, self._batch_pair, per_row)
        return sums

    @cached_property
    def counts(self) -> Tensor:
        """[D, S, A] how often each pair was logged."""
        return self.pair_sums(self.samples)

    def target_sums(self, next_values: Tensor) -> Tensor:
        """[D, ..., S, A] each pair's sum of r + g V(s'), for V = `next_values` [D, ..., S]."""
        datasets, *batch, states = next_values.shape
        columns = (self.problem.discount * next_values).reshape(datasets, -1, states).mT
        future = self._successors @ columns.reshape(datasets * states, -1)
        future = future.view(datasets, states * self.problem.actions, -1).mT
        sums = future + self._reward_sums.view(datasets, 1, -1)
        return sums.reshape(datasets, *batch, states, -1)

    @cached_property
    def _batch_pair(self) -> Tensor:
        return self.pair.add(self.dataset, alpha=self.problem.states * self.problem.actions)

    @cached_property
    def _reward_sums(self) -> Tensor:
        return self.pair_sums(self.reward_sum)

    @cached_property
    def _successors(self) -> Tensor:
        """[D * S * A, D * S] counts of the transitions that go on, one block per dataset."""
        states = len(self.seeds) * self.problem.states
        going_on = ~self.terminated
        return sparse_matrix(
            self._batch_pair[going_on],
            self.next_state.add(self.dataset, alpha=self.problem.states)[going_on],
            self.samples[going_on],
            (states * self.problem.actions, states),
        )
