"""Features that make a ridge regression on vectors nonlinear."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from torch_offrl.estimators.groups import rows_by
from torch_offrl.randomness import Floats, Ints

Features = NDArray[np.float32]
CONSTANT = 2  # the larger it is, the less the ridges hold back an action's own level
_LEAST_RELEVANCE = 0.1  # an axis may matter in ways that no correlation shows
_MAX_CENTERS, _MAX_GRAM_NUMBERS, _PIECE = 192, 2**22, 4096
_CACHED_POINTS = 256


class Kernel:
    """A linear kernel plus a Matern one, by Nystrom's method, and a constant.

    Args:
        centers: [C, k] standardized states.
        bandwidth: The Matern kernel's width, as a quantile of the distances between centers.
    """

    def __init__(self, centers: Floats, bandwidth: float) -> None:
        from scipy.spatial.distance import cdist

        self._centers = centers
        # Half of a squared distance is the product of [x, |x|^2 / 2, 1] with these.
        self._lifted = np.vstack([-centers.T, np.ones(len(centers)), (centers**2).sum(1) / 2])
        between = cdist(centers, centers)
        apart = between[between > 0]
        self._width = float(np.quantile(apart, bandwidth)) if len(apart) else 1.0
        scales, axes = np.linalg.eigh(self._similarity(centers).astype(float))
        is_kept = scales > 1e-6 * scales[-1]
        whiten = np.pad(axes[:, is_kept] / np.sqrt(scales[is_kept]), ((0, 0), (0, 1)))
        self._whiten = whiten.astype(np.float32)
        self._mean = (self._similarity(centers) @ self._whiten).mean(0)
        self._mean[-1] = -CONSTANT

    def __call__(self, points: Floats) -> Features:
        """[N, d] for standardized `points` [N, k]."""
        pieces = np.split(points, range(_CACHED_POINTS, len(points), _CACHED_POINTS))
        return np.concatenate([self._similarity(x) @ self._whiten - self._mean for x in pieces])

    def predictor(self, slopes: Features) -> Callable[[Floats], Floats]:
        """From points [n, k] to their features times `slopes` [d, m], without forming those."""
        folded, offset = self._whiten.astype(float) @ slopes, self._mean.astype(float) @ slopes
        linear = self._centers.T @ folded / self._centers.shape[1]
        return lambda points: self._matern(points) @ folded + points @ linear - offset

    def _similarity(self, points: Floats) -> Features:
        similarity = self._matern(points)
        similarity += (points @ (self._centers.T / points.shape[1])).astype(np.float32)
        return similarity

    def _matern(self, points: Floats) -> Features:
        halves = np.einsum("nk,nk->n", points, points) / 2
        lifted = np.column_stack([points, halves, np.ones(len(points))])
        distance: Features = (lifted @ self._lifted).astype(np.float32)
        np.sqrt(np.abs(distance, out=distance), out=distance)
        distance *= -(2**0.5) / self._width
        decay: Features = np.exp(distance)
        decay *= np.subtract(1, distance, out=distance)
        return decay


def standardized(observations: Floats) -> Floats:
    spread = observations.std(0)
    points: Floats = (observations - observations.mean(0)) / np.where(spread > 1e-9, spread, 1)
    return points


def by_relevance(points: Floats, state: Ints, action: Ints, outcomes: Floats) -> Floats:
    """`points` [S, k] on axes that are as long as they correlate with the rows' `outcomes` [N, j].

    These are canonical correlations, within each action. Columns that are only noise then no
    longer decide which states are neighbors.
    """
    seen, eye = points[state], np.eye(points.shape[1])
    spreads, axes = np.linalg.eigh(np.atleast_2d(np.cov(seen.T, bias=True)) + 0.01 * eye)
    whiten, explained = axes / np.sqrt(spreads), 0 * eye
    for rows in rows_by(action, action.max() + 1):
        if len(rows) > 3 * outcomes.shape[1]:
            y = standardized(outcomes[rows])
            moments = y.T @ seen[rows] @ whiten
            explained += moments.T @ np.linalg.pinv(y.T @ y, 1e-6) @ moments - y.shape[1] * eye
    squares, axes = np.linalg.eigh(explained)
    if squares[-1] <= 0:
        return points
    scaled = points @ whiten @ axes * np.sqrt((squares / squares[-1]).clip(min=_LEAST_RELEVANCE))
    found: Floats = scaled / np.sqrt(scaled.var(0).mean())
    return found


def typical_centers(points: Floats, actions: int, rng: np.random.Generator) -> Floats:
    """Random `points` [N, k], as many as a regression for each action can afford."""
    count = min(_MAX_CENTERS, int((_MAX_GRAM_NUMBERS / actions) ** 0.5))
    return points[rng.permutation(len(points))[:count]]


def spread_centers(points: Floats, actions: int, rng: np.random.Generator) -> Floats:
    """As many, but each is likelier the further it is from those before it (k-means++)."""
    centers = typical_centers(points, actions, rng)
    points, nearest = points[:: 1 + len(points) // _PIECE], np.array(np.inf)
    for place in range(1, len(centers)):
        nearest = np.minimum(nearest, ((points - centers[place - 1]) ** 2).sum(1))
        if nearest.any():
            centers[place] = points[rng.choice(len(points), p=nearest / nearest.sum())]
    return centers
