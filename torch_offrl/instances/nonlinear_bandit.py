"""A contextual bandit whose rewards no linear model can fit."""

from typing import Literal

import torch
from torch.nn.functional import normalize

from torch_offrl.instances.base import MDPInstance
from torch_offrl.mdp.dynamics import TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.noise import GaussianNoise
from torch_offrl.problem import Problem
from torch_offrl.randomness import stream
from torch_offrl.sampling.behaviors import EpsilonOptimal
from torch_offrl.settings import Count, NonNegative, Seed

RANGES = {"cosine": (-1, 1), "exponential": (0, 1), "quadratic": (0, 10)}


class NonlinearBandit(MDPInstance):
    """The mean reward is a function of z, the inner product of a context and an arm's vector.

    The rewards are those of Nguyen-Tang and Arora (arXiv 2302.12780).

    Attributes:
        reward: cos(3 z), exp(-10 z^2) or 10 z^2.
        states: The pool of contexts. Far more than the log has, so a learner must generalize.
        noise: The deviation of a reward about its mean.
    """

    name = "nonlinear_bandit"
    usual_behavior = EpsilonOptimal(epsilon=0.5)
    usual_size = 5000
    shows_vectors = True
    reward: Literal["cosine", "exponential", "quadratic"] = "cosine"
    states: Count = 50_000
    actions: Count = 10
    dim: Count = 16
    noise: NonNegative = 0.01
    seed: Seed = 0

    def numbers(self) -> int:
        return self.states * (2 * self.dim + 30 * self.actions)

    def build(self) -> MDP:
        rng = stream("nonlinear_bandit", self.seed)
        arms, contexts = (
            normalize(torch.from_numpy(rng.uniform(-1, 1, (count, self.dim))))
            for count in (self.actions, self.states)
        )
        z = contexts @ arms.T
        match self.reward:
            case "cosine":
                means = torch.cos(3 * z)
            case "exponential":
                means = torch.exp(-10 * z**2)
            case "quadratic":
                means = 10 * z**2
        means = means[None, ..., None]
        return MDP(
            problem=Problem(
                available=torch.ones(z.shape, dtype=torch.bool),
                horizon=1,
                reward_range=RANGES[self.reward],
                observations=contexts,
            ),
            dynamics=TabularDynamics(torch.ones_like(means), torch.zeros_like(means).long(), means),
            initial=z.new_full((self.states,), 1 / self.states),
            terminal=torch.zeros(self.states, dtype=torch.bool),
            noise=GaussianNoise(self.noise),
        )
