"""Splitting weighted rows, and listing them one transition at a time."""

import numpy as np
import pytest
import torch
from scipy import stats

import torch_offrl as offrl
from torch_offrl.data.folds import split
from torch_offrl.data.plain_logs import transition_logs
from torch_offrl.instances import Bandit, FrozenLake, LinearMDP, RandomTabular

INSTANCES = [Bandit(), RandomTabular(states=5), LinearMDP(states=5), FrozenLake(horizon=10)]


def by_name(instance):
    return instance.name


def moments(data):
    """Count tables do not match rewards with next states, so squares are of the rewards alone."""
    values = torch.tensor(np.linspace(-1, 2, data.problem.states)).expand(len(data.seeds), -1)
    return torch.stack([data.counts, data.target_sums(values), data.target_square_sums(0 * values)])


@pytest.mark.parametrize("size", [300, 10**4])
@pytest.mark.parametrize("instance", INSTANCES, ids=by_name)
def test_the_parts_add_up_to_the_whole(instance, size):
    data = offrl.sample(offrl.Job(instance=instance, seeds=2), size)
    first, second = split(data, 0.3)
    torch.testing.assert_close(moments(first) + moments(second), moments(data))
    assert stats.binomtest(int(first.counts.sum()), int(data.counts.sum()), 0.3).pvalue > 1e-3


def test_the_parts_of_gaussian_rewards_are_independent_samples():
    job, scores = offrl.Job(instance=Bandit(actions=2, rare_share=0.5), seeds=2000), []
    for part in split(offrl.sample(job, 80), 0.5):
        count, total = part.counts[:, 0, 0], part.pair_sums(part.log.reward_sum)[:, 0, 0]
        scatter = part.pair_sums(part.log.reward_square_sum)[:, 0, 0] - total**2 / count
        scores.append(((total - 0.75 * count) / count.sqrt()).numpy())
        assert stats.kstest(scores[-1], "norm").pvalue > 1e-3
        assert stats.kstest(stats.chi2.cdf(scatter, count - 1), "uniform").pvalue > 1e-3
    assert stats.pearsonr(*scores).pvalue > 1e-3


@pytest.mark.parametrize("instance", INSTANCES, ids=by_name)
def test_a_listed_log_is_the_same_data(instance):
    data = offrl.sample(offrl.Job(instance=instance, seeds=2), 300)
    log, problem = transition_logs(data)[1], data.problem
    values = np.linspace(-1, 2, problem.states)[log["next_state"]]
    targets = log["reward"] + problem.discount * ~log["terminated"] * values
    pairs = log["state"] * problem.actions + log["action"]
    sums = [
        np.bincount(pairs, x, problem.available.numel())
        for x in (None, targets, log["reward"] ** 2)
    ]
    np.testing.assert_allclose(sums, moments(data)[:, 1].flatten(1), atol=1e-9)


def test_listed_rewards_are_ones_that_could_have_been_drawn():
    (coins,) = transition_logs(
        offrl.sample(offrl.Job(instance=LinearMDP(states=5), seeds=1), 10**4)
    )
    assert set(coins["reward"]) == {0, 1}
    (pulls,) = transition_logs(offrl.sample(offrl.Job(instance=Bandit(), seeds=1)))
    assert stats.shapiro(pulls.query("action == 0")["reward"]).pvalue > 1e-3
