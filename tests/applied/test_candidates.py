"""What `fit` hands over when no learner is named, on logs whose best policy is known."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as package
import torch_offrl.app.log_commands  # before a fixture replaces the `usual_learner` that it imports
from torch_offrl.estimators.interactions import expected_effects
from torch_offrl.selection.held_out import simplest


@pytest.fixture
def small_network(monkeypatch):
    usual = partial(package.Neural, gradient_steps=150, hidden=(32, 32))
    monkeypatch.setattr("torch_offrl.applied.fit_options.usual_learner", lambda log: usual)


def trial(means, rows=2000, seed=0, vectors=False):
    """Three actions at random. `means` takes the states, and gives the mean rewards [rows, 3]."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(rows, 4)) if vectors else rng.integers(20, size=(rows, 1))
    action = rng.integers(3, size=rows)
    reward = np.broadcast_to(means(states), (rows, 3))[np.arange(rows), action]
    log = (
        pd.DataFrame(states).add_prefix("state_")
        if vectors
        else pd.DataFrame({"state": states[:, 0]})
    )
    return log.assign(action=action, reward=reward + rng.normal(size=rows))


def chosen(policy):
    return policy.description.settings.get("chosen")


@pytest.mark.parametrize(
    ("gains", "errors", "place"),
    [
        ([0.9, 0.95, 1], [0.2, 0.2, 0], 0),
        ([0.9, 0.99, 1], [0.02, 0.02, 0], 1),  # a small lead, but clear
        ([0.3, 0.5, 1], [2, 2, 0], 2),  # an unclear lead, but large
        ([-0.2, -0.1], [1, 0], 1),
    ],
)
def test_the_simplest_that_does_about_as_well(gains, errors, place):
    assert simplest(torch.tensor(gains), torch.tensor(errors)) == place


