"""How noisy the regression's targets are, and the model behind the Bernstein penalty."""

from typing import Self

import torch
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.models.base import QModel
from torch_offrl.tensors import actions_first

# No sample may weigh more than ten typical ones because its variance was estimated too low.
LEAST_VARIANCE_SHARE = 0.1


def predicted(model: QModel, sums: Tensor) -> Tensor:
    """[D, B, S, A] the regression of a closed-form `model` on `sums` [D, B, S, A]."""
    model.regress(sums[:, :, None])
    prediction: Tensor = model(model.inputs)[:, :, 0]
    return prediction


def residual_squares(rows: Dataset, sums: Tensor, squares: Tensor, q: Tensor) -> Tensor:
    """[D, B, S, A] each pair's sum of (target - q)^2, from the `target_moments`."""
    residual = torch.addcmul(sums, rows.batch_counts, q, value=-0.5)
    torch.addcmul(squares, q, residual, value=-2, out=residual)
    # The rest is rounding. Comparing in floats is several times faster than a mask.
    return residual.mul_((1e-13 * squares).lt_(residual)).nan_to_num_(0, torch.inf)


def pooled_variance(model: QModel, residuals: Tensor) -> Tensor:
    """[D, B, 1, 1] the variance of one target, from each pair's `residuals` [D, B, S, A]."""
    counts = actions_first(model.counts)[:, None]
    leverage = (counts * model.width().square()).where(counts > 0, 0)
    freedom = (counts - leverage).sum((2, 3), keepdim=True)
    return residuals.sum((2, 3), keepdim=True) / freedom.clamp(min=1)


class VarianceAwareQ(QModel):
    """A table or a linear model whose width is in units of the targets' local deviation.

    With w the plain width and R the range of the targets, a pair's variance is taken to be
    sigma^2 = (regression of the squared residuals) + (R w / 3)^2. For a table, the width is then
    the two terms of Bernstein's inequality, added in quadrature. A linear model is fitted again,
    with weights 1 / sigma^2.
    """

    def __init__(self, plain: QModel) -> None:
        super().__init__(plain.problem, plain.ridge, None)
        self.plain, self.inputs, self.dim = plain, plain.inputs, plain.dim
        self.weighted, self.reward_scale = plain.for_reweighting(), plain.problem.reward_scale

    def observe(self, counts: Tensor) -> None:
        super().observe(counts)
        self.plain.observe(counts)

    def observe_targets(self, rows: Dataset, next_values: Tensor) -> None:
        values, plain = next_values[:, :, 0], self.plain
        sums, squares = rows.target_moments(values)
        residuals = residual_squares(rows, sums, squares, predicted(plain, sums))
        variance = predicted(plain, residuals)
        if self.weighted is not None:
            variance = variance.maximum(LEAST_VARIANCE_SHARE * pooled_variance(plain, residuals))
        low, high = values.aminmax(dim=-1)
        if self.problem.can_terminate:
            low, high = low.clamp(max=0), high.clamp(min=0)
        spread = self.reward_scale + self.problem.discount * (high - low)
        self._variance = variance + (spread[..., None, None] * plain.width() / 3).square()
        self.batch = tuple(self._variance.shape[:2])

    def regress(self, target_sums: Tensor) -> None:
        if self.weighted is None:
            self.plain.regress(target_sums)
            return
        # Relative to the reward scale, so that the ridge means the same at any scale.
        weights = self.reward_scale**2 / self._variance
        weights = weights.where(self._variance > 0, 0)  # only features that are all 0 have none
        # Each beta has its own weights, so it stands where a dataset would.
        self.weighted.observe((weights * self.counts[:, None]).flatten(0, 1))
        self.weighted.regress((weights * target_sums[:, :, 0]).flatten(0, 1)[:, None, None])

    def shrink_toward(self, level: Tensor) -> None:
        if self.weighted is None:
            self.plain.shrink_toward(level)
        else:
            self.weighted.shrink_toward(level.repeat(len(self.counts))[:, None])

    def forward(self, inputs: Tensor) -> Tensor:
        q: Tensor = self.plain(inputs) if self.weighted is None else self.weighted(inputs)
        return q.reshape(*self.batch, *q.shape[2:])

    def width(self) -> Tensor:
        if self.weighted is None:
            return torch.sqrt(self._variance) * self.plain.width()
        width = self.weighted.width()
        return self.reward_scale * width.reshape(*self.batch, *width.shape[2:])

    def at(self, observations: Tensor) -> Self:
        if self.weighted is None:
            raise InputError("penalty=bernstein needs a linear model where states are vectors")
        weighted = self.weighted.at(observations)
        view = super().at(weighted.inputs)
        view._modules = self._modules | {"weighted": weighted}
        return view
