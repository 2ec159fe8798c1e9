"""Closed forms and exact floors, which experiments draw over their measurements."""

import functools
import math
from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, ndtr

from torch_offrl.randomness import Floats, Ints


def bandit_error_chance(pulls: Ints, gap: float, beta: float, ridge: float) -> float:
    """The chance that sum / (n + ridge) - beta / sqrt(n + ridge) is not highest for arm 0.

    Arm 0 has the mean (1 + gap) / 2, and the others (1 - gap) / 2.
    """
    counts = pulls.clip(min=1e-12)
    means = np.where(np.arange(len(pulls)) == 0, 1 + gap, 1 - gap) / 2
    centers = counts * means / (counts + ridge) - beta / np.sqrt(counts + ridge)
    deviations = np.sqrt(counts) / (counts + ridge)
    # Integrate over the noise of arm 0; given that, the other arms lose independently.
    noise = np.linspace(-9, 9, 3601)
    lead = centers[0] + noise[:, None] * deviations[0] - centers[1:]
    wins = ndtr(lead / deviations[1:]).prod(1)
    return 1 - float(np.average(wins, weights=np.exp(-(noise**2) / 2)))


def _binomial_tail(successes: ArrayLike, trials: int, chance: float) -> Floats:
    """P(X > successes), exact at any number of trials."""
    least = (np.floor(np.asarray(successes)) + 1).clip(0, trials + 1)
    tail: Floats = betainc(least.clip(min=1), (trials + 1 - least).clip(min=1), chance)
    return np.select([least == 0, least > trials], [1.0, 0.0], tail)


def minimax_floor(first: int, second: int, gap: float, horizon: int) -> float:
    """The least expected suboptimality on the worse `minimax` instance: gap (H - 1) (1 - TV) / 2.

    `first` and `second` are how often the two actions in question are logged.
    """
    high, low = (1 + gap) / 2, (1 - gap) / 2
    # The likelihood ratio passes 1 where the first action's lead in successes passes this.
    lead = (first - second) / 2
    reach = 10 * math.sqrt(second) + gap * second
    wins = np.arange(max(0, int(second / 2 - reach)), min(second, int(second / 2 + reach)) + 1)

    def first_looks_better(first_chance: float, second_chance: float) -> float:
        tail = _binomial_tail(wins + lead, first, first_chance)
        chances = -np.diff(_binomial_tail(np.append(wins[0] - 1.0, wins), second, second_chance))
        return float(chances @ tail)

    total_variation = first_looks_better(high, low) - first_looks_better(low, high)
    return gap * (horizon - 1) * (1 - total_variation) / 2


def amplifier_variance(dim: int, horizon: int, size: float, signal: float = 1.0) -> float:
    """The variance of unclipped LSPE on `amplifier`: 2 k^H (1 - r0^2) / N."""
    return 2 * (float(dim // 2) ** horizon - signal**2) / size


def sparse_variance(dim: int, horizon: int, size: float, signal: float = 1.0) -> float:
    """The same on `amplifier_sparse`: d k^(H - 3) (1 - r0^2) / N, with k = d / 2 - 1."""
    k = float(dim // 2 - 1)
    return float(dim * k ** (horizon - 3) * (1 - signal**2 * k ** (2 - horizon)) / size)


def amplifier_error_floor(dim: int, horizon: int, size: int) -> float:
    """The least error chance of any method on the worse of signal 0 and signal 1: (1 - TV) / 2.

    Only the last step's rewards differ: `size` coins, fair or of chance (1 + r0) / 2.
    """
    r0 = float((dim // 2) ** (-horizon / 2))
    if r0 == 1:
        return 0.5 ** (size + 1)
    crossing = -size * math.log1p(-r0) / (math.log1p(r0) - math.log1p(-r0))
    tails = _binomial_tail(crossing, size, (1 + r0) / 2), _binomial_tail(crossing, size, 0.5)
    return (1 - float(tails[0] - tails[1])) / 2


@functools.cache
def amplifier_sample_floor(dim: int, horizon: int, error: float = 0.1) -> int:
    """Below this many samples per step, every method errs more often than `error`."""
    sizes = range(1, 10**15)
    return sizes[
        bisect_left(sizes, True, key=lambda n: amplifier_error_floor(dim, horizon, n) <= error)
    ]


def shift_bound(shift_product: float, dim: int, horizon: int, size: float) -> float:
    """Theorem 4 of Wang, Foster and Kakade on LSPE's squared error, with c = 1 and delta = 0.05."""
    return shift_product * dim * horizon**4 * shift_ridge(dim, horizon, size) / size


def shift_ridge(dim: int, horizon: int, size: float) -> float:
    """The ridge that theorem asks for, with C = 1."""
    return horizon * math.sqrt(dim * math.log(dim * horizon / 0.05) * size)
