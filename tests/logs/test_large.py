"""The shortcuts for very long logs, with their thresholds lowered."""

import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl


def log_with(worth, rng, rows=12_000):
    """Moves are random, so a policy's value follows from `worth` [S, A]. Action 0 is the habit."""
    state, later = rng.integers(len(worth), size=(2, rows))
    action = rng.choice(4, rows, p=[0.7, 0.1, 0.1, 0.1])
    table = pd.DataFrame({"state": state, "action": action, "next_state": later})
    return table.assign(
        reward=worth[state, action] + rng.normal(size=rows), terminated=rng.random(rows) < 0.1
    )


@pytest.mark.parametrize("timing", [{"discount": 0.8}, {"horizon": 3}])
def test_beta_chosen_on_one_step_is_as_good_as_on_the_whole_log(timing, monkeypatch):
    rng = np.random.default_rng(1)
    worth = rng.normal(size=(400, 4))
    log = log_with(worth, rng)

    def earned(**keys):
        policy = offrl.fit(log, verdict=False, **timing, **keys)
        return worth[np.arange(400), policy.predict(np.arange(400))["action"]].mean()

    whole, timid = earned(), earned(penalty=offrl.Shrinkage(beta=3))
    monkeypatch.setattr("torch_offrl.selection.subsample.LARGE", 0)
    monkeypatch.setattr("torch_offrl.selection.subsample.MOST_PAIRS", 1000)
    assert earned() > whole - 0.03 > timid + 0.1
