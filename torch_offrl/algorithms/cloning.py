"""Behavior cloning: do what the log did, whatever it earned."""

from torch import Tensor, nn

from torch_offrl.algorithms.baseline import Baseline
from torch_offrl.algorithms.network_algorithm import Builder, cross_entropy
from torch_offrl.algorithms.rules import Preference, Rule, Table
from torch_offrl.algorithms.table_iteration import logger_table
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch
from torch_offrl.models.policies import Mixture
from torch_offrl.problem import Problem


class Cloning(Baseline):
    """Takes each state's most likely logged action.

    Attributes:
        stochastic: Take each action as often as the log did instead. Actions must be discrete.
    """

    name = "cloning"
    stochastic: bool = False

    def takes(self, problem: Problem) -> bool:
        return not problem.is_continuous or (self.uses_networks(problem) and not self.stochastic)

    def learn_table(self, data: Dataset) -> Rule:
        score = logger_table(data) * data.problem.reward_scale  # the unit in which ties are judged
        return Table(score, is_greedy=not self.stochastic)

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return {"logger": build.logits()}

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        return cross_entropy(networks.logger(batch.state), batch)

    def preference(self, networks: Networks, states: Tensor) -> Preference:
        policy = networks.logger(states)
        if isinstance(policy, Mixture):
            return Preference.of_action(policy.usual)
        return Preference(policy.double().softmax(-1), is_greedy=not self.stochastic)
