"""The instance of Wang, Foster and Kakade (arXiv 2010.11895) that amplifies errors.

A hub that is never logged has the feature (e_1 + ... + e_k) / sqrt(k), so each backup through
it multiplies the last step's error by sqrt(k).
"""

import math
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from torch_offrl.instances.base import MDPInstance
from torch_offrl.mdp.dynamics import TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.problem import Problem
from torch_offrl.sampling.samplers import IndependentPairs, Sampler
from torch_offrl.settings import Count, Horizon, Probability

SAFE_REWARD = 0.5


class _Tables(NamedTuple):
    features: Tensor  # [S, A, d]
    probability: Tensor  # [H, S, A, 2]
    next_state: Tensor
    reward: Tensor


class Amplifier(MDPInstance):
    """States 0..k-1 and the hub k, with k = dim / 2. Every policy has the value `signal`."""

    name = "amplifier"
    usual_size = 100_000
    usual_task = "evaluation"
    form_key = "signal"
    dim: Annotated[Count, Field(ge=2, multiple_of=2)] = 8
    horizon: Horizon = 4
    signal: Probability = 1.0

    @property
    def k(self) -> int:
        return self.dim // 2

    def numbers(self) -> int:
        return self.dim**2 * (4 + self.horizon) + 100 * self.dim * self.horizon

    def build(self) -> MDP:
        return self._mdp(self._tables(self.k + 1), start=self.k)

    def native(self, mdp: MDP) -> Sampler:
        weights = mdp.problem.zeros(1, *mdp.problem.available.shape)
        weights[:, : self.k] = 1
        return IndependentPairs(mdp, weights)

    def _tables(self, states: int) -> _Tables:
        k, hub = self.k, self.k
        features = torch.zeros(states, 2, self.dim, dtype=torch.float64)
        features[:k] = torch.eye(self.dim).view(2, k, self.dim).transpose(0, 1)
        features[hub, :, :k] = 1 / math.sqrt(k)

        # Two outcomes per pair, which the last step needs for its rewards of +1 and -1.
        probability = features.new_zeros(self.horizon, states, 2, 2)
        probability[..., 0] = 1
        next_state = torch.full(probability.shape, hub)
        next_state[:, :, 1] = torch.arange(states)[:, None]
        reward = torch.zeros_like(probability)
        # r0 k^((H - h) / 2) for h = 0..H: the hub's value at each step, and then r0 itself.
        ladder = self.signal * k ** (-torch.arange(self.horizon + 1, dtype=torch.float64) / 2)
        hub_values = torch.cat([ladder[:-1], ladder.new_zeros(1)])
        reward[:, hub] = -hub_values.diff()[:, None, None]
        r0 = float(ladder[-1])
        probability[-1, :k] = ladder.new_tensor([1 + r0, 1 - r0]) / 2
        reward[-1, :k] = ladder.new_tensor([1, -1])
        return _Tables(features, probability, next_state, reward)

    def _mdp(
        self, tables: _Tables, start: int, end: int | None = None, layers: Tensor | None = None
    ) -> MDP:
        states = torch.arange(len(tables.features))
        return MDP(
            problem=Problem(
                available=torch.ones(len(states), 2, dtype=torch.bool),
                horizon=len(tables.reward),
                reward_range=(-1, 1),
                can_terminate=end is not None,
                stationary=False,
                features=tables.features,
            ),
            dynamics=TabularDynamics(*tables[1:]),
            initial=(states == start).double(),
            terminal=states == (-1 if end is None else end),
            layers=layers,
        )


class AmplifierControl(Amplifier):
    """One choice in front: action 0 takes 0.5 and ends, and action 1 enters the amplifier.

    `horizon` counts the amplifier's own steps. Always score `signal` 0 and 1 together, or a
    fixed guess looks good.
    """

    name = "amplifier_control"
    usual_task = "control"

    def build(self) -> MDP:
        hub, start, end = self.k, self.k + 1, self.k + 2
        features, *steps = self._tables(self.k + 3)
        features[start] = torch.eye(2, self.dim)
        probability, next_state, reward = (torch.cat([table[:1], table]) for table in steps)
        next_state[0, start] = torch.tensor([[end], [hub]])
        reward[0] = 0
        reward[0, start, 0] = SAFE_REWARD
        layers = (torch.arange(self.k + 3) <= hub).repeat(len(reward), 1)
        layers[0] = torch.arange(self.k + 3) == start
        return self._mdp(_Tables(features, probability, next_state, reward), start, end, layers)

    def native(self, mdp: MDP) -> Sampler:
        weights = mdp.problem.zeros(len(mdp.steps), *mdp.problem.available.shape)
        weights[0, self.k + 1] = 1
        weights[1:, : self.k] = 1
        return IndependentPairs(mdp, weights)
