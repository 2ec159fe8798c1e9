"""Vector states grouped into cells, so that they can be counted."""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor, nn

from torch_offrl.data.dataset import Dataset
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.errors import InputError
from torch_offrl.models.features import Standardize
from torch_offrl.randomness import stream

ROUNDS = 10
MAX_POINTS = 20_000
FEWEST_ROWS = 10  # in a cell
GRID = 0.1  # that centers are rounded to, in standard deviations


class Cells(nn.Module):
    """k-means on each dataset's logged observations. From [N, k] or [D, N, k] to cells [D, N]."""

    centers: Tensor

    def __init__(self, data: Dataset, count: int | None) -> None:
        super().__init__()
        if (observations := data.problem.observations) is None:
            raise InputError("states are counted in cells only where they have observations")
        visits = data.counts.sum(-1)
        self.standardize, found = Standardize(observations, visits > 0), []
        for points, weights, seed in zip(
            self.standardize(observations), visits, data.seeds, strict=True
        ):
            order = stream("cells", seed).permutation(weights.nonzero()[:, 0].cpu().numpy())
            cells = min(count or round(math.sqrt(weights.sum())), len(order), MAX_POINTS // 10)
            chosen = order[:MAX_POINTS]
            found.append(_k_means(points[chosen], weights[chosen], cells))
        # A dataset with fewer cells gets spare ones, too far away to be the nearest.
        self.register_buffer("centers", nn.utils.rnn.pad_sequence(found, True, 1e15))

    def forward(self, observations: Tensor) -> Tensor:
        return _nearest(self.standardize(observations), self.centers)

    def counted(self, data: Dataset) -> Dataset:
        """`data` with each state replaced by its cell."""
        problem, rows = data.problem, data.rows()
        cell = (
            torch.cat([self(part) for part in torch.split(problem.inputs, 4096)], 1).cpu().numpy()
        )
        state, action = np.divmod(rows.pair, problem.actions)
        pair = cell[rows.dataset, state] * problem.actions + action
        rows = rows._replace(pair=pair, next_state=cell[rows.dataset, rows.next_state])
        available = problem.available.new_ones(self.centers.shape[1], problem.actions)
        coarse = dataclasses.replace(problem, available=available, observations=None, features=None)
        return SparseCounts.of(coarse, data.seeds, data.size, [rows])


def _nearest(points: Tensor, centers: Tensor) -> Tensor:
    return (centers.square().sum(-1)[..., None, :] - 2 * points @ centers.mT).argmin(-1)


def _k_means(points: Tensor, visits: Tensor, count: int) -> Tensor:
    """A saved policy holds the centers, so none may be a logged row, or what a few rows share."""
    centers = points[:count]
    for _ in range(ROUNDS):
        cell = _nearest(points, centers)
        sizes = cell.bincount(minlength=len(centers))
        rows = visits.new_zeros(len(centers)).index_add_(0, cell, visits)
        sums = torch.zeros_like(centers).index_add_(0, cell, points)
        centers = (sums / sizes[:, None])[rows >= rows.max().clamp(max=FEWEST_ROWS)]
    return GRID * (centers / GRID).round()
