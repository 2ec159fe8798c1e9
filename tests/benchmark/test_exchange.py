"""`offrl sample` and `offrl score`: logs go out, and other people's policies come in."""

import re
import warnings
from pathlib import Path
from typing import ClassVar

import h5py
import minari
import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl
from torch_offrl.instances import Gymnasium, RandomTabular

pytestmark = pytest.mark.usefixtures("worlds")
BETS = "instance=gymnasium instance.id=worlds:Bets-v0 instance.kwargs.stakes=2"
SMALL = "instance=random_tabular instance.states=4 instance.actions=3 instance.horizon=3"
TABLE = RandomTabular(states=4, actions=3, horizon=3)
RNG = np.random.default_rng(0)
ACTIONS = np.array([2, 0, 1, 1])


def printed_value(offrl, line):
    status, printed, error = offrl(line)
    assert status == 0, error
    return float(re.search(r"value: (\S+)", printed)[1])


def test_every_format_holds_the_same_log(offrl):
    for place in ("--out log.csv --minari mine/bets-v0", "--out log.parquet", "--out log.hdf5"):
        assert "20 transitions in 5 episodes" in offrl(f"sample {place} {BETS} data.size=5")[1]
    log = pd.read_parquet("log.parquet")
    pd.testing.assert_frame_equal(pd.read_csv("log.csv"), log)
    np.testing.assert_allclose(log["reward"], log["state_0"] * log["action"], rtol=1e-6)
    states, later = (log.filter(regex=f"^{name}_") for name in ("state", "next_state"))

    with h5py.File("log.hdf5") as file:
        np.testing.assert_array_equal(file["observations"], states)
        np.testing.assert_array_equal(file["next_observations"], later)
        np.testing.assert_array_equal(file["actions"], log[["action"]])
        np.testing.assert_array_equal(file["timeouts"], log["step"] == 3)
        assert not np.any(file["terminals"])

    dataset = minari.load_dataset("mine/bets-v0")
    assert dataset.total_episodes == 5
    environment = dataset.recover_environment()
    for episode in dataset:
        rows = log["episode"] == episode.id
        np.testing.assert_array_equal(episode.observations[:-1], states[rows])
        np.testing.assert_array_equal(episode.observations[1:], later[rows])
        np.testing.assert_array_equal(episode.rewards, log["reward"][rows])
        assert all(action in environment.action_space for action in episode.actions)


@pytest.mark.parametrize(
    "instance",
    [
        TABLE,
        torch_offrl.instances.Bandit(),
        Gymnasium(id="FrozenLake-v1", horizon=10),
        Gymnasium(id="CartPole-v1", rollouts=3),
    ],
    ids=["table", "bandit", "endings", "played"],
)
def test_the_written_log_is_the_one_that_a_run_learns_from(instance):
    def job(**data):
        learner = {"learner": torch_offrl.Linear(), "penalty": torch_offrl.NoPenalty(), "seeds": 1}
        return torch_offrl.Job(instance=instance, data=torch_offrl.Data(**data), **learner)

    torch_offrl.write_log(job(size=20), "log.hdf5")
    sampled, read = (torch_offrl.sample(job(**k)) for k in ({"size": 20}, {"path": "log.hdf5"}))

    def totals(data):
        table = data.table()
        seen = data.problem.inputs.numpy()[table["state"]].reshape(len(table), -1)
        keys = [*seen.T, table["action"], table["terminated"]]
        return table.groupby(keys)[["samples", "reward_sum"]].sum()

    pd.testing.assert_frame_equal(totals(sampled), totals(read))


def test_nothing_is_replaced_unless_asked(offrl):
    Path("log.csv").write_text("mine")
    assert offrl(f"sample --out log.csv --minari log-v0 {SMALL}")[0] == 2
    assert Path("log.csv").read_text() == "mine"
    assert offrl(f"sample --out log.csv --overwrite --minari log-v0 {SMALL} data.size=3")[0] == 0
    assert "exists" in offrl(f"sample --minari log-v0 {SMALL}")[2]
    assert minari.load_dataset("log-v0").total_episodes == 3


class OneHot(torch.nn.Module):
    """As other libraries' policies are, it takes vectors and gives actions."""

    def forward(self, states):
        return (states @ torch.eye(3)[[2, 0, 1, 1]]).argmax(1)


