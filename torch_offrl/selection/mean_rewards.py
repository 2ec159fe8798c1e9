"""The values that a log's mean rewards allow. An estimate beyond them has diverged.

Noise makes the range of the logged rewards far wider than that of their means, so clipping to the
possible values does not catch this.
"""

import numpy as np
import torch
from torch import Tensor

from torch_offrl.algorithms.trainer import Networks, Objective, Trainer, Training
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.models.network import Network
from torch_offrl.models.scaling import Scaling

SAMPLED_ROWS, EXTREME_ROWS = 4096, 16
# The range is widened by a share of itself and by standard errors, since its ends are estimates.
STRETCH, STANDARD_ERRORS = 1.25, 3


class RewardRegression(Objective):
    """Trains `q` to be the mean reward, less the log's `mean` [D] and in the networks' units."""

    def __init__(self, q: Network, scaling: Scaling, mean: Tensor) -> None:
        self.networks, self.scaling, self.mean = Networks({"q": q}), scaling, mean

    def targets(self, target: Networks, batch: Batch, length: int) -> Tensor:
        centered = self.scaling.rewards(batch) - self.mean[:, None]
        return (centered / self.scaling.unit(centered)).float()


def allowed_values(replay: Replay, scaling: Scaling, keys: Training) -> tuple[Tensor, Tensor]:
    """[D, 1] the least and the greatest value of a first state, as a network's q."""
    keys = keys.model_copy(update={"multi_step": 1, "advantage_scale": 1.0})
    drawn = replay.draw(0, SAMPLED_ROWS)
    mean, batch = drawn.reward.mean(1), scaling.standardized(drawn)
    regression = RewardRegression(Network(replay, scaling.encoder, keys, True), scaling, mean)
    Trainer(regression, replay, scaling, keys).run()

    # A sample could miss a rare reward, and then reaching it would count as a divergence.
    extremes = replay.of([_extremes(rows) for rows in replay.logs], replay.purpose)
    batches = batch, scaling.standardized(extremes.draw(0, 4 * EXTREME_ROWS))
    means = torch.cat([regression.prediction(own) for own in batches], 1)
    offsets = STRETCH * scaling.deviation[:, None] * means
    errors = STANDARD_ERRORS * drawn.reward.std(1) / replay.samples.sqrt()
    least, greatest = mean + offsets.amin(1) - errors, mean + offsets.amax(1) + errors
    low, high = least * replay.problem.steps_left(), greatest * replay.problem.steps_left()
    if replay.problem.can_terminate:
        low, high = low.minimum(least), high.maximum(greatest)
    level, unit = scaling.levels[:, :1], scaling.deviation[:, None]
    return (low[:, None] - level) / unit, (high[:, None] - level) / unit


def _extremes(rows: Episodes) -> Episodes:
    """The rows with the lowest and the highest rewards, each as one sample."""
    order = (rows.reward_sum / rows.samples).argsort(kind="stable")
    ends = rows.select(np.r_[order[:EXTREME_ROWS], order[-EXTREME_ROWS:]])
    return ends._replace(samples=np.ones_like(ends.samples), episode=None)
