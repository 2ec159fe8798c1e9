"""What Hydra's own documentation leads a user to type, through the real command."""

import re
from pathlib import Path

import hydra
import pandas as pd
import pytest
import yaml

from torch_offrl.algorithms.custom import command_words
from torch_offrl.app import commands
from torch_offrl.app.catalog import options

TINY = "instance.states=4 instance.horizon=2 data.size=20 seeds=2 lower_bound=false"
OPTUNA = "run -m hydra/sweeper=optuna hydra.sweeper.sampler.seed=0 hydra.sweeper.n_jobs=1"


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing it would take most of the time here, and test_run.py covers it."""
    monkeypatch.setattr(commands, "_show", lambda *_: True)


@pytest.fixture
def configs(offrl):
    def show(line, *more):
        status, out, err = offrl(f"run --cfg job {line}", *more)
        assert status == 0, err
        return list(yaml.safe_load_all(out))

    return show


def rows(folder):
    return pd.concat(map(pd.read_csv, Path(folder).glob("*/results.csv")))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_a_glob_sweeps_over_the_options_that_match(configs):
    # `auto` comes to one of the others, and that job is not run twice.
    assert len(configs("-m penalty=glob(*)")) == len(set(options("penalty")) - {"auto"})
    write("mine/instance/ample.yaml", "_target_: torch_offrl.instances.Bandit")
    found = configs("-cd mine -m instance=glob(amp*,exclude=*_sparse)")
    kinds = [config["instance"]["_target_"].split(".")[-1] for config in found]
    assert kinds == ["Bandit", *["Amplifier"] * 2, *["AmplifierControl"] * 2]  # two forms each


def test_a_glob_leaves_out_what_cannot_run_and_says_so(offrl):
    status, _, err = offrl(f"run -m out=out behavior=glob([nat*,uni*]) {TINY} penalty=none")
    assert status == 0
    assert "behavior=native is left out" in err
    assert set(rows("out")["behavior"]) == {"uniform"}
    err = offrl("run -m --cfg job instance=glob(f*)")[2]
    assert "instance=file is left out: instance.path must be given" in err


def test_a_dictionary_sets_the_keys_of_a_group(configs):
    assert configs("instance={states:7,actions:2}") == configs(
        "instance.states=7 instance.actions=2"
    )
    (lake,) = configs("instance=frozen_lake instance={kwargs:{map_name:'4x4'}}")
    assert lake["instance"]["kwargs"]["map_name"] == "4x4"
    swept = configs("-m instance={states:7,actions:2},{states:9,actions:3}")
    assert [(c["instance"]["states"], c["instance"]["actions"]) for c in swept] == [(7, 2), (9, 3)]


def test_a_key_can_refer_to_another_or_to_its_default(configs):
    swept = configs("-m instance.states=7,9 data.size=[${instance.states},${seeds}] seeds=3")
    assert [config["data"]["size"] for config in swept] == [[7, 3], [9, 3]]
    (job,) = configs(
        "instance=frozen_lake penalty.beta=${instance.horizon} learner.ridge=${behavior.epsilon} "
        "out=${instance.name}/${hydra:runtime.choices.learner}/${now:%Y}"
    )
    assert job["penalty"]["beta"] == [job["instance"]["horizon"]]
    assert job["learner"]["ridge"] == job["behavior"]["epsilon"]
    assert re.fullmatch(r"frozen_lake/tabular/2\d{3}", job["out"])


def test_all_jobs_of_a_sweep_see_one_time(configs):
    assert len({c["out"] for c in configs("-m seeds=1,2 penalty=glob(*) out=${now:%f}")}) == 1


def test_hydras_folder_keys_say_where_results_go(offrl, configs):
    assert offrl(f"run {TINY} penalty=none hydra.run.dir=one/${{seeds}}")[0] == 0
    assert len(rows("one/2")) == 2
    assert offrl(f"run -m {TINY} penalty=none hydra.sweep.dir=many hydra.run.dir=unused")[0] == 0
    assert sorted(path.name for path in Path().iterdir()) == ["many", "one"]
    write("mine/experiment/kept.yaml", "# @package _global_\nhydra: {run: {dir: there}}")
    assert configs("-cd mine experiment=kept")[0]["out"] == "there"
    named = configs("seeds=2 first_seed=3 hydra.run.dir=${hydra.job.override_dirname}")
    assert named[0]["out"] == "first_seed=3,seeds=2"
    assert "hydra.job.chdir has no effect" in offrl("run --cfg job hydra.job.chdir=true")[2]


def test_backslashes_stay_in_a_windows_path(configs):
    path = r"C:\new folder\runs\(1)"
    assert configs("", f"out={path}")[0]["out"] == path
    assert configs("", f"hydra.run.dir={path}")[0]["out"] == path
    line = rf"learner=external learner.folder={path} learner.command=C:\tools\new.exe seeds=2"
    write("mine/experiment/win.yaml", f"# @package _global_\nsweeps:\n  a: '{line}'")
    learner = configs("-cd mine experiment=win")[0]["learner"]
    assert (learner["folder"], learner["command"]) == (path, r"C:\tools\new.exe")


def test_a_windows_command_is_split_with_its_backslashes():
    line = r'C:\tools\python.exe "C:\my code\new.py" #1'
    assert command_words(line, "\\") == [r"C:\tools\python.exe", r"C:\my code\new.py", "#1"]
    assert command_words(r"my\ tool 'a b'", "/") == ["my tool", "a b"]


def test_a_search_path_adds_options(configs):
    write("far/instance/arms.yaml", "_target_: torch_offrl.instances.Bandit\nactions: 3")
    (job,) = configs("instance=arms", f"hydra.searchpath=['file://{Path.cwd()}/far']")
    assert job["instance"]["actions"] == 3


def test_callbacks_hear_of_the_run_and_of_each_job(offrl):
    write(
        "mine/listening.py",
        "class Listener:\n"
        "    def __getattr__(self, event):\n"
        "        return lambda **_: print(event)\n",
    )
    hook = "+hydra.callbacks.mine._target_=listening.Listener"
    heard = offrl(f"run -cd mine {TINY} penalty=none {hook}")[1].split()
    assert heard == ["on_run_start", "on_job_start", "on_job_end", "on_run_end"]


def test_the_command_works_inside_another_hydra_app(configs):
    write("theirs/config.yaml", "answer: 42")
    with hydra.initialize_config_dir(str(Path("theirs").resolve()), version_base="1.3"):
        assert configs("seeds=3")[0]["seeds"] == 3
        assert hydra.compose("config").answer == 42


@pytest.mark.parametrize(
    ("keys", "column", "pick"),
    [
        ("", "suboptimality", "idxmin"),
        ("objective=estimate hydra.sweeper.direction=maximize", "estimate", "idxmax"),
    ],
)
def test_optuna_finds_the_trial_with_the_best_mean_objective(offrl, keys, column, pick):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    space = "penalty.beta=tag(log,interval(0.01,30.0)) hydra.sweeper.n_trials=3"
    status, out, err = offrl(f"{OPTUNA} {TINY} {space} {keys}", "out=a b")
    assert status == 0, err
    means = rows("a b").groupby("beta_used")[column].mean()
    found = yaml.safe_load(Path("a b/optimization_results.yaml").read_text())
    assert len(means) == 3
    assert means.nunique() > 1
    assert found["best_value"] == pytest.approx(means[getattr(means, pick)()])
    assert f"penalty.beta={found['best_params']['penalty.beta']}" in out


@pytest.mark.lengthy
def test_optuna_takes_its_space_from_a_file_and_runs_under_a_launcher(offrl):
    write(
        "mine/experiment/tune.yaml",
        "# @package _global_\n"
        "defaults: [override /hydra/sweeper: optuna]\n"
        "objective: [value, estimate]\n"
        "hydra:\n"
        "  sweeper:\n"
        "    n_trials: 2\n"
        "    direction: [maximize, minimize]\n"
        "    params: {learner.ridge: 'interval(0.1,1.0)', seeds: '7,8'}\n",
    )
    status, _, err = offrl(f"run -cd mine experiment=tune {TINY} hydra/launcher=cores out=out")
    assert status == 0, err
    assert rows("out").groupby("learner.ridge").size().tolist() == [2, 2]
    assert yaml.safe_load(Path("out/optimization_results.yaml").read_text())["solutions"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("-m learner=glob(x*)", "matches no option"),
        ("-m instance=glob(ban*) sedes=3", "unknown key sedes"),
        ("-m behavior=glob(native)", "no native data"),
        ("instance=[a,b]", "takes a name"),
        ("instance={stats:7}", "did you mean states?"),
        ("seeds=${first_seed} first_seed=${seeds}", "cannot resolve"),
        ("-m penalty.beta=interval(0,1)", "needs a sweeper"),
        ("objective=value", "needs a sweeper"),
        ("hydra/sweeper=nothing", "unknown hydra/sweeper"),
        ("hydra/sweeper=optuna", "nothing to search"),
        ("hydra/sweeper=optuna seeds=1,2 objective=valu", "did you mean value?"),
    ],
)
def test_a_mistake_gets_one_line(offrl, overrides, message):
    if "optuna" in overrides:
        pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    status, out, err = offrl(f"run {overrides}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
