"""A log of good and bad episodes, where cloning fails and a good policy must be pieced together."""

import torch
from torch import Tensor

from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.solver import optimal_policy
from torch_offrl.problem import Problem
from torch_offrl.sampling.behaviors import Behavior, refuse_noise
from torch_offrl.sampling.continuous import Logger, likings
from torch_offrl.sampling.samplers import Mixture, Rollouts, Sampler
from torch_offrl.settings import NonNegative, Probability, Seed


class Mixed(Behavior):
    """The share `optimal` of the episodes follows the optimal policy, and the rest a habit.

    Both act uniformly with probability `epsilon`. The habit is arbitrary, but smooth in the
    observation, so a network can clone it. `seed` picks it. Continuous actions also have the
    `noise` of `epsilon_optimal`.
    """

    name = "mixed"
    optimal: Probability = 0.2
    epsilon: Probability = 0.1
    seed: Seed = 0
    noise: NonNegative | None = None

    def loggers(self) -> list[Logger]:
        habitual = Logger(self.epsilon, self.noise, self.seed, 1 - self.optimal)
        return [habitual, Logger(self.epsilon, self.noise, None, self.optimal)]

    def source(self, mdp: MDP) -> Sampler:
        refuse_noise(self.noise)
        habitual, optimal = (
            Rollouts(mdp, policy.lerp(mdp.problem.uniform_policy(), self.epsilon))
            for policy in (self._habit(mdp.problem)[None], optimal_policy(mdp))
        )
        return Mixture(mdp, habitual, optimal, self.optimal)

    def _habit(self, problem: Problem) -> Tensor:
        """[S, A] each action's liking is a random sum of cosines; the best liked is taken."""
        liking = torch.from_numpy(likings(problem, self.seed, problem.actions))
        favorite = liking.masked_fill(~problem.available, -torch.inf).argmax(-1)
        return torch.nn.functional.one_hot(favorite, problem.actions).double()
