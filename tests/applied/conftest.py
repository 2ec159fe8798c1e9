import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def walk_log():
    """Episodes on a line. Action 1 steps right, and 0 left; the reward is the new position."""

    def make(episodes=30, seed=0):
        rng, rows = np.random.default_rng(seed), []
        for episode in range(episodes):
            state = np.float32([rng.normal(), 500 + 100 * rng.normal()])
            for step in range(4):
                action = int(rng.integers(2))
                later = state + np.float32([action - 0.5, 0])
                ended = step == 3 and episode % 2 == 0
                truncated = step == 3 and not ended
                rows.append((episode, step, *state, action, later[0], *later, ended, truncated))
                state = later
        names = "episode step state_0 state_1 action reward next_state_0 next_state_1"
        return pd.DataFrame(rows, columns=[*names.split(), "terminated", "truncated"])

    return make
