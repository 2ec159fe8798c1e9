"""`Episodes` as sparse matrices of counts, which is how tables and linear models see them."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.data.episodes import Episodes
from torch_offrl.problem import Problem
from torch_offrl.randomness import Ints
from torch_offrl.tensors import product, sparse_matrix


@dataclass(frozen=True, eq=False)
class SparseCounts(Dataset):
    """A view of the episodes in `log`, which are in order of step, on the problem's device."""

    log: Episodes

    @classmethod
    def of(
        cls,
        problem: Problem,
        seeds: Sequence[int],
        size: int,
        parts: Iterable[Episodes],
        start_counts: Tensor | None = None,
        behavior_policy: Tensor | None = None,
    ) -> "SparseCounts":
        log = Episodes.join(parts)
        log = log._replace(samples=log.samples.astype(float, copy=False))
        if (log.step[1:] < log.step[:-1]).any():
            log = log.select(log.step.argsort(kind="stable"))
        told = {"start_counts": start_counts, "behavior_policy": behavior_policy}
        return cls(problem, tuple(seeds), size, log, **told)

    def rows(self) -> Episodes:
        return self.log

    def _slice(self, step: int) -> Self:
        ends = self.log.step.searchsorted(np.array([step, step + 1], self.log.step.dtype))
        return dataclasses.replace(self, log=self.log.select(slice(*ends)))

    def pair_sums(self, per_row: np.ndarray) -> Tensor:
        """[D, S, A] the sum of `per_row` [N] over the rows of each pair."""
        by_action = self._by_cell(per_row).view(len(self.seeds), self.problem.actions, -1)
        return by_action.mT.contiguous()

    def _by_cell(self, per_row: np.ndarray) -> Tensor:
        """[D, 1, A * S]"""
        datasets, pairs = len(self.seeds), self.problem.available.numel()
        sums = torch.from_numpy(np.bincount(self._cell, per_row, datasets * pairs))
        return sums.to(self.problem.zeros()).view(datasets, 1, pairs)

    @cached_property
    def counts(self) -> Tensor:
        return self.pair_sums(self.log.samples)

    @cached_property
    def logger_chances(self) -> Tensor | None:
        """Propensities give those of the logged pairs. Any other may be impossible, and has 0."""
        if self.behavior_policy is not None or self.log.propensity is None:
            return super().logger_chances
        return (self.pair_sums(self.log.samples * self.log.propensity) / self.counts).nan_to_num(0)

    def target_sums(self, next_values: Tensor) -> Tensor:
        future = self._future(self._successors, next_values)
        return self._table(self._reward_sums, future, self.problem.discount, next_values)

    def target_square_sums(self, next_values: Tensor) -> Tensor:
        discount = self.problem.discount
        future = self._future(self._rewarded_successors, next_values)
        future.add_(self._future(self._successors, next_values.square()), alpha=discount / 2)
        return self._table(self._reward_square_sums, future, 2 * discount, next_values)

    def _future(self, matrix: Tensor, values: Tensor) -> Tensor:
        """[D, A * S, N] `matrix` times `values` [D, ..., S], whose batch is flattened."""
        datasets, states = len(self.seeds), self.problem.states
        columns = values.reshape(datasets, -1, states).mT.reshape(datasets * states, -1)
        return product(matrix, columns).view(datasets, -1, columns.shape[1])

    def _table(self, constant: Tensor, future: Tensor, factor: float, values: Tensor) -> Tensor:
        """[D, ..., S, A] `constant` + `factor` * `future`, with the batch of `values`."""
        sums = future.mT.contiguous().mul_(factor).add_(constant)
        return sums.view(*values.shape[:-1], -1, self.problem.states).mT

    def arrivals(self, weights: Tensor) -> Tensor:
        datasets, pairs = len(self.seeds), self.problem.available.numel()
        columns = weights.mT.reshape(datasets, -1, pairs).mT.reshape(datasets * pairs, -1)
        flow = product(self._predecessors, columns)
        return flow.view(datasets, self.problem.states, -1).mT.reshape(weights.shape[:-1])

    @cached_property
    def _cell(self) -> Ints:
        """Each row's place in a table [D, A, S]."""
        states, actions = self.problem.available.shape
        place = np.arange(states * actions).reshape(actions, states).T.ravel()
        cell: Ints = place[self.log.pair]
        cell += states * actions * self.log.dataset
        return cell

    @cached_property
    def _reward_sums(self) -> Tensor:
        return self._by_cell(self.log.reward_sum)

    @cached_property
    def _reward_square_sums(self) -> Tensor:
        return self._by_cell(self.log.reward_square_sum)

    @cached_property
    def _successors(self) -> Tensor:
        return self._matrix(self.log.samples)

    @cached_property
    def _rewarded_successors(self) -> Tensor:
        return self._matrix(self.log.reward_sum)

    @cached_property
    def _predecessors(self) -> Tensor:
        return self._matrix(self.log.samples, transposed=True)

    def _matrix(self, per_row: np.ndarray, transposed: bool = False) -> Tensor:
        """[D * A * S, D * S] sums over the transitions that go on, one block per dataset."""
        log, problem, states = self.log, self.problem, len(self.seeds) * self.problem.states
        kept = ~log.terminated if log.terminated.any() else slice(None)
        pairs, arrivals = self._cell[kept], (log.next_state + problem.states * log.dataset)[kept]
        shape = states * problem.actions, states
        if transposed:
            return sparse_matrix(arrivals, pairs, per_row[kept], shape[::-1], problem.device)
        return sparse_matrix(pairs, arrivals, per_row[kept], shape, problem.device)
