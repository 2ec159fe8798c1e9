from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from torch_offrl import InputError
from torch_offrl.app.gathering import gather
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.planning import make_plan
from torch_offrl.app.suite import in_suite, missing, store, suite_rows
from torch_offrl.app.sweeps import grids
from torch_offrl.experiments.leaderboard import rows as leaderboard

PLUGINS = Path(__file__).parents[2] / "examples/plugins"


@pytest.fixture(scope="module")
def suite():
    return suite_rows()


@pytest.fixture
def nothing_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(leaderboard, "STORED", tmp_path / "rows.csv")
    leaderboard.STORED.write_text(",".join(leaderboard.COLUMNS) + "\n")


def test_the_stored_rows_are_of_the_suite_and_of_the_learners_as_they_are(suite):
    """If not, run what scripts/store-leaderboard lists, and store that."""
    rows = leaderboard.stored_rows()
    assert rows.loc[~in_suite(rows, suite), ["family", "entrant"]].drop_duplicates().empty
    assert not rows.duplicated([*leaderboard.RUN, *leaderboard.METHOD]).any()
    assert missing(rows, suite).query("seeds == 0").empty


@pytest.mark.usefixtures("no_figures")
@pytest.mark.lengthy
def test_stored_scores_come_out_again(offrl):
    """If not, a learner has changed and needs a new revision, or the case has."""
    entrants = "default,naive,bcq,cql_tuned,iql"
    offrl(f"run experiment=leaderboard sweep=linear/linear_mdp_habit entrant={entrants} seeds=1")
    fresh = leaderboard.own_rows(gather(Path("runs/leaderboard")).experiments[0].evidence)
    both = fresh.merge(leaderboard.stored_rows(), on=[*leaderboard.RUN, *leaderboard.METHOD])
    assert len(both) == len(fresh) == 12
    np.testing.assert_allclose(
        both[["score_x", "logger_x"]], both[["score_y", "logger_y"]], atol=2e-4
    )


def test_every_tuned_entrant_has_three_settings_on_every_case(suite):
    counts = suite.groupby(["entrant", *leaderboard.CELL])["setting"].nunique().unstack("entrant")
    untuned = ["cloning", "dqn", "elliptical_auto", "ensemble_auto", "naive"]
    assert counts[untuned].eq(1).all(axis=None)
    assert counts.drop(columns=untuned).eq(3).all(axis=None)


def test_the_small_form_is_a_part_of_the_suite(suite):
    asked = {"experiment": ["leaderboard"], "sweep": ["small"]}
    small = list(grids(Composer(None), asked, []))
    seeds = suite.groupby(suite["family"] + "/" + suite["case"])["seed"].nunique()
    assert all(grid.axes["seeds"][0] < seeds[grid.sweep] for grid in small)
    assert {grid.entrant for grid in small} == set(suite["entrant"])
    for start in Composer(None).compose({"experiment": "leaderboard"}).small:
        assert any(grid.sweep.startswith(start) for grid in small)


@pytest.mark.usefixtures("no_figures", "nothing_stored")
@pytest.mark.lengthy
def test_a_learner_of_ones_own_is_placed_among_rows_that_were_stored_in_parts(
    offrl, suite, monkeypatch
):
    line = "run experiment=leaderboard sweep=lower_bound/minimax"
    offrl(f"{line} entrant=cloning,td3_bc seeds=3 out=a")
    offrl(f"{line} entrant=iql,iql_tuned,default_tuned seeds=3 out=b")
    for folder in "ab":
        assert store([Path(folder)], suite)[1] == 0
    lacking = missing(leaderboard.stored_rows(), suite).query("case == 'minimax'")
    assert "td3_bc" not in set(lacking["entrant"])  # it has a reason
    assert list(lacking.query("entrant == 'iql'")["seeds"]) == [3, 3, 3]
    assert list(lacking.query("entrant == 'default'")["seeds"]) == [0, 3, 3]

    printed = offrl(f"{line} learner=supported_q seeds=2 out=mine --config-dir", PLUGINS)[1]
    assert set(pd.read_csv("mine/results.csv")["learner"]) == {"supported_q"}
    table = pd.read_csv("mine/leaderboard.csv", index_col="entrant")
    assert table.loc[["iql", "cloning", "learner=supported_q"], "runs"].eq(2).all()
    iql = pd.read_csv("b/results.csv").query("`learner.expectile` == 0.7 and seed < 3002")
    worse = iql.groupby("instance.best")["score"].mean().min()
    assert table.loc["iql", "mean"] == pytest.approx(worse, abs=1e-4)
    assert "TD3+BC. It takes continuous actions" in " ".join(printed.split())
    assert "IQL &" in Path("mine/tables.tex").read_text()

    monkeypatch.setattr("torch_offrl.algorithms.iql.IQL.revision", 99)
    store([], suite_rows())
    assert set(leaderboard.stored_rows()["entrant"]) == {"cloning", "default", "td3_bc"}


@pytest.mark.usefixtures("no_figures", "nothing_stored")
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
    np.testing.assert_allclose(list(found), expected, atol=1e-4)
    best = bcq.groupby([*cell, "learner.threshold"])["score"].mean().groupby(cell).max()
    assert table.loc["bcq, tuned in hindsight", "mean"] == pytest.approx(best.mean(), abs=1e-4)
    assert table.loc["bcq, tuned in hindsight", "cpu_seconds"] > table.loc["bcq", "cpu_seconds"] > 0

    assert offrl(f"{line} learner=supported_q --config-dir", PLUGINS)[0] == 0
    after = pd.read_csv("out/leaderboard.csv", index_col="entrant")
    assert set(after.index) - set(table.index) == {"learner=supported_q"}

    assert offrl(f"{line} learner=supported_q learner.min_count=50 --config-dir", PLUGINS)[0] == 0
    own = pd.read_csv("out/results.csv").query("learner == 'supported_q'")
    best = own.groupby([*cell, "learner.min_count"])["score"].mean().groupby(cell).max()
    tuned = pd.read_csv("out/leaderboard.csv", index_col="entrant")
    tuned = tuned.loc["learner=supported_q, tuned in hindsight", ["mean", "settings"]]
    assert list(tuned) == pytest.approx([best.mean(), 2], abs=1e-4)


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
    printed = offrl(f"{line} data.size=1000 instance.actions=50")[1]
    assert "leaderboard: tabular, with changed cases" in printed
    assert "CQL" not in printed  # as it would be among stored rows
    assert "not in the leaderboard's suite" in offrl("run experiment=leaderboard instance=file")[2]
    assert "is entrant=default" in offrl("run experiment=leaderboard learner=default")[2]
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

    found = jobs("sweep=gymnasium/acrobot,tabular/garnet entrant=default_tuned")
    played = [f"gymnasium/acrobot_{log}" for log in ("medium", "replay", "expert")]
    assert found == {(sweep, "default_tuned") for sweep in [*played, "tabular/garnet"]}
    with pytest.raises(InputError, match="did you mean tabular/garnet"):
        jobs("sweep=tabular/garent")


@pytest.mark.usefixtures("no_figures")
def test_an_entrant_is_left_out_of_the_cases_that_it_cannot_play(offrl):
    line = "run experiment=leaderboard seeds=1 out=out sweep=tabular/garnet,gymnasium/cartpole_exp"
    status, printed, notes = offrl(f"{line} learner=supported_q --config-dir", PLUGINS)
    assert status == 0
    assert "some cases are left out: learner=supported_q gives a table" in notes
    assert "gymnasium: supported_q gives a table" in printed
    assert set(pd.read_csv("out/leaderboard.csv")["family"]) == {"tabular"}
