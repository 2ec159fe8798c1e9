"""The members of a network's ensemble: Q-networks with random priors and perturbed targets.

For a linear model, such members are draws from the posterior.
"""

import numpy as np
import torch
from torch import Tensor, nn

from torch_offrl.algorithms.logger import LoggerEvaluation
from torch_offrl.algorithms.trainer import Networks, Trainer, Training
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.models.base import Members
from torch_offrl.models.network import Network
from torch_offrl.models.network_width import Features, FeatureWidth
from torch_offrl.models.policies import Categorical, Mixture, policy_of, unusual
from torch_offrl.models.scaling import Scaling
from torch_offrl.problem import policy_average
from torch_offrl.randomness import Floats, stream

# The prior's deviation in the networks' units, and that of what it adds to all rare actions.
PRIOR, RARE_PRIOR = 0.1, 0.3
SHARE_OF_BATCH, SHARE_OF_RATE = 0.5, 0.25
AVERAGED_ROWS = 20_000  # about as many as the last gradient steps can average over


class MemberNetworks(nn.Module):
    """[D, M, N, A] the pilot, plus a trained network, plus a random one that only data can cancel.

    Both have a term for what the rare actions of a state have in common.
    """

    def __init__(
        self, features: Features, replay: Replay, scaling: Scaling, keys: Training, count: int
    ) -> None:
        super().__init__()
        self.pilot, self.logger, self.trunks = features.pilot, features.logger, count
        parts = replay, scaling.encoder, keys
        self.trained = Network(*parts, are_values=True, stack=count, has_slope=True)
        self.prior = Network(*parts, are_values=False, stack=count, sharing="trunk", has_slope=True)
        if self.pilot.action_dim:  # one basis serves all, and working it out is most of their cost
            self.trained.basis = self.prior.basis = self.pilot.basis
        last = self.prior.requires_grad_(False).weight(-1)
        shape = last.shape[1], sum(self.prior.parts)
        normals = Members(count, PRIOR, 0).normals(replay.seeds, shape, last.device)
        normals[..., 1] *= RARE_PRIOR / PRIOR
        gain = (2 / last.shape[1]) ** 0.5  # the hidden layer's mean square is about 1 / 2
        last.copy_(gain * normals.transpose(1, 2).flatten(2))

    def forward(self, inputs: Tensor, actions: Tensor | None = None) -> Tensor:
        logger = policy_of(self.logger, self.logger.forward(inputs))
        return self._values(inputs, logger, actions)

    def _values(
        self, inputs: Tensor, logger: Categorical | Mixture, actions: Tensor | None
    ) -> Tensor:
        trait = unusual(logger.log_odds(actions))
        trained, prior = (own.forward(inputs, trait, actions) for own in (self.trained, self.prior))
        return self.pilot.forward(inputs, actions=actions) + (trained + prior)

    def paired(self, inputs: Tensor, actions: Tensor | None = None) -> Tensor:
        """[D, N, 2 M, A] the members, and each again with its error in the advantages reversed.

        The errors in the logger's value and in the advantages are independent, so these are equally
        likely. Among a few members they would correlate by chance, and hide which action is surest.
        """
        logger = policy_of(self.logger, self.logger.forward(inputs))
        typical, chances = logger.typical(inputs.new_ones((), dtype=torch.bool))
        if actions is None or typical is None:
            q = at_typical = self._values(inputs, logger, None)
        else:
            both = self._values(inputs, logger, torch.cat([actions, typical], 3))
            q, at_typical = torch.split(both, [actions.shape[3], typical.shape[3]], 3)
        value = policy_average(chances, at_typical)
        error = (value - value.mean(1, keepdim=True))[..., None]
        return torch.cat([q, 2 * (q.mean(1, keepdim=True) + error) - q], 1).transpose(1, 2)


class PerturbedEvaluation(LoggerEvaluation):
    """Each member's rewards get noise of its own, which is drawn once."""

    def __init__(
        self,
        q: MemberNetworks,
        members: Members,
        width: FeatureWidth,
        replay: Replay,
        scaling: Scaling,
        apart: bool,
    ) -> None:
        super().__init__(q, q.logger, scaling)
        self.members, self.width, self.apart = members, width, apart
        self.normals = replay.by_row(lambda rows, seed: _normals(rows, replay, seed, members.count))

    def targets(self, target: Networks, batch: Batch, length: int) -> Tensor:
        noise = self.normals.take_along_dim(batch.row[..., None], 1).mT.float()
        if self.members.is_noise_given:
            noise *= self.members.noise / self.scaling.unit(noise)
        else:
            noise *= self.width.deviation(batch)[:, None]
        next_q = target.q if self.apart else self.width.features.pilot
        return self.backed_up(next_q, batch, length, batch.reward[:, None] + noise)


def fit_members(
    members: Members,
    width: FeatureWidth,
    replay: Replay,
    scaling: Scaling,
    keys: Training,
    apart: bool,
) -> MemberNetworks:
    """If they are `apart`, each backs up its own values, and otherwise the pilot's."""
    # Shrinkage and slow advantages would make the members agree for no reason in the data.
    free = {"weight_decay": 0.0, "sparsity": 0.0, "advantage_scale": 1.0}
    rate, length = SHARE_OF_RATE * keys.learning_rate, keys.multi_step if apart else 1
    keys = keys.cheaper(replay.problem, 1, SHARE_OF_BATCH).model_copy(
        update=free | {"learning_rate": rate, "multi_step": length}
    )
    q = MemberNetworks(width.features, replay, scaling, keys, members.count)
    evaluation = PerturbedEvaluation(q, members, width, replay, scaling, apart)
    Trainer(evaluation, replay.of(replay.logs, "fitting members"), scaling, keys).run()
    return q


def _normals(rows: Episodes, replay: Replay, seed: int, count: int) -> Floats:
    """[rows, M] with mean 0 and deviation 1 / sqrt(n) over members, for a row that stands for n.

    A row stands for all of its pair's, and in a long log for those that training skips.
    """
    problem = replay.problem
    cells = rows.step * problem.available.numel() * (not replay.pooled) + rows.pair
    pair = np.unique(cells, return_inverse=True)[1]
    normals = stream("noise", seed).standard_normal((pair.max() + 1, count))
    normals = (normals - normals.mean(1, keepdims=True)) / normals.std(1, ddof=1, keepdims=True)
    stands_for = np.bincount(pair, rows.samples).clip(min=rows.samples.sum() / AVERAGED_ROWS)
    scaled: Floats = (normals / np.sqrt(stands_for)[:, None])[pair]
    return scaled
