"""The random MDPs on which Laroche, Trichelair and Tachet des Combes test SPIBB.

The protocol follows their public code, github.com/RomainLaroche/SPIBB (arXiv 1712.06924).
"""

import bisect
from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.special import softmax

from torch_offrl.errors import InputError
from torch_offrl.instances.base import MDPInstance, solving_numbers
from torch_offrl.mdp.model import MDP, dense_dynamics
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, stream
from torch_offrl.sampling.samplers import Rollouts, Sampler
from torch_offrl.settings import Count, Discount, Probability, Seed

TIME_LIMIT = 50
REDUCTION = 0.9  # of the softmax's sharpness, and then of the best action's weight in one state
FIRST_SHARPNESS = 2e6
MAX_REDUCTIONS = 256  # of the sharpness, and on average of each state's weight


class Garnet(MDPInstance):
    """Random transitions, a start at state 0, and a goal that pays 1 and ends the episode.

    The goal is the state that is hardest to reach. It is numbered last.

    Attributes:
        successors: Next states per pair, or all states if there are fewer.
        logger_score: How good the native logger is, with uniform play at 0 and optimal play at 1.
    """

    name = "garnet"
    usual_size = 50
    states: Annotated[Count, Field(ge=2)] = 50
    actions: Annotated[Count, Field(ge=2)] = 4
    successors: Count = 4
    discount: Annotated[Discount, Field(gt=0)] = 0.95
    logger_score: Probability = 0.9
    seed: Seed = 0

    def numbers(self) -> int:
        return 8 * self.states**2 * self.actions + solving_numbers(self.states, self.actions, None)

    def build(self) -> MDP:
        rng, shape = stream("garnet", self.seed), (self.states, self.actions, self.states)
        successors = rng.random(shape).argsort()[..., : self.successors]
        transitions = np.zeros(shape)
        chances = rng.dirichlet(np.ones(successors.shape[-1]), shape[:2])
        np.put_along_axis(transitions, successors, chances, axis=-1)

        values = _reaching_values(transitions, self.discount, np.eye(self.states))[0].max(0)
        values[0] = 0
        if not (in_reach := values > self.discount**TIME_LIMIT).any():
            raise InputError(f"instance=garnet has no goal within reach at seed {self.seed}")
        order, goal = np.arange(self.states), int(np.where(in_reach, values, np.inf).argmin())
        order[[goal, -1]] = order[[-1, goal]]
        is_goal = np.arange(self.states) == self.states - 1
        return MDP(
            problem=Problem(
                available=torch.ones(shape[:2], dtype=torch.bool),
                horizon=None,
                discount=self.discount,
                reward_range=(0, 1),
                value_range=(0, 1),
                can_terminate=True,
            ),
            dynamics=dense_dynamics(
                transitions[order][None, ..., order], is_goal[None, None, None]
            ),
            initial=torch.eye(self.states, dtype=torch.float64)[0],
            terminal=torch.from_numpy(is_goal),
            time_limit=TIME_LIMIT,
        )

    def native(self, mdp: MDP) -> Sampler:
        """A softmax in Q* halfway between the logger and the optimum, then spoilt at random."""
        identity = np.eye(self.states)
        transitions = mdp.dynamics.expect(0, torch.from_numpy(identity)).permute(1, 2, 0).numpy()
        q = _reaching_values(transitions, self.discount, identity[:, -1:])[..., 0]

        def value(policy: Floats) -> float:
            moves = np.einsum("sa,sat->st", policy, transitions)[:-1]
            flow = identity[:-1, :-1] - self.discount * moves[:, :-1]
            return float(np.linalg.solve(flow, moves[:, -1])[0])

        def reduced(policy_after: Callable[[int], Floats], most: int, score: float) -> Floats:
            """The policy at the reduction that takes it down to `score`, found by bisection."""
            target = uniform + score * (q[0].max() - uniform)
            steps = bisect.bisect(
                range(most), False, key=lambda n: value(policy_after(n)) <= target
            )
            return policy_after(steps)

        def softened(steps: int) -> Floats:
            policy: Floats = softmax(FIRST_SHARPNESS * REDUCTION ** (steps + 1) * q, axis=-1)
            return policy

        def spoilt(steps: int) -> Floats:
            times = np.bincount(spoilt_states[:steps], minlength=self.states)[:, None]
            weights = soft * REDUCTION ** (times * (q == q.max(-1, keepdims=True)))
            policy: Floats = weights / weights.sum(-1, keepdims=True)
            return policy

        uniform = value(np.full_like(q, 1 / self.actions))
        soft = reduced(softened, MAX_REDUCTIONS, (1 + self.logger_score) / 2)
        rng = stream("garnet logger", self.seed)
        spoilt_states = rng.integers(self.states, size=MAX_REDUCTIONS * self.states)
        policy = reduced(spoilt, len(spoilt_states), self.logger_score)
        return Rollouts(mdp, torch.from_numpy(policy)[None])


def _reaching_values(transitions: Floats, discount: float, is_goal: Floats) -> Floats:
    """[S, A, G] Q* for each of G goals, where `is_goal` [S, G] marks them."""
    states, actions, _ = transitions.shape
    by_action = transitions.swapaxes(0, 1).reshape(-1, states)  # the maximum is then much faster
    arrival = is_goal
    while True:
        q = (by_action @ arrival).reshape(actions, states, -1)
        before, arrival = arrival, np.maximum(is_goal, discount * q.max(0))
        if (arrival - before).max() < 1e-9:
            return q.swapaxes(0, 1)
