"""One-step RL (Brandfonbrener, Whitney, Ranganath and Bruna, 2021)."""

import torch
from torch import Tensor, nn

from torch_offrl.algorithms.baseline import Baseline
from torch_offrl.algorithms.bcq import supported
from torch_offrl.algorithms.network_algorithm import Builder, cross_entropy
from torch_offrl.algorithms.rules import Preference, Rule, Table
from torch_offrl.algorithms.table_iteration import TableIteration, logged_policy
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch
from torch_offrl.settings import Probability


class OneStep(Baseline):
    """Evaluates the logger, and then takes the best action of those that it takes often enough.

    Its Q is the logger's, and so understates the policy's own value. `threshold` is as in `bcq`.
    """

    name = "one_step"
    threshold: Probability = 0.3

    def learn_table(self, data: Dataset) -> Rule:
        iteration = TableIteration(data, lambda q, n, _: logged_policy(n, data.problem.available))
        q, _ = iteration.solve()
        return Table(supported(q, iteration.logger, self.threshold), q)

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return {"q": build.values(), "logger": build.logits()}

    def next_policy(self, target: Networks, batch: Batch) -> tuple[Tensor, Tensor]:
        """The cloned logger, which makes the targets those of expected SARSA."""
        logits = target.logger(batch.next_state).masked_fill(~batch.next_available, -torch.inf)
        return logits.softmax(-1), target.q(batch.next_state)

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        imitation = cross_entropy(networks.logger(batch.state), batch)
        return super().loss(networks, target, batch, y) + imitation

    def preference(self, networks: Networks, states: Tensor) -> Preference:
        q, logger = networks.q(states), networks.logger(states).softmax(-1)
        return Preference(supported(q, logger, self.threshold), q)
