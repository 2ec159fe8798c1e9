"""ReBRAC (Tarasov, Kurenkov, Nikulin and Kolesnikov, 2023; arXiv 2305.09836)."""

from torch import Tensor, nn

from torch_offrl.algorithms.network_algorithm import Builder
from torch_offrl.algorithms.td3_bc import TwinCritics, relative
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.minibatches import Batch
from torch_offrl.models.network import Hidden
from torch_offrl.settings import NonNegative


class ReBRAC(TwinCritics):
    """TD3+BC with three layers, whose targets also pay for leaving the logged next action.

    Attributes:
        actor_weight: Of the actor's squared distance from the logged action, beside Q / mean |Q|.
        critic_weight: Of that distance in a target, in deviations of the logged rewards.
    """

    name = "rebrac"
    hidden: Hidden = (64, 64, 64)
    actor_weight: NonNegative = 0.01
    critic_weight: NonNegative = 0.01

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return super().networks(build) | {"zero": build.zero(), "unit": build.reward_unit()}

    def next_values(self, networks: Networks, target: Networks, batch: Batch) -> Tensor:
        distance = (self.next_action(target, batch) - batch.next_action).square().sum(-1)
        penalty: Tensor = self.critic_weight * networks.unit() * distance
        return super().next_values(networks, target, batch) - penalty

    def actor_loss(self, value: Tensor, distances: Tensor) -> Tensor:
        return self.actor_weight * distances.sum(-1) - relative(value.amin(1))
