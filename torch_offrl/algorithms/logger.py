"""Networks for the logger's policy and its values. Both stay on the data, so neither runs away."""

from torch import Tensor, nn

from torch_offrl.algorithms.trainer import Networks, Objective, followed, multi_step
from torch_offrl.data.minibatches import Batch
from torch_offrl.models.actions import alone
from torch_offrl.models.network import Network
from torch_offrl.models.policies import policy_of
from torch_offrl.models.scaling import Scaling
from torch_offrl.problem import policy_average


class Imitation(Objective):
    """Trains the logger's policy mu."""

    def __init__(self, logger: Network) -> None:
        self.networks = Networks({"logger": logger})

    def loss(self, target: Networks, batch: Batch, targets: Tensor) -> Tensor:
        logger = self.networks.logger
        return policy_of(logger, logger.forward(batch.state)).loss(batch)


class LoggerEvaluation(Objective):
    """Trains a stack `q` [D, K, N, A] by expected SARSA under the cloned `logger`."""

    def __init__(self, q: nn.Module, logger: Network, scaling: Scaling) -> None:
        self.networks, self.logger, self.scaling = Networks({"q": q}), logger, scaling

    def targets(self, target: Networks, batch: Batch, length: int) -> Tensor:
        return self.backed_up(target.q, batch, length, batch.reward[:, None])

    def backed_up(self, q: nn.Module, batch: Batch, length: int, reward: Tensor) -> Tensor:
        """[D, K, N] `reward` [D, K or 1, N] plus the logger's value of the next state, by `q`."""
        logger = policy_of(self.logger, self.logger.forward(batch.next_state))
        actions, policy = logger.typical(batch.next_available)
        next_q = q(batch.next_state, actions=actions)
        low, high = (limit[:, None] for limit in self.scaling.possible(batch.step + 1))
        y = reward + batch.discount[:, None] * policy_average(policy, next_q).clamp(low, high)
        if actions is not None:
            next_q = q(batch.next_state, actions=alone(batch.next_action))
            policy = followed(policy, actions, batch.next_action)
        return multi_step(batch, length, y, next_q, policy)