def test_every_form_of_one_policy_has_its_exact_value(offrl):
    np.save("actions.npy", ACTIONS)
    pd.DataFrame({"state": range(4), "action": ACTIONS})[::-1].to_csv("actions.csv", index=False)
    Path("rule.py").write_text("def act(state):\n    return [2, 0, 1, 1][state]\n")
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(OneHot(), torch.eye(4)).save("module.pt")
    log = pd.DataFrame({"state": range(4), "action": ACTIONS, "reward": [0, 1, 0, 1]})
    keys = {"horizon": 1, "learner": "cloning", "verdict": False}
    torch_offrl.fit(pd.concat([log] * 5), **keys).save("folder")

    expected = float(torch_offrl.policy_value(TABLE.build(), np.eye(3)[ACTIONS]))
    for name in ("actions.npy", "actions.csv", "rule.py:act", "module.pt", "folder"):
        assert printed_value(offrl, f"score {name} {SMALL}") == pytest.approx(expected, rel=1e-5)
    assert "(exact)" in offrl(f"score folder {SMALL}")[1]
    assert torch_offrl.score(np.full((4, 3), 1 / 3), TABLE).score == pytest.approx(0, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "instance",
    [SMALL, BETS, "instance=gymnasium instance.id=CartPole-v1"],
)
def test_an_export_scores_as_its_folder_does(offrl, instance):
    assert offrl(f"sample --out log.csv {instance} data.size=20")[0] == 0
    keys = "discount=0.9 verdict=false learner=cloning learner.gradient_steps=50"
    assert offrl(f"fit log.csv --out folder {keys}")[0] == 0
    assert offrl("export folder policy.pt2")[0] == 0
    values = [printed_value(offrl, f"score {name} {instance}") for name in ("folder", "policy.pt2")]
    assert values[1] == pytest.approx(values[0], rel=1e-4)


def test_continuous_actions_are_scored_exactly():
    """A full push either way is an action of the discrete instance too."""

    class Coarse(torch_offrl.instances.MountainCar):
        axes: ClassVar = {"position": (-1.2, 0.6, 12), "velocity": (-0.07, 0.07, 11)}

    discrete, continuous = Coarse(horizon=40), Coarse(horizon=40, actions="continuous")
    is_forward = discrete.build().problem.observations[:, 1].numpy() >= 0
    table = torch_offrl.score(np.where(is_forward, 2, 0), discrete)
    function = torch_offrl.score(lambda state: 1.0 if state[1] >= 0 else -1.0, continuous)
    assert function.value == pytest.approx(table.value, rel=1e-6)
    assert table.value > table.uniform_value
    assert (function.value_error, function.rollouts) == (0, 0)


def test_a_policy_may_depend_on_the_step():
    by_step = np.array([np.roll(ACTIONS, step) for step in range(3)])
    expected = float(torch_offrl.policy_value(TABLE.build(), np.eye(3)[by_step]))
    found = torch_offrl.score(lambda state, step: by_step[step, state], TABLE)
    assert found.value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (lambda _: 3, "an action from 0 to 2"),
        (lambda _: [2.0, -1.0, 0.0], "3 probabilities"),
        (lambda _: np.nan, "not a finite number"),
        (lambda _: RNG.integers(3), "two answers in one state"),
        (lambda state: [0, 1][state], r"IndexError.*test_exchange.py, line \d+"),
        (torch.nn.Linear(7, 3), "does not take the instance's Discrete"),
        (np.zeros(5, int), r"has shape \[5\]"),
        ("missing.pt", "no such file"),
        ("mine/worlds.py", "FILE.py:FUNCTION"),
    ],
)
def test_a_wrong_policy_is_refused(policy, cause):
    with pytest.raises(torch_offrl.InputError, match=cause):
        torch_offrl.score(policy, TABLE)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"sample {SMALL}", "give --out FILE or --minari ID"),
        (f"sample --out log.xls {SMALL}", "must end in .csv"),
        (f"sample --out log.csv {SMALL} data.size=[5,6]", "one instance, behavior and data.size"),
        (f"sample --minari ../log-v0 {SMALL}", "not a Minari id"),
        (f"score rule.py:act {BETS}", "have 2 numbers, and the instance takes 1"),
    ],
)
def test_a_mistake_gets_one_line(offrl, line, cause):
    Path("rule.py").write_text("def act(state):\n    return state\n")
    status, _, error = offrl(line)
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error
