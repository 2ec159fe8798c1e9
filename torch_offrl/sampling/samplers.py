"""Distributions over datasets."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.data.dense_counts import DenseCounts
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.mdp.dynamics import LowRankDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.noise import BernoulliNoise
from torch_offrl.mdp.solver import values_of, visits
from torch_offrl.randomness import Ints, Multinomials, multinomial, stream
from torch_offrl.sampling.draws import (
    Generators,
    draw_counts,
    draw_episodes,
    draw_tables,
    following,
)
from torch_offrl.tensors import at_step

NUMBERS_PER_ROW = 24  # its columns, their copies while sampling, and the sparse matrix
KNOWN = 1e30  # a start distribution that is told counts as this many episodes


@dataclass(frozen=True, eq=False)
class Sampler(ABC):
    """A way to collect data from an MDP on the CPU."""

    mdp: MDP

    def draw(self, size: int, seeds: Sequence[int]) -> Dataset:
        """One dataset per seed. Each depends on its own seed and on `size`, and on nothing else."""
        rows = self.rows(size, _generators(size, seeds))
        return SparseCounts.of(self.mdp.problem, seeds, size, rows, self.start_counts())

    def start_counts(self) -> Tensor | None:
        """What the learner is told of the start, if the data's first step does not show it."""
        return None

    def numbers(self, size: int) -> int:
        """About how many float64s it takes to draw one dataset and fit to it."""
        return NUMBERS_PER_ROW * self.row_count(size)

    def shared_numbers(self, size: int) -> int:
        """And how many more all datasets share."""
        return 0

    @abstractmethod
    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        """The rows of one dataset per generator."""

    @abstractmethod
    def row_count(self, size: int) -> int:
        """An upper bound on the rows of one dataset."""

    def distribution(self) -> Tensor | None:
        """For each of `mdp.steps`, the expected samples [S, A] per unit of size, where known."""
        return None

    def fixed_policy(self) -> Tensor | None:
        """[T, S, A] the one policy that collects the data, where there is one."""
        return None

    @cached_property
    def behavior_value(self) -> float:
        policy = self.fixed_policy()
        return float("nan") if policy is None else values_of(self.mdp, policy).start


def _generators(size: int, seeds: Sequence[int]) -> Generators:
    return [stream("data", seed, size) for seed in seeds]


def episode_length(mdp: MDP) -> int:
    """The horizon; with a discount, the time limit or else twice the effective horizon."""
    return mdp.problem.horizon or mdp.time_limit or round(2 * mdp.problem.steps_left())


def _distinct_rows(mdp: MDP) -> int:
    """How many rows one step can have. Two-valued rewards take two rows per outcome."""
    return 2 * mdp.problem.available.numel() * mdp.dynamics.outcome_count


