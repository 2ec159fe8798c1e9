"""Rows that stand for many, and rows that belong together."""

import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl

NAIVE = {"penalty": offrl.NoPenalty()}
FIGURES = "gain", "gain_low", "gain_high", "policy_value", "logger_value"


def clicks(seed, rows, effect, vectors=False):
    """Action 1 is taken more often in high states, and adds `effect` to the chance of a click."""
    rng = np.random.default_rng(seed)
    level = rng.random(rows)
    action = 1 * (rng.random(rows) < 0.3 + 0.4 * level)
    reward = 1.0 * (rng.random(rows) < 0.05 + 0.1 * level + effect * action)
    state = level if vectors else (3 * level).astype(int)
    return pd.DataFrame({"state": state, "action": action, "reward": reward})


def thinned(log, seed):
    """Keeps a fifth of action 0's rows without a click, so that action 0 looks the better one."""
    weight = np.where((log["action"] == 0) & (log["reward"] == 0), 5, 1)
    is_kept = np.random.default_rng(seed + 10**6).random(len(log)) < 1 / weight
    return log.assign(sample_weight=weight)[is_kept].reset_index(drop=True)


def figures(verdict):
    return [getattr(verdict, name) for name in FIGURES]


def test_a_frequency_table_gives_the_result_of_the_rows_that_it_counts():
    table = clicks(0, 6000, 0.05).value_counts().reset_index(name="sample_weight")
    rows = table.loc[table.index.repeat(table["sample_weight"])].drop(columns="sample_weight")
    counted, listed = (offrl.fit(log.reset_index(drop=True)) for log in (table, rows))
    assert (len(table), counted.verdict.verdict) == (12, "better")
    assert figures(counted.verdict) == pytest.approx(figures(listed.verdict))
    assert counted.description.facts == pytest.approx(listed.description.facts)
    counted, listed = (offrl.evaluate(lambda state: 1, log) for log in (table, rows))
    assert figures(counted.verdict) == pytest.approx(figures(listed.verdict))
    assert counted.value_lower_bound == pytest.approx(listed.value_lower_bound)


def test_huge_counts_are_not_written_out(monkeypatch):
    monkeypatch.setattr("torch_offrl.applied.weighting.MAX_EXPANDED_ROWS", 4000)
    table = {"state": [0] * 4, "action": [0, 0, 1, 1], "reward": [0, 1, 0, 1]}
    found = offrl.evaluate({0: 1}, table | {"sample_weight": [9e12, 1e12, 8e12, 2e12]})
    assert (found.estimate, found.average_return) == pytest.approx((0.2, 0.15))
    assert found.verdict.verdict == "better"


@pytest.mark.parametrize("vectors", [False, True])
def test_sampling_weights_undo_a_biased_sample(vectors):
    whole = clicks(0, 20_000, 0.05, vectors)
    log, keys = thinned(whole, 0), {"learner": offrl.Linear()} | NAIVE if vectors else {}
    policy = offrl.fit(log, **keys)
    assert policy.predict(log)["action"].mean() > 0.95
    assert policy.verdict.gain_low < 0.025 < policy.verdict.gain_high < 0.04
    assert 0.12 < policy.value_lower_bound < 0.15
    earned = np.average(log["reward"], weights=log["sample_weight"])
    assert policy.description.facts["average_return"] == pytest.approx(earned)
    for estimator in ("marginalized", "doubly_robust", "importance_sampling", "fitted_q"):
        found = offrl.evaluate(lambda state: 0, log, estimator=estimator)
        assert abs(found.estimate - 0.1) < found.high - found.low < 0.02
        assert found.verdict.logger_value == pytest.approx(earned)


@pytest.mark.parametrize("vectors", [False, True])
def test_the_size_of_sampling_weights_buys_no_certainty(vectors):
    log, keys = clicks(0, 600, 0, vectors), {"learner": offrl.Linear()} if vectors else {}
    weight = np.random.default_rng(1).integers(1, 5, len(log))
    small, large = (offrl.fit(log.assign(sample_weight=weight * k), **keys) for k in (1, 1000))
    assert figures(large.verdict) == pytest.approx(figures(small.verdict))
    assert large.description.facts == pytest.approx(small.description.facts)
    plain, even = (offrl.fit(each, **keys) for each in (log, log.assign(sample_weight=1000)))
    assert (even.verdict, even.value_lower_bound) == (plain.verdict, plain.value_lower_bound)


def test_errors_under_sampling_weights_are_those_of_repeated_samples():
    found = [
        offrl.evaluate(lambda s: 0, thinned(clicks(seed, 2000, 0), seed)) for seed in range(50)
    ]
    errors = [(each.high - each.low) / 2 / 1.96 for each in found]
    # A deviation from 50 samples has a relative standard error of 10%.
    assert np.mean(errors) == pytest.approx(np.std([each.estimate for each in found]), rel=0.3)


