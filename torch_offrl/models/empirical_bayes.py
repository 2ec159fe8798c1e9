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
    """In units of sigma: v [D, B, S, 1], and b, its standard error and tau^2 [D, B, 1, 1]."""

    level: Tensor
    slope: Tensor
    slope_error: Tensor
    variance: Tensor


def state_noise(
    residuals: Tensor, freedom: Tensor, overall: Tensor, unit: float
) -> tuple[Tensor, Tensor]:
    """[D, B, S, 1] sigma, and the state's own estimate of its targets' variance, over sigma^2.

    They come from each pair's squared `residuals`, and sigma also from the `overall` variance.
    """
    scatter = residuals.sum(-1, keepdim=True)
    variance = (scatter + BORROWED_SAMPLES * overall) / (freedom + BORROWED_SAMPLES)
    sigma = variance.sqrt().clamp(min=1e-6 * unit)
    return sigma, (scatter / (freedom * sigma**2)).where(freedom > 0.5, 1)


def fit_prior(
    means: Tensor,
    samples: Tensor,
    noise: Tensor,
    rarity: Tensor,
    before: Prior | None,
    slope: tuple[float, float],
) -> Prior:
    """By the equations of restricted maximum likelihood, for `means` [D, B, S, A] over sigma.

    tau^2 is what the means scatter beyond their `noise` [D, B, S, 1], the variance of one target.
    That is each state's own, and not 1. Where a few states are far noisier than the rest, sigma
    is too large in most, which would hide real differences between actions.

    Args:
        before: That of the previous backup, to start from.
        slope: The mean and the precision of b before any data.
    """
    variance = before.variance if before else means.new_ones(())
    for _ in range(1 if before else FIRST_ROUNDS):
        shrinkage, weight, share = precisions(samples, variance)
        mean, usual = ((share * x).sum(-1, keepdim=True) for x in (means, rarity))
        centered, g = means - mean, rarity - usual
        leverage = weight * g
        precision = slope[1] + total(leverage * g)
        b = (slope[1] * slope[0] + total(leverage * centered)) / precision
        free = weight.addcmul(weight, share, value=-1)
        expected = total(free) + total((noise - 1) * (free * shrinkage).sum(-1, keepdim=True))
        surplus = total(centered.addcmul_(b, g, value=-1).mul_(weight).square_()) - expected
        variance = (variance + (surplus / total(free.square())).nan_to_num(0, 0, 0)).clamp(min=0)
    return Prior(mean - b * usual, b, precision.rsqrt(), variance)


def precisions(samples: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """[D, B, S, A] three figures for each pair, given tau^2.

    They are the prior's share of its posterior mean, the precision of its own mean about the
    prior's, and its share of its state's precision.
    """
    shrinkage = (variance * samples).add_(1).reciprocal_()
    weight = samples * shrinkage
    return shrinkage, weight, weight / weight.sum(-1, keepdim=True).clamp(min=TINY)


def total(table: Tensor) -> Tensor:
    return table.sum((-2, -1), keepdim=True)
