"""A log in which the rows that did better than usual count for more.

Cloning it improves on the logger without valuing any action that was not taken. Where good and poor
loggers took turns, it picks out the good ones.
"""

import numpy as np
import torch
from torch import Tensor

from torch_offrl.algorithms.trainer import Networks, Objective, Trainer, Training, multi_step
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.minibatches import Batch, Replay, has_next
from torch_offrl.models.network import Network
from torch_offrl.models.scaling import Scaling
from torch_offrl.randomness import Floats

TRACE = 0.98  # lambda
MOST_DEVIATIONS = 2.0  # an advantage counts as no larger, so that no few rows make up the log
SHARE_OF_STEPS = 0.5
ROWS_AT_ONCE = 2**14


class StateEvaluation(Objective):
    """Trains `v` [D, N, 1] to be the logger's value, by TD(lambda)."""

    def __init__(self, v: Network) -> None:
        self.networks = Networks({"q": v})

    def targets(self, target: Networks, batch: Batch, length: int) -> Tensor:
        later = target.q(batch.next_state)[:, None]
        y = batch.reward[:, None] + batch.discount[:, None] * later[..., 0]
        sole = batch._replace(next_action=torch.zeros_like(batch.step))  # V is a Q with one action
        return multi_step(sole, length, y, later, torch.full_like(later, TRACE))[:, 0]

    def prediction(self, batch: Batch) -> Tensor:
        return self.networks.q.forward(batch.state)[..., 0]


def favoring_better(replay: Replay, scaling: Scaling, keys: Training, sharpness: Tensor) -> Replay:
    """Each row's weight is exp(`sharpness` [D] times its advantage, in deviations of all)."""
    evaluation = StateEvaluation(Network(replay, scaling.encoder, keys, True, outputs=1))
    keys = keys.cheaper(replay.problem, SHARE_OF_STEPS)
    Trainer(evaluation, replay.of(replay.logs, "valuing states"), scaling, keys).run()
    errors = [
        evaluation.targets(evaluation.networks, batch, 1) - evaluation.prediction(batch)
        for batch in map(scaling.standardized, replay.in_order(ROWS_AT_ONCE))
    ]
    logs = []
    by_log = torch.cat(errors, 1).numpy(force=True)
    for rows, own, sharp in zip(replay.logs, by_log, sharpness.tolist(), strict=True):
        goes_on = has_next(rows, replay.problem, np.arange(len(rows.pair)))
        fading = TRACE * replay.problem.discount * goes_on
        advantages = _sums_ahead(np.nan_to_num(own[: len(fading)]).astype(float), fading)
        logs.append(_weighted(rows, advantages, sharp))
    return replay.of(logs, replay.purpose)


def _sums_ahead(errors: Floats, fading: Floats) -> Floats:
    """[N] x = errors + fading * (x in the next row). Each pass doubles how far it looks."""
    reach = 1
    while fading.max() > 1e-3:
        errors = errors + fading * np.roll(errors, -reach)
        fading, reach = fading * np.roll(fading, -reach), 2 * reach
    return errors


def _weighted(rows: Episodes, advantages: Floats, sharpness: float) -> Episodes:
    centered = advantages - np.average(advantages, weights=rows.samples)
    deviation = np.sqrt(np.average(centered**2, weights=rows.samples)) or 1
    weights = np.exp(sharpness * (centered / deviation).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS))
    weights /= np.average(weights, weights=rows.samples)
    return rows._replace(samples=weights * rows.samples, reward_sum=weights * rows.reward_sum)
