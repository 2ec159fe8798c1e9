"""The policies that collect data. Unlike learners, they may know the optimal actions."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from torch_offrl.data.policy_tables import as_policy
from torch_offrl.errors import InputError, users_code
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.solver import optimal_policy, optimal_values
from torch_offrl.randomness import stream
from torch_offrl.sampling.continuous import UNIFORM, Logger
from torch_offrl.sampling.environments import Actor, Environment
from torch_offrl.sampling.regulated import RegulatedSystem
from torch_offrl.sampling.samplers import Rollouts, Sampler
from torch_offrl.settings import Choice, NonNegative, Positive, Probability, Seed


class Behavior(Choice):
    """How data is collected."""

    def source(self, mdp: MDP) -> Sampler:
        if self.is_built_in():
            return Rollouts(mdp, self.policy(mdp))
        with users_code(f"behavior={self.name}"):
            answer = self.policy(mdp)
        whose = f"behavior={self.name}"
        return Rollouts(mdp, as_policy(answer, mdp.problem, whose, ignored=mdp.terminal))

    def policy(self, mdp: MDP) -> Tensor:
        """[T, S, A]"""
        raise InputError(f"behavior={self.name} is not one fixed policy")

    def loggers(self) -> list[Logger]:
        """What it comes to where actions are continuous."""
        raise InputError(
            f"behavior={self.name} needs discrete actions; for continuous ones, choose "
            "epsilon_optimal, mixed or uniform"
        )

    def actor(self, environment: Environment, episodes: int, rng: np.random.Generator) -> Actor:
        """What plays that many `episodes` where there is no MDP."""
        if isinstance(environment, RegulatedSystem):
            return environment.logging(self.loggers(), episodes, rng)
        raise InputError(
            f"behavior={self.name} needs a transition table, and {environment.name} has none; "
            "use behavior=trained, uniform or given"
        )

    def check(self, environment: Environment) -> None:
        """Refuse an `environment` that it cannot play in."""
        self.actor(environment, 1, stream("check"))


class CustomBehavior(Behavior, ABC):
    """Subclass this and write `policy`. Annotated attributes become the keys `behavior.*`."""

    @abstractmethod
    def policy(self, mdp: MDP) -> Tensor:
        """Integer actions [S] or [H, S], or probabilities [S, A] or [H, S, A]."""


class Native(Behavior):
    """The instance's own data distribution."""

    name = "native"


class Uniform(Behavior):
    """Every available action equally often."""

    name = "uniform"

    def policy(self, mdp: MDP) -> Tensor:
        return mdp.problem.uniform_policy()[None]

    def loggers(self) -> list[Logger]:
        return [UNIFORM]

    def actor(self, environment: Environment, episodes: int, rng: np.random.Generator) -> Actor:
        return lambda states, *_: environment.uniform(rng, len(states))


class EpsilonOptimal(Behavior):
    """Uniform with probability `epsilon`, and otherwise optimal.

    Attributes:
        noise: For continuous actions, the deviation about the optimal one, as a share of half
            their range; by default 0.2. The less, the narrower the log.
    """

    name = "epsilon_optimal"
    epsilon: Probability = 0.3
    noise: NonNegative | None = None

    def policy(self, mdp: MDP) -> Tensor:
        refuse_noise(self.noise)
        optimal = optimal_policy(mdp)
        return optimal.lerp_(mdp.problem.uniform_policy(), self.epsilon)

    def loggers(self) -> list[Logger]:
        return [Logger(self.epsilon, self.noise)]


def refuse_noise(noise: float | None) -> None:
    if noise is not None:
        raise InputError("behavior.noise is for continuous actions, and these are discrete")


class Softmax(Behavior):
    """Each action in proportion to exp(Q* / `temperature`)."""

    name = "softmax"
    temperature: Positive = 0.5

    def policy(self, mdp: MDP) -> Tensor:
        optimal, unavailable = optimal_values(mdp), ~mdp.problem.available
        q = torch.stack([optimal.q(step) for step in mdp.steps])
        q.masked_fill_(unavailable, -torch.inf)
        return ((q - q.amax(-1, keepdim=True)) / self.temperature).softmax(-1)


class Habit(Behavior):
    """Mostly one fixed random action per state, so the most logged action is seldom the best.

    It is optimal with probability `optimal` and uniform with probability `epsilon`.
    `seed` picks the habits.
    """

    name = "habit"
    optimal: Probability = 0.3
    epsilon: Probability = 0.1
    seed: Seed = 0

    def model_post_init(self, context: object) -> None:
        if self.optimal + self.epsilon > 1:
            raise InputError("optimal and epsilon add up to more than 1")

    def policy(self, mdp: MDP) -> Tensor:
        problem = mdp.problem
        liking = torch.from_numpy(stream("habit", self.seed).random(problem.available.shape))
        favorite = liking.masked_fill(~problem.available, -1).argmax(-1)
        habit = torch.nn.functional.one_hot(favorite, problem.actions).double()
        habitual = max(0.0, 1 - self.optimal - self.epsilon)
        rest = self.epsilon * problem.uniform_policy() + habitual * habit
        return optimal_policy(mdp).mul_(self.optimal).add_(rest)
