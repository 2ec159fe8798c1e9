"""Logs on which a naive verdict is wrong. scripts/benchmarks/verdict_coverage.py has more."""

import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(rng, action, reward, **columns):
    state = rng.choice(["north", "south"], len(action))
    return pd.DataFrame({"state": state, "action": action, "reward": reward} | columns)


def shuffled(log):
    return log.sample(frac=1, random_state=0).reset_index(drop=True)


def width(verdict):
    return verdict.gain_high - verdict.gain_low


def test_a_column_that_tells_customers_apart_is_found_and_so_is_their_order():
    rng, who = np.random.default_rng(0), np.arange(2000) // 50
    log = table(rng, who % 2, rng.normal(size=40)[who] + rng.normal(size=2000), store=who)
    log = log.assign(weekday=rng.integers(30, size=2000))
    found, in_order, hidden = (
        offrl.evaluate(1, each, against=0)
        for each in (shuffled(log), log.drop(columns="store"), shuffled(log.drop(columns="store")))
    )
    means = log.groupby(["action", "store"])["reward"].mean().groupby("action")
    textbook = 2 * 2.02 * np.linalg.norm(means.sem())  # a t-test on the 40 customers
    assert "the same store" in " ".join(found.warnings)
    assert 0.9 < width(found.verdict) / textbook < 1.3
    assert 0.9 < width(in_order.verdict) / textbook < 1.5
    assert width(hidden.verdict) < textbook / 3  # the control


def rollout(share):
    rng, time = np.random.default_rng(1), np.linspace(0, 1, 4000)
    is_new = rng.random(4000) < share(time)
    return table(
        rng,
        np.where(is_new, "new", "old"),
        2 * time - 0.2 * is_new + rng.normal(size=4000),
        propensity=np.where(is_new, share(time), 1 - share(time)),
        date=np.datetime64("2024-01-01") + (200 * time).astype(int),
    )


@pytest.mark.parametrize("clue", ["order", "date", "propensity"])
def test_a_worse_action_that_is_phased_in_during_a_trend_is_not_taken(clue):
    log = rollout(lambda time: 0.1 + 0.8 * time)
    assert log.groupby("action")["reward"].mean().idxmax() == "new"  # the control
    log = log[["state", "action", "reward", *[clue] * (clue != "order")]]
    policy = offrl.fit(log if clue == "order" else shuffled(log), learner="tabular")
    assert set(policy.predict(["north", "south"])["action"]) == {"old"}
    assert policy.verdict.gain_low < 0.1 < policy.verdict.gain_high
    assert policy.verdict.policy_low <= policy.value_lower_bound < 1


def test_a_rollout_is_seen_through_in_vector_states_too():
    log, level = rollout(lambda time: 0.1 + 0.8 * time), np.random.default_rng(0).normal(size=4000)
    log = log[["action"]].assign(state=level, reward=log["reward"] + level)
    verdict = offrl.evaluate("new", log, against="old").verdict
    assert verdict.gain_low < -0.2 < verdict.gain_high < 0


def test_a_switch_on_one_day_of_a_trend_shows_nothing():
    verdict = offrl.fit(rollout(lambda time: time > 0.5)[["state", "action", "reward"]]).verdict
    assert (verdict.verdict, verdict.trusted) == ("cannot_tell", False)
    assert verdict.gain_low < -0.1 < 0.1 < verdict.gain_high


def test_an_unseen_loss_is_allowed_for_if_declared_and_else_its_break_even_is_stated():
    rng = np.random.default_rng(0)
    is_risky = rng.integers(2, size=600)
    log = table(rng, is_risky, 0.5 + 0.5 * is_risky + rng.normal(0, 0.1, 600))
    plain, wary = (offrl.fit(log, reward_range=ends) for ends in (None, (-1001, 2)))
    assert (plain.verdict.verdict, wary.verdict.verdict) == ("better", "cannot_tell")
    # A loss of 1,000 once in 500 would leave the risky action worth -1.
    assert wary.value_lower_bound < -1
    loss, rarity = plain.verdict.unseen_loss, plain.verdict.unseen_loss_rarity
    assert loss / rarity == pytest.approx(0.5, rel=0.05)
    assert rarity == pytest.approx(is_risky.sum() / 3, rel=0.1)
    assert f"once in {rarity:.0f}" in " ".join(plain.verdict.reasons)


def test_skewed_costs_keep_the_interval_honest():
    held, textbook = 0, 0
    for rng in map(np.random.default_rng, range(20)):
        costs, action = 1.2 * rng.lognormal(-3.125, 2.5, 600), rng.integers(2, size=600)
        found = offrl.evaluate(1, table(rng, action, -np.where(action, costs, 1)))
        held += found.low < -1.2
        textbook += costs[action == 1].mean() + 1.96 * pd.Series(costs[action == 1]).sem() > 1.2
    assert textbook < 17 <= held  # 16 of 20 is beyond the 2% tail of a binomial with chance 0.95


def doses(seed, drift=0.0, rows=1500):
    """The best dose is x, the logger gives about x / 2, and x also raises the reward."""
    rng, time = np.random.default_rng(seed), drift * np.linspace(-1, 1, rows)
    x = rng.normal(size=rows)
    dose = x / 2 + time + rng.normal(size=rows)
    reward = x - (dose - x) ** 2 * (not drift) + time + rng.normal(0, 0.5, rows)
    return pd.DataFrame({"state": x, "action": dose, "reward": reward, "best": x})


def test_a_rule_for_doses_is_valued_where_the_log_comes_near_it():
    log = doses(0)
    found = offrl.evaluate(lambda x: x, log)
    assert found.estimate == pytest.approx(offrl.evaluate("column:best", log).estimate, abs=1e-5)
    assert found.verdict.verdict == "better"
    assert found.verdict.gain_low < 1.25 < found.verdict.gain_high < found.verdict.gain_low + 0.8
    rival = offrl.evaluate("column:best", log, against="0.5").verdict
    assert rival.gain_low < 1.25 < rival.gain_high
    assert "leaves the data" in " ".join(offrl.evaluate(9, log).verdict.reasons)
    with pytest.raises(offrl.InputError, match="is 1 number; give one"):
        offrl.evaluate("uniform", log)


def test_a_learned_rule_for_doses_gets_a_verdict():
    policy = offrl.fit(doses(0), learner=offrl.Neural(hidden=16, gradient_steps=80), penalty="none")
    x = np.random.default_rng(1).normal(size=5000)
    true = 1.25 - np.mean((policy.predict(x[:, None])["action"] - x) ** 2)
    assert policy.verdict.verdict == "better"
    assert policy.verdict.gain_low < true < policy.verdict.gain_high


def test_doses_that_rise_during_a_trend_are_no_evidence():
    log = doses(0, drift=1)
    assert offrl.evaluate(1, shuffled(log)).verdict.verdict == "better"  # the control
    assert not offrl.evaluate(1, log).verdict.trusted


def test_doses_with_later_effects_get_a_reason_and_no_figures():
    log = doses(0).assign(episode=np.arange(1500) // 5)
    found = offrl.evaluate(0, log, horizon=5)
    assert (found.verdict.verdict, found.verdict.gain) == ("cannot_tell", None)
    assert "continuous and have later effects" in found.verdict.reasons[0]
