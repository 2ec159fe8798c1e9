"""A small stand-in for a very large log, on which candidates for beta are cheap to compare.

It is one decision in each of a sample of the states. A row's reward is its target r + g V(s'), with
the V of a pilot fit, so candidates differ only in what they choose now.
"""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np
import torch

from torch_offrl.algorithms.fits import Estimate
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.problem import Problem
from torch_offrl.randomness import stream

LARGE = 2 * 10**6  # samples, and also possible moves
MOST_PAIRS = 50_000


def is_large(data: Dataset) -> bool:
    moves = data.problem.available.numel() * data.problem.states
    return min(moves, float(data.counts.sum((1, 2)).min())) > LARGE


def one_decision(data: Dataset, pilot: Iterable[Estimate]) -> SparseCounts:
    problem, (*earlier, last) = data.problem, deque(pilot, maxlen=2)
    values = earlier[0].values[:, 0] if earlier else torch.zeros_like(last.values[:, 0])
    states = stream("one step").permutation(problem.states)[: MOST_PAIRS // problem.actions + 1]
    counts, sums, squares = (
        table[:, states].flatten(1).cpu().numpy()
        for table in (data.counts, data.target_sums(values), data.target_square_sums(values))
    )
    logged = dataset, pair = np.nonzero(counts)
    zeros = np.zeros_like(pair)
    rows = Episodes(
        dataset, zeros, pair, zeros, pair >= 0, *(t[logged] for t in (counts, sums, squares))
    )
    least, most = (problem.discount * float(v) for v in values.aminmax())
    low, high = problem.reward_range
    decision = Problem(
        available=problem.available[states],
        horizon=1,
        reward_range=(low + min(least, 0), high + max(most, 0)),
        can_terminate=True,
    )
    size = math.ceil(counts.sum(1).min())
    told = None if data.behavior_policy is None else data.behavior_policy[..., states, :]
    return SparseCounts.of(decision, data.seeds, max(size, 1), [rows], behavior_policy=told)
