"""The instances of Amortila, Jiang and Xie (arXiv 2011.01075), where no data is enough.

State A leads to B, which pays forever. Only A's transition is logged, so the data is the same
whatever B pays.
"""

from typing import Annotated

import torch
from pydantic import Field

from torch_offrl.instances.base import MDPInstance
from torch_offrl.mdp.dynamics import TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.problem import Problem
from torch_offrl.sampling.samplers import IndependentPairs, Sampler
from torch_offrl.settings import Count, Discount, Probability


class Unidentifiable(MDPInstance):
    """`dim` copies of A and B on separate coordinates, with phi(A) = discount and phi(B) = 1.

    A leads to B, which pays `reward` forever. Only A is logged, so the data is the same for every
    `reward`.
    """

    name = "unidentifiable"
    usual_task = "evaluation"
    form_key = "reward"
    dim: Count = 1
    discount: Annotated[Discount, Field(gt=0)] = 0.9
    reward: Probability = 1.0

    def numbers(self) -> int:
        return 10 * self.dim**2 + 200 * self.dim

    def _rewards(self) -> list[float]:
        """What the state behind each of A's actions pays."""
        return [self.reward]

    def build(self) -> MDP:
        actions = len(self._rewards())
        copies = self.dim // actions
        states = copies + self.dim  # the copies of A, then an absorbing state per coordinate
        basis = torch.eye(self.dim, dtype=torch.float64)
        features = basis.new_zeros(states, actions, self.dim)
        features[:copies] = self.discount * basis.view(copies, actions, self.dim)
        features[copies:] = basis[:, None]
        next_state = torch.arange(states)[:, None].repeat(1, actions)
        next_state[:copies] = torch.arange(copies, states).view(copies, actions)
        reward = basis.new_zeros(states, actions)
        reward[copies:] = basis.new_tensor(self._rewards() * copies)[:, None]
        is_first = torch.arange(states) < copies
        tables = torch.ones_like(reward), next_state, reward
        return MDP(
            problem=Problem(
                available=is_first[:, None] | (torch.arange(actions) == 0),
                horizon=None,
                discount=self.discount,
                reward_range=(0, 1),
                features=features,
            ),
            dynamics=TabularDynamics(*(table[None, ..., None] for table in tables)),
            initial=is_first.double() / copies,
            terminal=torch.zeros_like(is_first),
        )

    def native(self, mdp: MDP) -> Sampler:
        return IndependentPairs(mdp, (mdp.initial[:, None] * mdp.problem.available)[None])


class UnidentifiableControl(Unidentifiable):
    """A has a second action, to a state C that pays `other_reward`. A copy takes 2 coordinates."""

    name = "unidentifiable_control"
    usual_task = "control"
    dim: Annotated[Count, Field(multiple_of=2)] = 2
    other_reward: Probability = 0.5

    def _rewards(self) -> list[float]:
        return [self.reward, self.other_reward]
