"""Data as dense tables of counts, for low-rank MDPs where most pairs reach most states."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.data.episodes import Episodes
from torch_offrl.errors import InputError
from torch_offrl.randomness import stream
from torch_offrl.tensors import total

MAX_MATCHED = 10**9  # NumPy's limit for a hypergeometric draw


@dataclass(frozen=True, eq=False)
class DenseCounts(Dataset):
    """Episodes that never end early, with rewards at the two ends of the problem's range.

    Given the pair, the reward is independent of the next state. So the two are counted apart,
    which takes half the draws and a fraction of the memory that rows would.

    Attributes:
        successors: For each step, [D, A, S, S] how often each action led from each state to each.
        pair_counts: [H, D, S, A].
        high_rewards: [H, D, S, A] how many of a pair's rewards were the higher one.
    """

    successors: tuple[Tensor, ...]
    pair_counts: Tensor
    high_rewards: Tensor

    @cached_property
    def counts(self) -> Tensor:
        return total(self.pair_counts)

    def _slice(self, step: int) -> Self:
        return dataclasses.replace(
            self,
            successors=self.successors[step : step + 1],
            pair_counts=self.pair_counts[step, None],
            high_rewards=self.high_rewards[step, None],
        )

    def target_sums(self, next_values: Tensor) -> Tensor:
        sums = self._future(next_values).mul_(self.problem.discount).add_(self._reward_sums)
        return sums.view(*next_values.shape[:-1], -1, self.problem.states).mT

    def target_square_sums(self, next_values: Tensor) -> Tensor:
        return self.target_moments(next_values)[1]

    def target_moments(self, next_values: Tensor) -> tuple[Tensor, Tensor]:
        """Averaged over the ways to match a pair's rewards with its next states."""
        (low, high), discount = self.problem.reward_range, self.problem.discount
        counts = self.batch_counts.mT.flatten(2)
        squares = (low + high) * self._reward_sums - low * high * counts
        mean_rewards = self._reward_sums / counts.clamp(min=1)
        powers = torch.stack([next_values, next_values.square()], 1)  # one pass over the counts
        future, future_squares = self._future(powers).chunk(2, 1)
        squares = torch.add(squares, future_squares, alpha=discount**2)
        squares.addcmul_(mean_rewards, future, value=2 * discount)
        sums = torch.add(self._reward_sums, future, alpha=discount)
        shape = *next_values.shape[:-1], -1, self.problem.states
        return sums.view(shape).mT, squares.view(shape).mT

    def _future(self, next_values: Tensor) -> Tensor:
        """[D, N, A * S] each pair's sum of V(s'), with the batch of `next_values` flattened."""
        flat = next_values.flatten(1, -2) if next_values.ndim > 2 else next_values[:, None]
        return self._times(flat, transposed=True)

    def arrivals(self, weights: Tensor) -> Tensor:
        flat = weights.mT.reshape(len(self.seeds), -1, self.problem.available.numel())
        return self._times(flat).view(weights.shape[:-1])

    def _times(self, batch: Tensor, transposed: bool = False) -> Tensor:
        """[D, N, .] `batch` times the counts [D, A * S, S].

        It takes a few datasets at a time, so that their counts stay in the cache as floats.
        """
        piece = max(1, 2**17 // self._pooled[0].numel())
        floats = batch.new_empty(self._pooled[:piece].shape)
        found = batch.new_empty(*batch.shape[:2], floats.shape[1 if transposed else 2])
        parts = (torch.split(x, piece) for x in (batch, self._pooled, found))
        for part, counts, out in zip(*parts, strict=True):
            own = floats.resize_(counts.shape).copy_(counts)
            torch.bmm(part, own.mT if transposed else own, out=out)
        return found

    @cached_property
    def _pooled(self) -> Tensor:
        first, *later = self.successors
        return (sum(later, first.long()) if later else first).flatten(1, 2)

    @cached_property
    def _reward_sums(self) -> Tensor:
        low, high = self.problem.reward_range
        return (low * self.counts + (high - low) * total(self.high_rewards)).mT.flatten(1)[:, None]

    def rows(self) -> Episodes:
        if self.pair_counts.max() >= MAX_MATCHED:
            raise InputError(f"rows cannot be listed for a pair logged {MAX_MATCHED:,} times")
        by_pair = (table.transpose(1, 2).flatten(1, 2).cpu().numpy() for table in self.successors)
        moves = np.array(list(by_pair), np.int64)
        highs = np.stack([self._match(moves, d) for d in range(len(self.seeds))], 1)
        counts = np.stack([moves - highs, highs], -1)
        step, dataset, pair, next_state, level = cells = np.nonzero(counts)
        samples, reward = counts[cells], np.array(self.problem.reward_range, dtype=float)[level]
        ended = np.zeros(len(pair), dtype=bool)
        sums = samples * reward, samples * reward**2
        return Episodes(dataset, step, pair, next_state, ended, samples, *sums)

    def _match(self, moves: np.ndarray, dataset: int) -> np.ndarray:
        """[H, S * A, S] deal each pair's high rewards out to its transitions, at random."""
        rng = stream("matching", self.seeds[dataset], self.size)
        highs = self.high_rewards[:, dataset].flatten(1).cpu().numpy().astype(np.int64)
        lows, dealt = moves[:, dataset].sum(-1) - highs, []
        for arrived in np.moveaxis(moves[:, dataset], -1, 0):
            dealt.append(rng.hypergeometric(highs, lows, arrived))
            highs, lows = highs - dealt[-1], lows - (arrived - dealt[-1])
        return np.stack(dealt, -1)
