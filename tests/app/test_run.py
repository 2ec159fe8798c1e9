"""`offrl run` and `offrl report` as users call them."""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from gymnasium.envs.toy_text import FrozenLakeEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torch_offrl import InputError
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.planning import make_plan

CONTRACT = (
    "instance behavior task target learner penalty beta beta_used size seed estimate value "
    "optimal_value behavior_value cloning_value suboptimality spurious intrinsic optimization "
    "suboptimality_bound penalty_valid clipped_fraction converged value_lower_bound"
)
SMALL = "run out=out instance.states=6 instance.horizon=3"


def plan(line, config_dir=None):
    return make_plan(Composer(config_dir), line.split(), multirun=True)


def test_a_sweep_writes_its_folders_tables_and_page(offrl):
    status, out, _ = offrl(
        f"{SMALL} penalty=none,elliptical -m data.size=[20,1e9] penalty.beta=[1,theory]"
    )
    assert status == 0
    assert all(word in out for word in ("worst tenth", "vs naive", "tensorboard --logdir out"))
    results = pd.read_csv("out/results.csv")
    assert list(results)[: len(CONTRACT.split())] == CONTRACT.split()
    assert len(results) == 3 * 2 * 5
    assert set(results["size"]) == {20, 10**9}
    assert list(pd.read_csv("out/verdicts.csv"))[:4] == ["claim", "predicted", "measured", "holds"]
    assert pd.read_csv("out/summary.csv")["difference"].notna().sum() == 4
    assert "data:image/png" in Path("out/report.html").read_text()
    pdf = Path("out/figures/comparison.pdf").read_bytes()
    assert (pdf[:4], b"Type3" in pdf) == (b"%PDF", False)  # journals refuse such fonts
    assert results["value_error"].eq(0).all()

    (folder,) = Path("out").glob("*-none-*")
    assert yaml.safe_load((folder / "config.yaml").read_text())["instance"]["states"] == 6
    manifest = json.loads((folder / "job.json").read_text())
    assert {"format_version", "device", "threads"} <= manifest.keys()
    assert "torch" in manifest["versions"]
    events = EventAccumulator(str(folder)).Reload().Scalars("random_tabular/suboptimality")
    means = results[results["penalty"] == "none"].groupby("size")["suboptimality"].mean()
    assert {event.step: event.value for event in events} == pytest.approx(means.to_dict())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sedes=3", "unknown key sedes; did you mean seeds?"),
        ("+learner.rigde=3", "unknown key learner.rigde; did you mean ridge?"),
        ("++data.sise=3", "unknown key data.sise"),
        ("instance=frozenlake", "did you mean frozen_lake?"),
        ("experiment=nothing", "unknown experiment"),
        ("instance=bandit instance.horizon=3", "instance=bandit has no key instance.horizon"),
        ("instance=file", "instance.path must be given"),
        ("instance=file instance.path=nowhere.npz", "no such file"),
        ("instance=amplifier instance.dim=5", "instance.dim=5"),
        ("instance.horizon=5 instance.discount=0.5", "not both"),
        ("instance.discount=1", "instance.discount=1"),
        ("instance.discount=0.5 learner.pool_steps=false", "needs a horizon"),
        ("instance=gymnasium instance.id=CartPole-v1 learner=tabular", "shows vectors"),
        ("instance=gymnasium instance.id=Nothing-v0", "Nothing"),
        ("instance=frozen_lake instance.kwargs.map_name=null", "random map"),
        pytest.param(
            *("instance=frozen_lake instance.kwargs.success_rate=2", "invalid probabilities"),
            marks=pytest.mark.skipif(
                "success_rate" not in inspect.signature(FrozenLakeEnv).parameters,
                reason="this Gymnasium has no success_rate",
            ),
        ),
        ("instance=frozen_lake instance.value_range=[0,0.1]", "leaves out true values"),
        ("behavior=native", "no native data"),
        ("behavior.epsilon=1.5", "behavior.epsilon=1.5"),
        ("penalty.beta=nan", "penalty.beta=nan"),
        ("penalty.beta=-1", "penalty.beta=-1"),
        ("penalty.beta=[]", "empty"),
        ("data.size=2.5", "data.size=2.5"),
        ("data.size=[1,", "cannot read"),
        ("seeds=true", "seeds=True"),
        ("seeds=1,2", "add -m"),
        ("seeds", "not key=value"),
        ("seeds=${nothing}", "nothing"),
        ("task=predict", "task=predict"),
        ("--fast", "unknown arguments"),
        ("hydra/launcher=nothing", "unknown hydra/launcher"),
        ("-m learner.ridge=1,-1", "learner.ridge=-1"),
        ("-m instance=bandit,random_tabular behavior=native", "no native data"),
        ("-m first_seed=range(0,1000000000)", "more than 10,000 jobs"),
        ("seeds=1000000000", "lower seeds"),
        ("instance.states=1e12", "GB is allowed here; lower instance.states"),
        (
            "instance=linear_mdp instance.states=3e4 instance.dim=2 data.size=1e12",
            "lower data.size",
        ),
        ("learner=neural learner.hidden=[1e6,1e6]", "lower the size of the learner"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_runs(offrl, overrides, message):
    status, out, err = offrl(f"run {overrides}")
    assert (status, out) == (2, "")
    assert message in err
    assert err.count("\n") == 1
    assert not list(Path().iterdir())


def test_a_key_applies_to_the_choices_that_have_it():
    swept = plan("learner=tabular,neural learner.hidden=4 penalty=none,elliptical penalty.beta=2,3")
    assert len(swept.jobs) == 2 * 3
    assert swept.jobs[-1].job.learner.hidden == (4,)
    assert swept.notices == []
    assert plan("learner.hidden=4").notices == ["learner.hidden has no effect with learner=tabular"]
    assert plan("instance=frozen_lake behavior.epsilon=0.1").jobs[0].job.behavior.epsilon == 0.1


@pytest.mark.parametrize(
    ("line", "task"),
    [
        ("instance=amplifier", "evaluation"),
        ("instance=amplifier task=control", "control"),
        ("instance=amplifier learner=cloning", "control"),
        ("instance=amplifier_control", "control"),
    ],
)
def test_an_instance_whose_policies_are_all_alike_is_evaluated(line, task):
    jobs = [planned.job for planned in plan(line).jobs]
    assert [(job.task, job.instance.signal) for job in jobs] == [(task, 0), (task, 1)]


def test_the_command_line_narrows_an_experiment():
    jobs = plan("experiment=hidden_pessimism instance=frozen_lake seeds=2").jobs
    assert {(p.sweep, p.job.instance.name, p.job.seeds) for p in jobs} == {
        ("lake", "frozen_lake", 2)
    }


def test_the_hash_follows_what_affects_results(tmp_path, random_arrays, monkeypatch):
    def name(line):
        return plan(line).jobs[0].name

    same = (
        "out=x threads=2 device=cpu behavior=habit data.size=3e2 penalty.beta=[auto] target=optimal"
    )
    assert name("") == name(same) == name("penalty=shrinkage")
    # Stored runs are found by this name, so only a new revision may change it.
    stored = "random_tabular-tabular-elliptical-1c6abe5b8a"
    assert name("penalty=elliptical") != stored
    monkeypatch.setattr("torch_offrl.Tabular.revision", 1)
    assert name("penalty=elliptical") == stored
    changes = ["", "seeds=6", "first_seed=1", "instance.seed=1", "behavior.seed=1", "data.size=9"]
    assert len({name(change) for change in changes}) == len(changes)
    path, names = tmp_path / "naïve[1]=x,y.npz", set()
    for seed in range(2):
        np.savez(path, **random_arrays(seed))
        names.add(name(f"instance=file instance.path={path}"))
    assert len(names) == 2


@pytest.mark.usefixtures("no_figures")
def test_a_report_counts_shared_rows_once_and_keeps_settings_apart(offrl):
    for overrides in ("seeds=2", "seeds=3", "seeds=2 learner.ridge=1"):
        assert offrl(f"{SMALL} {overrides}")[0] == 0
    status, out, _ = offrl("report out")
    assert status == 0
    assert "learner.ridge=1" in out
    assert sorted(pd.read_csv("out/summary.csv")["seeds"]) == [2, 3]


@pytest.mark.usefixtures("no_figures")
def test_divergence_and_an_unidentified_value_are_warned_of(offrl):
    line = "run out=out instance=unidentifiable learner=linear task=evaluation"
    assert "not identified" in offrl(line)[2]
    status, out, err = offrl(f"{line} behavior=uniform learner.max_iterations=3")
    assert status == 0
    assert "5 of 5 fits did not converge" in err
    assert "5 diverged" in out


@pytest.mark.usefixtures("no_figures")
def test_a_users_own_configs(offrl, tmp_path):
    for group in ("instance", "experiment"):
        (tmp_path / "mine" / group).mkdir(parents=True)
    Path("mine/instance/pond.yaml").write_text(
        "_target_: torch_offrl.instances.FrozenLake\nkwargs: {map_name: 4x4}\nhorizon: 8\n"
    )
    Path("mine/experiment/small.yaml").write_text(
        "# @package _global_\nseeds: 2\nsweeps:\n  <b>pond: instance=pond penalty=none,elliptical\n"
    )
    assert offrl("run --config-dir mine experiment=small out=<i>")[0] == 0
    assert len(pd.read_csv("<i>/results.csv")) == 4
    assert "<i>" not in Path("<i>/report.html").read_text()
    shutil.copy("mine/instance/pond.yaml", "mine/instance/bandit.yaml")
    assert "name of a built-in" in offrl("run --config-dir mine")[2]


def test_experiment_files_nest_and_their_mistakes_are_named(tmp_path):
    files = {
        "inner": "# @package _global_\nsweeps:\n  a: instance=bandit data.size=[10, 20] seeds=2\n",
        "middle": "# @package _global_\nexperiments: inner\n",
        "outer": "# @package _global_\nexperiments: [middle]\n",
        "loop": "# @package _global_\nexperiments: [loop]\n",
        "bare": "seeds: 2\n",
    }
    (tmp_path / "experiment").mkdir()
    for name, text in files.items():
        (tmp_path / "experiment" / f"{name}.yaml").write_text(text)
    (planned,) = plan("experiment=outer", tmp_path).jobs
    assert (planned.experiment, planned.job.data.size, planned.job.seeds) == ("inner", (10, 20), 2)
    for name, message in (("loop", "includes itself"), ("bare", "@package")):
        with pytest.raises(InputError, match=message):
            plan(f"experiment={name}", tmp_path)
