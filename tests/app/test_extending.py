"""Users' own learners and instances, in this process and through files."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl
from torch_offrl.instances import LinearMDP, RandomTabular

pytestmark = pytest.mark.usefixtures("no_figures")
PLUGINS = Path(__file__).parents[2] / "examples/plugins"
SMALL = "run instance.states=4 instance.actions=3 instance.horizon=2 seeds=2 out=out"
CLONER = """
import sys, numpy as np, pandas as pd
for folder in sys.argv[1:]:
    log = pd.read_csv(f"{folder}/log.csv")
    counts = np.zeros(np.load(f"{folder}/problem.npz")["available"].shape)
    np.add.at(counts, (log.state, log.action), 1)
    np.save(f"{folder}/policy.npy", counts.argmax(1))
"""


def test_the_example_learner_solves_the_example_instance(offrl):
    line = "run instance=river instance.length=2 instance.current=0 learner=supported_q out=out"
    assert offrl(line, "--config-dir", PLUGINS)[0] == 0
    rows = pd.read_csv("out/results.csv")
    assert rows["value"].tolist() == pytest.approx([19] * 5)  # one step up, and then 1 a step
    assert rows["estimate"].isna().all()
    assert rows["value_lower_bound"].between(10, 19).all()
    assert rows["learner.min_count"].eq(5).all()


def test_a_plugins_keys_are_checked(offrl):
    status, _, error = offrl("run learner=supported_q learner.min_cont=2 --config-dir", PLUGINS)
    assert (status, error.count("\n")) == (2, 1)
    assert "min_count" in error


def answering(answer):
    class Fixed(torch_offrl.CustomLearner):
        def fit(self, problem, log, seed):
            return answer

    instance = RandomTabular(states=4, actions=3, horizon=2)
    return torch_offrl.Job(instance=instance, learner=Fixed(), seeds=1)


@pytest.mark.parametrize("shape", [(4,), (2, 4)])
@pytest.mark.parametrize("as_probabilities", [False, True])
def test_each_form_of_policy_is_scored_exactly(shape, as_probabilities):
    actions = np.random.default_rng(0).integers(3, size=shape)
    job = answering(np.eye(3)[actions] if as_probabilities else actions.tolist())
    expected = torch_offrl.policy_value(job.instance.build(), np.eye(3)[actions])
    assert torch_offrl.run(job)["value"].item() == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "is NoneType"),
        ([0, 1, 2], r"has shape \[3\]"),
        ([0, 1, 2, 3], "not from 0 to 2"),
        (np.ones((4, 3)), "not a distribution in state 0"),
        (np.full((4, 3), np.nan), "not a distribution"),
    ],
)
def test_a_wrong_policy_is_refused(answer, cause):
    with pytest.raises(torch_offrl.InputError, match=cause):
        torch_offrl.run(answering(answer))


def test_another_program_answers_through_files(offrl):
    Path("cloner.py").write_text(CLONER)
    command = f"learner.command={sys.executable} cloner.py"
    assert offrl(f"{SMALL} learner=external learner.folder=logs", command)[0] == 0
    rows = pd.read_csv("out/results.csv")
    np.testing.assert_allclose(rows["value"], rows["cloning_value"])
    given = np.load(next(Path("logs").glob("*/problem.npz")))
    assert not {"transitions", "rewards", "initial"} & set(given)


def test_policies_can_be_left_later(offrl):
    line = f"{SMALL} data.size=[10,20] learner=external learner.folder=logs"
    status, *printed = offrl(line)
    assert status == 1
    assert "needs a policy.npy" in "".join(printed)
    folders = list(Path("logs").iterdir())
    assert len(folders) == 4
    for folder in folders:
        np.save(folder / "policy.npy", np.zeros(4, int))
    assert offrl(line)[0] == 0
    assert len(pd.read_csv("out/results.csv")) == 4


def test_a_failing_program_is_quoted(offrl):
    Path("broken.py").write_text("raise SystemExit('no such algorithm')")
    command = f"learner.command={sys.executable} broken.py"
    status, *printed = offrl(f"{SMALL} learner=external learner.folder=logs", command)
    assert status == 1
    assert "status 1: no such algorithm" in "".join(printed)


def test_a_learner_can_change_nothing_but_its_own_copies():
    class Careless(torch_offrl.CustomLearner):
        def fit(self, problem, log, seed):
            assert not hasattr(self, "memory")
            self.memory = log
            problem.features.zero_()
            return [torch.ones(problem.actions, requires_grad=True) / 2] * problem.states

    instance = LinearMDP(actions=2)
    rows = torch_offrl.run(torch_offrl.Job(instance=instance, learner=Careless(), seeds=2))
    expected = torch_offrl.policy_value(instance.build(), np.full((instance.states, 2), 0.5))
    np.testing.assert_allclose(rows["value"], float(expected))


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("instance=river instance.length=0", r"instance=river: IndexError.*my_methods.py, line \d"),
        ("learner=broken", r"learner=broken: KeyError: 'rewards' \(faulty.py, line 4\)"),
    ],
)
def test_an_exception_in_a_plugin_is_located_in_one_line(offrl, choice, cause):
    shutil.copytree(PLUGINS, "mine")
    Path("mine/learner/broken.yaml").write_text("_target_: faulty.Broken")
    Path("mine/faulty.py").write_text(
        "import torch_offrl\nclass Broken(torch_offrl.CustomLearner):\n"
        "    def fit(self, problem, log, seed):\n        return log['rewards']\n"
    )
    status, *printed = offrl(f"run --config-dir mine {choice}")
    assert status != 0
    assert re.search(cause, "".join(printed))
