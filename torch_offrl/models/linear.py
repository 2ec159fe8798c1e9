"""Ridge regression on fixed features, in closed form."""

from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from torch_offrl.models.base import Members, QModel
from torch_offrl.models.covariance import Covariance, second_moment
from torch_offrl.models.features import by_head, by_pair
from torch_offrl.problem import Problem
from torch_offrl.tensors import actions_first, feature_sums, pair_values


@dataclass
class _Design:
    """What depends on the counts and not on the targets."""

    gram: Tensor
    covariance: Covariance
    width: Tensor | None = None


# By counts and ridge, for the instance's own features: all fits to the same rows share theirs.
_DESIGNS: MutableMapping[Tensor, dict[float, _Design]] = WeakTensorKeyDictionary()


class LinearQ(QModel):
    """Q = <phi, w> with w = Lambda^-1 sum phi y.

    `inputs` are features of pairs [S, A, d], or of states [S, d] with one w per action.
    `featurize` makes the latter from observations.
    """

    _design: _Design | None = None

    def __init__(
        self,
        problem: Problem,
        seeds: Sequence[int],
        ridge: float,
        members: Members | None,
        inputs: Tensor,
        featurize: nn.Module,
    ) -> None:
        super().__init__(problem, ridge, members)
        self.inputs, self.featurize = inputs, featurize
        self.dim = inputs.shape[-1] * (problem.actions if inputs.ndim == 2 else 1)
        self._features = inputs.flatten(0, -2)
        if members:
            # All heads share their draws, so the numbering of actions cannot matter.
            self._normals = members.normals(seeds, inputs.shape[-1:], problem.device)[:, None]

    def observe(self, counts: Tensor) -> None:
        super().observe(counts)
        known = _DESIGNS.setdefault(counts, {}) if self.inputs is self.problem.features else {}
        if self.ridge not in known:
            gram = self._gram(by_head(counts, self.inputs))
            known[self.ridge] = _Design(gram, Covariance(gram, self.ridge))
        self._design = known[self.ridge]
        self.covariance, self._width = self._design.covariance, self._design.width
        if self.members:
            # Noise on the targets and on the pseudo-counts gives the weights this distribution.
            eigenvalues, basis = torch.linalg.eigh(self._design.gram)
            scale = (eigenvalues.clamp(min=0) + self.members.pseudo_count).rsqrt()
            root = basis @ (scale[..., None] * basis.mT)
            self._weight_noise = (self._normals @ root).transpose(1, 2)[:, None]

    def _gram(self, counts: Tensor) -> Tensor:
        """[D, heads, d, d] sum n phi phi', for `counts` [D, heads, N]."""
        if self._features.numel() * self._features.shape[-1] > 2**20:
            logged = counts.flatten(0, 1).any(0)
            return second_moment(self._features[logged], counts[..., logged])
        return (counts @ self._outer).view(*counts.shape[:2], *[self._features.shape[-1]] * 2)

    @cached_property
    def _outer(self) -> Tensor:
        """Each input's phi phi', which turns the sums of all datasets into one product."""
        return (self._features[:, :, None] * self._features[:, None]).flatten(1)

    def regress(self, target_sums: Tensor) -> None:
        if self.inputs.ndim == 3:  # moments are [D, B, M, heads, d]
            moments = feature_sums(target_sums, self.inputs)[..., None, :]
        else:
            sums = target_sums.mT
            moments = (self._features.T @ sums.flatten(0, -2).T).T.reshape(*sums.shape[:-1], -1)
        solved = self.covariance.solve(moments.flatten(1, 2).transpose(1, 2))
        weights = solved.transpose(1, 2).reshape(moments.shape)
        self.register_buffer("weights", weights + self._weight_noise if self.members else weights)

    def shrink_toward(self, level: Tensor) -> None:
        """`level` is [B], or [D, B]."""
        ones = by_head(self.counts, self.inputs) * (self._features @ self._one)
        explained = self.covariance.solve((ones @ self._features)[:, :, None])[:, :, 0]
        shift = level[..., None, None, None] * (self._one - explained)[:, None, None]
        self.register_buffer("weights", self.get_buffer("weights") + shift)

    @cached_property
    def _one(self) -> Tensor:
        """[d] the weights that come closest to Q = 1 everywhere."""
        everywhere = Covariance(self._features.T @ self._features, self.ridge)
        return everywhere.solve(self._features.sum(0, keepdim=True))[0]

    def forward(self, inputs: Tensor) -> Tensor:
        weights = self.get_buffer("weights")
        if inputs.ndim == 2:
            return by_pair(weights @ inputs.T, inputs)
        return pair_values(weights[..., 0, :], inputs)

    def width(self) -> Tensor:
        if self._width is None:
            width = by_pair(self.covariance.width(self._features), self.inputs)
            self._width = actions_first(width)[:, None]
            if self._design is not None:
                self._design.width = self._width
        return self._width

    def at(self, observations: Tensor) -> Self:
        view = super().at(self.featurize(observations))
        view._features, view._width, view._design = view.inputs, None, None
        return view

    def for_reweighting(self) -> "LinearQ":
        return LinearQ(self.problem, (), self.ridge, None, self.inputs, self.featurize)
