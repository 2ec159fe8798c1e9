"""TD3+BC (Fujimoto and Gu, 2021; arXiv 2106.06860)."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from torch_offrl.algorithms.network_algorithm import ActorCritic, Builder
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.minibatches import Batch
from torch_offrl.settings import Count, NonNegative


class TwinCritics(ActorCritic, ABC):
    """TD3, with the actor's loss left open.

    Attributes:
        noise, noise_clip: Of the noise on the next action in a target, where actions span 2.
    """

    noise: NonNegative = 0.2
    noise_clip: NonNegative = 0.5

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return {"q": build.values(2), "actor": build.actor()}

    def next_action(self, target: Networks, batch: Batch) -> Tensor:
        noise = (self.noise * batch.noise).clamp(-self.noise_clip, self.noise_clip)
        action: Tensor = (target.actor(batch.next_state) + noise).clamp(-1, 1)
        return action

    def next_values(self, networks: Networks, target: Networks, batch: Batch) -> Tensor:
        values: Tensor = target.q(batch.next_state)(self.next_action(target, batch)).amin(1)
        return values

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        q, action = networks.q(batch.state), networks.actor(batch.state)
        critic_loss = (batch.taken(q) - y[:, None]).square().sum(1)
        value = q.detach()(action)
        if "zero" in networks:
            value = value - networks.zero(batch.step)[:, None]
        return critic_loss + self.actor_loss(value, (action - batch.action).square())

    @abstractmethod
    def actor_loss(self, value: Tensor, distances: Tensor) -> Tensor:
        """[D, N] from each critic's `value` [D, 2, N] and the squared `distances` [D, N, m]."""


class TD3BC(TwinCritics):
    """The actor ascends `alpha` Q / mean |Q|, less its squared distance from the logged action.

    Where no episode ends early, rewards are centered, or their mean alone would set the weight.
    """

    name = "td3_bc"
    alpha: NonNegative = 2.5
    multi_step: Count = 3  # longer runs add up the critics' errors, which the actor then follows

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        uncentered = {"zero": build.zero()} if build.data.problem.can_terminate else {}
        return super().networks(build) | uncentered

    def actor_loss(self, value: Tensor, distances: Tensor) -> Tensor:
        return distances.mean(-1) - self.alpha * relative(value[:, 0])


def relative(value: Tensor) -> Tensor:
    """[D, N] `value` over its mean size, which takes no part in the gradient."""
    return value / value.detach().abs().mean(-1, keepdim=True).clamp(min=1e-6)