def test_a_skilled_logger_in_a_short_log_is_not_traded_for_a_single_action(small_network):
    """It mostly takes the one action of ten that pays, by a rule that 400 rows cannot show."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(400, 16))
    right = np.abs(states @ rng.normal(size=(16, 10))).argmin(1)
    action = np.where(rng.random(400) < 0.5, right, rng.integers(10, size=400))
    log = pd.DataFrame(states).add_prefix("state_").assign(action=action, reward=action == right)
    assert not chosen(package.fit(log.astype({"reward": float}))).startswith(("always", "a linear"))


def test_a_single_action_is_saved_exported_and_taken_in_new_states(tmp_path):
    log = trial(lambda states: states / 20 + [0, 0.3, 0])
    policy = package.fit(log)
    assert chosen(policy) == "always 1"
    assert policy.verdict.verdict == "better"
    assert policy.verdict.gain_low < 0.2 < policy.verdict.gain_high
    assert policy.value_lower_bound < 9.5 / 20 + 0.3
    table = package.fit(log, learner="tabular", verdict=False)
    assert chosen(table) is None
    assert table.predict(range(20))["action"].nunique() > 1  # it follows the noise
    assert chosen(package.fit(log, verdict=False)) == "always 1"

    policy.save(tmp_path)
    loaded = package.load_policy(tmp_path)
    assert set(loaded.predict([*range(20), 99])["action"]) == {1}
    assert loaded.predict(pd.DataFrame({"state": [3], "available": "2"}))["action"][0] == 2
    loaded.export(tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2").module()
    probability, *_ = program(torch.arange(20), torch.tensor(0), torch.ones(20, 3, dtype=bool))
    assert probability.tolist() == [[0, 1, 0]] * 20


def test_a_weak_effect_of_the_label_is_kept_and_none_is_invented():
    """By held-out values alone, a single action would mostly win, and keep half of the gain."""
    earned = {}
    for strength in (0, 0.2):
        shares = []
        for seed in range(12):
            means = np.random.default_rng(seed + 99).normal([0, 0.1, 0.2], strength, (20, 3))
            policy = package.fit(trial(lambda s, m=means: m[s[:, 0]], 3000, seed), verdict=False)
            gains = means - means.mean(1, keepdims=True)
            taken = gains[np.arange(20), policy.predict(range(20))["action"]]
            shares.append(taken.mean() / gains.max(1).mean())
        earned[strength] = np.mean(shares)
    assert earned[0] > 0.9
    assert earned[0.2] > 0.75


def test_expected_effects_are_those_of_the_true_prior():
    rng = np.random.default_rng(0)
    levels, effects = rng.normal(0, 3, (500, 1)), rng.normal([0, 1, 3], 0.5, (500, 3))
    pair = np.arange(1500).repeat(4)
    reward = rng.normal((levels + effects).take(pair))
    found = expected_effects(pair, reward, np.ones(6000), (500, 3))
    means = reward.reshape(500, 3, 4).mean(2) - [0, 1, 3]
    exact = [0, 1, 3] + means / 2  # the prior and the noise both have a variance of 1/4
    assert np.diff(found - exact).std() < 0.25 * np.diff(effects - exact).std()


def test_a_table_is_kept_where_the_label_matters():
    policy = package.fit(trial(lambda states: 1.0 * (states % 3 == np.arange(3))))
    assert policy.predict(range(20))["action"].tolist() == [label % 3 for label in range(20)]
    assert policy.verdict.lead_low > 0


@pytest.mark.usefixtures("small_network")
@pytest.mark.parametrize(
    ("means", "name"),
    [
        (lambda x: x[:, :1] + [0, 0, 0.4], "always 2"),
        (lambda x: x[:, :1] * [-0.7, 0, 0.7], "a linear formula"),
        (lambda x: x[:, :1] * x[:, 1:2] * [-2, 0, 2], "a neural network"),
    ],
)
def test_vectors_get_the_model_that_they_need(means, name, tmp_path):
    package.fit(trial(means, vectors=True)).save(tmp_path)
    policy, states = package.load_policy(tmp_path), np.random.default_rng(1).normal(size=(999, 4))
    assert chosen(policy) == name
    gains = means(states) - means(states).mean(1, keepdims=True)
    earned = gains[np.arange(999), policy.predict(states)["action"]].mean()
    assert earned > 0.8 * gains.max(1).mean()


@pytest.mark.usefixtures("small_network")
def test_a_gain_that_few_sites_show_is_not_given_up():
    """Action 1 is better at all sites but three, whose states differ too."""
    rng, site = np.random.default_rng(0), np.arange(24).repeat(80)
    is_rare, action = np.isin(site, (3, 4, 17)), rng.integers(2, size=len(site))
    log = {"site": site, "state": rng.normal(is_rare, 0.1), "action": action}
    log["reward"] = rng.normal(action * np.where(is_rare, -0.4, 1), 0.1)
    policy = package.fit(log, columns={"unit": "site"})
    assert policy.predict(np.array([[0.0], [1.0]]))["action"].tolist() == [1, 0]
    assert policy.verdict.lead_low < 0 < policy.verdict.lead


@pytest.mark.usefixtures("small_network")
def test_one_dose_for_all_is_found_shown_and_exported(offrl):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"state": rng.integers(8, size=1500), "dose": rng.uniform(0, 50, 1500)})
    log.assign(reward=rng.normal(-(((log["dose"] - 35) / 10) ** 2))).to_csv("log.csv", index=False)
    assert offrl("fit log.csv --out policy columns.action=dose")[0] == 0
    policy = package.load_policy("policy")
    (dose,) = set(policy.predict([*range(8), 99])["action"])
    assert dose == pytest.approx(35, abs=5)
    gain = ((log["dose"] - 35) ** 2 - (dose - 35) ** 2).mean() / 100
    assert 0 < policy.verdict.gain_low < gain < policy.verdict.gain_high
    assert f"<b>always choose dose {dose:g}</b>" in Path("policy/report.html").read_text()
    policy.export("policy.pt2")
    program = torch.export.load("policy.pt2").module()
    assert program(torch.arange(3), torch.tensor(0))[0].tolist() == [[dose]] * 3


@pytest.mark.slow
def test_the_best_of_equal_actions_is_seldom_called_better():
    """Without room for the choice, the best of ten would pass in about a quarter of the logs."""
    verdicts = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        log = {"state": [0] * 1000, "action": rng.integers(10, size=1000)}
        verdicts.append(package.fit(log | {"reward": rng.normal(size=1000)}).verdict.verdict)
    assert verdicts.count("better") <= 3  # at 2.5%, four or more has a chance of 1.7%


def test_a_worse_policy_is_not_handed_over(offrl, monkeypatch):
    """The usual learner is made to take the commonest action, which is the poorest."""
    monkeypatch.setattr(
        "torch_offrl.applied.fit_options.usual_learner", lambda log: package.Cloning
    )
    rng = np.random.default_rng(0)
    state, is_bold = rng.integers(2, size=900), rng.random(900) < 0.3
    action = np.where(is_bold, 1 + state, 0)  # so no action but 0 was tried in both states
    log = pd.DataFrame({"state": state, "action": action, "reward": rng.normal(2 * is_bold)})
    assert package.fit(log, learner="cloning").verdict.verdict == "worse"
    log.to_csv("log.csv", index=False)
    status, out, _ = offrl("fit log.csv --out policy")
    assert (status, "warning: the best policy that was learned is worse" in out) == (0, True)
    assert json.loads(Path("policy/verdict.json").read_text())["verdict"] == "cannot_tell"
    assert "Keep today's practice.</h1>" in Path("policy/report.html").read_text()
    shares = package.load_policy("policy").predict([0, 1])["probability"]
    assert shares.tolist() == pytest.approx([1 - is_bold[state == s].mean() for s in (0, 1)])
