"""Implicit Q-learning (Kostrikov, Nair and Levine, 2021; arXiv 2110.06169)."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from torch_offrl.algorithms.baseline import Baseline
from torch_offrl.algorithms.fits import Fit
from torch_offrl.algorithms.network_algorithm import Builder, cross_entropy
from torch_offrl.algorithms.rules import Preference, Rule, Table
from torch_offrl.algorithms.table_iteration import TableIteration, logged_policy
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch
from torch_offrl.penalties.base import Penalty
from torch_offrl.problem import Problem, evenly, policy_average
from torch_offrl.settings import Count, NonNegative, Positive, Probability

MAX_LOG_WEIGHT = math.log(100)
SLOW_TARGETS = 0.02


class IQL(Baseline):
    """V is an upper `expectile` of Q at the logged actions, so no other action is ever valued.

    The policy is the likeliest action when rows are cloned with weights exp(`sharpness` (Q - V)),
    where Q - V is in deviations of the logged rewards.
    """

    name = "iql"
    expectile: Annotated[Positive, Field(lt=1)] = 0.7
    sharpness: NonNegative = 3.0
    # V is a network that follows Q at a distance. A multi-step target would add up that lag along
    # the episode, and a target that is kept for many steps would add to it.
    multi_step: Count = 1
    steps_per_backup: Count = 2
    target_rate: Probability | None = None  # type: ignore[assignment]

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        if self.target_rate is not None:
            return super().begin_fit(data, penalty, target)
        # The weights would follow a continuous critic's jitter, which a slow copy averages out.
        usual = SLOW_TARGETS if data.problem.is_continuous else 1.0
        return self.model_copy(update={"target_rate": usual}).begin_fit(data, penalty, target)

    def takes(self, problem: Problem) -> bool:
        return not problem.is_continuous or self.uses_networks(problem)

    def learn_table(self, data: Dataset) -> Rule:
        available, unit = data.problem.available, data.reward_moments()[1].view(-1, 1, 1, 1)
        iteration = TableIteration(
            data, lambda q, counts, _: self.expectile_weights(q, logged_policy(counts, available))
        )
        q, weights = iteration.solve()
        advantage = (q - policy_average(weights, q)[..., None]) / unit
        log_weight = (self.sharpness * advantage).clamp(max=MAX_LOG_WEIGHT)
        return Table(unit * (iteration.logger.log() + log_weight), q)

    def expectile_weights(self, q: Tensor, shares: Tensor) -> Tensor:
        """[..., A] the weights whose mean of `q` is its expectile under `shares`."""
        weights = shares
        for _ in range(q.shape[-1]):  # each round moves at least one action to its side
            before, is_above = weights, q > policy_average(weights, q)[..., None]
            weights = evenly(
                (shares * self.expectile).where(is_above, shares * (1 - self.expectile))
            )
            if torch.equal(weights, before):
                break
        return weights

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        critics = {"q": build.values(2), "v": build.state_values()}
        actor = build.actor() if build.data.problem.is_continuous else build.logits()
        return critics | {"actor": actor, "unit": build.reward_unit()}

    def next_values(self, networks: Networks, target: Networks, batch: Batch) -> Tensor:
        values: Tensor = networks.v(batch.next_state)
        return values

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        critic_loss = (batch.taken(networks.q(batch.state)) - y[:, None]).square().sum(1)
        advantage: Tensor = batch.taken(target.q(batch.state)).amin(1) - networks.v(batch.state)
        value_loss = (self.expectile - (advantage < 0).float()).abs() * advantage.square()
        log_weight: Tensor = self.sharpness * advantage.detach() / networks.unit()
        weight = log_weight.clamp(max=MAX_LOG_WEIGHT).exp()
        policy: Tensor = networks.actor(batch.state)
        if batch.action.is_floating_point():  # a Gaussian, whose deviation all states share
            return critic_loss + value_loss + weight * (policy - batch.action).square().sum(-1)
        return critic_loss + value_loss + weight * cross_entropy(policy, batch)

    def preference(self, networks: Networks, states: Tensor) -> Preference:
        policy, q = networks.actor(states), networks.q(states)
        if callable(q):
            return Preference.of_action(policy, q(policy).amin(1))
        return Preference(policy, q.amin(1))
