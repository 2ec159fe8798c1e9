"""Continuous actions as a network sees them: scaled to [-1, 1], and through a fixed basis.

Where a discrete problem considers all of its A actions, a continuous one considers A `actions`
[G, K or 1, N, A, m] in each state, which may differ among the K policies of a stack.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

FREQUENCY = 2.0  # of a typical wave, along the diagonal of the box
ACTIONS_AT_ONCE = 5  # so that their waves stay in the cache


def basis_size(dim: int) -> int:
    return 8 * (1 + dim)


class ActionBasis(nn.Module):
    """e(a), random waves with a norm of about 1. For discrete actions it would be one-hot.

    Args:
        rngs: One for each of the G logs and each of their `trunks`.
    """

    frequencies: Tensor
    phases: Tensor

    def __init__(self, dim: int, rngs: Sequence[np.random.Generator], trunks: int) -> None:
        super().__init__()
        pairs = basis_size(dim) // 2
        normals = torch.from_numpy(np.stack([r.standard_normal((pairs, dim)) for r in rngs]))
        waves = (FREQUENCY / dim**0.5 * normals).float().repeat(1, 2, 1)
        self.register_buffer("frequencies", waves.view(-1, trunks, 1, 2 * pairs, dim))
        # A sine and a cosine of each, so that no action has larger features than another.
        self.register_buffer("phases", math.pi / 2 * (torch.arange(2 * pairs) // pairs)[:, None])

    def forward(self, actions: Tensor) -> Tensor:
        """[G, K, A, size, N]"""
        # In place, since this is the largest tensor of a backup.
        waves = (self.frequencies @ actions.movedim(2, -1)).add_(self.phases).sin_()
        return waves.mul_(math.sqrt(2 / len(self.phases)))

    def weighed(self, weights: Tensor, actions: Tensor, origin: Tensor | None) -> Tensor:
        """[G, K, A, N] w' (e(a) - e(`origin`)), for `weights` [G, K, size, N]."""
        sums, zero = [], None if origin is None else self.forward(origin)
        for some in torch.split(actions, ACTIONS_AT_ONCE, 3):
            waves = self.forward(some) if zero is None else self.forward(some).sub_(zero)
            sums.append((weights[:, :, None] * waves).sum(3))
        return torch.cat(sums, 2)


def alone(action: Tensor) -> Tensor | None:
    """A batch's `action` [G, N, m] as the only one that is considered; None if it is discrete."""
    return action[:, None, :, None] if action.is_floating_point() else None


def closeness(actions: Tensor, other: Tensor, reach: float) -> Tensor:
    """[G, K, N, A] from 1 to 0, how far `actions` stand for an `other` [G, K or 1, N, 1, m]."""
    return ((actions - other).square().sum(-1) / (-2 * reach**2)).exp()
