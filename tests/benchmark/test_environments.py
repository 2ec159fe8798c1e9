"""Gymnasium environments without a transition table."""

import math
import sys
import warnings
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest

import torch_offrl
from torch_offrl.instances import Gymnasium
from torch_offrl.sampling import environments, trained

pytestmark = pytest.mark.usefixtures("worlds")
BETS = "instance=gymnasium instance.id=worlds:Bets-v0"
# The mean and the deviation of four draws of max(x, 0).
BEST, SPREAD = 4 / math.sqrt(2 * math.pi), math.sqrt(4 * (0.5 - 0.5 / math.pi))


def test_episodes_side_by_side_are_those_of_a_plain_loop(monkeypatch):
    monkeypatch.setattr(environments, "SIDE_BY_SIDE", 3)
    kwargs = {"max_episode_steps": 38}
    log = environments.Environment("CartPole-v1", kwargs).play(
        lambda seen, *_: (seen[:, 2] > 0).astype(int), 8, np.random.default_rng(0)
    )
    plain, rows = gymnasium.make("CartPole-v1", **kwargs), []
    for episode, seed in enumerate(np.random.default_rng(0).integers(2**32, size=8)):
        state, ended, cut = plain.reset(seed=int(seed))[0], False, False
        while not (ended or cut):
            later, reward, ended, cut, _ = plain.step(action := int(state[2] > 0))
            rows.append([episode, *state, action, reward, *later, ended, cut and not ended])
            state = later
    np.testing.assert_array_equal(np.column_stack([log.episode, *log[2:8]]), rows)
    assert log.terminated.any()
    assert log.truncated.any()


@pytest.mark.parametrize("stakes", [None, 3])
def test_a_value_and_its_error_match_the_closed_form(stakes):
    most, rollouts = stakes or 1, 400
    bets = Gymnasium(
        id="worlds:Bets-v0", kwargs={"stakes": stakes}, rollouts=rollouts, reference=most * BEST
    )
    found = torch_offrl.score(lambda x: most * (x[0] > 0), bets)
    error = most * SPREAD / math.sqrt(rollouts)
    assert found.value_error == pytest.approx(error, rel=0.15)
    assert found.value == pytest.approx(most * BEST, abs=4 * error)
    room = most * BEST - found.uniform_value
    assert found.score == pytest.approx((found.value - found.uniform_value) / room)


@pytest.mark.lengthy
def test_a_seed_has_the_same_log_and_rollouts_in_any_job():
    def values(**seeds):
        bets = Gymnasium(id="worlds:Bets-v0", rollouts=10)
        learner = {"learner": torch_offrl.Linear(), "penalty": torch_offrl.NoPenalty()}
        job = torch_offrl.Job(instance=bets, data=torch_offrl.Data(size=20), **learner, **seeds)
        return torch_offrl.run(job).set_index("seed")[["value", "behavior_value"]]

    several = values(seeds=3)
    np.testing.assert_allclose(values(seeds=1, first_seed=2).loc[2], several.loc[2])
    assert several["value"].nunique() == 3


def test_a_network_learns_continuous_stakes_and_the_report_says_not_exact(offrl):
    line = "run --config-dir mine instance=gymnasium instance.id=Bets-v0 instance.kwargs.stakes=1"
    small = "learner.hidden=16 learner.gradient_steps=256 learner.batch_size=64 penalty=none"
    status, printed, _ = offrl(f"{line} {small} instance.horizon=2 seeds=1 out=out")
    assert status == 0
    row = pd.read_csv("out/results.csv").iloc[0]
    assert (row["learner"], row["rollouts"]) == ("neural", 50)
    assert row["value"] == pytest.approx(BEST / 2, abs=3 * row["value_error"])
    for text in (printed, Path("out/report.html").read_text()):
        assert "Bets-v0, uniform data" in text
        assert "not exact" in text
    curve = pd.read_csv(next(Path("out").glob("*/training.csv")))
    assert curve.dropna(subset="value")["gradient_step"].nunique() > 2


def test_discrete_observations_get_a_table():
    job = torch_offrl.Job(instance=Gymnasium(id="worlds:Corridor-v0", rollouts=2), seeds=1)
    row = torch_offrl.run(job).iloc[0]
    assert (row["learner"], row["value"]) == ("tabular", -3)
    # Three successes at even odds take 6 tries, with a variance of 6.
    assert row["uniform_value"] == pytest.approx(-6, abs=4 * math.sqrt(6 / 100))


