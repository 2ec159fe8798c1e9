"""An amplifier with random transitions and sparse rewards, in the manner of Wang et al."""

import math
from typing import Annotated

import torch
from pydantic import Field

from torch_offrl.instances.base import MDPInstance
from torch_offrl.mdp.dynamics import TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.problem import Problem
from torch_offrl.sampling.samplers import IndependentPairs, Sampler
from torch_offrl.settings import Count, Horizon, Probability


class AmplifierSparse(MDPInstance):
    """States 0..k-1, plus, minus, the hub and the start, with k = dim / 2 - 1 and dim actions.

    Only plus and minus pay, at the last step. The start's last action enters the hub, and has
    the value `signal`.

    It is realizable, but has not been compared with the appendix of Wang, Foster and Kakade.
    """

    name = "amplifier_sparse"
    usual_size = 100_000
    form_key = "signal"
    dim: Annotated[Count, Field(ge=4, multiple_of=2)] = 10
    horizon: Annotated[Horizon, Field(ge=3)] = 6
    signal: Probability = 1.0

    @property
    def k(self) -> int:
        return self.dim // 2 - 1

    def numbers(self) -> int:
        return self.dim**3 * (2 + self.horizon) + 50 * self.dim**2 * self.horizon

    def build(self) -> MDP:
        k, last = self.k, self.horizon - 1
        plus, minus, hub, start = range(k, k + 4)
        basis = torch.eye(self.dim, dtype=torch.float64)
        features = basis.new_zeros(k + 4, self.dim, self.dim)
        features[:k] = basis[k + 2 :, None]
        features[:k, 0] = basis[:k]
        features[plus], features[minus] = basis[plus], basis[minus]
        features[hub] = basis[:k].sum(0) / math.sqrt(k)
        features[start] = basis

        shape = (self.horizon, k + 4, self.dim, 2)
        probability = basis.new_tensor([1, 0]).repeat(*shape[:-1], 1)
        next_state = torch.full(shape, hub)
        next_state[0, start] = torch.arange(self.dim).clamp(max=hub)[:, None]
        next_state[:, plus], next_state[:, minus] = plus, minus

        def toss(step: int, states: int | slice, mean: float) -> None:
            next_state[step, states] = torch.tensor([plus, minus])
            probability[step, states] = basis.new_tensor([1 + mean, 1 - mean]) / 2

        for step in range(1, last):
            toss(step, hub, self.signal * k ** ((1 - step) / 2))
        toss(last - 1, slice(k), self.signal * k ** ((1 - last) / 2))
        reward = basis.new_zeros(shape)
        reward[last, plus], reward[last, minus] = 1, -1

        is_start = torch.arange(k + 4) == start
        return MDP(
            problem=Problem(
                available=torch.ones(k + 4, self.dim, dtype=torch.bool),
                horizon=self.horizon,
                reward_range=(-1, 1),
                stationary=False,
                features=features,
            ),
            dynamics=TabularDynamics(probability, next_state, reward),
            initial=is_start.double(),
            terminal=torch.zeros_like(is_start),
            layers=torch.stack([is_start, *[~is_start] * last]),
        )

    def native(self, mdp: MDP) -> Sampler:
        weights = mdp.problem.zeros(self.horizon, *mdp.problem.available.shape)
        weights[0, -1] = 1
        weights[1:, : self.k, :2] = 1
        weights[1:, self.k : self.k + 2] = 1 / self.dim  # their actions share one feature
        return IndependentPairs(mdp, weights)
