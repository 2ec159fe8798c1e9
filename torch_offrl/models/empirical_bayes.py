"""The prior Q(s, a) ~ N(v(s) + b sigma g, tau^2 sigma^2), fitted to a log.

sigma is the deviation of a state's targets, and g = -1 / sqrt(n + 1) says how rare an action is.
So the log itself says whether rare actions tend to be worse, and how much actions differ at all.
"""

from typing import NamedTuple

from torch import Tensor

BORROWED_SAMPLES = 10  # the weight of all states' variance in the estimate of one state's
FIRST_ROUNDS = 8  # of Fisher scoring; later backups start from the one before and take one
TINY = 1e-300


class Prior(NamedTuple):
    """In units of sigma: its `mean` [D, B, S, A], and b and tau^2, each [D, B, 1, 1]."""

    mean: Tensor
    slope: Tensor
    variance: Tensor


def state_deviation(residuals: Tensor, freedom: Tensor, overall: Tensor, unit: float) -> Tensor:
    """[D, B, S, 1] sigma, from each pair's squared `residuals` and the `overall` variance."""
    scatter = residuals.sum(-1, keepdim=True) + BORROWED_SAMPLES * overall
    return (scatter / (freedom + BORROWED_SAMPLES)).sqrt().clamp(min=1e-6 * unit)


def fit_prior(
    means: Tensor, samples: Tensor, rarity: Tensor, before: Prior | None, slope: tuple[float, float]
) -> Prior:
    """By restricted maximum likelihood, for `means` [D, B, S, A] in units of sigma.

    Args:
        before: That of the previous backup, to start from.
        slope: The mean and the precision of b before any data.
    """
    variance = before.variance if before else means.new_ones(())
    for _ in range(1 if before else FIRST_ROUNDS):
        weight, share = precisions(samples, variance)
        level = (share * means).sum(-1, keepdim=True)
        centered, g = means - level, rarity - (share * rarity).sum(-1, keepdim=True)
        evidence = slope[1] * slope[0] + total(weight * g * centered)
        b = evidence / (slope[1] + total(weight * g**2))
        free = weight * (1 - share)
        surplus = total((weight * (centered - b * g)).square()) - total(free)
        variance = (variance + (surplus / total(free.square())).nan_to_num(0, 0, 0)).clamp(min=0)
    return Prior(level + b * g, b, variance)


def precisions(samples: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """[D, B, S, A] that of each pair's mean about the prior's, and its share of its state's."""
    weight = samples / (1 + variance * samples)
    return weight, weight / weight.sum(-1, keepdim=True).clamp(min=TINY)


def total(table: Tensor) -> Tensor:
    return table.sum((-2, -1), keepdim=True)
