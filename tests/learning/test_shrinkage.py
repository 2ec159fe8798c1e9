import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl
from torch_offrl.instances import Garnet, Gridworld, RandomTabular


def bandit_log(spread, seed=0, states=300, actions=6, pulls=4):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(states, 1)) + spread * rng.normal(size=(states, actions))
    state, action = np.divmod(np.arange(means.size).repeat(pulls), actions)
    reward = means[state, action] + rng.normal(size=len(state))
    return pd.DataFrame({"state": state, "action": action, "reward": reward})


@pytest.mark.parametrize("spread", [0, 0.5, 2])
def test_values_shrink_by_the_factor_of_the_true_prior(spread):
    log = bandit_log(spread)
    policy = offrl.fit(log, penalty=offrl.Shrinkage(beta=0), reward_range=(-99, 99))
    q = policy.decide(np.arange(300), np.zeros(300, int)).q
    means = log.groupby(["state", "action"])["reward"].mean().to_numpy().reshape(q.shape)
    kept = np.ptp(q, axis=1).sum() / np.ptp(means, axis=1).sum()
    # 1 - kept is a ratio of variances with 1,500 degrees of freedom.
    assert 1 - kept == pytest.approx(1 / (1 + 4 * spread**2), rel=4 * (2 / 1500) ** 0.5)


def test_a_few_noisy_states_do_not_hide_the_differences_in_the_rest():
    log = bandit_log(spread=0.5)
    log["reward"] *= np.where(log["state"] % 10, 1, 30)
    penalty = offrl.Shrinkage(beta=0)
    policy = offrl.fit(log, penalty=penalty, reward_range=(-999, 999), verdict=False)
    q = policy.decide(np.arange(300), np.zeros(300, int)).q
    means = log.groupby(["state", "action"])["reward"].mean().to_numpy().reshape(q.shape)
    # The counts are equal, so under the true prior the best action is that with the best mean.
    assert (np.ptp(q, axis=1) > 0).all()
    assert (q.argmax(1) == means.argmax(1)).all()


def test_where_actions_differ_little_a_rare_one_is_not_penalized_twice():
    rng, states, spread, pulls = np.random.default_rng(0), 4000, 0.25, np.array([8, 4, 4, 4])
    truth = spread * rng.normal(size=(states, 4))
    state, action = np.divmod(np.arange(truth.size).repeat(np.tile(pulls, states)), 4)
    reward = truth[state, action] + rng.normal(size=len(state))
    log = pd.DataFrame({"state": state, "action": action, "reward": reward})
    policy = offrl.fit(log, penalty=offrl.Shrinkage(beta=3), verdict=False)
    chosen = policy.predict(np.arange(states))["action"].astype(int)
    sums = log.groupby(["state", "action"])["reward"].sum().to_numpy().reshape(truth.shape)
    bayes = (sums / (pulls + spread**-2)).argmax(1)
    gain, most = (truth[np.arange(states), a].mean() for a in (chosen, bayes))
    assert gain > most / 2  # cloning gains 0, and the standard error is 0.03 of the most


def garnet_rows(first_seed, seeds, known_behavior):
    data = offrl.Data(size=10, instance_per_seed=True, known_behavior=known_behavior)
    keys = {"first_seed": first_seed, "seeds": seeds, "lower_bound": False, "traced_seeds": 0}
    return offrl.run(offrl.Job(instance=Garnet(), data=data, **keys))


def test_a_noisy_slope_does_not_make_untried_actions_look_best():
    # This log happens to favor rare actions, and a policy that takes untried ones never arrives.
    (row,) = garnet_rows(354, 1, known_behavior=True).itertuples()
    assert row.value > row.behavior_value


def test_a_log_too_small_to_compare_weights_gets_a_cautious_one():
    assert garnet_rows(0, 3, known_behavior=False)["beta_used"].min() >= 3