@dataclass(frozen=True, eq=False)
class Rollouts(Sampler):
    """Independent episodes of `policy` [T, S, A]. If it `may_count`, many are drawn as counts."""

    policy: Tensor
    may_count: bool = True

    def draw(self, size: int, seeds: Sequence[int]) -> Dataset:
        if not self._fills_tables(size):
            return super().draw(size, seeds)
        tables = draw_tables(self.mdp, self.policy, self._moves, size, _generators(size, seeds))
        return DenseCounts(self.mdp.problem, tuple(seeds), size, *tables)

    def numbers(self, size: int) -> int:
        if not self._fills_tables(size):
            return super().numbers(size)
        stored = episode_length(self.mdp) * np.min_scalar_type(-size - 1).itemsize // 8
        return (stored + 3) * self._cells

    def shared_numbers(self, size: int) -> int:
        guides = self.mdp.problem.available.numel() * Multinomials.SLICES // 4
        return len(self.mdp.steps) * (2 * self._cells + guides) * self._fills_tables(size)

    @property
    def _cells(self) -> int:
        return self.mdp.problem.available.numel() * self.mdp.problem.states

    def _fills_tables(self, size: int) -> bool:
        """Whether dense tables are cheaper than rows."""
        two_valued = self.mdp.noise == BernoulliNoise(*self.mdp.problem.reward_range)
        is_wide = isinstance(self.mdp.dynamics, LowRankDynamics)
        return self.may_count and is_wide and two_valued and size * NUMBERS_PER_ROW > self._cells

    @cached_property
    def _moves(self) -> list[Multinomials]:
        pairs = np.arange(self.mdp.problem.available.numel())
        tables = (self.mdp.dynamics.outcomes(step, pairs).probability for step in self.mdp.steps)
        moves = list(map(Multinomials, tables))
        return moves * (episode_length(self.mdp) // len(moves))

    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        length = episode_length(self.mdp)
        if self.may_count and size > _distinct_rows(self.mdp) // 2:
            return draw_counts(self.mdp, following(self.policy), length, size, rngs)
        return (rows for _, rows in draw_episodes(self.mdp, self.policy, length, size, rngs))

    def row_count(self, size: int) -> int:
        rows = min(size, _distinct_rows(self.mdp)) if self.may_count else size
        return episode_length(self.mdp) * rows

    def distribution(self) -> Tensor:
        table = self.mdp.problem.zeros(len(self.mdp.steps), *self.policy.shape[1:])
        for step, pairs in enumerate(visits(self.mdp, self.policy, episode_length(self.mdp))):
            at_step(table, step).add_(pairs)
        return table

    def fixed_policy(self) -> Tensor:
        return self.policy


@dataclass(frozen=True, eq=False)
class PlannedRollouts(Rollouts):
    """Episodes that take each first action a set number of times, in the policy's proportions."""

    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        planned = apportion(size, self.mdp.initial[:, None] * self.policy[0])
        later = following(self.policy)

        def choose(step: int, at_state: Ints, rng: np.random.Generator) -> Ints:
            return planned if step == 0 else later(step, at_state, rng)

        return draw_counts(self.mdp, choose, episode_length(self.mdp), size, rngs)


def apportion(total: int, shares: Tensor) -> Ints:
    """Whole numbers in the proportions of the flattened `shares`, by largest remainder."""
    exact = total * shares.flatten().numpy()
    counts: Ints = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


@dataclass(frozen=True, eq=False)
class IndependentPairs(Sampler):
    """At each step, pairs drawn i.i.d. in proportion to `weights` [T, S, A]."""

    weights: Tensor

    def start_counts(self) -> Tensor:
        return KNOWN * self.mdp.initial

    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        chances = self.distribution().flatten(1).numpy()

        def choose(step: int, at_state: Ints, rng: np.random.Generator) -> Ints:
            return multinomial(rng, np.array([size]), chances[step, None]).ravel()

        return draw_counts(self.mdp, choose, len(chances), size, rngs)

    def row_count(self, size: int) -> int:
        return len(self.mdp.steps) * min(size, _distinct_rows(self.mdp))

    def distribution(self) -> Tensor:
        weights = torch.stack([at_step(self.weights, step) for step in self.mdp.steps])
        return weights / weights.sum((1, 2), keepdim=True)

    def fixed_policy(self) -> Tensor:
        at_state = self.weights.sum(-1, keepdim=True)
        return (self.weights / at_state).where(at_state > 0, self.mdp.problem.uniform_policy())


@dataclass(frozen=True, eq=False)
class Mixture(Sampler):
    """`share` of the data from `extra`, and the rest from `base`."""

    base: Sampler
    extra: Sampler
    share: float

    def start_counts(self) -> Tensor | None:
        return self.base.start_counts()

    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        extra_size = round(self.share * size)
        if base_size := size - extra_size:
            yield from self.base.rows(base_size, rngs)
        if extra_size:
            yield from (rows.after(base_size) for rows in self.extra.rows(extra_size, rngs))

    def row_count(self, size: int) -> int:
        return self.base.row_count(size) + self.extra.row_count(size)

    def distribution(self) -> Tensor | None:
        base, extra = self.base.distribution(), self.extra.distribution()
        if base is None or extra is None:
            return None
        return base.lerp(extra, self.share)

    @cached_property
    def behavior_value(self) -> float:
        return (1 - self.share) * self.base.behavior_value + self.share * self.extra.behavior_value


@dataclass(frozen=True, eq=False)
class BestRollouts(Sampler):
    """Only the `share` of episodes with the highest returns, so that chance passes for skill.

    Such a log is not compliant: its rewards and transitions do not follow the MDP.
    """

    policy: Tensor
    share: float

    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        played = round(size / self.share)
        steps = list(draw_episodes(self.mdp, self.policy, episode_length(self.mdp), played, rngs))
        returns = np.zeros(len(rngs) * played)
        for step, (episode, rows) in enumerate(steps):
            returns[episode] += self.mdp.problem.discount**step * rows.reward_sum
        ranks = (-returns).reshape(len(rngs), played).argsort(kind="stable").argsort().ravel()
        for episode, rows in steps:
            yield rows._replace(episode=ranks[episode]).select(ranks[episode] < size)

    def row_count(self, size: int) -> int:
        return episode_length(self.mdp) * round(size / self.share)

    def fixed_policy(self) -> Tensor:
        return self.policy


@dataclass(frozen=True, eq=False)
class Recorded(Sampler):
    """One given log, which every seed sees."""

    log: Episodes
    has_episodes: bool

    def start_counts(self) -> Tensor | None:
        return None if self.has_episodes else KNOWN * self.mdp.initial

    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        return (self.log._replace(dataset=self.log.dataset + i) for i in range(len(rngs)))

    def row_count(self, size: int) -> int:
        return len(self.log.step)
