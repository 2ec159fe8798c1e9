from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from torch_offrl import InputError
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.planning import make_plan
from torch_offrl.experiments.leaderboard import with_intervals

PLUGINS = Path(__file__).parents[2] / "examples/plugins"


@pytest.mark.usefixtures("no_figures")
@pytest.mark.lengthy
def test_the_tables_follow_from_the_rows(offrl):
    line = "run experiment=leaderboard instance=bandit seeds=8 out=out"
    status, printed, _ = offrl(f"{line} entrant=naive,bcq,bcq_tuned")
    assert status == 0
    assert "leaderboard: tabular" in printed
    rows, cell = pd.read_csv("out/results.csv"), ["instance.reversed", "size"]
    table = pd.read_csv("out/leaderboard.csv", index_col="entrant")
    assert table["cases"].eq(4).all()

    naive, bcq = rows.query("learner == 'tabular'"), rows.query("learner == 'bcq'")
    found = table.loc["naive", ["interquartile_mean", "mean", "below_logger"]]
    below = (naive["value"] < naive["behavior_value"]).mean()
    expected = [stats.trim_mean(naive["score"], 0.25), naive["score"].mean(), below]
    np.testing.assert_allclose(list(found), expected)
    best = bcq.groupby([*cell, "learner.threshold"])["score"].mean().groupby(cell).max()
    assert table.loc["bcq, tuned in hindsight", "mean"] == pytest.approx(best.mean())
    assert table.loc["bcq, tuned in hindsight", "cpu_seconds"] > table.loc["bcq", "cpu_seconds"] > 0

    assert offrl(f"{line} learner=supported_q --config-dir", PLUGINS)[0] == 0
    after = pd.read_csv("out/leaderboard.csv", index_col="entrant")
    assert set(after.index) - set(table.index) == {"learner=supported_q"}


def test_the_interval_is_that_of_a_stratified_bootstrap():
    rng = np.random.default_rng(0)
    cases = [rng.normal(center, size=100) for center in (0, 1, 5)]
    found = with_intervals([np.column_stack([scores, scores < 0]) for scores in cases])

    def statistic(*samples, axis):
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    interval = stats.bootstrap(cases, statistic, method="percentile", random_state=0)
    ends = [found[f"interquartile_mean_{end}"] for end in ("low", "high")]
    # A 2.5% quantile of 1,000 replicates has a standard error of 0.085 deviations.
    np.testing.assert_allclose(
        ends, interval.confidence_interval, atol=0.3 * interval.standard_error
    )


@pytest.mark.lengthy
def test_naming_a_listed_learner_narrows_and_any_other_method_meets_every_case():
    def jobs(line):
        asked = f"experiment=leaderboard instance=gridworld,linear_mdp {line}".split()
        plan = make_plan(Composer(None), asked, multirun=False)
        return {(job.sweep.split("/")[0], job.entrant) for job in plan.jobs}

    families = ("tabular", "linear")
    assert jobs("learner=bcq") == {(f, name) for f in families for name in ("bcq", "bcq_tuned")}
    assert jobs("learner=linear entrant=naive,bcq") == {("linear", "naive")}
    assert jobs("penalty=bernstein") == {(family, "penalty=bernstein") for family in families}
    with pytest.raises(InputError, match="did you mean naive"):
        jobs("entrant=naiv")


def test_naming_instances_keeps_each_with_its_own_sweep():
    asked = ["experiment=leaderboard", "instance=gridworld,frozen_lake", "entrant=naive"]
    jobs = make_plan(Composer(None), asked, multirun=False).jobs
    names = ["frozen_lake", "gridworld"]
    assert [(p.sweep, p.job.instance.name) for p in jobs] == [(f"tabular/{n}", n) for n in names]


@pytest.mark.usefixtures("no_figures")
def test_a_changed_case_is_not_passed_off_as_the_suites(offrl):
    line = "run experiment=leaderboard instance=bandit entrant=naive seeds=1"
    assert "leaderboard, with changed cases" in (printed := offrl(f"{line} data.size=500")[1])
    assert "[" not in printed  # one seed gives no interval
    assert "not in the leaderboard's suite" in offrl("run experiment=leaderboard instance=file")[2]
    assert "task must be control" in offrl(f"{line} task=evaluation")[2]


def test_a_penalty_skips_the_cases_whose_learner_it_does_not_suit():
    asked = ["experiment=leaderboard", "instance=bandit,pendulum", "penalty=bernstein"]
    plan = make_plan(Composer(None), asked, multirun=False)
    assert {job.sweep for job in plan.jobs} == {"tabular/bandit", "tabular/bandit_reversed"}
    assert plan.notices[0].startswith("control/pendulum_expert is left out")


def test_a_sweep_is_chosen_by_the_start_of_its_name():
    def jobs(line):
        plan = make_plan(Composer(None), f"experiment=leaderboard {line}".split(), multirun=False)
        assert plan.out == Path("runs/leaderboard")
        return {(job.sweep, job.entrant) for job in plan.jobs}

    found = jobs("sweep=gymnasium/pendulum,tabular/garnet entrant=td3_bc,shrinkage_tuned")
    played = {(f"gymnasium/pendulum_{log}", "td3_bc") for log in ("medium", "replay", "expert")}
    assert found == played | {("tabular/garnet", "shrinkage_tuned")}
    with pytest.raises(InputError, match="did you mean tabular/garnet"):
        jobs("sweep=tabular/garent")


@pytest.mark.usefixtures("no_figures")
def test_an_entrant_is_left_out_of_the_cases_that_it_cannot_play(offrl):
    line = "run experiment=leaderboard seeds=1 out=out sweep=tabular/garnet,gymnasium/cartpole_exp"
    status, _, notes = offrl(f"{line} learner=supported_q --config-dir", PLUGINS)
    assert status == 0
    assert "some cases are left out: learner=supported_q gives a table" in notes
    assert set(pd.read_csv("out/leaderboard.csv")["family"]) == {"tabular"}
