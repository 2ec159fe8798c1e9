"""Fitted Q-evaluation that a few high rewards do not fool, for comparing policies on one log."""

import math
from collections import deque
from collections.abc import Iterable

import torch
from torch import Tensor

from torch_offrl.algorithms.acceleration import accelerator
from torch_offrl.algorithms.fits import Estimate
from torch_offrl.algorithms.pevi import PEVI
from torch_offrl.data.dataset import Dataset
from torch_offrl.estimators.bound import evaluation_model
from torch_offrl.models.empirical_bayes import TINY, Prior, fit_prior, state_noise, total
from torch_offrl.models.q_function import QFunction
from torch_offrl.models.tabular import TabularQ
from torch_offrl.models.variance import pooled_variance, predicted, residual_squares

FLAT_SLOPE = 0, 1e-9  # the mean and the precision of b before any data


class ShrunkEvaluation(PEVI):
    """Each Q is its posterior mean under the prior of `empirical_bayes`, less a penalty.

    Args:
        caution: How many posterior deviations to subtract.
    """

    def __init__(self, data: Dataset, learner: QFunction, caution: float) -> None:
        super().__init__(data, learner.pools(data.problem), clip=True)
        self.model, self.caution = evaluation_model(data, learner.is_table), caution

    def values(self, fit: Iterable[Estimate], starts: Tensor) -> tuple[Tensor, Tensor]:
        """[D, B] the value of each of the `fit`'s policies from `starts` [D, S], and its error.

        The error is that of the log's own mean return. A fit that failed has the value NaN.
        """
        problem, steps = self.problem, self.problem.steps_left()
        # With a horizon, each step is evaluated as soon as it is fitted, and then dropped.
        self._fit = iter(fit if problem.horizon else deque(fit, maxlen=1))
        self._prior: Prior | None = None
        self._variances = deque[Tensor](maxlen=problem.horizon or 1)  # of each step's targets
        self._is_sound = starts.new_ones((), dtype=torch.bool)
        backups = self.iterate(
            problem.zeros(len(starts), 1, problem.states),
            # Variances come from squared values, whose rounding is the most that can be asked.
            problem.reward_scale * max(1e-8 / steps, 1e-15 * steps**2),
            math.ceil(7 * steps),  # leaves 0.1% of a value
            accelerator(problem.discount, isinstance(self.model, TabularQ)),
        )
        (first,) = deque(backups, maxlen=1)
        value = (first.values * starts[:, None]).sum(-1).where(self._is_sound, torch.nan)
        samples = self.data.counts.sum((1, 2))[:, None]
        variance = sum(self._variances) / len(self._variances)
        return value, ((variance * samples).sqrt() / self.data.size).expand_as(value)

    def improve(self, step: int, q: Tensor) -> Tensor:
        if fitted := next(self._fit, None):
            self._policy, self._is_sound = fitted.policy, self._is_sound & fitted.converged
        return self._policy

    def observe(self, rows: Dataset) -> None:
        self.model.observe(rows.counts)
        # A table's n, and its like for features. Less than half a sample is none.
        counts, samples = rows.batch_counts, self.model.width().pow(-2)
        self._is_exact = samples.isinf()  # features that are all 0 leave nothing to estimate
        self._samples = samples.where((samples > 0.5) & ~self._is_exact & self.problem.available, 0)
        self._rarity = -(self._samples + 1).rsqrt()
        # How far the slope is extrapolated to value an action that was not tried in its state.
        self._visits = self._samples.sum(-1, keepdim=True)
        usual = (self._samples * self._rarity).sum(-1, keepdim=True) / self._visits
        self._reach = (usual - self._rarity).where((self._samples == 0) & (self._visits > 0), 0)
        self._freedom = (counts - counts / samples).where(counts > 0, 0).sum(-1, keepdim=True)

    def regress(self, step: int, rows: Dataset, next_values: Tensor) -> tuple[Tensor, Tensor]:
        (sums, squares), samples = rows.target_moments(next_values), self._samples
        means = predicted(self.model, sums)
        residuals = residual_squares(rows, sums, squares, means)
        overall = pooled_variance(self.model, residuals)
        self._variances.append(overall[..., 0, 0])
        sigma, noise = state_noise(residuals, self._freedom, overall, self.problem.reward_scale)
        self._prior = fit_prior(
            means / sigma, samples, noise, self._rarity, self._prior, FLAT_SLOPE
        )

        level, slope, slope_error, variance = self._prior
        typical = total(samples * means) / total(self._visits).clamp(min=TINY)
        prior = (sigma * level.addcmul(slope, self._rarity)).where(self._visits > 0, typical)
        shrinkage = (1 / (1 + variance * samples)).masked_fill_(self._is_exact, 0)
        deviation = (variance + (slope_error * self._reach).square_()).mul_(shrinkage).sqrt_()
        return means.lerp(prior, shrinkage), self.caution * sigma * deviation
