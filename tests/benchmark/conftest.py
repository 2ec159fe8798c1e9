"""A user's own environments, whose values are known in closed form."""

import sys
from pathlib import Path

import gymnasium
import pytest

WORLDS = '''
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Bets(gymnasium.Env):
    """Each step shows x ~ N(0, I). A bet pays x[0] times its stake."""

    observation_space = Box(-np.inf, np.inf, (2,), float)

    def __init__(self, stakes=None, fails=False):
        self.action_space, self.fails = Box(0, stakes, (1,)) if stakes else Discrete(2), fails

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=2)
        return self.x, {}

    def step(self, action):
        assert action in self.action_space and not self.fails
        paid = self.x[0] * np.sum(action)
        return self.reset()[0], paid, False, False, {}


class Corridor(gymnasium.Env):
    """A step costs 1. Action 1 moves toward the end, which is three moves away."""

    observation_space, action_space = Discrete(4), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += action
        return self.place, -1, self.place == 3, False, {}


class Screen(Corridor):
    observation_space = Box(0, 255, (4, 4, 3), np.uint8)


class Doors(gymnasium.Env):
    """Door a pays a. In room s the door 2 - s is locked, and trying it is an error."""

    action_space = Discrete(3)

    def __init__(self, vectors=False, hidden=False):
        self.vectors, self.hidden = vectors, hidden
        self.observation_space = Box(0, 2, (1,), float) if vectors else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        room = self.np_random.integers(2)
        self.mask, shown = (np.arange(3) != 2 - room).astype(np.int8), room * (not self.hidden)
        seen = shown + self.np_random.random(1) / 2 if self.vectors else shown
        return seen, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        seen, info = self.reset()
        return seen, action, False, False, info


gymnasium.register("Doors-v0", Doors, max_episode_steps=4)
gymnasium.register("Bets-v0", Bets, max_episode_steps=4)
gymnasium.register("Corridor-v0", Corridor, max_episode_steps=20)
gymnasium.register("Screen-v0", Screen)
'''


@pytest.fixture
def worlds(offrl, no_figures, tmp_path, monkeypatch):
    """They are in `mine/worlds.py`. Minari's datasets and trained agents go beside it."""
    Path("mine").mkdir()
    Path("mine/worlds.py").write_text(WORLDS)
    monkeypatch.syspath_prepend(tmp_path / "mine")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("OFFRL_CACHE", str(tmp_path / "cache"))
    yield
    sys.modules.pop("worlds", None)
    for name in ("Bets-v0", "Corridor-v0", "Doors-v0", "Screen-v0"):
        gymnasium.registry.pop(name, None)
