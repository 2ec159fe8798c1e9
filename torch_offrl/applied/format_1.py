"""Policies of format 1, which held plain arrays and no modules."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from torch_offrl.algorithms.rules import Preference
from torch_offrl.applied.module_format import pack
from torch_offrl.applied.policy_module import PolicyModule
from torch_offrl.problem import Problem
from torch_offrl.settings import MAX_HORIZON
from torch_offrl.tensors import row_at

UNBOUNDED = 1e100  # anything larger stands for an infinite uncertainty


def upgrade(about: Mapping[str, Any], arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The `arrays` under `q/` become a packed module. `about` is the stored description."""
    problem = Problem(
        available=torch.ones(1, 1, dtype=torch.bool),
        horizon=about["horizon"] and min(about["horizon"], MAX_HORIZON),
        discount=1.0 if about["discount"] is None else about["discount"],
        reward_range=about["reward_range"],
        can_terminate=about["can_terminate"],
    )
    q = {name[2:]: torch.from_numpy(a) for name, a in arrays.items() if name.startswith("q/")}
    rule = Format1Rule(q, about["beta"], problem.limits(about["clip"]))
    evidence = {name: array for name, array in arrays.items() if not name.startswith("q/")}
    return evidence | pack(PolicyModule(nn.Identity(), rule, problem.reward_scale))


class Format1Rule(nn.Module):
    """Greedy in Qbar - `beta` * uncertainty, with Q clipped to `limits` [T, 2].

    `arrays` holds `allowed` [T], the uncertainty that is not penalized, and either tables
    over state numbers:

        regression, uncertainty    [T, S, A]

    or a function of observations, where a linear model is the case with no hidden layer:

        center, spread             [k] the standardization of the observations
        frequencies, phases        [k, d], [d] if there are random Fourier features
        weight_i, bias_i           [T, M, in, out], [T, M, 1, out] for each layer i
        silu                       [T] present if the activation is SiLU and not ReLU
        whitening                  [T, A, d, d] W with W' W = Lambda^-1, unless it is an ensemble
        unseen                     [T, A, d, d] likewise, for directions that the data lacks
    """

    def __init__(self, arrays: Mapping[str, Tensor], beta: float, limits: Tensor) -> None:
        super().__init__()
        self.names, self.beta = list(arrays), beta
        self.layers = sum(name.startswith("weight_") for name in arrays)
        for name, array in {**arrays, "limits": limits}.items():
            self.register_buffer(name, array)

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        def now(name: str) -> Tensor:
            return row_at(self.get_buffer(name), step)

        regression, uncertainty = self._terms(states, now)
        uncertainty = uncertainty.masked_fill(uncertainty > UNBOUNDED, torch.inf)
        if self.beta:
            regression = regression - self.beta * (uncertainty - now("allowed")).clamp(min=0)
        return Preference(regression, regression.clamp(*now("limits")), uncertainty)

    def _terms(self, states: Tensor, now: Callable[[str], Tensor]) -> tuple[Tensor, Tensor]:
        if not self.layers:
            return now("regression")[states], now("uncertainty")[states]
        features = (states.float().double() - self.get_buffer("center")) / self.get_buffer("spread")
        if "frequencies" in self.names:
            angles = features @ self.get_buffer("frequencies") + self.get_buffer("phases")
            features = (2 / angles.shape[-1]) ** 0.5 * angles.cos()
        elif self.layers == 1:
            features = nn.functional.pad(features, (0, 1), value=1.0)
        features = features[None]
        activate = nn.functional.silu if "silu" in self.names else nn.functional.relu
        for layer in range(self.layers - 1):
            features = activate(features @ now(f"weight_{layer}") + now(f"bias_{layer}"))
        member_q = features @ now(f"weight_{self.layers - 1}") + now(f"bias_{self.layers - 1}")
        if "whitening" not in self.names:
            return member_q.mean(0), member_q.std(0)
        squared = (features @ now("whitening").mT).square().sum(-1)
        outside = (features @ now("unseen").mT).square().sum(-1)
        return member_q[0], (squared + outside).sqrt().T
