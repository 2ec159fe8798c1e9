"""Independent parts of a dataset, for cross-validation."""

import numpy as np

from torch_offrl.data.dataset import Dataset
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.problem import Problem
from torch_offrl.randomness import stream

FEW_EPISODES = 20  # a log with fewer is cut into that many stretches, which stand in for them


def split_episodes(
    rows: Episodes, share: float, rng: np.random.Generator
) -> tuple[Episodes, Episodes]:
    """One dataset's episodes in two parts, the first with that `share` of them.

    Counted data has no episodes, and is split by transition. Both parts are the whole where
    one would be empty.
    """
    if rows.episode is None:
        first, second = _split_rows(rows, share, rng)
    else:
        group = np.append(0, (np.diff(rows.episode) != 0).cumsum())
        if group[-1] + 1 < FEW_EPISODES:
            group = np.arange(len(group)) * min(FEW_EPISODES, len(group)) // len(group)
        groups = group[-1] + 1
        is_first = (rng.permutation(groups) < round(share * groups))[group]
        first, second = rows.select(is_first), rows.select(~is_first)
    return (first, second) if len(first.pair) and len(second.pair) else (rows, rows)


def split(data: Dataset, share: float) -> tuple[SparseCounts, SparseCounts]:
    """Send each logged transition to the first part with chance `share`, else to the second.

    The parts add up to `data`.
    """
    rows, halves = data.rows()._replace(episode=None), []
    ends = np.bincount(rows.dataset, minlength=len(data.seeds)).cumsum()[:-1]
    for seed, which in zip(
        data.seeds, np.split(rows.dataset.argsort(kind="stable"), ends), strict=True
    ):
        own = _in_order(rows.select(which), data.problem)
        halves.append(_split_rows(own, share, stream("split", seed, data.size)))
    sizes = [max(1, round(part * data.size)) for part in (share, 1 - share)]
    first, second = (
        SparseCounts.of(data.problem, data.seeds, size, parts, behavior_policy=data.behavior_policy)
        for size, parts in zip(sizes, zip(*halves, strict=True), strict=True)
    )
    return first, second


def _in_order(rows: Episodes, problem: Problem) -> Episodes:
    """An order that depends neither on a file's, nor on how the actions are numbered."""
    pairs = np.arange(problem.available.numel())
    traits = [rows.reward_sum, *(rows.samples * x for x in (1.0, rows.step, rows.next_state))]
    totals = [np.bincount(rows.pair, trait, len(pairs)).astype(np.float32) for trait in traits]
    if problem.features is not None:
        totals.append(problem.features[..., 0].flatten().cpu().numpy())
    rank = np.lexsort(np.stack([*totals, pairs // problem.actions])).argsort()[rows.pair]
    outcome = 2 * (rows.step.astype(np.int64) * problem.states + rows.next_state) + rows.terminated
    return rows.select(np.lexsort([rows.reward_sum, outcome, rank]))


def _split_rows(
    rows: Episodes, share: float, rng: np.random.Generator
) -> tuple[Episodes, Episodes]:
    weight = np.where(rows.samples % 1, rows.samples, 1)  # a fraction is one sample's weight
    total = (rows.samples / weight).astype(np.int64)
    first = rng.binomial(total, share)
    counts = np.stack([first, total - first])
    mean = rows.reward_sum / rows.samples
    scatter = rows.reward_square_sum - rows.samples * mean**2
    scatter[scatter < 1e-14 * rows.reward_square_sum] = 0  # constant rewards, up to rounding

    # A row's rewards are constant or Gaussian. Given their mean, their scatter then divides
    # within the first part, within the second and between the two as a Dirichlet draw.
    freedom = np.vstack([(counts - 1).clip(min=0), counts.min(0) > 0])
    draws = rng.standard_gamma(freedom / 2)
    pieces = scatter * draws / draws.sum(0).clip(min=np.finfo(float).tiny)
    excess = rng.choice([-1, 1], len(total)) * np.sqrt(pieces[2] * first * (counts[1] / total))
    sums = counts * mean + np.stack([excess, -excess])
    squares = sums**2 / counts.clip(min=1) + pieces[:2]

    def part(side: int) -> Episodes:
        whole = rows._replace(
            samples=weight * counts[side],
            reward_sum=weight * sums[side],
            reward_square_sum=weight * squares[side],
        )
        return whole.select(counts[side] > 0)

    return part(0), part(1)
