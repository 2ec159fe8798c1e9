"""`learner=neural`, and the trainer under it."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as offrl
from torch_offrl import checkpoints
from torch_offrl.algorithms import network_iteration, trainer
from torch_offrl.algorithms.adam import Adam
from torch_offrl.benchmark.runner import Runner
from torch_offrl.data.folds import split_episodes
from torch_offrl.instances import Disguised, NonlinearBandit, Pendulum, RandomTabular
from torch_offrl.selection import held_out

TINY = offrl.Neural(hidden=8, gradient_steps=8, steps_per_backup=2, batch_size=32)
SMALL = offrl.Neural(hidden=16, gradient_steps=80, steps_per_backup=4, learning_rate=0.03)
LOOKS = Disguised(states=4, looks=10, actions=3, discount=0.5, time_limit=6)
STATES, NAN = np.linspace(-1, 1, 21)[:, None], float("nan")


def line_log(episodes=150, usual=0.5, bonus=1.0, noise=0.1):
    """Action `a` earns x and `b` earns -x, times `bonus`. The logger takes `a` a share `usual`."""
    rng = np.random.default_rng(0)
    x = rng.integers(-16, 17, (episodes, 5)) / 16
    is_a = rng.random((episodes, 4)) < usual
    reward = bonus * np.where(is_a, x[:, :4], -x[:, :4]) + rng.normal(0, noise, is_a.shape)
    episode, step = np.indices(is_a.shape)
    columns = {"episode": episode, "step": step, "state_0": x[:, :4], "next_state_0": x[:, 1:]}
    columns |= {"action": np.where(is_a, "a", "b"), "reward": reward}
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()})


def fitted(log, penalty=None, **timing):
    timing = timing or {"discount": 0.5}
    columns = {"numeric": ["state_0"]}
    return offrl.fit(log, learner=SMALL, penalty=penalty, columns=columns, verdict=False, **timing)


def looks(size, seeds=1):
    return offrl.sample(offrl.Job(instance=LOOKS, seeds=seeds), size)


def test_adam_takes_the_steps_that_torchs_does():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 2, 6).view(2, 3)) for _ in range(2))
    adam, reference = Adam([ours]), torch.optim.Adam([theirs], 0.1, betas=(0.9, 0.99))
    for number in range(1, 6):
        adam.step(ours.sin().sum(), 0.1, number)
        reference.zero_grad()
        theirs.sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_the_settings_mean_what_they_say(monkeypatch):
    taken, step = [], Adam.step

    def watched(self, loss, rate, number):
        taken.append(rate)
        step(self, loss, rate, number)

    monkeypatch.setattr(Adam, "step", watched)
    offrl.fit_policy(looks(5), offrl.DQN(hidden=4, gradient_steps=101, learning_rate=0.002))
    assert (len(taken), max(taken)) == (101, 0.002)


def test_targets_follow_the_log_for_as_long_as_it_follows_the_policy():
    runs, length, rng = 40, 5, torch.Generator().manual_seed(0)
    batch = looks(30).replay(True, "test").draw(0, runs, length)
    one_step, q = (
        torch.randn(runs * length, generator=rng),
        torch.randn(runs * length, 3, generator=rng),
    )
    policy, followed = torch.eye(3)[q.argmax(1)], []

    def target(i):
        follows = bool(batch.continues[0, i] and batch.action[0, i + runs] == q[i].argmax())
        followed.append(follows)
        if follows:
            assert batch.next_number[0, i] == batch.number[0, i + runs]
        return one_step[i] + batch.discount[0, i] * (
            target(i + runs) - q[i].max() if follows else 0
        )

    expected = [target(i) for i in range(runs * length)]
    found = trainer.multi_step(batch, length, *(x[None, None] for x in (one_step, q, policy)))
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-5)
    assert 0.1 < np.mean(followed) < 0.9


def test_no_held_out_reward_reaches_training_while_the_noise_is_measured(monkeypatch):
    """A multi-step target holds later rewards, so holding out single rows would not do."""
    data, seen, backup = (
        looks(40),
        {"validation": set(), "learning": set()},
        trainer.Trainer._backup,
    )
    marks = np.arange(len(data.log.pair), dtype=float)  # each row's reward names it
    data = dataclasses.replace(
        data, log=data.log._replace(reward_sum=marks, reward_square_sum=marks**2)
    )

    def watched(self, replay, number, rows):
        if number < self.backups / 2:
            drawn = replay.draw(number, -(-rows // self._length), self._length)
            seen[replay.purpose] |= set(data.log.episode[drawn.reward[0].long()].tolist())
        return backup(self, replay, number, rows)

    monkeypatch.setattr(trainer.Trainer, "_backup", watched)
    offrl.fit_policy(data, offrl.DQN(hidden=4, gradient_steps=64))
    assert (len(seen["learning"]), len(seen["validation"])) == (36, 4)
    assert not seen["learning"] & seen["validation"]


def test_counted_rows_are_drawn_in_proportion_to_their_samples():
    data = offrl.sample(offrl.Job(instance=offrl.instances.Bandit(), seeds=1), 10**6)
    drawn = next(data.minibatches(10**4)).action[0]
    shares = (data.counts[0, 0] / data.counts.sum()).numpy()
    errors = np.bincount(drawn, minlength=len(shares)) / 10**4 - shares
    assert (np.abs(errors) < 4 * np.sqrt(shares / 10**4)).all()


def test_halves_share_no_episode():
    for rows in looks(21, seeds=2).replay(True, "test").logs:
        first, second = split_episodes(rows, 0.5, np.random.default_rng(0))
        assert sorted([*set(first.episode), *set(second.episode)]) == list(range(21))
        assert (len(first.pair), len(second.pair)) == (60, 66)


def test_a_training_that_was_stopped_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    data, learner = looks(20, seeds=2), offrl.IQL(hidden=8, gradient_steps=80, target_rate=0.1)
    *_, whole = learner.begin_fit(data, offrl.NoPenalty())
    monkeypatch.setattr(checkpoints, "PAUSE", 0)
    with pytest.raises(KeyboardInterrupt), checkpoints.checkpoints_in(tmp_path, "work"):
        for number, _ in enumerate(learner.begin_fit(data, offrl.NoPenalty()).drafts(), 1):
            if number == 6:
                raise KeyboardInterrupt
    with checkpoints.checkpoints_in(tmp_path, "work"):
        fit = learner.begin_fit(data, offrl.NoPenalty())
        assert [int(fit.columns()["gradient_step"]) for _ in fit.drafts()] == [56, 64, 72]
        (resumed,) = fit
    assert torch.equal(resumed.q, whole.q)
    assert not list(tmp_path.iterdir())


def test_an_empty_subclass_is_the_same_algorithm():
    class Mine(offrl.Neural):
        pass

    class MySupport(offrl.Support):
        pass

    def estimates(learner, **penalty):
        return offrl.run(offrl.Job(instance=LOOKS, learner=learner, seeds=2, **penalty))["estimate"]

    mine = Mine(**TINY.model_dump())
    assert estimates(mine).tolist() == estimates(TINY).tolist()
    assert estimates(mine, penalty=MySupport()).tolist() == estimates(TINY).tolist()


def test_a_tables_settings_and_subclasses_keep_its_penalty():
    class Mine(offrl.Tabular):
        pass

    def values(learner):
        rows = offrl.run(offrl.Job(instance=RandomTabular(states=8), learner=learner, seeds=3))
        assert set(rows["penalty"]) == {"shrinkage"}
        return rows["value"].tolist()

    usual = values(offrl.Tabular())
    assert values(Mine()) == values(offrl.Tabular(ridge=0.002)) == usual
    assert values(offrl.Tabular(clip=False)) == pytest.approx(usual, rel=0.05)


def test_weights_fall_to_nothing_over_the_resolution_from_the_best_available_action():
    score = torch.tensor([[1.0, 0.9, 0.0, 1.0], [50.0, 0.9, 0.0, 1.0], [0.0, 0.9, 0.6, 0.0]])
    available = torch.tensor([[True] * 4, [False, True, True, True], [True] * 4])
    found = offrl.Preference(score, resolution=torch.full((3, 1), 0.2)).policy(available, 1)
    expected = [[2 / 5, 1 / 5, 0, 2 / 5], [0, 1 / 3, 0, 2 / 3], [0, 1, 0, 0]]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_network_mixes_actions_only_where_they_are_nearly_equal_and_steps_follow():
    log, states = line_log(), np.linspace(-1, 1, 401)[:, None]
    found = fitted(log, offrl.Support(beta=0)).predict(states)
    mixed = states[found["probability"] < 1]
    assert len(mixed) > 0
    assert np.abs(mixed).max() < 0.15
    assert (found["probability"] >= 0.5).all()
    single = log.assign(episode=log.index, step=0)
    assert (
        fitted(single, offrl.Support(beta=0), horizon=1).predict(states)["probability"] == 1
    ).all()


@pytest.mark.parametrize("wall", [1e6, torch.inf])
def test_a_penalty_that_bars_an_action_leaves_the_choice_among_the_others_to_q(wall):
    class BarsTheLast(offrl.WeightedPenalty):
        def uncertainty(self, model, member_q):
            return torch.zeros_like(member_q[:, :, 0]).index_fill(-1, torch.tensor(2), wall)

    data, chances = looks(300), []
    for penalty in BarsTheLast(beta=1), offrl.NoPenalty():
        chances.append(next(iter(SMALL.begin_fit(data, penalty))).policy[0, 0])
    assert chances[0][:, 2].eq(0).all()
    assert chances[0].amax(-1).mean() > chances[1].amax(-1).mean() - 0.1 > 0.75


def test_dqn_is_the_greedy_network_without_a_penalty(monkeypatch):
    monkeypatch.setattr(network_iteration, "RESOLUTION", 1e-9)
    keys = {"hidden": 16, "gradient_steps": 160}
    naive, dqn = (
        offrl.run(
            offrl.Job(instance=LOOKS, learner=kind(**keys), penalty=offrl.NoPenalty(), seeds=4)
        )
        for kind in (offrl.Neural, offrl.DQN)
    )
    np.testing.assert_allclose(dqn[["estimate", "value"]], naive[["estimate", "value"]], atol=0.01)


@pytest.mark.parametrize(
    ("timing", "task"), [({"discount": 0.7}, "control"), ({"horizon": 3}, "evaluation")]
)
def test_with_much_data_the_values_are_the_true_ones(random_arrays, mdp_file, timing, task):
    arrays = random_arrays(3, **timing) | {"observations": np.eye(5), "reward_noise": "none"}
    learner = offrl.Neural(hidden=32, gradient_steps=180, steps_per_backup=3, learning_rate=0.03)
    settings = {"behavior": offrl.Uniform(), "data": offrl.Data(size=10**6), "task": task}
    job = offrl.Job(
        instance=mdp_file(arrays), learner=learner, penalty=offrl.NoPenalty(), seeds=1, **settings
    )
    row = offrl.run(job).iloc[0]
    truth = row["optimal_value" if task == "control" else "uniform_value"]
    assert row["optimal_value"] - row["uniform_value"] > 0.5
    assert [row["value"], row["estimate"]] == pytest.approx([truth, truth], abs=0.05)


@pytest.mark.parametrize("kind", [offrl.Support, offrl.Elliptical, offrl.Ensemble])
def test_a_penalty_falls_on_whichever_action_is_rare_in_a_state(kind):
    log = line_log(usual=0.9)
    is_swapped = log["state_0"] > 0  # so that the logger mostly takes the worse action
    log.loc[is_swapped, "action"] = log["action"].map({"a": "b", "b": "a"})
    log.loc[is_swapped, "reward"] *= -1
    bold, timid = (fitted(log, kind(beta=beta)).predict([[-0.7], [0.7]]) for beta in (0, 1000))
    assert bold["action"].tolist() == ["b", "a"]
    assert timid["action"].tolist() == ["a", "b"]
    assert (bold["uncertainty"] > 1.2 * timid["uncertainty"]).all()


def test_auto_leaves_the_logger_only_where_the_log_shows_a_gain():
    gain, none = (line_log(usual=0.85, bonus=bonus, noise=0.3) for bonus in (1, 0))
    none.loc[none["action"] == "b", "reward"] -= 0.1
    assert fitted(gain).predict([[-0.5], [0.5]])["action"].tolist() == ["b", "a"]
    assert set(fitted(none).predict(STATES)["action"]) == {"a"}


@pytest.mark.parametrize(
    ("other_half", "error", "leaves"),
    [(1, 0.7, True), (1, 1.6, False), (0.6, 0.1, True), (-0.4, 0.1, False)],
)
def test_a_lead_within_its_error_or_denied_by_one_half_is_not_followed(
    monkeypatch, other_half, error, leaves
):
    bold = torch.tensor([1.0, 1, 1, 1, 0, 0, 0])
    found = torch.stack([bold, other_half * bold]), error * bold.expand(2, -1)
    monkeypatch.setattr(held_out, "fitted_q_evaluation", lambda *_: found)
    monkeypatch.setattr(held_out, "candidate_betas", lambda *_: torch.arange(7.0).double()[None])
    assert (TINY.begin_fit(looks(5), offrl.Support()).betas < 6) == leaves


@pytest.mark.parametrize(
    ("halves", "errors", "chosen"),
    [
        # Those that diverged must not excuse the one on which the halves disagree.
        (
            [[NAN, NAN, NAN, 30, 0.2, 0, 0], [NAN, NAN, NAN, -4, 0.2, 0, 0]],
            [15, 15, 15, 2, 1, 0.5, 0],
            [6],
        ),
        # One wild candidate must not cast doubt on leads that both halves show.
        ([[9, 9, 9, 9, 9, 9, 0], [-200, 8, 8, 8, 8, 8, 0]], [1, 1, 1, 1, 1, 1, 0], [2, 3, 4]),
    ],
)
def test_each_candidate_answers_for_its_own_disagreement(monkeypatch, halves, errors, chosen):
    found = torch.tensor(halves).float(), torch.tensor(errors).float().expand(2, -1)
    monkeypatch.setattr(held_out, "fitted_q_evaluation", lambda *_: found)
    monkeypatch.setattr(held_out, "allowed_values", lambda *_: torch.tensor([[[-1e9]], [[1e9]]]))
    monkeypatch.setattr(held_out, "candidate_betas", lambda *_: torch.arange(7.0).double()[None])
    assert TINY.begin_fit(looks(5), offrl.Support()).betas.item() in chosen


@pytest.mark.parametrize(("episodes", "expected"), [(2000, "a"), (20_000, "b")])
def test_only_a_long_log_is_cloned_from_its_better_rows(episodes, expected):
    """Where x is below 0, the rarer action `b` earns more."""
    log = line_log(episodes, usual=0.65)
    assert fitted(log, offrl.Support(beta=1e6)).predict([[-0.8]])["action"].item() == expected


def test_the_verdict_is_about_the_same_clone_although_its_halves_are_short():
    """Cloning the better rows is optimal here, and cloning all of them gains nothing."""
    log, columns = line_log(5000, usual=0.55), {"numeric": ["state_0"]}
    keys = {"learner": SMALL, "penalty": offrl.Support(beta=1e6), "discount": 0.5}
    assert offrl.fit(log, columns=columns, **keys).verdict.gain > 0.7


def test_a_network_gives_the_same_with_and_without_gradients():
    network = TINY.begin_fit(looks(5, seeds=2), offrl.Support(beta=1)).rule().q
    inputs = torch.randn(2, 9, network.weight(0).shape[1], generator=torch.manual_seed(0))
    with torch.no_grad():
        in_place = network.hidden(inputs)
    by_torch = network.hidden(inputs)
    assert by_torch.requires_grad
    torch.testing.assert_close(in_place, by_torch)


def test_in_a_table_support_comes_from_the_counts():
    rows = [("s", "usual", 0.0, "s")] * 9 + [("s", "rare", 1.0, "s")]
    log = pd.DataFrame(rows, columns=["state", "action", "reward", "next_state"])
    policies = (offrl.fit(log, horizon=1, penalty=offrl.Support(beta=b)) for b in (0.49, 0.51))
    assert [policy.predict(["s"])["action"][0] for policy in policies] == ["rare", "usual"]


@pytest.fixture(scope="module")
def plain():
    policy = fitted(line_log(usual=0.7), horizon=4)
    return policy.beta, policy.predict(STATES)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e6), (1e-9, 0), (1e9, 0)])
def test_the_units_of_rewards_and_columns_do_not_matter(plain, scale, shift):
    log, (beta, expected) = line_log(usual=0.7), plain
    log["reward"] = scale * log["reward"] + shift
    # With the shift, neighboring states are 2^24 and 2^24 + 1, which float32 cannot tell apart.
    offset = 2**24 * (shift > 0)
    log[["state_0", "next_state_0"]] = 16 * scale * log[["state_0", "next_state_0"]] + offset
    policy = fitted(log, horizon=4)
    found = policy.predict(16 * scale * STATES + offset)
    assert policy.beta == pytest.approx(scale * beta, rel=1e-2)
    assert found["action"].tolist() == expected["action"].tolist()
    np.testing.assert_allclose((found["q"] - 4 * shift) / scale, expected["q"], atol=0.01)


def test_the_names_of_actions_and_the_order_of_rows_do_not_matter(plain):
    log, (beta, expected) = line_log(usual=0.7), plain
    policy = fitted(log.replace({"a": "z"}).sample(frac=1, random_state=0), horizon=4)
    found = policy.predict(STATES)
    assert policy.beta == pytest.approx(beta, rel=1e-2)
    assert found["action"].replace({"z": "a"}).tolist() == expected["action"].tolist()
    np.testing.assert_allclose(found["q"], expected["q"], atol=0.01)


def test_renumbering_episodes_changes_only_the_noise_of_training(plain):
    log, is_clear = line_log(usual=0.7), np.abs(STATES[:, 0]) > 0.25
    found = fitted(log.assign(episode=1000 - log["episode"]), horizon=4).predict(STATES)
    assert (found["action"] == plain[1]["action"])[is_clear].all()


def test_a_choice_repeats_when_it_is_asked_for_by_name_and_fitted_alone():
    job = offrl.Job(instance=LOOKS, learner=TINY, seeds=3, lower_bound=False)
    chosen = offrl.run(job).iloc[-1]
    alone = {"seeds": 1, "first_seed": 2, "penalty": offrl.Support(beta=[7, chosen["beta_used"]])}
    again = offrl.run(job.model_copy(update=alone)).iloc[-1]
    assert chosen["penalty"] == "support"
    assert again["estimate"] == pytest.approx(chosen["estimate"], abs=1e-5)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("reward", [0.0, 5.0])
def test_a_tiny_log_with_one_reward_gives_that_reward(rows, reward):
    log = line_log(1).head(rows).assign(reward=reward)
    policy = offrl.fit(log, learner=TINY, discount=0.5, verdict=False)
    assert policy.predict(log)["q"].tolist() == pytest.approx([2 * reward] * rows)


@pytest.mark.parametrize("rate", [1e4, 1e30])
def test_a_network_that_blows_up_is_reported(rate):
    learner = TINY.model_copy(update={"learning_rate": rate, "weight_decay": 0.0})
    with pytest.warns(offrl.DivergenceWarning):
        rows = offrl.run(offrl.Job(instance=LOOKS, learner=learner, seeds=1))
    assert rows["value"].isna().all()


@pytest.mark.parametrize(
    "settings", [{}, {"penalty": offrl.Ensemble(members=2)}, {"task": "evaluation"}]
)
def test_no_tensor_is_made_on_the_default_device(settings):
    """On a GPU, such a tensor would be on the CPU. Here it lands on `meta`, and fails alike."""
    runner = Runner(offrl.Job(instance=LOOKS, learner=TINY, seeds=1, **settings))
    expected, data = runner.run(runner.chunks[0]).rows, runner.sample(*runner.chunks[0])
    with torch.device("meta"):
        found = runner.fit_and_score(data).rows
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.lengthy
def test_the_default_at_its_full_training_pieces_a_good_policy_together():
    job = offrl.Job(instance=Disguised(), behavior=offrl.Mixed(), learner=offrl.Neural(), seeds=1)
    row = offrl.run(job.model_copy(update={"lower_bound": False, "traced_seeds": 0})).iloc[0]
    logger = (row["behavior_value"] - row["uniform_value"]) / (
        row["optimal_value"] - row["uniform_value"]
    )
    assert logger < 0.5 < 0.75 < row["score"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("instance", "behavior", "least"),
    [
        (Pendulum(), offrl.EpsilonOptimal(epsilon=0.1), 0.94),
        (Pendulum(horizon=40), offrl.Mixed(), 0.6),
        (NonlinearBandit(states=10_000), None, 0.98),
    ],
)
def test_the_default_comes_close_to_the_optimum(instance, behavior, least):
    job = offrl.Job(instance=instance, behavior=behavior, learner=offrl.Neural(), seeds=1)
    assert offrl.run(job)["score"][0] > least
