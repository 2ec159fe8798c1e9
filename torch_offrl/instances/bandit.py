"""Gaussian arms with set pull counts: the smallest case of spurious correlation."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from torch_offrl.instances.base import MDPInstance
from torch_offrl.mdp.model import MDP, dense_dynamics
from torch_offrl.mdp.noise import GaussianNoise
from torch_offrl.problem import Problem
from torch_offrl.sampling.samplers import PlannedRollouts, Sampler
from torch_offrl.settings import Count, Positive, Probability


class Bandit(MDPInstance):
    """Arm 0 is better than all the others by `gap`. Rewards have unit variance.

    Attributes:
        rare_share: The share of the pulls that a rarely logged arm gets.
        reversed: Log the good arm rarely and the poor ones often. Pessimism then loses.
    """

    name = "bandit"
    actions: Annotated[Count, Field(ge=2)] = 21
    gap: Annotated[Probability, Field(gt=0)] = 0.5
    rare_share: Positive = 0.004
    reversed: bool = False

    def model_post_init(self, context: object) -> None:
        if self.rare_share * self.actions > 1:
            raise ValueError(f"rare_share must be at most 1/{self.actions}, an equal share")

    def numbers(self) -> int:
        return 20 * self.actions

    def build(self) -> MDP:
        means = [0.5 + self.gap / 2] + [0.5 - self.gap / 2] * (self.actions - 1)
        return MDP(
            problem=Problem(
                available=torch.ones(1, self.actions, dtype=torch.bool),
                horizon=1,
                reward_range=(0, 1),
            ),
            dynamics=dense_dynamics([[[[1.0]] * self.actions]], [[means]]),
            initial=torch.ones(1, dtype=torch.float64),
            terminal=torch.zeros(1, dtype=torch.bool),
            noise=GaussianNoise(),
        )

    def shares(self) -> Tensor:
        """[A] each arm's share of the pulls."""
        poor_arms = self.actions - 1
        good = self.rare_share if self.reversed else 1 - poor_arms * self.rare_share
        return torch.tensor([good] + [(1 - good) / poor_arms] * poor_arms, dtype=torch.float64)

    def native(self, mdp: MDP) -> Sampler:
        return PlannedRollouts(mdp, self.shares()[None, None])