def test_your_own_policy_collects_the_log(offrl):
    Path("logger.py").write_text("def act(x):\n    return {1: 1} if x[1] > 0 else {0: 1}\n")
    assert offrl(f"sample --out log.csv {BETS} behavior=given behavior.path=logger.py:act")[0] == 0
    log = pd.read_csv("log.csv")
    np.testing.assert_array_equal(log["action"], log["state_1"] > 0)


@pytest.mark.parametrize("vectors", [False, True])
def test_no_logger_or_policy_takes_a_masked_action(vectors):
    doors = Gymnasium(id="worlds:Doors-v0", kwargs={"vectors": vectors}, horizon=4, rollouts=100)
    best = pytest.approx(4 * 1.5, abs=4 / math.sqrt(100))  # of a return whose deviation is 1
    log = torch_offrl.write_log(doors, "log.csv")
    room = log["state_0" if vectors else "state"].astype(int)
    assert list(log["available"]) == [("0|1", "0|2")[s] for s in room]
    assert (log["action"] == 0).mean() == pytest.approx(0.5, abs=2 / math.sqrt(len(log)))

    learner = torch_offrl.Linear() if vectors else torch_offrl.Tabular()
    method = {"learner": learner, "penalty": torch_offrl.NoPenalty()}
    for data in (torch_offrl.Data(), torch_offrl.Data(path="log.csv")):
        job = torch_offrl.Job(instance=doors, data=data, seeds=1, **method)
        assert (torch_offrl.sample(job).problem.available.sum(1) == 2).double().mean() > 0.75
        assert torch_offrl.run(job)["value"].item() == best
    policy = torch_offrl.fit("log.csv", horizon=4, verdict=False, **method)
    assert torch_offrl.score(policy, doors).value == best
    assert torch_offrl.rollout(policy, doors.id, kwargs=doors.kwargs).estimate == best

    stubborn = torch_offrl.Job(instance=doors, behavior=torch_offrl.Given(function=lambda _: 2))
    taken = torch_offrl.write_log(stubborn, "stubborn.csv").groupby("available")["action"]
    assert taken.agg(set).to_dict() == {"0|1": {0, 1}, "0|2": {2}}


def test_an_agent_trains_within_the_masks(monkeypatch):
    monkeypatch.setattr(trained, "STEPS_PER_COPY", 16)
    assert 0 < mean_return(Gymnasium(id="worlds:Doors-v0"), steps=256) <= 8


def test_masks_must_follow_from_the_observation():
    doors = Gymnasium(id="worlds:Doors-v0", kwargs={"hidden": True})
    with pytest.raises(torch_offrl.InputError, match="must determine it"):
        torch_offrl.sample(torch_offrl.Job(instance=doors))


def test_a_table_has_the_masks_that_playing_shows():
    taxi, rng = Gymnasium(), np.random.default_rng(0)
    played = taxi.environment()
    log = played.play(lambda seen, *_: played.uniform(rng, len(seen)), 10, rng)
    np.testing.assert_array_equal(taxi.build().problem.available[log.state], log.mask)
    assert Gymnasium(masks=False).build().problem.available.all()
    # A job that was stored before masks were read has no such key, so it is not taken for this one.
    assert torch_offrl.Job(instance=taxi).description()["instance.masks"] is True
    assert Gymnasium(id="CliffWalking-v1").masks is None


def write_with_minari(name, environment, **about):
    episodes = []
    for seed in range(5):
        seen, actions = [environment.reset(seed=seed)[0]], [0, 1, seed % 2]
        later, *outcomes, _ = zip(*map(environment.step, actions), strict=True)
        rewards, terminations, truncations = map(list, outcomes)
        buffer = minari.data_collector.EpisodeBuffer(
            observations=np.array([*seen, *later]),
            actions=actions,
            rewards=rewards,
            terminations=terminations,
            truncations=truncations,
        )
        episodes.append(buffer)
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(name, episodes, env=environment, **about)


@pytest.mark.usefixtures("no_figures")
def test_the_default_learner_has_a_name_and_all_logs_are_scored_on_one_scale(offrl):
    line = "run -m instance=gymnasium instance.id=worlds:Bets-v0 learner=default,cloning out=out"
    assert offrl(f"{line} learner.gradient_steps=20 data.size=[5,20] seeds=2")[0] == 0
    rows = pd.read_csv("out/results.csv")
    assert set(rows["learner"]) == {"neural", "cloning"}
    assert rows["optimal_value"].nunique() == 1
    paper = Path("out/tables.tex").read_text()
    assert "Bets-v0, uniform data &" in paper
    assert not [word for word in ("worlds", "naive", "CVaR", "optimal value") if word in paper]


