"""Logs of continuous actions: a logger aims at an action, and misses it by some noise."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import ndtri

from torch_offrl.data.episodes import Episodes
from torch_offrl.mdp.continuous import MENU, ContinuousMDP, even_points
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints, stream
from torch_offrl.sampling.draws import Generators, draw_episodes
from torch_offrl.sampling.samplers import Mixture, Sampler, episode_length

USUAL_NOISE = 0.2
WAVES = 16


class Logger(NamedTuple):
    """One way to play an episode.

    Attributes:
        epsilon: The chance that an action is uniform over the whole range.
        noise: The deviation of the others about the aim, as a share of half the range.
        habit: The seed of the habit that it aims at, or None for the optimal action.
        share: Of the episodes.
    """

    epsilon: float
    noise: float | None = None
    habit: int | None = None
    share: float = 1.0

    def act(self, aim: Floats, uniforms: Floats, action_range: Floats) -> Floats:
        """[..., m] actions about the `aim` [..., m], from `uniforms` [..., 1 + m]."""
        (low, high), coin, places = action_range, uniforms[..., :1], uniforms[..., 1:]
        deviation = (USUAL_NOISE if self.noise is None else self.noise) * (high - low) / 2
        aimed = aim + deviation * ndtri(places.clip(min=np.finfo(float).tiny))
        random = low + (high - low) * places
        actions: Floats = np.where(coin < self.epsilon, random, aimed.clip(low, high))
        return actions


UNIFORM = Logger(epsilon=1)
_VALUES: WeakKeyDictionary[ContinuousMDP, dict[Logger, float]] = WeakKeyDictionary()


def likings(problem: Problem, seed: int, count: int) -> Floats:
    """[S, count] random sums of cosines, which are smooth in the observation."""
    rng = stream("mixed", seed)
    if problem.observations is None:  # no two labels are alike
        angles = rng.uniform(0, 2 * np.pi, (problem.states, WAVES))
    else:
        seen = problem.observations.numpy()
        seen = (seen - seen.mean(0)) / np.where(seen.std(0) > 0, seen.std(0), 1)
        # Scaled so that the habit is as smooth with many columns as with two.
        frequencies = rng.normal(0, (2 / seen.shape[1]) ** 0.5, (seen.shape[1], WAVES))
        angles = seen @ frequencies + rng.uniform(0, 2 * np.pi, WAVES)
    sums: Floats = np.cos(angles) @ rng.normal(size=(WAVES, count))
    return sums


@dataclass(frozen=True, eq=False)
class LoggerRollouts(Sampler):
    """Independent episodes of one `logger`."""

    mdp: ContinuousMDP
    logger: Logger

    @cached_property
    def _aims(self) -> Floats:
        """[T, S, m]"""
        problem, (low, high) = self.mdp.problem, self.mdp.action_range
        if self.logger.habit is None and self.logger.epsilon < 1:
            return self.mdp.best_actions
        lean = np.tanh(likings(problem, self.logger.habit or 0, len(low)) / (WAVES / 2) ** 0.5)
        aims: Floats = (low + high + lean[None] * (high - low)) / 2
        return aims

    def _act(self, step: int, states: Ints, uniforms: Floats) -> Floats:
        aim = self._aims[step % len(self._aims), states]
        return self.logger.act(aim, uniforms, self.mdp.action_range)

    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        steps = draw_episodes(self.mdp, self._act, episode_length(self.mdp), size, rngs)
        return (rows for _, rows in steps)

    def row_count(self, size: int) -> int:
        return episode_length(self.mdp) * size

    @cached_property
    def behavior_value(self) -> float:
        """By quadrature. Each state and step shifts the points anew, so their errors cancel."""
        problem, dim = self.mdp.problem, 1 + self.mdp.action_range.shape[1]
        states = np.arange(problem.states)[:, None]
        points = even_points(max(2, MENU // len(self.mdp.steps)), dim)

        def menu_at(step: int) -> Floats:
            shifts = stream("quadrature", step).random((problem.states, 1, dim))
            return self._act(step, states, (points + shifts) % 1)

        known = _VALUES.setdefault(self.mdp, {})  # the jobs of a sweep meet the same loggers
        if self.logger not in known:
            known[self.logger] = self.mdp.value(menu_at)
        return known[self.logger]


def logger_sampler(mdp: ContinuousMDP, loggers: list[Logger]) -> Sampler:
    """For one logger or two."""
    first, *second = (LoggerRollouts(mdp, logger) for logger in loggers)
    return Mixture(mdp, first, second[0], loggers[1].share) if second else first
