"""A table whose values are shrunk toward what actions like them are worth (empirical Bayes)."""

import torch
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.models.base import QModel
from torch_offrl.models.empirical_bayes import (
    TINY,
    Prior,
    fit_prior,
    precisions,
    state_noise,
    total,
)
from torch_offrl.models.variance import residual_squares
from torch_offrl.tensors import actions_first

SLOPE = 1.0, 0.05  # b's mean and precision before any data: rare actions are thought to be worse
MOST_ADAPTING_BACKUPS = 300


class ShrunkQ(QModel):
    """The posterior mean under the prior of `empirical_bayes`, which is fitted at each backup.

    If the logger's chances are known, an action's rarity goes by the count to be expected. With a
    discount, sigma, b and tau are held fixed after three effective horizons, which makes the rest
    of the iteration a contraction.
    """

    table: Tensor

    def __init__(self, data: Dataset) -> None:
        problem, told = data.problem, data.logger_chances
        super().__init__(problem, ridge=0)
        self.inputs = torch.arange(problem.states, device=problem.device)
        self._logger = None if told is None else actions_first(told)[:, None]
        self._adapting = problem.horizon or min(3 * problem.steps_left(), MOST_ADAPTING_BACKUPS)
        self._backups = 0
        self._prior: Prior | None = None

    def observe(self, counts: Tensor) -> None:
        super().observe(counts)
        self._samples = actions_first(counts)[:, None]
        visits = self._samples.sum(-1, keepdim=True)
        expected = self._samples if self._logger is None else (visits + 1) * self._logger
        self._rarity, scarcity = -(expected + 1).rsqrt(), (expected + 0.1).rsqrt()
        excess = scarcity - scarcity.amin(-1, keepdim=True)
        self._excess = excess.where(expected + self._samples > 0, torch.inf)
        self._is_known = (visits > 0) & self._excess.isfinite()
        self._freedom = (self._samples - 1).clamp(min=0).sum(-1, keepdim=True)

    def observe_targets(self, rows: Dataset, next_values: Tensor) -> None:
        self._rows, self._next_values = rows, next_values[:, :, 0]

    def regress(self, target_sums: Tensor) -> None:
        problem, sums = self.problem, target_sums[:, :, 0]
        means = sums / self._samples.clamp(min=TINY)
        if self._backups < self._adapting:
            squares = self._rows.target_square_sums(self._next_values)
            self._adapt(means, residual_squares(self._rows, sums, squares, means))
        self._backups += 1
        prior = (self._share * (means - self._trend)).sum(-1, keepdim=True) + self._trend
        floor = problem.possible_values((problem.horizon or self._backups) - self._backups)[0]
        q = means.lerp(prior, self._shrinkage).where(self._is_known, floor)
        self.register_buffer("table", q[:, :, None])

    def forward(self, states: Tensor) -> Tensor:
        return self.table

    def width(self) -> Tensor:
        """Half the posterior deviation, and the noise that a rare action adds to its value."""
        return self._width

    def _adapt(self, means: Tensor, residuals: Tensor) -> None:
        overall = total(residuals) / total(self._freedom).clamp(min=1)
        sigma, noise = state_noise(residuals, self._freedom, overall, self.problem.reward_scale)
        self._prior = fit_prior(
            means / sigma, self._samples, noise, self._rarity, self._prior, SLOPE
        )
        _, slope, slope_error, variance = self._prior
        self._shrinkage, _, self._share = precisions(self._samples, variance)
        self._trend = slope * sigma * self._rarity
        # Shrinking has already removed most of a rare action's noise where actions differ little.
        # What is left comes through the weight of its own sample, and through the slope.
        left = (variance / (1 + variance)).hypot(slope_error).clamp(max=1)
        deviation = (variance * self._shrinkage).sqrt_()
        self._width = deviation.div_(2).addcmul_(left, self._excess).mul_(sigma)
