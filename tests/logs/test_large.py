"""The shortcuts for very long logs, with their thresholds lowered."""

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

import torch_offrl as offrl
from torch_offrl.estimators.regressions import Averages, Regression
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats import text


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


@pytest.mark.parametrize("timing", [{"discount": 0.8}, {"horizon": 3}])
def test_a_long_log_that_tries_every_pair_is_not_sampled_until_it_seems_not_to(timing, monkeypatch):
    monkeypatch.setattr("torch_offrl.applied.judge.MAX_ROW_STEPS", 900)
    rng = np.random.default_rng(2)
    worth = rng.normal(size=(40, 4))
    verdict = offrl.fit(log_with(worth, rng), learner="tabular", **timing).verdict
    assert (verdict.verdict, verdict.overlap > 0.95) == ("better", True)
    assert (verdict.episodes == 12_000) == ("discount" in timing)


@pytest.mark.parametrize("timing", [{"discount": 0.8}, {"horizon": 3}])
def test_leaving_out_the_rows_that_a_policy_does_not_rely_on_changes_nothing(timing, monkeypatch):
    rng = np.random.default_rng(3)
    log = log_with(rng.normal(size=(100, 4)), rng, 2000)  # some pairs have one row, or none
    rule = dict(enumerate(rng.integers(4, size=100).tolist()))
    narrowed = offrl.evaluate(rule, log, **timing)
    monkeypatch.setattr(Averages, "narrowed", Regression.narrowed)
    whole = offrl.evaluate(rule, log, **timing)
    assert narrowed.verdict.overlap < 0.99
    for name in ("gain", "gain_low", "gain_high", "effective_rows"):
        assert getattr(narrowed.verdict, name) == pytest.approx(getattr(whole.verdict, name), 1e-6)


@pytest.mark.parametrize("cell", ["007", "-0", "0x7FFFFFFF", "00", "-010"])
def test_a_whole_number_in_another_spelling_stays_text(tmp_path, cell):
    (path := tmp_path / "log.csv").write_text(f"state,action,reward\n-10,-100,1\n{cell},99,1\n")
    table = text.read(path, Columns()).table
    assert (table["state"].tolist(), table["action"].tolist()) == (["-10", cell], [-100, 99])


def test_cells_are_read_alike_in_every_block_of_a_long_file(tmp_path, monkeypatch):
    """The last row shows that states are not all plain numbers, nor rewards all whole ones."""
    options = pyarrow.csv.ReadOptions
    monkeypatch.setattr(pyarrow.csv, "ReadOptions", lambda **k: options(**k | {"block_size": 64}))
    for last, reward in (("007", "2"), ("007", "2.5"), ("3000000000", "3000000000")):
        (path := tmp_path / "log.csv").write_text(
            "state,action,reward\n" + "7,1,1\n" * 100 + f"{last},0,{reward}\n"
        )
        raw = text.read(path, Columns())
        assert raw.table["state"].tolist() == ["7"] * 100 + [last]
        assert raw.numbers("reward").tolist() == [1] * 100 + [float(reward)]
        assert raw.table["action"].tolist() == [1] * 100 + [0]
