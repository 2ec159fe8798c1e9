from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torch_offrl.analysis import leaderboard
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.planning import make_plan

PLUGINS = Path(__file__).parents[2] / "examples/plugins"


def test_the_tables_follow_from_the_rows(offrl):
    line = "run experiment=leaderboard instance=bandit,minimax seeds=20 out=out"
    assert offrl(line)[0] == 0
    rows = pd.read_csv("out/results.csv", dtype={"beta": str}).query("penalty == 'elliptical'")
    gain, room = (rows[name] - rows["behavior_value"] for name in ("value", "optimal_value"))
    rows["score"] = gain / room
    bandits = rows[rows["instance"] == "bandit"]
    means = bandits.groupby(["instance.reversed", "size", "beta"])["score"].mean().unstack()
    auto = bandits[bandits["beta"] == "auto"]["score"].sort_values()

    table = pd.read_csv("out/leaderboard.csv", index_col="entrant")
    assert table["cases"].eq(4).all()
    oracle = means.drop(columns="auto").max(axis=1).mean()
    assert table.loc[leaderboard.ORACLE, "mean"] == pytest.approx(oracle)
    assert table.loc[leaderboard.NAIVE, "mean"] == pytest.approx(means["0"].mean())
    found = table.loc[leaderboard.AUTO, list(leaderboard.STATISTICS)]
    np.testing.assert_allclose(list(found), [auto.mean(), auto[:8].mean(), (auto < 0).mean()])

    pair = rows.query("instance == 'minimax' and beta == 'auto' and size == 300")
    cases = pd.read_csv("out/leaderboard_cases.csv", index_col=["case", "size", "entrant"])
    worse = pair.groupby("instance.best")["score"].mean().min()
    assert cases["score"]["minimax", 300, leaderboard.AUTO] == pytest.approx(worse)

    status, printed, _ = offrl(f"{line} learner=supported_q --config-dir", PLUGINS)
    assert status == 0
    assert "learner=supported_q" in printed
    after = pd.read_csv("out/leaderboard.csv", index_col="entrant")
    pd.testing.assert_frame_equal(after.loc[table.index], table)


def test_the_interval_is_that_of_a_mean_of_case_means():
    rng = np.random.default_rng(0)
    cases = [rng.normal(size=count) for count in (5, 5, 10, 10, 400)]
    found = leaderboard._with_intervals(cases)
    error = np.sqrt(sum(case.var(ddof=1) / len(case) for case in cases)) / len(cases)
    assert found["mean"] == pytest.approx(np.mean([case.mean() for case in cases]))
    # A width from 500 replicates has a relative standard error of about 4.3%.
    assert found["mean_high"] - found["mean_low"] == pytest.approx(2 * 1.96 * error, rel=0.15)


def test_naming_instances_keeps_each_with_its_own_sweep():
    asked = ["experiment=leaderboard", "instance=gridworld,frozen_lake"]
    jobs = make_plan(Composer(None), asked, multirun=False).jobs
    assert [(job.sweep, job.job.instance.name) for job in jobs] == [
        *[("frozen_lake", "frozen_lake")] * 2,
        *[("gridworld", "gridworld")] * 2,
    ]


def test_only_the_suite_itself_is_called_version_1(offrl):
    line = "run experiment=leaderboard instance=bandit seeds=1"
    assert "leaderboard, version 1" in (printed := offrl(line)[1])
    assert "[" not in printed  # one seed gives no interval
    assert "leaderboard, with changed cases" in offrl(f"{line} data.size=500")[1]
    assert "not in the leaderboard's suite" in offrl("run experiment=leaderboard instance=file")[2]
    assert "task must be control" in offrl(f"{line} task=evaluation")[2]


def test_a_penalty_skips_the_cases_whose_learner_it_does_not_suit():
    asked = ["experiment=leaderboard", "instance=bandit,nonlinear_bandit", "penalty=bernstein"]
    plan = make_plan(Composer(None), asked, multirun=False)
    assert {job.sweep for job in plan.jobs} == {"bandit", "bandit_reversed"}
    assert plan.notices[0].startswith("nonlinear_bandit is left out")
