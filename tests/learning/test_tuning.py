import dataclasses

import numpy as np
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.instances import (
    AmplifierControl,
    Bandit,
    LinearMDP,
    NonlinearBandit,
    RandomTabular,
)

FIXED = [0, 0.1, 0.3, 1, 3, 10, 100]


def scores(job):
    rows = offrl.run(job.model_copy(update={"lower_bound": False, "traced_seeds": 0}))
    gain, room = (rows[name] - rows["behavior_value"] for name in ("value", "optimal_value"))
    return (gain / room).groupby(rows["beta"]).mean()


@pytest.mark.parametrize("behavior", [offrl.Habit(), offrl.EpsilonOptimal(epsilon=0.1)])
@pytest.mark.parametrize(
    ("instance", "learner"),
    [
        (RandomTabular(seed=3), offrl.Tabular()),
        (RandomTabular(seed=3, reward_shift=-5), offrl.Tabular()),
        (RandomTabular(seed=3, states=20, discount=0.7), offrl.Tabular()),
        (LinearMDP(seed=3), offrl.Linear()),
    ],
    ids=["rewards", "costs", "discount", "linear"],
)
def test_auto_is_near_the_best_beta_in_hindsight(instance, learner, behavior):
    penalty = offrl.Elliptical(beta=["auto", *FIXED])
    job = offrl.Job(instance=instance, learner=learner, behavior=behavior, penalty=penalty, seeds=8)
    found = scores(job)
    assert found["0"] < found["auto"] > found.drop("auto").max() - 0.15


def test_auto_is_bolder_where_the_rare_arm_is_the_good_one():
    usual, reversed_ = (
        offrl.run(offrl.Job(instance=Bandit(reversed=r), data=offrl.Data(size=10**4), seeds=100))
        for r in (False, True)
    )
    assert usual["suboptimality"].mean() < 0.02
    assert reversed_["suboptimality"].mean() < 0.1
    assert reversed_["beta_used"].median() < usual["beta_used"].median()


@pytest.mark.parametrize("kind", [offrl.Elliptical, offrl.Bernstein, offrl.Ensemble])
@pytest.mark.parametrize("learner", [offrl.Tabular(), offrl.Linear()], ids=["table", "linear"])
@pytest.mark.parametrize("timing", [{"horizon": 4}, {"discount": 0.5}])
def test_the_reward_scale_changes_no_policy(random_arrays, mdp_file, kind, learner, timing):
    arrays, policies = random_arrays(1, **timing), []
    for scale in (1, 1000, 1e-3):
        scaled = {name: scale * np.asarray(arrays[name]) for name in ("rewards", "reward_range")}
        job = offrl.Job(instance=mdp_file(arrays | scaled), behavior=offrl.Uniform(), seeds=4)
        policies.append(offrl.fit_policy(offrl.sample(job, 30), learner, kind()))
    assert policies[0].isfinite().any()
    torch.testing.assert_close(policies[1:], policies[:1] * 2, equal_nan=True)


@pytest.mark.parametrize("learner", [offrl.Tabular(), offrl.Linear()], ids=["table", "linear"])
def test_the_recorded_beta_repeats_the_fit_whatever_the_batch(learner):
    job = offrl.Job(instance=LinearMDP(states=8, dim=5, horizon=4), learner=learner, seeds=4)
    together, last = offrl.run(job).iloc[-1], job.model_copy(update={"seeds": 1, "first_seed": 3})
    used = {"elliptical": offrl.Elliptical, "shrinkage": offrl.Shrinkage}[together["penalty"]]
    fixed = last.model_copy(update={"penalty": used(beta=together["beta_used"])})
    columns = ["beta_used", "estimate", "value", "value_lower_bound"]
    for alone in (last, fixed):
        np.testing.assert_allclose(offrl.run(alone)[columns].iloc[0], list(together[columns]))


def test_features_that_are_all_zero_do_not_blind_the_choice():
    for signal in (0, 1):
        job = offrl.Job(instance=AmplifierControl(signal=signal), learner=offrl.Linear(), seeds=10)
        assert offrl.run(job)["suboptimality"].max() == pytest.approx(0, abs=1e-9)


