"""Double DQN on a fixed log (van Hasselt, Guez and Silver, 2016; arXiv 1509.06461)."""

from torch import Tensor

from torch_offrl.algorithms.baseline import Baseline
from torch_offrl.algorithms.network_algorithm import best
from torch_offrl.algorithms.rules import Rule, Table
from torch_offrl.algorithms.table_iteration import TableIteration
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch, at_action


class DQN(Baseline):
    """The naive baseline. Its table is the counted model.

    The trained network picks the next action, and the target network values it. With
    `target_rate=1` the two are the same at each backup, as in `learner=neural penalty=none`.
    """

    name = "dqn"

    def learn_table(self, data: Dataset) -> Rule:
        q, _ = TableIteration(data).solve()
        return Table(q, q)

    def next_values(self, networks: Networks, target: Networks, batch: Batch) -> Tensor:
        return at_action(
            target.q(batch.next_state), best(networks.q(batch.next_state), batch.next_available)
        )
