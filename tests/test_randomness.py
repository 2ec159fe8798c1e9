import numpy as np
import pytest
from scipy.stats import binom

from torch_offrl.randomness import Multinomials, categorical, multinomial, stream


@pytest.mark.parametrize("columns", [1, 2, 3, 7, 64, 100])
@pytest.mark.parametrize("draws", [3, 5000])
def test_categorical_inverts_the_distribution_function(columns, draws):
    rng = np.random.default_rng(columns)
    table = rng.random((6, columns)) ** 8 * (rng.random((6, columns)) < 0.6)
    table[np.arange(6), rng.integers(columns, size=6)] += 0.1
    table /= table.sum(1, keepdims=True)
    rows, uniforms = rng.integers(6, size=draws), rng.random(draws)
    uniforms[:2] = 0, np.nextafter(1, 0)
    found = categorical(table, rows, uniforms)
    assert (table[rows, found] > 0).all()
    pairs = list(zip(rows, uniforms, strict=True))[2:]
    assert found[2:].tolist() == [np.searchsorted(table[r].cumsum(), u, "right") for r, u in pairs]


def test_guided_draws_have_the_right_frequencies():
    rng = np.random.default_rng(0)
    table = rng.dirichlet(np.full(300, 0.2), 4) * (np.arange(300) % 7 > 0)
    table /= table.sum(1, keepdims=True)
    sampler, totals = Multinomials(table), np.array([1500, 0, 2000, 1000])
    counts = sum(sampler.draw(rng, totals) for _ in range(300))
    trials = 300 * totals[:, None]
    tails = np.minimum(binom.cdf(counts, trials, table), binom.sf(counts - 1, trials, table))
    assert tails.min() > 1e-3 / table.size
    assert counts.sum(1).tolist() == trials.ravel().tolist()


def test_huge_multinomials_never_draw_an_impossible_outcome():
    rng = np.random.default_rng(0)
    table = np.pad(rng.dirichlet(np.ones(7), 20_000), ((0, 0), (0, 1)))
    counts = multinomial(rng, np.full(len(table), 10**14), table)
    assert not counts[:, -1].any()
    assert (counts.sum(1) == 10**14).all()


def test_streams_with_different_keys_differ():
    keys = [(0, 1), (1, 0), (2**32, 0), (0, 2**32), (0, 0)]
    assert len({stream("data", *key).random() for key in keys}) == len(keys)
