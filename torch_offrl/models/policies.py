"""Stochastic policies in N states, from the outputs of a network. They are what cloning fits."""

import math
from functools import cached_property

import torch
from torch import Tensor, nn

from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.models.network import Architecture, Network
from torch_offrl.models.scaling import Encoder
from torch_offrl.tensors import picked

UNMASKED_SHARE = 0.05
MODES = 3
LEAST_DEVIATION, FIRST_DEVIATION = 0.03, 0.5
SMOOTHING = 0.2  # a critic cannot tell nearer actions apart, so each vouches for its neighbors
MEAN_SHIFTS = 2


def policy_network(
    replay: Replay, encoder: Encoder, architecture: Architecture, is_timed: bool = True
) -> Network:
    """Its outputs [G, N, ...] are logits, or the parameters of a `Mixture`."""
    dim = replay.problem.action_dim
    outputs = (architecture.modes or MODES) * (1 + 2 * dim) if dim else None
    return Network(replay, encoder, architecture, False, is_timed=is_timed, outputs=outputs)


def policy_of(network: Network, outputs: Tensor) -> "Categorical | Mixture":
    return Mixture(outputs, network.action_dim) if network.action_dim else Categorical(outputs)


class Categorical:
    """Over discrete actions, by `logits` [G, N, A]."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits

    def loss(self, batch: Batch) -> Tensor:
        """[G, N] -log mu(a | s) at the logged actions."""
        # A rule is not told what is available, so what is not must also come to look rare.
        total = self.logits.where(batch.available, -torch.inf).logsumexp(-1)
        return total.lerp(self.logits.logsumexp(-1), UNMASKED_SHARE) - batch.taken(self.logits)

    def log_odds(self, actions: Tensor | None) -> Tensor:
        """[G, 1, N, A] log(mu / max mu)."""
        return (self.logits - self.logits.amax(-1, keepdim=True))[:, None]

    def typical(self, available: Tensor) -> tuple[Tensor | None, Tensor]:
        """The actions that an expectation is taken over, and their chances [G, 1, N, A]."""
        return None, self.logits.masked_fill(~available, -torch.inf).softmax(-1)[:, None]


class Mixture:
    """Over continuous actions: J Gaussians, each clipped to [-1, 1], and the uniform distribution.

    One Gaussian would put the usual action between those of two loggers, where neither goes.
    Without the uniform part, exploration would widen the Gaussians and pull them to the middle.

    Attributes:
        centers: [G, J, m, N] the clipped means.
    """

    def __init__(self, outputs: Tensor, dim: int) -> None:
        parts = torch.unflatten(outputs.mT, 1, (-1, 1 + 2 * dim))
        logits, means, scales = torch.split(parts, [1, dim, dim], 2)
        modes = parts.shape[1]
        # Outputs start at 0, and equal components would stay equal.
        apart = (torch.arange(modes, device=parts.device) - (modes - 1) / 2) / modes
        self._means = means + apart[:, None, None]
        log_weights = nn.functional.pad(logits[:, :, 0], (0, 0, 0, 1)).log_softmax(1)
        self._log_weights, self._log_uniform = log_weights[:, :-1], log_weights[:, -1]
        self._dim = dim
        self._deviations = LEAST_DEVIATION + 2 * FIRST_DEVIATION * scales.sigmoid()
        self.centers = self._means.clamp(-1, 1)

    def loss(self, batch: Batch) -> Tensor:
        """[G, N] an action at a bound has the chance of all that was clipped to it."""
        action = batch.action.mT[:, None]
        z = (action - self._means) / self._deviations
        inside = -z.square() / 2 - self._deviations.log() - math.log(2 * math.pi) / 2
        beyond = torch.special.log_ndtr(-z * action.sign())
        is_inside = action.abs() < 1 - 1e-6
        gaussians = (self._log_weights + inside.where(is_inside, beyond).sum(2)).logsumexp(1)
        either = gaussians.logaddexp(self._log_uniform - self._dim * math.log(2))
        return -either.where(is_inside[:, 0].all(1), gaussians)

    def log_odds(self, actions: Tensor | None) -> Tensor:
        """[G, K, N, A] log(mu / max mu) at `actions`, for mu smoothed."""
        assert actions is not None
        return (self._log_density(actions.movedim(2, -1)) - self._top).clamp(max=0).mT

    def typical(self, available: Tensor) -> tuple[Tensor | None, Tensor]:
        return self.components()

    def components(self) -> tuple[Tensor, Tensor]:
        """Actions [G, 1, N, J + 2, m] that stand for it, and their weights [G, 1, N, J + 2].

        They are the centers, and two with the mean and the variance of the uniform part.
        """
        ends = torch.full_like(self.centers[:, :1], 3**-0.5)
        half = self._log_uniform[:, None].exp() / 2
        actions = torch.cat([self.centers, -ends, ends], 1)
        weights = torch.cat([self._log_weights.exp(), half, half], 1)
        return actions.movedim(-1, 1)[:, None], weights.mT[:, None]

    @cached_property
    def usual(self) -> Tensor:
        """[G, N, m] the likeliest action: a few mean shifts uphill from the likeliest center."""
        densities = self._terms(self.centers[:, None]).logsumexp(3)[:, 0]
        place = picked(self.centers, densities.argmax(1)[:, None, None], 1)
        for _ in range(MEAN_SHIFTS):
            pulls = self._terms(place[:, None])[:, 0, 0].softmax(1)[:, :, None] * self._smoothed[0]
            shifted = (pulls * self.centers).sum(1, keepdim=True) / pulls.sum(1, keepdim=True)
            place = shifted.where(place.abs() < 1, place)  # what was clipped piles up on a bound
        return place[:, 0].mT

    @cached_property
    def _top(self) -> Tensor:
        return self._log_density(self.usual.mT[:, None, None])

    def _log_density(self, actions: Tensor) -> Tensor:
        """[G, K, A, N] times (2 pi)^(m / 2), as the `_terms` are."""
        flat = self._log_uniform + self._dim * math.log(math.pi / 2) / 2
        return self._terms(actions).logsumexp(3).logaddexp(flat[:, None, None])

    @cached_property
    def _smoothed(self) -> tuple[Tensor, Tensor]:
        """Each component's precisions [G, J, m, N], and the logarithm [G, J, N] of its peak."""
        precisions = 1 / (self._deviations.square() + SMOOTHING**2)
        return precisions, self._log_weights + precisions.log().sum(2) / 2

    def _terms(self, actions: Tensor) -> Tensor:
        """[G, K, A, J, N] the logarithm of each component's part, at `actions` [G, K, A, m, N]."""
        precisions, peaks, centers = (x[:, None, None] for x in (*self._smoothed, self.centers))
        return peaks - ((actions[:, :, :, None] - centers).square() * precisions).sum(-2) / 2


def unusual(log_odds: Tensor) -> Tensor:
    """[..., A] 1 - mu / max mu, a trait that is 0 for the logger's usual action."""
    return 1 - log_odds.exp()
