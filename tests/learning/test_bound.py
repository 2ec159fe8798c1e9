import numpy as np
import pytest
import torch
from scipy import stats

import torch_offrl as offrl
from torch_offrl import instances
from torch_offrl.estimators.bound import winners_curse

TABLE, LINEAR = offrl.Tabular(), offrl.Linear()
CASES = [
    (instances.Bandit(), TABLE),
    (instances.Bandit(reversed=True), TABLE),
    (instances.RandomTabular(states=10, actions=4, horizon=4, reward_spread=0.1), TABLE),
    (instances.RandomTabular(states=10, actions=4, discount=0.6, reward_shift=-3), TABLE),
    (instances.LinearMDP(states=10, dim=5, horizon=4, reward_spread=0.1), LINEAR),
    (instances.AmplifierControl(signal=0), LINEAR),
    (instances.UnidentifiableControl(reward=0), LINEAR),
    (instances.Minimax(), LINEAR),
]


def is_rejected(holds):
    test = stats.binomtest(int(holds.sum()), len(holds), 0.95, alternative="less")
    return test.pvalue < 0.01 / len(CASES)


@pytest.mark.parametrize(("instance", "learner"), CASES, ids=[case[0].name for case in CASES])
def test_the_bound_holds_even_for_a_naive_policy(instance, learner):
    penalty = offrl.Elliptical(beta=[0, 1])
    rows = offrl.run(offrl.Job(instance=instance, learner=learner, penalty=penalty, seeds=200))
    for _, own in rows.groupby("beta"):
        assert not is_rejected(own["value_lower_bound"] <= own["value"] + 1e-9)


@pytest.mark.parametrize("instance", [case[0] for case in CASES if case[1] == TABLE])
def test_the_tighter_bound_of_tables_holds_too(instance):
    rows = offrl.run(offrl.Job(instance=instance, penalty=offrl.Shrinkage(beta=[0, 1]), seeds=200))
    for _, own in rows.groupby("beta"):
        assert not is_rejected(own["value_lower_bound"] <= own["value"] + 1e-9)


def test_actions_that_the_policy_never_takes_do_not_loosen_the_bound():
    rewards = np.random.default_rng(0).random(100)
    log = {"state": np.zeros(100, int), "action": np.zeros(100, int), "reward": rewards}
    offered = log | {"available": ["|".join(map(str, range(50)))] * 100}
    alone, among_many = (offrl.fit(each) for each in (log, offered))
    assert 0.4 < alone.value_lower_bound == pytest.approx(among_many.value_lower_bound)


def test_the_same_check_rejects_a_naive_estimate():
    rows = offrl.run(offrl.Job(instance=CASES[2][0], penalty=offrl.NoPenalty(), seeds=200))
    assert is_rejected(rows["estimate"] <= rows["value"])


def test_an_evaluation_with_much_data_gets_the_textbook_bound():
    instance = instances.RandomTabular(states=1, actions=1, successors=1, horizon=1)
    job = offrl.Job(instance=instance, task="evaluation", data=offrl.Data(size=10**6), seeds=1)
    row = offrl.run(job).iloc[0]
    error = np.sqrt(row["estimate"] * (1 - row["estimate"]) / 10**6)
    margin = row["estimate"] - row["value_lower_bound"]
    assert margin == pytest.approx(stats.norm.ppf(0.95) * error, rel=1e-3)


def test_it_is_informative_on_frozen_lake():
    job = offrl.Job(instance=instances.FrozenLake(), data=offrl.Data(size=1000), seeds=10)
    rows = offrl.run(job)
    assert 0.5 < rows["value_lower_bound"].mean() < rows["value"].mean()


@pytest.mark.parametrize(
    "instance", [instances.Amplifier(horizon=20), instances.Unidentifiable()], ids=["noise", "bias"]
)
def test_where_the_data_cannot_tell_it_is_the_least_possible_value(instance):
    rows = offrl.run(offrl.Job(instance=instance, learner=LINEAR, task="evaluation"))
    least = instance.build().problem.possible_values()[0]
    assert rows["value_lower_bound"].dropna().unique().tolist() == [least]


def test_the_winners_curse_is_the_mean_of_a_gaussians_top_share():
    counts = torch.tensor([[[29.5, 9.5]]]).double()  # once smoothed and squared, 9 to 1
    bias = winners_curse(counts, torch.ones(1, 2, dtype=torch.bool)).flatten()
    expected = [stats.truncnorm(stats.norm.isf(p), np.inf).mean() for p in (0.9, 0.1)]
    np.testing.assert_allclose(bias, expected)
