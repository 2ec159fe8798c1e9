"""How far the best action depends on a labelled state, by empirical Bayes.

A pair's mean reward is v(s) + b(a) + e(s, a). The interactions e are Gaussian, with the variance
that maximizes the restricted likelihood, and v and b are free.
"""

import math

import numpy as np

from torch_offrl.estimators.groups import totals
from torch_offrl.randomness import Floats, Ints

_DEVIATIONS = (0, *np.geomspace(0.01, 2, 16))  # of e, in those of the rewards


def expected_effects(pair: Ints, reward: Floats, weight: Floats, shape: tuple[int, int]) -> Floats:
    """[S, A] the posterior mean of b + e, from rows [N]."""
    reward = (reward - reward.mean()) / (unit := float(reward.std()) or 1)
    counts, sums = (
        totals(pair, x, math.prod(shape)).reshape(shape) for x in (weight, weight * reward)
    )
    means, is_tried = sums / (counts + (counts == 0)), counts > 0
    # One row's worth of the rewards' whole variance stands in where no pair repeats.
    squares = weight @ (reward - means.take(pair)) ** 2
    noise = (squares + 1) / (max(len(pair) - is_tried.sum(), 0) + 1)

    def fitted(variance: float) -> tuple[float, Floats]:
        precision = counts / (counts * variance + noise)
        of_state = precision.sum(1, keepdims=True) + ~is_tried.any(1, keepdims=True)
        share = precision / of_state
        # With v integrated out. The ridge settles b where the rows leave it open.
        gram = np.diag(precision.sum(0) + 1e-3) - share.T @ precision
        centered = means - (share * means).sum(1, keepdims=True)
        b = np.linalg.solve(gram, (precision * centered).sum(0))
        rest = centered - b + (share @ b)[:, None]
        volume = np.log(precision[is_tried]).sum() - np.log(of_state).sum()
        likelihood = volume - np.linalg.slogdet(gram)[1] - (precision * rest**2).sum()
        return likelihood, b + variance * precision * rest

    return unit * max((fitted(each**2) for each in _DEVIATIONS), key=lambda found: found[0])[1]
