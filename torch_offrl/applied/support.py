"""Whether the log has anything to say about a vector state and an action.

A policy is passed on, so it holds no logged state. It holds clusters of them instead, each of
several rows from several episodes, with centers too coarse to give away a value that they share.
"""

import statistics
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from torch_offrl.logs.reading import Log
from torch_offrl.randomness import Floats, Ints, stream

MAX_POINTS = 20_000
MIN_ROWS, MIN_OWNERS = 10, 5  # of a cluster
GRID = 0.1  # that centers are rounded to, in standard deviations
OUTLIER = 2.5  # times the median distance from the center
MAX_SAMPLES = 30
# The radius is this many times the distance within which 95% of logged states have a neighbor
# from another episode.
RADIUS_FACTOR = 2
_NEIGHBORS = 30
# Each column of a continuous action is counted in bins, and supports those within reach.
BINS, REACH = 16, 2


class Clusters(NamedTuple):
    """G balls among the standardized states, with the `counts` [G, A] of the actions in each."""

    centers: NDArray[Any]
    radii: NDArray[Any]
    counts: NDArray[Any]

    @classmethod
    def of_log(cls, log: Log) -> Self:
        rows = _sample_rows(log)
        points = log.encoder.encode(log.states[log.state[rows]])
        owners = (log.episode if log.unit is None else log.unit)[rows]
        counts: np.ndarray
        if log.is_continuous:
            counts = _in_bins(log.actions[log.action[rows]], log.action_range)
        else:
            counts = np.eye(len(log.actions), dtype=np.int32)[log.action[rows]]
        return cls.of_points(points, counts, owners, _radius(points, log.episode[rows]))

    @classmethod
    def of_points(cls, points: Floats, counts: NDArray[Any], owners: Ints, radius: float) -> Self:
        """From `points` [N, d] that each support what is within `radius`, and `counts` [N, A]."""
        centers, radii, totals = [], [], []
        for members in _partition(points, owners):
            # Each owner counts once, so that one with many rows does not become the center.
            _, owner, rows = np.unique(owners[members], return_inverse=True, return_counts=True)
            center = GRID * (1 / rows[owner] @ points[members] / len(rows) / GRID).round()
            distances = np.linalg.norm(points[members] - center, axis=1)
            centers.append(center)
            # The ball holds its members, but for outliers, and a typical member's neighbors.
            typical = statistics.median(distances.tolist())
            reach = max(distances[distances <= OUTLIER * typical].max(), np.hypot(radius, typical))
            radii.append(GRID / 2 * np.ceil(2 * reach / GRID))
            totals.append(counts[members].sum(0))
        return cls(np.array(centers, "f4"), np.array(radii, "f4"), np.array(totals, "i4"))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {f"clusters/{name}": array for name, array in self._asdict().items()}

    def samples(self, points: Floats) -> Floats:
        """[N, A] the counts of the clusters that each of `points` [N, d] lies in, up to 30."""
        centers, radii, counts = (torch.from_numpy(array).double() for array in self)
        found = [
            (torch.cdist(piece, centers) <= radii + 1e-6).double() @ counts
            for piece in torch.split(torch.from_numpy(points), 2**20 // len(centers) + 1)
        ]
        return torch.cat(found).clamp(max=MAX_SAMPLES).numpy()


def binned_counts(log: Log) -> NDArray[Any]:
    """[S, m * BINS] for each labelled state, its continuous actions."""
    rows = np.flatnonzero(log.usable)
    counts = np.zeros((len(log.states), log.actions.shape[1] * BINS), np.int32)
    np.add.at(counts, log.state[rows], _in_bins(log.actions[log.action[rows]], log.action_range))
    return counts


def samples_near(counts: NDArray[Any], actions: Floats, logged: Floats) -> Floats:
    """[N] how many of `counts` [N, m * BINS] are near the `actions` [N, m], in the worst column.

    There are none outside the `logged` range [2, m].
    """
    near = (counts * _in_bins(actions, logged, REACH)).reshape(*actions.shape, BINS).sum(-1)
    slack = 1e-3 * np.ptp(logged, axis=0)
    fewest: Floats = (near * (actions >= logged[0] - slack) * (actions <= logged[1] + slack)).min(1)
    return fewest


def _in_bins(actions: Floats, logged: Floats, reach: int = 0) -> NDArray[np.bool_]:
    """[N, m * BINS] the bins within `reach` of the `actions` [N, m]."""
    shares = (actions - logged[0]) / (np.ptp(logged, axis=0) + np.finfo(float).tiny)
    place = np.floor(shares.clip(0, 1) * BINS).clip(max=BINS - 1)[..., None]
    flags: NDArray[np.bool_] = (np.arange(BINS) >= place - reach) & (
        np.arange(BINS) <= place + reach
    )
    return flags.reshape(len(actions), actions.shape[1] * BINS)


def _sample_rows(log: Log) -> Ints:
    """Enough rows of each pair to fill a cluster, so that no common state crowds the others out."""
    rows = np.flatnonzero(log.usable)
    pairs = log.state[rows] * len(log.actions) + log.action[rows]
    order = pairs.argsort(kind="stable")  # so the order of the log's rows does not matter
    is_early = np.ones(len(rows), dtype=bool)
    is_early[MIN_ROWS:] = pairs[order[MIN_ROWS:]] != pairs[order[:-MIN_ROWS]]
    kept = rows[order[is_early]]
    return stream("support").choice(kept, min(MAX_POINTS, len(kept)), replace=False)


def _radius(points: Floats, episodes: Ints) -> float:
    table, count = torch.from_numpy(points).float(), min(_NEIGHBORS, len(points))
    pieces = torch.split(table[:1000], 64)
    nearest = [torch.cdist(piece, table).topk(count, largest=False) for piece in pieces]
    distances, found = (torch.cat(parts).numpy() for parts in zip(*nearest, strict=True))
    # A state's neighbors in time are close whatever the coverage, so they do not count.
    is_other = episodes[found] != episodes[: len(found), None]
    to_other = np.where(is_other, distances, distances.max(1, keepdims=True)).min(1)
    return RADIUS_FACTOR * float(np.quantile(to_other, 0.95))


def _partition(points: Floats, owners: Ints) -> list[Ints]:
    """Cut the points in two, again and again, for as long as both parts are large enough."""
    fewest_owners = min(MIN_OWNERS, -(-len(np.unique(owners)) // 4))  # a log may have few
    clusters, waiting = [], [np.arange(len(points))]
    while waiting:
        members = waiting.pop()
        if parts := _cut(points, owners, members, fewest_owners):
            waiting += parts
        else:
            clusters.append(members)
    return clusters


def _cut(points: Floats, owners: Ints, members: Ints, fewest_owners: int) -> list[Ints]:
    """Across the widest column, where that removes the most variance. Empty if it cannot be."""
    if (count := len(members)) < 2 * MIN_ROWS:
        return []
    centered = (own := points[members]) - own.sum(0) / count
    column = np.einsum("nd,nd->d", centered, centered).argmax()
    order = own[:, column].argsort(kind="stable")
    members, values, below = members[order], own[order, column], np.arange(1, count)
    gain = centered[order, column].cumsum()[:-1] ** 2 / (below * (count - below))

    def enough(ordered: Ints) -> int:
        """How many members it takes, from that end, to make a cluster."""
        seen: set[int] = set()
        for taken, owner in enumerate(owners[ordered], 1):
            seen.add(owner)
            if len(seen) == fewest_owners:
                return max(MIN_ROWS, taken)
        return count

    allowed = (below >= enough(members)) & (count - below >= enough(members[::-1]))
    allowed &= values[1:] > values[:-1]
    return np.split(members, [np.where(allowed, gain, -1).argmax() + 1]) if allowed.any() else []
