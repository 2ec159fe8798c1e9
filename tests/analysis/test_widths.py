import numpy as np
import pytest
from scipy.stats import spearmanr

import torch_offrl as offrl
from torch_offrl import instances
from torch_offrl.analysis.results import WIDTHS
from torch_offrl.benchmark.exact import widths
from torch_offrl.benchmark.runner import Runner

COLUMNS = ["width_rank", "width_coverage", "width_ratio", "optimal_width", "mean_penalty"]
NETWORK = offrl.Neural(hidden=(8,), gradient_steps=16)


def literal(arrays, data, fit, seed, beta, scale):
    """The columns of one fit, by loops over the arrays of the MDP's file."""
    horizon, discount = arrays.get("horizon"), arrays.get("discount", 1)
    estimates = {estimate.step: estimate for estimate in fit}
    live, rewards, moves = ~arrays["terminal"], arrays["rewards"], arrays["transitions"]
    found, paid, tables = [], [], {}
    for step, estimate in estimates.items():
        after = estimates.get(step + 1 if horizon else 0)
        values = after.values[seed, beta].numpy() * live if after else 0 * live
        tables[step] = estimate.width.expand_as(estimate.q)[seed, beta].numpy()
        counts = (data.at_step(step) if horizon else data).counts[seed]
        for s, visits in enumerate(counts.sum(-1).long()):
            paid += [estimate.policy[seed, beta, s] @ estimate.penalty[seed, beta, s]] * int(visits)
        for s, a in zip(*np.nonzero(arrays["available"]), strict=True):
            if live[s] and counts[s].sum() > 0:
                target = rewards[s, a] + discount * moves[s, a] @ values
                error = abs(float(estimate.regression[seed, beta, s, a]) - target)
                found.append((scale * tables[step][s, a], error))
    best = along = np.zeros(len(live))
    for step in reversed(range(horizon)) if horizon else [0] * 200:
        q = np.where(arrays["available"], rewards + discount * moves @ best, -np.inf)
        sums = tables[step] + discount * moves @ along
        best, along = q.max(1) * live, sums[np.arange(len(live)), q.argmax(1)] * live
    width, error = np.array(found).T
    ratio = np.median(width) / np.median(error)
    rank, coverage = spearmanr(width, error)[0], np.mean(error <= width)
    return rank, coverage, ratio, arrays["initial"] @ along, np.mean(paid)


@pytest.mark.parametrize("timing", [{"horizon": 3}, {"discount": 0.7}])
@pytest.mark.parametrize(
    "learner", [offrl.Tabular(), offrl.Linear(), NETWORK], ids=lambda x: x.name
)
def test_the_columns_equal_their_definitions(random_arrays, mdp_file, timing, learner):
    arrays = random_arrays(1, states=9, **timing)
    job = offrl.Job(
        instance=mdp_file(arrays),
        data=offrl.Data(size=6),
        learner=learner,
        penalty=offrl.Elliptical(beta=(0, 0.3), relative=True),
        seeds=2,
        traced_seeds=0 if learner is NETWORK else 2,
    )
    rows, data = offrl.run(job), offrl.sample(job)
    for number, row in rows.iterrows():
        scale = row["covering_beta"] if learner is NETWORK else 1
        fit = learner.begin_fit(data, job.penalty)
        expected = literal(arrays, data, fit, *divmod(number, 2), scale)
        assert list(row[COLUMNS]) == pytest.approx(expected, abs=1e-5)


def test_a_sample_of_states_stands_in_for_many(monkeypatch):
    job = offrl.Job(
        instance=instances.RandomTabular(states=600, horizon=4),
        behavior=offrl.Uniform(),
        data=offrl.Data(size=800),
        penalty=offrl.Elliptical(beta=0.1),
        seeds=1,
    )
    sampled = offrl.run(job).iloc[0]
    monkeypatch.setattr(widths, "MOST_STATES", 10**6)
    whole = offrl.run(job).iloc[0]
    for name in ("width_rank", "width_coverage"):
        assert 0 < abs(sampled[name] - whole[name]) < 3 / 1024**0.5


def test_a_learner_without_a_penalty_has_no_width():
    for settings in ({"penalty": offrl.NoPenalty()}, {"learner": offrl.Cloning()}):
        rows = offrl.run(offrl.Job(instance=instances.RandomTabular(), seeds=1, **settings))
        assert rows[list(WIDTHS)].isna().all(axis=None)


def test_tables_are_compared_on_their_traced_seeds():
    job = offrl.Job(
        instance=instances.RandomTabular(),
        data=offrl.Data(instance_per_seed=True),
        penalty=offrl.Elliptical(beta=1),
        seeds=4,
        traced_seeds=2,
    )
    rows = offrl.run(job)
    assert list(rows["width_rank"].notna()) == [True, True, False, False]
    assert rows["optimal_width"].notna().all()


def test_the_maps_hold_the_error_and_the_width_of_the_first_step():
    instance = instances.Gridworld(side=4, horizon=3)
    job = offrl.Job(instance=instance, penalty=offrl.Elliptical(beta=2), seeds=1)
    runner, mdp = Runner(job), instance.build()
    maps, data = runner.run(runner.chunks[0]).maps, offrl.sample(job)
    _, second, first = job.learner.begin_fit(data, job.penalty)
    error = (first.regression - mdp.backup(0, second.values)).abs()[0, 0]
    width = (data.counts[0] + job.learner.ridge) ** -0.5
    for name, table in (("bellman_error", error), ("width", width)):
        live = ~mdp.terminal
        np.testing.assert_allclose(maps[name].ravel()[live], table.mean(-1)[live], atol=1e-9)
