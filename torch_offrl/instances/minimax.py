"""The two-point family behind the minimax lower bound of Jin, Yang and Wang."""

import math
from typing import Annotated, Literal, Self

import torch
from pydantic import Field

from torch_offrl.instances.base import MDPInstance
from torch_offrl.mdp.model import MDP, dense_dynamics
from torch_offrl.problem import Problem
from torch_offrl.sampling.samplers import PlannedRollouts, Sampler
from torch_offrl.settings import Count, Horizon, Probability

START, PAYING, BARREN = range(3)


class Minimax(MDPInstance):
    """One choice, and then an absorbing state that pays 1 a step, or one that pays nothing.

    The native log takes every action equally often. Always score both values of `best` together.

    Attributes:
        best: Which of the first two actions reaches the paying state with chance (1 + gap) / 2.
            All other actions have chance (1 - gap) / 2.
        gap: By default 1 / sqrt(size), which stays hard to resolve at every size.
    """

    name = "minimax"
    usual_size = 300
    form_key = "best"
    actions: Annotated[Count, Field(ge=2)] = 3
    horizon: Annotated[Horizon, Field(ge=2)] = 5
    best: Literal[0, 1] = 0
    gap: Probability | None = None

    def numbers(self) -> int:
        return 6 * self.actions**2 + 20 * self.actions * self.horizon

    def at_size(self, size: int) -> Self:
        return self.model_copy(update={"gap": self.gap_at(size)})

    def gap_at(self, size: int) -> float:
        return 1 / math.sqrt(size) if self.gap is None else self.gap

    def build(self) -> MDP:
        gap, basis = self.gap_at(self.usual_size), torch.eye(self.actions + 2, dtype=torch.float64)
        chance = basis.new_full((self.actions,), (1 - gap) / 2)
        chance[self.best] += gap
        transitions = basis.new_zeros(1, 3, self.actions, 3)
        transitions[0, START, :, PAYING], transitions[0, START, :, BARREN] = chance, 1 - chance
        transitions[0, PAYING, :, PAYING] = transitions[0, BARREN, :, BARREN] = 1
        rewards = basis.new_zeros(1, 3, self.actions)
        rewards[0, PAYING] = 1
        features = basis[: self.actions].repeat(3, 1, 1)
        features[PAYING], features[BARREN] = basis[-2], basis[-1]
        is_start = torch.arange(3) == START
        return MDP(
            problem=Problem(
                available=is_start[:, None] | (torch.arange(self.actions) == 0),
                horizon=self.horizon,
                reward_range=(0, 1),
                stationary=False,
                features=features,
            ),
            dynamics=dense_dynamics(transitions.numpy(), rewards.numpy()),
            initial=is_start.double(),
            terminal=torch.zeros_like(is_start),
            layers=torch.stack([is_start, *[~is_start] * (self.horizon - 1)]),
        )

    def native(self, mdp: MDP) -> Sampler:
        return PlannedRollouts(mdp, mdp.problem.uniform_policy()[None])
