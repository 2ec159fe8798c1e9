"""The elliptical width of a network, sqrt(phi' Lambda^-1 phi), on features that are frozen.

The features are phi = sigma psi, where sigma is the deviation of a target. Each row is weighted by
1 / sigma^2, so Lambda = sum psi psi' + ridge I, and the width is a regression's standard error.
"""

import torch
from torch import Tensor, nn

from torch_offrl.data.minibatches import Batch
from torch_offrl.models.actions import alone
from torch_offrl.models.covariance import Covariance, second_moment
from torch_offrl.models.network import Network
from torch_offrl.models.policies import Mixture

PILOT_NORM = 0.5  # beside the logger's policy, whose norm is at most 1
NOISE_RIDGE, ERROR_RIDGE = PILOT_NORM**2, PILOT_NORM**2 / 100
STATE_DIRECTIONS = 16  # that a continuous action's features are crossed with
LEAST_VARIANCE = 1e-3  # of a target, as a share of all that there can be


class Features(nn.Module):
    """psi joins the last hidden layer of a `pilot` Q-network and the `logger`'s policy.

    The first says which states are alike in value, and the second where the logger changes action.
    """

    def __init__(self, pilot: Network, logger: Network) -> None:
        super().__init__()
        self.pilot, self.logger = pilot, logger

    def forward(self, inputs: Tensor) -> Tensor:
        """[D, N, 1, d], or [D, N, A, d] where each action has an input of its own."""
        hidden = PILOT_NORM * nn.functional.normalize(self.pilot.hidden(inputs), dim=-1)
        mu = self._policy(inputs)
        if not self.pilot.by_pair:
            return torch.cat([hidden, mu], -1).double()[:, :, None]
        # A hidden layer forgets the directions that the log seldom takes, and those matter most.
        given = inputs / inputs.shape[-1] ** 0.5
        return torch.cat(
            [hidden.view(*mu.shape, hidden.shape[-1]), mu[..., None], given], -1
        ).double()

    def _policy(self, inputs: Tensor) -> Tensor:
        """[D, N, ...] the mean of the logged action's features, which are one-hot if discrete."""
        outputs = self.logger.forward(inputs)
        if not self.logger.action_dim:
            return outputs.softmax(-1)
        centers, weights = Mixture(outputs, self.logger.action_dim).components()
        return (weights.mT[:, :, :, None] * self.pilot.basis.forward(centers)).sum(2)[:, 0].mT

    def logged(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """psi [D, N, d] at the logged actions, and [D, outputs, N] the output that each trains."""
        psi, outputs = self.forward(batch.state), 1 if self.pilot.by_pair else self.pilot.actions
        action = torch.zeros_like(batch.step) if self.pilot.action_dim else batch.action
        psi = psi.take_along_dim(action[..., None, None] % psi.shape[2], 2)[:, :, 0]
        return psi, nn.functional.one_hot(action % outputs, outputs).mT


class TargetNoise(nn.Module):
    """sigma [D, N] at psi [D, N, d]: the root of a local average of the log's squared residuals.

    A row counts by the square of its influence on a regression at psi, which makes sigma^2 the
    ratio of the sandwich variance to the plain one. All actions share it. Otherwise the penalty
    would fall on whichever action heads for the rewards, since values vary most there.
    """

    whitening: Tensor
    scatter: Tensor

    def __init__(self, psi: Tensor, squares: Tensor, weight: Tensor) -> None:
        super().__init__()
        whitening = Covariance(second_moment(psi, weight), NOISE_RIDGE).whitening
        # Where no row is near, the ridge stands for rows with the mean square.
        ridge = NOISE_RIDGE * squares.mean(-1)[:, None, None] * whitening @ whitening.mT
        self.register_buffer("whitening", whitening)
        self.register_buffer("scatter", second_moment(psi @ whitening.mT, weight * squares) + ridge)

    def forward(self, psi: Tensor) -> Tensor:
        direction = nn.functional.normalize(psi @ self.whitening.mT, dim=-1)
        return ((direction @ self.scatter * direction).sum(-1) + LEAST_VARIANCE).sqrt()


class FeatureWidth(nn.Module):
    """[D, N, A] from inputs, in the networks' units. Each output of a network has its own Lambda.

    Args:
        batch: Rows of the log, each of which stands for `weight` [D, 1] of them.
        squares: [D, N] their squared residuals.
    """

    def __init__(
        self, features: Features, batch: Batch, squares: Tensor, weight: Tensor, ridge: float
    ) -> None:
        super().__init__()
        psi, trains = features.logged(batch)
        self.features, self.noise = features, TargetNoise(psi, squares, weight)
        self.covariance = Covariance(self._gram(psi, trains, batch, weight), max(ridge, 1e-9))

    def _gram(self, psi: Tensor, trains: Tensor, batch: Batch, weight: Tensor) -> Tensor:
        return _grams(psi, trains * weight[:, None])

    def _plain(self, psi: Tensor, actions: Tensor | None) -> Tensor:
        return _by_action(self.covariance.width(psi.flatten(1, 2)[:, None]), psi)

    def forward(self, inputs: Tensor, actions: Tensor | None = None) -> Tensor:
        psi = self.features.forward(inputs)
        plain = self._plain(psi, actions)
        # Exact rewards say nothing of an untried action, so sigma^2 gains about 1 / (n + ridge).
        sigma = self.noise.forward(psi.flatten(1, 2)).view(psi.shape[:3]).hypot(plain)
        return (sigma * plain).float()

    def deviation(self, batch: Batch) -> Tensor:
        """[D, N] sigma at the logged pairs."""
        return self.noise.forward(self.features.logged(batch)[0]).float()


class ActionWidth(FeatureWidth):
    """For continuous `actions` [D, 1, N, A, m]: each product of psi(s) and e(a) is a feature.

    With a one-hot e, that is one Lambda for each action. Only psi's main directions are kept.
    """

    directions: Tensor
    inverse: Tensor

    def __init__(
        self, features: Features, batch: Batch, squares: Tensor, weight: Tensor, ridge: float
    ) -> None:
        super().__init__(features, batch, squares, weight, ridge)
        whitening, dims = self.covariance.whitening, self.directions.shape[-1]
        waves = whitening.shape[-1] // dims
        inverse = (whitening.mT @ whitening).view(-1, dims, waves, dims, waves)
        self.register_buffer("inverse", inverse.transpose(2, 3).flatten(3).flatten(1, 2).float())
        del self.covariance

    def _gram(self, psi: Tensor, trains: Tensor, batch: Batch, weight: Tensor) -> Tensor:
        main = torch.linalg.eigh((psi.mT @ psi).nan_to_num(0, 0, 0))[1][..., -STATE_DIRECTIONS:]
        self.register_buffer("directions", main)
        waves = self.features.pilot.basis(alone(batch.action))[:, 0, 0].mT
        return second_moment(((psi @ main)[..., None] * waves[:, :, None]).flatten(2), weight)

    def _plain(self, psi: Tensor, actions: Tensor | None) -> Tensor:
        waves = self.features.pilot.basis(actions)[:, 0].movedim(-1, 1)  # [D, N, A, b]
        state, size = (psi[:, :, 0] @ self.directions).float(), waves.shape[-1]
        # Summing over the state's directions first leaves a small matrix for each state.
        matrices = (state[..., None] * state[:, :, None]).flatten(2) @ self.inverse
        squared: Tensor = (waves @ torch.unflatten(matrices, 2, (size, size)) * waves).sum(-1)
        return squared.clamp(min=1e-30).sqrt()


def smoothed(
    features: Features, batch: Batch, residuals: Tensor, weight: Tensor, inputs: Tensor
) -> Tensor:
    """[D, K, N, A] at `inputs`, the regression on psi of the `residuals` [D, K, rows] of a batch.

    The targets' noise averages out, which leaves an estimate of the Bellman error.
    """
    (logged, trains), psi = features.logged(batch), features.forward(inputs)
    weights = trains * weight[:, None]
    moments = (weights[:, :, None] * residuals[:, None]).flatten(1, 2) @ logged
    covariance = Covariance(_grams(logged, weights), ERROR_RIDGE)
    slopes = covariance.solve(torch.unflatten(moments, 1, (weights.shape[1], -1)))
    return _by_action(slopes.transpose(1, 2) @ psi.flatten(1, 2).mT[:, None], psi)


def _grams(psi: Tensor, weights: Tensor) -> Tensor:
    """[D, outputs, d, d] for `weights` [D, outputs, N], most of which are 0."""
    used = ((own, own.any(0)) for own in weights.unbind(1))
    return torch.stack([second_moment(psi[:, rows], own[:, rows]) for own, rows in used], 1)


def _by_action(found: Tensor, psi: Tensor) -> Tensor:
    """[..., N, A] from [..., outputs, N or N * A]."""
    return found.mT.reshape(*found.shape[:-2], psi.shape[1], found.shape[-2] * psi.shape[2])
