"""The maximizer of fitted value iteration, where actions are continuous.

Q - Gamma has a peak near each thing that the logger does, and a gradient finds only the nearest.
So the actor proposes an action near each, and the policy is greedy among its proposals.
"""

import torch
from torch import Tensor, nn

from torch_offrl.data.minibatches import Replay
from torch_offrl.models.network import Architecture, Network, Sharing
from torch_offrl.models.policies import MODES, Mixture
from torch_offrl.models.scaling import Encoder

STEP = 0.15  # of a typical proposal uphill, at each backup
OVERSHOOT = 1.2  # a proposal aims past a bound, so that it reaches it in spite of its misfit


class Actor(nn.Module):
    """For each of K policies, it learns how far to move from each center of the logger's policy."""

    def __init__(
        self, replay: Replay, encoder: Encoder, keys: Architecture, stack: int, sharing: Sharing
    ) -> None:
        super().__init__()
        outputs = (keys.modes or MODES) * replay.problem.action_dim
        self.moves = Network(replay, encoder, keys, False, stack, sharing, outputs=outputs)

    def forward(self, inputs: Tensor, logger: Mixture) -> Tensor:
        """[G, K, N, 1 + J, m] the logger's usual action, and the proposals."""
        proposals = self.unclipped(inputs, logger).clamp(-1, 1)
        usual = logger.usual.mT[:, None, None].expand_as(proposals[:, :, :1])
        return torch.cat([usual, proposals], 2).movedim(-1, 2)

    def unclipped(self, inputs: Tensor, logger: Mixture) -> Tensor:
        """[G, K, J, m, N]"""
        moves = self.moves.forward(inputs).mT
        return logger.centers[:, None] + torch.unflatten(moves, 2, logger.centers.shape[1:3])


def uphill(actions: Tensor, worth: Tensor) -> Tensor:
    """[G, K, J, m, N] the proposals among `actions`, after a step up their `worth` [G, K, N, A].

    Each policy's steps have the same typical length, whatever its beta and the size of its values.
    """
    (gradient,) = torch.autograd.grad(worth.sum(), actions)
    proposals, slopes = (x.detach().movedim(2, -1)[:, :, 1:] for x in (actions, gradient))
    slopes = slopes.nan_to_num(0, 0, 0)
    typical = slopes.abs().mean((2, 3, 4), keepdim=True) + 1e-12
    return (proposals + STEP * (slopes / typical).clamp(-3, 3)).clamp(-OVERSHOOT, OVERSHOOT)
