import numpy as np
import pytest
import torch
from scipy import stats

import torch_offrl as offrl
from torch_offrl.data.dense_counts import DenseCounts
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.instances import Bandit, FrozenLake, LinearMDP, Minimax, RandomTabular
from torch_offrl.mdp.solver import optimal_values, visits
from torch_offrl.sampling.draws import draw_counts, draw_episodes, following

SMALL = RandomTabular(states=4, actions=2, successors=2, horizon=3)


def statistics(data):
    """[D, K] numbers that depend on the joint law of pairs, rewards and next states."""
    probe = torch.linspace(0, 1, data.problem.states).double().expand(len(data.seeds), -1)
    last = data.at_step(data.problem.horizon - 1)
    tables = [
        last.counts,
        last.target_sums(probe),
        data.pair_sums(data.log.reward_square_sum),
        data.pair_sums(data.log.reward_sum * data.log.next_state),
    ]
    return torch.cat([table.flatten(1) for table in tables], 1).numpy()


@pytest.mark.parametrize("kind", ["tabular", "low_rank", "terminal", "gaussian"])
def test_counts_and_episodes_agree_in_distribution(kind, random_arrays, mdp_file):
    mdp = {
        "tabular": SMALL,
        "low_rank": LinearMDP(states=3, actions=2, dim=3, horizon=3),
        "terminal": mdp_file(random_arrays(0, states=4, actions=2)),
        "gaussian": Bandit(actions=3),
    }[kind].build()
    policy, length, seeds = mdp.problem.uniform_policy()[None], mdp.problem.horizon, range(1500)
    rngs = [np.random.default_rng(seed) for seed in seeds]
    by_counts = list(draw_counts(mdp, following(policy), length, 30, rngs))
    by_episodes = [rows for _, rows in draw_episodes(mdp, policy, length, 30, rngs)]
    first, second = (
        SparseCounts.of(mdp.problem, seeds, 30, rows) for rows in (by_counts, by_episodes)
    )
    tests = stats.ks_2samp(statistics(first).round(9), statistics(second).round(9), method="asymp")
    assert tests.pvalue.min() > 1e-3 / len(tests.pvalue)
    expected = 30 * sum(visits(mdp, policy, length))
    for data in (first, second):
        error = data.counts.std(0) / len(seeds) ** 0.5
        assert ((data.counts.mean(0) - expected).abs() <= 4.5 * error).all()


@pytest.mark.parametrize("size", [3, 100, 10**8])
@pytest.mark.parametrize(
    "instance", [SMALL, LinearMDP(states=5, horizon=2), FrozenLake(horizon=20)]
)
def test_a_seeds_data_depends_on_nothing_else(instance, size):
    alone = offrl.sample(offrl.Job(instance=instance, seeds=1, first_seed=2), size).rows()
    other = offrl.Job(instance=instance, seeds=4, learner=offrl.Neural(), penalty=offrl.Ensemble())
    together = offrl.sample(other, size).rows()
    np.testing.assert_equal(tuple(together.select(together.dataset == 2))[1:], tuple(alone)[1:])
    assert alone.samples[alone.step == 0].sum() == size


@pytest.mark.parametrize("size", [30, 300])  # sample by sample, and by binomials
def test_dense_tables_agree_with_episodes_in_distribution(size):
    mdp = LinearMDP(states=3, actions=2, dim=3, horizon=3).build()
    source, seeds = offrl.Uniform().source(mdp), range(1000)
    tables = source.draw(size, seeds)
    assert isinstance(tables, DenseCounts)
    listed = SparseCounts.of(mdp.problem, seeds, size, [tables.rows()])
    probe = torch.linspace(-1, 2, 6000).double().view(1000, 2, 3)
    torch.testing.assert_close(tables.target_sums(probe), listed.target_sums(probe))
    torch.testing.assert_close(tables.arrivals(tables.counts), listed.arrivals(tables.counts))

    rngs = [np.random.default_rng(seed) for seed in seeds]
    played = [rows for _, rows in draw_episodes(mdp, source.policy, 3, size, rngs)]
    episodes = SparseCounts.of(mdp.problem, seeds, size, played)
    tests = stats.ks_2samp(*(statistics(x).round(9) for x in (listed, episodes)), method="asymp")
    assert tests.pvalue.min() > 1e-3 / len(tests.pvalue)


def test_set_counts_are_exact():
    bandit = offrl.sample(offrl.Job(instance=Bandit(), seeds=2), 1000)
    assert bandit.counts.tolist() == [[[920] + [4] * 20]] * 2
    minimax = offrl.sample(offrl.Job(instance=Minimax(), seeds=2), 100)
    assert minimax.counts[:, 0].tolist() == [[34, 33, 33]] * 2


def test_behaviors_have_the_stated_probabilities():
    mdp = RandomTabular(actions=4, horizon=2).build()
    q = optimal_values(mdp).q(0)
    best = torch.nn.functional.one_hot(q.argmax(-1)).double()
    torch.testing.assert_close(offrl.EpsilonOptimal(epsilon=0.2).policy(mdp)[0], 0.8 * best + 0.05)
    torch.testing.assert_close(offrl.Softmax(temperature=2).policy(mdp)[0], (q / 2).softmax(-1))
    habit = (offrl.Habit().policy(mdp)[0] - 0.3 * best - 0.025) / 0.6
    torch.testing.assert_close(habit, torch.nn.functional.one_hot(habit.argmax(-1)).double())


def test_adaptive_and_filtered_logs_earn_more_than_uniform_ones():
    def returns(behavior, **data):
        job = offrl.Job(instance=SMALL, behavior=behavior, data=offrl.Data(**data), seeds=20)
        log = offrl.sample(job, 203)
        assert (log.counts.sum((1, 2)) == 203 * 3).all()
        return log.pair_sums(log.rows().reward_sum).sum((1, 2)).numpy()

    uniform = returns(offrl.Uniform())
    for better in (returns(offrl.Adaptive()), returns(offrl.Uniform(), keep_best=0.3)):
        assert stats.ttest_ind(better, uniform, alternative="greater").pvalue < 1e-4
