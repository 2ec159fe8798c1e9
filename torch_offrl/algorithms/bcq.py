"""Discrete batch-constrained Q-learning (Fujimoto et al., 2019; arXiv 1910.01708)."""

import torch
from torch import Tensor, nn

from torch_offrl.algorithms.baseline import Baseline
from torch_offrl.algorithms.network_algorithm import Builder, best, cross_entropy
from torch_offrl.algorithms.rules import Preference, Rule, Table
from torch_offrl.algorithms.table_iteration import TableIteration
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch, at_action
from torch_offrl.settings import Probability

LOGIT_DECAY = 0.01  # keeps the classifier from growing too sure


def supported(q: Tensor, behavior: Tensor, threshold: float) -> Tensor:
    """`q` [..., A], or minus infinity where mu(a|s) / max mu(.|s) is below the threshold."""
    return q.masked_fill(behavior < threshold * behavior.amax(-1, keepdim=True), -torch.inf)


class BCQ(Baseline):
    """Maximizes only over the actions that the logger takes often enough.

    Attributes:
        threshold: 0 gives Q-learning, and 1 gives cloning.
    """

    name = "bcq"
    threshold: Probability = 0.3

    def learn_table(self, data: Dataset) -> Rule:
        iteration = TableIteration(
            data, lambda q, _, logger: data.problem.greedy(supported(q, logger, self.threshold))
        )
        q, _ = iteration.solve()
        return Table(supported(q, iteration.logger, self.threshold), q)

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return {"q": build.values(), "logger": build.logits()}

    def next_values(self, networks: Networks, target: Networks, batch: Batch) -> Tensor:
        """Double Q-learning over the supported actions."""
        action = best(self.preference(networks, batch.next_state).score, batch.next_available)
        return at_action(target.q(batch.next_state), action)

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        logits: Tensor = networks.logger(batch.state)
        imitation = cross_entropy(logits, batch) + LOGIT_DECAY * logits.square().mean(-1)
        return super().loss(networks, target, batch, y) + imitation

    def preference(self, networks: Networks, states: Tensor) -> Preference:
        q, logger = networks.q(states), networks.logger(states).softmax(-1)
        return Preference(supported(q, logger, self.threshold), q)
