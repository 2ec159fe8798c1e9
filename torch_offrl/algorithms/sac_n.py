"""SAC-N (An, Moon, Kim and Song, 2021; arXiv 2110.01548)."""

import math

import torch
from torch import Tensor, nn

from torch_offrl.algorithms.network_algorithm import ActorCritic, Builder
from torch_offrl.algorithms.rules import Preference
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.minibatches import Batch
from torch_offrl.settings import Count

LOG_DEVIATIONS = (-5, 2)


class SACN(ActorCritic):
    """Soft actor-critic on the least of several `critics`, which disagree off the data.

    The temperature is learned, so that the actor's entropy comes to -1 for each coordinate.
    """

    name = "sac_n"
    critics: Count = 10

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        actor = build.outputs(2 * build.data.problem.action_dim)
        return {"q": build.values(self.critics), "actor": actor, "log_alpha": build.number()}

    def next_values(self, networks: Networks, target: Networks, batch: Batch) -> Tensor:
        action, log_chance = squashed(networks.actor(batch.next_state), batch.noise)
        values: Tensor = target.q(batch.next_state)(action).amin(1)
        alpha: Tensor = networks.log_alpha().exp()
        return values - alpha * log_chance

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        q, log_alpha = networks.q(batch.state), networks.log_alpha()
        action, log_chance = squashed(networks.actor(batch.state), batch.noise)
        critic_loss = (batch.taken(q) - y[:, None]).square().sum(1)
        actor_loss: Tensor = log_alpha.detach().exp() * log_chance - q.detach()(action).amin(1)
        alpha_loss: Tensor = -log_alpha * (log_chance.detach() - action.shape[-1])
        return critic_loss + actor_loss + alpha_loss

    def preference(self, networks: Networks, states: Tensor) -> Preference:
        action = networks.actor(states).chunk(2, -1)[0].tanh()
        return Preference.of_action(action, networks.q(states)(action).amin(1))


def squashed(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The tanh [D, N, m] of a Gaussian's draw, and its log density [D, N].

    Args:
        outputs: [D, N, 2 m] the means, and the logarithms of the deviations.
    """
    mean, log_deviation = torch.chunk(outputs, 2, -1)
    log_deviation = log_deviation.clamp(*LOG_DEVIATIONS)
    draw = mean + log_deviation.exp() * noise
    log_slope = 2 * (math.log(2) - draw - nn.functional.softplus(-2 * draw))  # log(1 - tanh^2)
    gaussian = -noise.square() / 2 - log_deviation - math.log(2 * math.pi) / 2
    return draw.tanh(), (gaussian - log_slope).sum(-1)
