"""The estimators against literal formulas, and against exact values."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

import torch_offrl as offrl
from torch_offrl.estimators.base import Value
from torch_offrl.estimators.catalog import ESTIMATORS
from torch_offrl.estimators.kernel import by_relevance
from torch_offrl.estimators.regressions import Averages, KernelRidge
from torch_offrl.estimators.tails import Tail

TARGET = np.array([[0.8, 0.2], [0.1, 0.9], [0.5, 0.5]])
LOGGER = np.array([[0.4, 0.6], [0.5, 0.5], [0.7, 0.3]])
RULE = {state: dict(enumerate(row)) for state, row in enumerate(TARGET)}
MOVES = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
REWARDS = np.array([[0.9, 0.1], [0.2, 0.7], [0.4, 0.5]])


def simulated(episodes, steps, seed):
    rng, parts = np.random.default_rng(seed), []
    state = rng.integers(3, size=episodes)
    for step in range(steps):
        action = 1 * (rng.random(episodes) < LOGGER[state, 1])
        later = (rng.random((episodes, 1)) > MOVES[state, action].cumsum(1)).sum(1)
        reward = 1.0 * (rng.random(episodes) < REWARDS[state, action])
        row = {"episode": np.arange(episodes), "step": step, "state": state, "action": action}
        outcome = {"reward": reward, "next_state": later, "propensity": LOGGER[state, action]}
        parts.append(pd.DataFrame(row | outcome))
        state = later
    return pd.concat(parts).sort_values(["episode", "step"], ignore_index=True)


def exact(policy, moves=MOVES, rewards=REWARDS, horizon=None, discount=1.0):
    values = np.zeros(3)
    for _ in range(horizon or 400):
        values = (policy * (rewards + discount * moves @ values)).sum(1)
    return values


def test_importance_sampling_is_the_weighted_per_decision_formula():
    log = simulated(50, 3, 0)
    ratio = (TARGET[log["state"], log["action"]] / log["propensity"]).to_numpy().reshape(50, 3)
    weight, reward = ratio.cumprod(1), log["reward"].to_numpy().reshape(50, 3)
    found = offrl.evaluate(RULE, log, horizon=3, estimator="importance_sampling")
    assert found.estimate == pytest.approx(((weight * reward).sum(0) / weight.sum(0)).sum())
    assert found.verdict.logger_value == pytest.approx(reward.sum(1).mean())


@pytest.mark.parametrize("timing", [{"horizon": 3}, {"discount": 0.9}])
def test_fitted_q_is_the_value_in_the_counted_mdp(timing):
    log = simulated(80, 3, 1)
    counts = pd.crosstab([log["state"], log["action"]], log["next_state"], normalize="index")
    rewards = log.groupby(["state", "action"])["reward"].mean().to_numpy().reshape(3, 2)
    values = exact(TARGET, counts.to_numpy().reshape(3, 2, 3), rewards, **timing)
    found = offrl.evaluate(RULE, log, estimator="fitted_q", **timing)
    assert found.estimate == pytest.approx(values[log["state"][::3]].mean())


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("timing", [{"horizon": 4}, {"discount": 0.8}])
def test_each_estimator_finds_the_value_and_the_gain_past_cut_off_episodes(estimator, timing):
    found = offrl.evaluate(RULE, simulated(3000, 3, 2), estimator=estimator, **timing)
    value, logger = (exact(policy, **timing).mean() for policy in (TARGET, LOGGER))
    verdict, width = found.verdict, found.high - found.low  # four standard errors
    assert abs(found.estimate - value) < width < 0.3
    assert abs(verdict.gain - (value - logger)) < verdict.gain_high - verdict.gain_low < 0.3
    assert verdict.verdict == "better"


@pytest.mark.parametrize("estimator", ["marginalized", "doubly_robust"])
def test_logged_propensities_correct_a_model_that_misses_a_cause(estimator):
    rng = np.random.default_rng(0)
    is_ill = rng.random(4000) < 0.5  # it drives the treatment and the outcome, and is not logged
    chance = np.where(is_ill, 0.8, 0.2)
    treated = rng.random(4000) < chance
    log = {"state": 0 * treated, "action": 1 * treated, "reward": 1.0 * ~is_ill}
    log["propensity"] = np.where(treated, chance, 1 - chance)
    assert offrl.evaluate({0: 1}, log, estimator="fitted_q").high < 0.25
    found = offrl.evaluate({0: 1}, log, estimator=estimator)
    assert found.estimate == pytest.approx(0.5, abs=found.high - found.low)
    assert found.high - found.low < 0.1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["table", "kernel"])
@pytest.mark.parametrize("by_unit", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_weights_and_left_out_residuals_are_those_of_refitting(kind, seed, by_unit, is_weighted):
    rng = np.random.default_rng(seed)
    state, action, targets = rng.integers(12, size=40), rng.integers(3, size=40), rng.random(40)
    features = rng.normal(size=(13, 5)).astype(np.float32)
    features[:, -1] = 2
    weight = rng.uniform(0.2, 2, 40) ** is_weighted
    unit = rng.integers(5, size=40) if by_unit else None

    def regression(rows):
        if kind == "table":
            return Averages(state[rows], (3 * state + action)[rows], weight[rows], (13, 3), unit)
        return KernelRidge(state[rows], action[rows], weight[rows], 3, features, unit)

    whole, visits = regression(slice(None)), rng.random((13, 3))
    q = whole.fit(targets)
    assert whole.weights(visits) @ targets == pytest.approx((visits * q).sum(), rel=1e-4)
    others = [unit != unit[row] if by_unit else np.arange(40) != row for row in range(40)]
    refitted = np.array([regression(rows).fit(targets[rows]) for rows in others])
    np.testing.assert_allclose(
        whole.residuals(targets)[1],
        targets - refitted[np.arange(40), state, action],
        atol=1e-12 if kind == "table" else 1e-3,  # the mean is taken out with the row in it
    )


def test_an_estimator_in_the_benchmark_agrees_with_evaluate_on_the_same_log(tmp_path):
    np.save(tmp_path / "target.npy", TARGET)
    job = offrl.Job(
        instance=offrl.instances.RandomTabular(states=3, actions=2, horizon=3),
        behavior=offrl.Given(table=LOGGER),
        data=offrl.Data(size=200, known_behavior=True),
        learner=offrl.Estimator(method="doubly_robust"),
        task="evaluation",
        target=tmp_path / "target.npy",
        seeds=3,
    )
    results, logs = offrl.run(job), offrl.sample(job).episodes()
    true = float(offrl.policy_value(job.instance.build(), TARGET))
    for row, (_, log) in zip(results.itertuples(), logs.groupby("seed"), strict=True):
        log = log.rename(columns={"reward_sum": "reward"})
        found = offrl.evaluate(RULE, log, horizon=3, estimator="doubly_robust")
        figures = row.estimate, row.estimate_low, row.estimate_high, row.value
        assert figures == pytest.approx((found.estimate, found.low, found.high, true))
    held = results["value"].between(results["estimate_low"], results["estimate_high"])
    assert offrl.summarize(results)["coverage"].item() == held.mean()
    with pytest.raises(ValueError, match="use task=evaluation"):
        offrl.Job(instance=job.instance, learner=job.learner)


def test_weights_along_long_episodes_are_not_trusted():
    log = simulated(100, 30, 0)
    assert offrl.evaluate(RULE, log, horizon=30).verdict.trusted
    verdict = offrl.evaluate(RULE, log, horizon=30, estimator="importance_sampling").verdict
    assert not verdict.trusted
    assert "leave too few episodes" in verdict.reasons[0]


@pytest.mark.parametrize("seed", range(3))
def test_steps_that_differ_are_fitted_apart_or_distrusted(seed):
    log = simulated(300, 4, seed)
    assert not any("different steps" in w for w in offrl.evaluate(RULE, log, horizon=4).warnings)
    log["reward"] = log["reward"].where(log["step"] % 2 == 0, 1 - log["reward"])
    assert "different steps" in offrl.evaluate(RULE, log, discount=0.9).verdict.reasons[0]
    values = np.zeros(3)
    for rewards in (1 - REWARDS, REWARDS) * 2:
        values = (TARGET * (rewards + MOVES @ values)).sum(1)
    found = offrl.evaluate(RULE, log, horizon=4)
    assert found.verdict.trusted
    assert found.estimate == pytest.approx(values.mean(), abs=found.high - found.low)
    policy = offrl.fit(log, horizon=4, verdict=False)
    assert [policy.predict([0], step)["action"][0] for step in (2, 3)] == [0, 1]


def test_a_logger_that_follows_the_clock_is_a_doubt_until_the_user_vouches_for_the_steps():
    log = simulated(100, 4, 0).drop(columns="propensity")
    log = log.assign(action=log["step"] % 2, reward=np.random.default_rng(0).random(400))
    keys = {"horizon": 4, "penalty": offrl.NoPenalty()}
    assert "logger acts differently" in offrl.fit(log, **keys).verdict.reasons[0]
    assert offrl.fit(log, learner=offrl.Tabular(pool_steps=True), **keys).verdict.trusted


def drift(state, action):
    return 0.95 * state + 0.1 * (2 * action - 1)


def test_a_simulator_values_a_rule_where_states_move_predictably():
    rng, parts = np.random.default_rng(0), []
    state = starts = rng.uniform(-2, 2, 100)
    for step in range(20):
        action = rng.integers(2, size=100)
        row = {"episode": np.arange(100), "step": step, "state": state, "action": action}
        reward, state = -(state**2), drift(state, action)
        parts.append(pd.DataFrame(row | {"reward": reward, "next_state": state}))
    log, state, true = pd.concat(parts, ignore_index=True), starts, 0
    for step in range(200):
        true, state = true - 0.8**step * np.mean(state**2), drift(state, state < 0)
    found = offrl.evaluate(lambda state: int(state < 0), log, discount=0.8)
    assert found.estimate == pytest.approx(true, rel=0.02)


def test_small_steps_that_cannot_be_simulated_are_a_doubt():
    rng = np.random.default_rng(0)
    action, (place, noise, later) = rng.integers(2, size=1500), rng.normal(size=(3, 1500))
    log = {"state_0": place, "state_1": noise, "action": action, "reward": -abs(place)}
    log |= {"next_state_1": later, "episode": np.arange(1500)}
    reasons = [
        offrl.evaluate(0, log | {"next_state_0": place + move}, discount=0.8).verdict.reasons[0]
        for move in (0.05 * (2 * action - 1), 0.05)
    ]
    assert ["too small to value" in reason for reason in reasons] == [True, False]


@pytest.mark.parametrize("clicks", [1, 5, 40])
def test_the_interval_of_a_click_rate_is_that_of_jeffreys(clicks):
    log = {"state": np.zeros(2000, int), "action": np.zeros(2000, int)}
    reward = np.random.default_rng(0).permutation(2000) < clicks
    found = offrl.evaluate(0, log | {"reward": 1.0 * reward})
    assert found.high == pytest.approx(beta.ppf(0.975, clicks + 0.5, 2000.5 - clicks), rel=0.02)
    assert found.low == pytest.approx(beta.ppf(0.025, clicks, 2000.5 - clicks), rel=0.15)


def test_the_limits_are_those_of_drawing_the_bootstrap():
    rng = np.random.default_rng(0)
    influence = rng.lognormal(0, 1.5, 800)
    influence -= influence.mean()
    value = Value(0, influence, np.zeros(1), [Tail(np.zeros(1), 1, 1, 0)] * 2)
    draws = (rng.exponential(size=(10_000, 800)) - 1) @ influence
    low = np.quantile(draws + influence.min() * rng.gamma(0.5, size=10_000), 0.025)
    high = np.quantile(draws + influence.max() * rng.gamma(0.5, size=10_000), 0.975)
    assert value.interval() == pytest.approx((low, high), rel=0.05)


def test_axes_of_noise_are_shortened():
    rng = np.random.default_rng(0)
    points, rows = rng.normal(size=(2000, 3)), np.arange(2000)
    outcomes = points[:, :1] + rng.normal(size=(2000, 2))
    slopes = np.linalg.lstsq(points, by_relevance(points, rows, rows % 2, outcomes))[0]
    lengths = np.linalg.norm(slopes, axis=1)
    assert lengths[1:] / lengths[0] == pytest.approx([0.1**0.5] * 2, rel=0.1)


def test_the_preconditioners_invert_a_backup_and_its_transpose():
    rng = np.random.default_rng(0)
    state, action, next_state = rng.integers((30, 2, 31), size=(200, 3)).T
    features = rng.normal(size=(30, 4)).astype(np.float32)
    regression = KernelRidge(state, action, rng.uniform(0.2, 2, 200), 2, features)
    policy, now = rng.dirichlet(np.ones(2), 30), rng.random(30)
    slopes = [regression.coefficients(1.0 * (next_state == later)) for later in range(30)]
    backup = np.stack([(policy * (regression.features @ own.T)).sum(1) for own in slopes], 1)
    system = np.eye(30) - 0.9 * backup
    inverse = regression.preconditioners(policy, next_state, 0.9)
    np.testing.assert_allclose(system @ inverse.values(now), now, atol=1e-4)
    np.testing.assert_allclose(system.T @ inverse.visits(now), now, atol=1e-4)
