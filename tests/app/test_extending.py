"""Users' own learners and instances, in this process and through files."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torch_offrl
from torch_offrl.instances import RandomTabular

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