def test_a_minari_dataset_names_its_environment_and_references(offrl):
    short = gymnasium.make("CartPole-v1", max_episode_steps=3)
    write_with_minari("pole-v0", short, ref_min_score=1, ref_max_score=9)
    assert offrl("run data.path=pole-v0 learner=linear penalty=none seeds=1 out=out")[0] == 0
    row = pd.read_csv("out/results.csv").iloc[0]
    # No policy can drop the pole within the dataset's time limit.
    assert list(row[["instance.id", "size", "value", "score"]]) == ["CartPole-v1", 5, 3, 0.25]

    status, _, error = offrl("run data.path=pole-v0 instance=gymnasium instance.id=Acrobot-v1")
    assert (status, error.count("\n")) == (2, 1)
    assert "is from CartPole-v1, and not from Acrobot-v1" in error


def test_a_dataset_from_a_wrapped_environment_is_not_scored_in_the_bare_one(offrl):
    write_with_minari("pole-v0", gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0))
    assert "wrapped in ClipReward" in offrl("run data.path=pole-v0")[2]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("instance.id=CartPol-v1", "Did you mean: `CartPole`"),
        ("instance.id=worlds:Screen-v0", "observations must be vectors or Discrete"),
        ("instance.id=CartPole-v1 data.path=log.csv", "of 2 numbers, and the instance shows 4"),
        ("instance.id=worlds:Bets-v0 data.path=log.csv", "'2' is not a whole number from 0 to 1"),
        ("instance.id=worlds:Bets-v0 instance.kwargs.stakes=1 data.path=log.csv", "2 is outside"),
        ("instance.id=CartPole-v1 learner=tabular", "use learner=neural"),
        ("instance.id=CartPole-v1 learner=td3_bc", "takes continuous actions"),
        ("instance.id=CartPole-v1 behavior=epsilon_optimal", "needs a transition table"),
        ("instance.id=CartPole-v1 behavior=trained", "torch_offrl[trained]"),
        ("instance.id=Taxi-v4 behavior=trained", "use behavior=epsilon_optimal"),
        ("instance.id=LunarLander-v3", "torch_offrl[box2d]"),
        ("instance.id=Hopper-v5", "torch_offrl[mujoco]"),
    ],
)
def test_a_mistake_gets_one_line(offrl, monkeypatch, keys, cause):
    for extra in ("stable_baselines3", "Box2D", "mujoco"):
        monkeypatch.setitem(sys.modules, extra, None)
    for name in [name for name in sys.modules if ".envs.box2d" in name or ".envs.mujoco" in name]:
        monkeypatch.delitem(sys.modules, name)
    header = "state_0,state_1,action,reward,next_state_0,next_state_1,terminated\n"
    Path("log.csv").write_text(header + "0.1,0.2,2,1,0.3,0.4,1\n0.5,0.7,0,0,0.6,0.8,1\n")
    status, _, error = offrl(f"run instance=gymnasium {keys} out=out")
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error
    assert not Path("out").exists()


def test_an_error_in_your_environment_is_located(offrl):
    status, _, error = offrl(f"sample --out log.csv {BETS} instance.kwargs.fails=true")
    assert status == 2
    assert "worlds:Bets-v0: AssertionError" in error
    assert "worlds.py, line" in error


def mean_return(instance, **keys):
    job = torch_offrl.Job(instance=instance, behavior=torch_offrl.Trained(**keys))
    return torch_offrl.write_log(job, "log.csv", overwrite=True)["reward"].sum() / 100


def test_an_agent_is_trained_once_and_again_after_its_environment_is_edited(monkeypatch):
    monkeypatch.setattr(trained, "STEPS_PER_COPY", 16)
    corridor = Gymnasium(id="worlds:Corridor-v0")
    expert = mean_return(corridor, steps=3072, level="expert")
    assert expert > -6 + 4 * math.sqrt(6 / 100)

    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    assert mean_return(corridor, steps=3072, level="replay") < expert
    with Path("mine/worlds.py").open("a") as file:
        file.write("# edited\n")
    with pytest.raises(torch_offrl.InputError, match=r"\[trained\]"):
        mean_return(corridor, steps=3072)


@pytest.mark.slow
def test_the_levels_lie_in_order_between_uniform_play_and_the_optimum():
    bets = Gymnasium(id="worlds:Bets-v0", kwargs={"stakes": 1})
    levels = ("replay", "medium", "expert")
    replay, medium, expert = (mean_return(bets, steps=30_000, level=name) for name in levels)
    error = SPREAD / 10
    assert -3 * error < replay < medium < expert
    assert expert == pytest.approx(BEST, abs=4 * error)
    assert medium == pytest.approx(expert / 2, abs=4 * error)
