"""How an observed reward scatters around its mean."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from torch_offrl.randomness import Floats, Ints


class RewardGroups(NamedTuple):
    """Rewards in groups. `origin` says which of the input rows a group came from."""

    origin: Ints
    samples: Ints
    total: Floats
    square_total: Floats


class RewardNoise(Protocol):
    def draw(self, means: Floats, uniforms: Floats) -> Floats:
        """One reward for each of `means` [N]."""

    def draw_groups(self, means: Floats, counts: Ints, rng: np.random.Generator) -> RewardGroups:
        """`counts` [N] rewards for each of `means` [N], without drawing them one by one.

        A group is either constant or Gaussian, which is what lets it be split exactly later.
        """


@dataclass(frozen=True)
class NoNoise:
    def draw(self, means: Floats, uniforms: Floats) -> Floats:
        return means

    def draw_groups(self, means: Floats, counts: Ints, rng: np.random.Generator) -> RewardGroups:
        return RewardGroups(np.arange(len(counts)), counts, counts * means, counts * means**2)


@dataclass(frozen=True)
class BernoulliNoise:
    """The reward is `low` or `high`."""

    low: float = 0.0
    high: float = 1.0

    def draw(self, means: Floats, uniforms: Floats) -> Floats:
        return np.where(uniforms < self.chance_of_high(means), self.high, self.low)

    def draw_groups(self, means: Floats, counts: Ints, rng: np.random.Generator) -> RewardGroups:
        highs = rng.binomial(counts, self.chance_of_high(means))
        both = np.concatenate([counts - highs, highs])
        kept = np.flatnonzero(both)
        is_high = kept >= len(counts)
        samples, reward = both[kept], np.where(is_high, self.high, self.low)
        origin = kept - len(counts) * is_high
        return RewardGroups(origin, samples, samples * reward, samples * reward**2)

    def chance_of_high(self, means: Floats) -> Floats:
        return np.clip((means - self.low) / (self.high - self.low), 0, 1)


@dataclass(frozen=True)
class GaussianNoise:
    deviation: float = 1.0

    def draw(self, means: Floats, uniforms: Floats) -> Floats:
        normals: Floats = ndtri(uniforms.clip(min=np.finfo(float).tiny))
        return means + self.deviation * normals

    def draw_groups(self, means: Floats, counts: Ints, rng: np.random.Generator) -> RewardGroups:
        total = rng.normal(counts * means, self.deviation * np.sqrt(counts))
        # The scatter about the sample mean is chi-squared, and independent of that mean.
        scatter = 2 * self.deviation**2 * rng.standard_gamma((counts - 1) / 2)
        return RewardGroups(np.arange(len(counts)), counts, total, total**2 / counts + scatter)
