"""A problem that has no table of states or transitions runs like any other."""

import math
from collections import deque

import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.benchmark.testbed import Collector, Memory, Scorer, Scores, open_testbed
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.instances.base import Instance

ROLLOUTS = 4000


class Sign(Instance):
    """One step from x ~ N(0, 1). Action 1 pays x, and action 0 pays nothing."""

    usual_size = 200


def seen(x):
    """The learner's states are only those of its own log."""
    available = torch.ones(len(x), 2, dtype=torch.bool)
    return offrl.Problem(
        available=available, horizon=1, reward_range=(-6, 6), observations=torch.tensor(x)[:, None]
    )


class Logger(Collector):
    problem = seen(np.zeros(Sign.usual_size))

    def memory(self, size):
        return Memory(24 * size)

    def batches(self, size, seeds):
        return [[seed] for seed in seeds]

    def collect(self, size, seeds):
        rng = np.random.default_rng(seeds)
        x, action = rng.normal(size=size), rng.integers(2, size=size)
        zeros, reward = np.zeros(size, int), action * x
        rows = Episodes(
            dataset=zeros,
            step=zeros,
            pair=2 * np.arange(size) + action,
            next_state=zeros,
            terminated=zeros == 0,
            samples=np.ones(size),
            reward_sum=reward,
            reward_square_sum=reward**2,
        )
        return SparseCounts.of(seen(x), seeds, size, [rows])


class Rollouts(Scorer):
    def score(self, data, fit):
        (last,) = deque(fit, maxlen=1)
        x = torch.tensor(np.random.default_rng(0).normal(size=ROLLOUTS))
        preference = fit.rule()(x[:, None], torch.tensor(0))
        returns = x * preference.score.reshape(1, -1, ROLLOUTS, 2).argmax(-1)
        columns = {"value": returns.mean(-1), "value_error": returns.std(-1) / ROLLOUTS**0.5}
        references = {"uniform_value": 0.0, "optimal_value": 1 / math.sqrt(2 * math.pi)}
        columns |= {name: torch.tensor(value) for name, value in references.items()}
        return Scores(columns | {"converged": last.converged})


open_testbed.register(Sign, lambda instance, job, device: (Logger(job), Rollouts()))


def test_a_rule_is_scored_by_rollouts_in_states_that_it_never_saw():
    job = offrl.Job(instance=Sign(), learner=offrl.Linear(), penalty=offrl.NoPenalty(), seeds=2)
    rows = offrl.run(job)
    # The best policy earns max(x, 0), with mean 1 / sqrt(2 pi) and variance 1/2 - 1 / (2 pi).
    error = math.sqrt((0.5 - 0.5 / math.pi) / ROLLOUTS)
    np.testing.assert_allclose(rows["value_error"], error, rtol=0.1)
    np.testing.assert_allclose(rows["value"], 1 / math.sqrt(2 * math.pi), atol=4 * error)
    np.testing.assert_allclose(rows["score"], rows["value"] * math.sqrt(2 * math.pi), rtol=1e-6)
    assert (rows["value_lower_bound"] < rows["value"]).all()


@pytest.mark.usefixtures("no_figures")
def test_the_command_runs_and_reports_it_beside_an_exact_one(offrl, monkeypatch):
    monkeypatch.setattr("torch_offrl.instances.Sign", Sign, raising=False)
    line = "run out=out seeds=2 learner=linear penalty=none"
    assert offrl(f"{line} instance._target_=torch_offrl.instances.Sign")[0] == 0
    assert offrl(f"{line} instance=bandit")[0] == 0
    errors = pd.read_csv("out/results.csv").groupby("instance")["value_error"]
    assert (errors.min()["sign"] > 0, errors.max()["bandit"]) == (True, 0)