def test_where_states_do_not_repeat_beta_follows_the_noise():
    def chosen(noise):
        instance = NonlinearBandit(dim=2, actions=2, states=20_000, noise=noise)
        learner, data = offrl.Linear(fourier_features=30, bandwidth=1), offrl.Data(size=2000)
        return offrl.run(offrl.Job(instance=instance, learner=learner, data=data, seeds=1))

    quiet, loud = chosen(0.1), chosen(0.4)
    assert (loud["beta_used"] / quiet["beta_used"]).item() == pytest.approx(4, rel=0.2)
    assert quiet["suboptimality"].item() < 0.01


def test_an_evaluation_gets_no_penalty():
    job = offrl.Job(instance=RandomTabular(horizon=3), task="evaluation")
    naive = offrl.run(job.model_copy(update={"penalty": offrl.NoPenalty()}))
    np.testing.assert_allclose(offrl.run(job)["estimate"], naive["estimate"])


def test_constant_rewards_still_give_a_policy():
    data = offrl.sample(offrl.Job(instance=RandomTabular(states=5, horizon=2), seeds=1), 10)
    zeros = dict.fromkeys(("reward_sum", "reward_square_sum"), 0 * data.log.reward_sum)
    policy = offrl.fit_policy(
        dataclasses.replace(data, log=data.log._replace(**zeros)),
        offrl.Tabular(),
        offrl.Elliptical(),
    )
    seen = data.counts[0].sum(-1) > 0
    assert (policy[0, 0, 0] * (data.counts[0] > 0)).sum(-1)[seen].eq(1).all()


@pytest.mark.parametrize("kind", [offrl.Elliptical, offrl.Bernstein, offrl.Ensemble])
@pytest.mark.parametrize("learner", [offrl.Tabular(), offrl.Linear()], ids=["table", "linear"])
@pytest.mark.parametrize("cost", [10, 10_000])
def test_costs_do_not_make_an_untried_action_look_good(kind, learner, cost):
    rng = np.random.default_rng(0)
    state = rng.integers(3, size=600)
    action = (state + rng.integers(2, size=600)) % 3
    reward = (action == state) + rng.normal(scale=0.3, size=600) - cost
    log = {"state": state, "action": action, "reward": reward}
    policy = offrl.fit(log, learner=learner, penalty=kind())
    assert policy.predict([0, 1, 2])["action"].astype(int).tolist() == [0, 1, 2]


def test_shrinking_a_linear_fit_equals_regressing_on_shifted_targets():
    instance = LinearMDP(states=8, dim=5, horizon=1)
    data = offrl.sample(offrl.Job(instance=instance, seeds=2), 4)
    model, counts = offrl.Linear(ridge=1e-6).model(data, 1, None), data.counts[:, None, None]
    model.observe(data.counts)
    sums = data.target_sums(torch.zeros(2, 1, 1, 8).double())
    model.regress(sums + 7 * counts)
    expected = model(model.inputs) - 7
    model.regress(sums)
    model.shrink_toward(torch.tensor([-7.0]).double())
    torch.testing.assert_close(model(model.inputs), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("instance", [Bandit(), RandomTabular(), LinearMDP()], ids=lambda i: i.name)
@pytest.mark.parametrize("kind", [offrl.Elliptical, offrl.Bernstein])
def test_one_episode_is_enough(instance, kind):
    job = offrl.Job(instance=instance, penalty=kind(), data=offrl.Data(size=1), seeds=3)
    assert np.isfinite(offrl.run(job)[["value", "beta_used"]]).all(axis=None)


def test_an_undeclared_reward_range_follows_the_unit(random_arrays, mdp_file):
    arrays = random_arrays(1, horizon=3)
    del arrays["reward_range"], arrays["reward_noise"]
    rewards = np.resize([-0.3, 0.0, 4.2], arrays["rewards"].shape)
    for unit in (1e-6, 1, 1000):
        problem = mdp_file(arrays | {"rewards": unit * rewards}).build().problem
        assert problem.reward_range == pytest.approx((-0.3 * unit, 5 * unit))
