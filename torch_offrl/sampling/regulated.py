"""A regulator as an environment, which plays all of its episodes in one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_offrl.data.transitions import Transitions
from torch_offrl.errors import InputError
from torch_offrl.mdp.linear_quadratic import Regulator
from torch_offrl.randomness import Floats, Ints, stream
from torch_offrl.sampling.continuous import Logger
from torch_offrl.sampling.environments import Actor, Environment

LARGEST_ACTION = 2.0  # about ten deviations of the optimal policy's, which it so never meets
HEAVY_HANDED = 100  # times the cost of states, in the eyes of the reference and of a habit


class RegulatedSystem(Environment):
    """Its episodes are cut off after `limit` steps."""

    def __init__(self, regulator: Regulator, limit: int) -> None:
        from gymnasium import spaces

        self.regulator, self.name, self.limit = regulator, "lqr", limit
        self.horizon, shape = regulator.horizon, (regulator.dim,)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float64)
        self.action_space = spaces.Box(-LARGEST_ACTION, LARGEST_ACTION, shape, np.float64)

    def make(self) -> Any:
        raise InputError("lqr is not a Gymnasium environment")

    def logging(self, loggers: Sequence[Logger], episodes: int, rng: np.random.Generator) -> Actor:
        """Each episode is played by one of the `loggers`."""
        own = rng.choice(len(loggers), episodes, p=[logger.share for logger in loggers])
        aims, bounds = [self._gains(logger.habit) for logger in loggers], self.action_range

        def act(states: Floats, live: Ints, step: int, _: object) -> Floats:
            assert bounds is not None
            uniforms = rng.random((len(states), 1 + self.regulator.dim))
            each = [
                logger.act(-states @ gains[step % len(gains)].T, uniforms, bounds)
                for logger, gains in zip(loggers, aims, strict=True)
            ]
            return np.stack(each)[own[live], np.arange(len(live))]

        return act

    def _gains(self, habit: int | None) -> Floats:
        """Habit 0 is the reference, and any other is up to three times more or less afraid."""
        if habit is None:
            return self.regulator.optimal.gains
        whim = 3 ** stream("mixed", habit).uniform(-1, 1) if habit else 1
        return self.regulator.heavy_handed(HEAVY_HANDED * whim)

    def play(self, actor: Actor, episodes: int, rng: np.random.Generator) -> Transitions:
        regulator, live, parts = self.regulator, np.arange(episodes), []
        states, *normals = rng.normal(size=(1 + self.limit, episodes, regulator.dim))
        for step, normal in enumerate(normals):
            actions = self.within_range(actor(states, live, step, None))
            reward = regulator.reward(states, actions)
            later = regulator.move(states, actions, normal)
            endings = np.full(episodes, False), np.full(episodes, step + 1 == self.limit)
            when = live, np.full(episodes, step)
            parts.append(Transitions(*when, states, actions, reward, later, *endings))
            states = later
        return Transitions.join(parts)