def test_a_large_weight_clones_and_endless_data_gives_the_optimum():
    instance, penalty = (
        RandomTabular(states=6, actions=3, horizon=3),
        offrl.Shrinkage(beta=[1, 1e9]),
    )
    job = offrl.Job(
        instance=instance,
        behavior=offrl.Habit(),
        penalty=penalty,
        data=offrl.Data(size=1e8),
        seeds=1,
    )
    mild, huge = offrl.run(job).itertuples()
    assert mild.value == pytest.approx(mild.optimal_value)
    assert huge.value == pytest.approx(huge.cloning_value)
    assert huge.value < mild.value - 0.1


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({}, "shrinkage"),
        ({"penalty": offrl.Auto(beta=1)}, "elliptical"),
        ({"penalty": offrl.Auto(beta=[0, "auto"])}, "elliptical"),
        ({"learner": offrl.Tabular(ridge=1)}, "shrinkage"),
        ({"learner": offrl.Linear()}, "elliptical"),
        ({"task": "evaluation"}, "elliptical"),
        ({"learner": offrl.CQL()}, "none"),
    ],
)
def test_what_an_unnamed_penalty_stands_for(keys, name):
    assert offrl.Job(instance=Gridworld(), **keys).penalty.name == name
    if "penalty" not in keys:
        assert offrl.Job(instance=Gridworld()).model_copy(update=keys).penalty.name == name


@pytest.mark.parametrize("instance", [Gridworld(), RandomTabular(states=8, discount=0.9)])
def test_beta_used_repeats_the_default(instance):
    job = offrl.Job(instance=instance, data=offrl.Data(size=8), seeds=1)
    chosen = offrl.run(job).iloc[0]
    again = offrl.run(job.model_copy(update={"penalty": offrl.Shrinkage(beta=chosen["beta_used"])}))
    assert again[["estimate", "value"]].iloc[0].tolist() == chosen[["estimate", "value"]].tolist()


@pytest.mark.parametrize("ends", ["terminated", "truncated"])
def test_the_default_ignores_the_origin_and_unit_of_rewards_and_all_names(ends):
    job = offrl.Job(instance=RandomTabular(states=6, actions=3, horizon=3), seeds=1)
    log = offrl.sample(job, 15).episodes().rename(columns={"reward_sum": "reward"})
    log = log[["episode", "step", "state", "action", "reward", "next_state"]].assign(
        **{ends: log["step"] == 2}
    )

    def table(log, scale=1, shift=0, rename=lambda number: number):
        states = {name: log[name].map(rename) for name in ("state", "next_state")}
        policy = offrl.fit(log.assign(reward=scale * log["reward"] + shift, **states), horizon=3)
        found = policy.predict([rename(state) for state in log["state"][log["step"] == 0]])
        return np.c_[found["action"], (found["q"] - 3 * shift) / scale, [policy.beta] * len(found)]

    plain = table(log)
    np.testing.assert_allclose(table(log, shift=1e6), plain, atol=1e-4)
    np.testing.assert_allclose(table(log, scale=1e-6), plain, atol=1e-6)
    np.testing.assert_allclose(table(log[::-1], rename=lambda n: 9 - n)[::-1], plain, atol=1e-6)


def test_propensities_say_which_logged_action_is_the_usual_one():
    """Each state has one row of two actions, with equal rewards, so counts cannot tell."""
    state, action = np.divmod(np.arange(40), 2)
    usual = np.random.default_rng(0).integers(2, size=20)
    log = pd.DataFrame({"state": state, "action": action, "reward": state % 3})
    log["propensity"] = np.where(action == usual[state], 0.4, 0.1)
    log.loc[40] = 20, 2, 1, 0.5  # the rest of the chance is no reason to try this one elsewhere
    policy = offrl.fit(log.astype({"state": int, "action": int}), learner="tabular", verdict=False)
    np.testing.assert_array_equal(policy.predict(np.arange(20))["action"].astype(int), usual)
    assert policy.predict(np.arange(20))["probability"].eq(1).all()