@pytest.mark.parametrize("timing", [{"horizon": 3}, {"discount": 0.7}])
@pytest.mark.parametrize("estimator", ["fitted_q", "importance_sampling"])
def test_a_weighted_episode_counts_as_its_copies(timing, estimator):
    rng = np.random.default_rng(0)
    path, copies = rng.integers(3, size=(100, 4)), rng.integers(1, 5, 100)
    log = pd.DataFrame({"episode": np.arange(300) // 3, "state": path[:, :-1].ravel()})
    log = log.assign(action=rng.integers(2, size=300), next_state=path[:, 1:].ravel())
    log = log.assign(reward=rng.random(300) + copies.repeat(3), step=np.arange(300) % 3)
    parts = (log[copies.repeat(3) > k].assign(episode=log["episode"] + 100 * k) for k in range(4))
    weighted, listed = log.assign(sample_weight=copies.repeat(3)), pd.concat(parts)
    rule = {state: {0: 0.3, 1: 0.7} for state in range(3)}
    timing = timing | {"columns": {"trust": "repeats"}}  # these copies are meant
    keys = timing | {"learner": offrl.Tabular(pool_steps=True), "verdict": False} | NAIVE
    assert offrl.fit(weighted, **keys).estimate == pytest.approx(offrl.fit(listed, **keys).estimate)
    a, b = (offrl.evaluate(rule, x, estimator=estimator, **timing) for x in (weighted, listed))
    assert (a.estimate, a.average_return) == pytest.approx((b.estimate, b.average_return))
    assert a.verdict.gain == pytest.approx(b.verdict.gain)


def customers(seed, count=40, rows=25, effect=0.0, vectors=False):
    """Each has a level of its own, and one random action throughout."""
    rng = np.random.default_rng(seed)
    who = np.arange(count).repeat(rows)
    action, level, age = rng.integers(2, size=count)[who], *rng.normal(size=(2, count))[:, who]
    state = age + rng.normal(0, 0.01, len(who)) if vectors else rng.integers(2, size=len(who))
    reward = level + effect * action + rng.normal(size=len(who))
    return pd.DataFrame({"customer_id": who, "state": state, "action": action, "reward": reward})


def test_returning_customers_are_no_evidence_of_a_gain():
    logs = [customers(seed) for seed in range(12)]
    policies = [offrl.fit(log, **NAIVE) for log in logs]
    # 4 of 12 is beyond the 1% tail of a binomial with chance 0.05.
    assert sum(not p.verdict.gain_low < 0 < p.verdict.gain_high for p in policies) < 4
    assert sum(policy.value_lower_bound > 0 for policy in policies) < 4
    hidden = logs[0].drop(columns="customer_id").sample(frac=1, random_state=0)
    named, unnamed = policies[0].verdict, offrl.fit(hidden, **NAIVE).verdict
    assert named.gain_high - named.gain_low > 2 * (unnamed.gain_high - unnamed.gain_low)


def test_a_kernel_does_not_explain_a_customer_by_their_own_rows():
    log = customers(0, 100, 10)
    traits = np.random.default_rng(1).normal(size=(100, 8))[log["customer_id"]]
    traits += np.random.default_rng(2).normal(0, 0.01, traits.shape)
    log = log.drop(columns="state").join(pd.DataFrame(traits).add_prefix("state_"))
    found = offrl.evaluate(lambda state: 1, log)
    # The traits tell customers apart and predict nothing, so a t-test on customers is the best.
    error = log[log["action"] == 1].groupby("customer_id")["reward"].mean().sem()
    assert 0.9 < (found.high - found.low) / (2 * 1.96 * error) < 2


def test_enough_customers_show_a_gain_and_too_few_are_named():
    policy = offrl.fit(customers(0, 400, 5, effect=1))
    assert policy.verdict.verdict == "better"
    assert policy.verdict.gain_low < 0.5 < policy.verdict.gain_high
    assert 0.5 < policy.value_lower_bound < 1
    for count in (3, 10):
        assert "stand apart" in offrl.fit(customers(0, count, effect=1)).verdict.reasons[0]


def test_two_agents_give_figures_and_no_verdict():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"state": "s", "action": rng.integers(2, size=400), "agent": [0, 1] * 200})
    verdict = offrl.fit(log.assign(reward=log["action"]), columns={"unit": "agent"}).verdict
    assert (verdict.verdict, verdict.policy_value) == ("cannot_tell", pytest.approx(1))
    assert "too few parts that stand apart: 2" in verdict.reasons[0]
    assert (verdict.policy_low, verdict.policy_high) == (0, 1)


def test_units_of_one_episode_each_change_nothing():
    log = clicks(0, 600, 0.1)
    plain, named = offrl.fit(log), offrl.fit(log.assign(customer_id=np.arange(600)[::-1]))
    assert (named.verdict, named.value_lower_bound) == (plain.verdict, plain.value_lower_bound)


def test_new_rows_of_the_customers_that_trained_a_policy_are_left_out():
    log = customers(0, 100, 10)
    old = log[(log["customer_id"] < 50) & (log.index % 10 < 5)]
    grown = pd.concat([old, log.drop(old.index)[::-1]])
    found = offrl.evaluate(offrl.fit(old, verdict=False), grown)
    assert 400 <= found.verdict.episodes <= 500
