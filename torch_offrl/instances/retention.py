"""Subscribers who may leave, described by columns of which most do not matter."""

import numpy as np
import torch
from scipy.special import ndtr

from torch_offrl.instances.base import ControlInstance, solving_numbers
from torch_offrl.mdp.dynamics import HiddenDynamics, TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.noise import GaussianNoise
from torch_offrl.problem import Problem
from torch_offrl.randomness import stream
from torch_offrl.sampling.behaviors import Native
from torch_offrl.sampling.samplers import Rollouts, Sampler
from torch_offrl.settings import Count, Horizon, Seed

NOTHING, EMAIL, DISCOUNT = ACTIONS = range(3)
FEES = np.array([10.0, 20.0, 40.0])
LEVELS = np.linspace(0, 1, 101)  # of engagement
CUSTOMERS = len(FEES) * len(LEVELS)  # hidden states; one more stands for having left
IRRELEVANT = 5


class Retention(ControlInstance):
    """Each month: do nothing, send an e-mail, or give a discount.

    The learner sees the plan (one-hot), the engagement, and five columns that are drawn afresh
    from a pool of `looks`. Customers start on any plan at any engagement, all equally likely.

    A plan pays 10, 20 or 40 a month, with noise. Engagement fades, and the less of it there is, the
    likelier a customer leaves. An e-mail raises it, except on the cheapest plan. A discount costs
    30%, and keeps most of those who would leave.
    """

    name = "retention"
    usual_behavior = Native()
    usual_size = 1000
    time_limit: Horizon | None = 12
    looks: Count = 60
    seed: Seed = 0

    def numbers(self) -> int:
        seen, outcomes = CUSTOMERS * self.looks, CUSTOMERS * len(ACTIONS) * len(LEVELS)
        return 20 * outcomes + 30 * seen + solving_numbers(seen, len(ACTIONS), self.horizon)

    def build(self) -> MDP:
        hidden = np.arange(CUSTOMERS + 1).repeat(self.looks)
        plan, level = np.divmod(hidden, len(LEVELS))
        pool = stream("retention", self.seed).normal(size=(self.looks, IRRELEVANT))
        columns = (
            plan[:, None] == range(len(FEES)),
            LEVELS[level],
            np.tile(pool, (CUSTOMERS + 1, 1)),
        )
        has_left = torch.from_numpy(hidden == CUSTOMERS)
        return MDP(
            problem=Problem(
                available=torch.ones(len(hidden), len(ACTIONS), dtype=torch.bool),
                reward_range=(0, 40),
                can_terminate=True,
                observations=torch.from_numpy(np.column_stack(columns)),
                **self.timing,
            ),
            dynamics=HiddenDynamics(_months(), self.looks),
            initial=(~has_left).double() / (CUSTOMERS * self.looks),
            terminal=has_left,
            noise=GaussianNoise(4.0),
            time_limit=self.time_limit,
        )

    def native(self, mdp: MDP) -> Sampler:
        """Mostly a rule that gives discounts to the least engaged, and nothing to the others."""
        engagement = mdp.problem.observation_table()[:, len(FEES)]
        rule = torch.eye(len(ACTIONS)).double()[torch.where(engagement < 0.25, DISCOUNT, NOTHING)]
        return Rollouts(mdp, rule.lerp(mdp.problem.uniform_policy(), 0.3)[None])


def _months() -> TabularDynamics:
    """A customer's outcomes: each level of engagement on the same plan, and last, leaving."""
    plan, level = np.divmod(np.arange(CUSTOMERS + 1) % CUSTOMERS, len(LEVELS))
    engagement, fee = LEVELS[level, None], FEES[plan, None]

    lift = np.zeros((len(plan), len(ACTIONS)))
    lift[:, EMAIL], lift[:, DISCOUNT] = np.where(plan == 0, -0.06, 0.1), 0.04
    # Gaussian noise, rounded to the nearest level.
    edges = np.concatenate([[-np.inf], (LEVELS[1:] + LEVELS[:-1]) / 2, [np.inf]])
    levels = np.diff(ndtr((edges - (engagement - 0.04 + lift)[..., None]) / 0.04))
    leaves = ((0.3 * (1 - engagement) ** 2 + 0.01) * [1, 1, 0.3])[..., None]
    probability = np.concatenate([(1 - leaves) * levels, leaves], -1)

    stays = plan[:, None] * len(LEVELS) + np.arange(len(LEVELS))
    next_state = np.column_stack([stays, np.full(len(plan), CUSTOMERS)])[:, None]
    reward = (fee * [1, 1, 0.7] - [0, 0.5, 0])[..., None]
    tables = np.broadcast_arrays(probability, next_state, reward)
    return TabularDynamics(*(torch.from_numpy(table.copy())[None] for table in tables))
