"""`lqr`, and the linear learner for continuous actions."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov
from scipy.optimize import minimize

import torch_offrl as offrl
from torch_offrl.algorithms.quadratic_iteration import QuadraticIteration
from torch_offrl.benchmark.runner import Runner
from torch_offrl.instances import LQR
from torch_offrl.randomness import stream

A = np.array([[1.01, 0.01, 0], [0.01, 1.01, 0.01], [0, 0.01, 1.01]])
I = np.eye(3)  # noqa: E741


def riccati(g, state_cost=0.001):
    p = solve_discrete_are(g**0.5 * A, g**0.5 * I, state_cost * I, I)
    return g * np.linalg.solve(I + g * p, p @ A)


def lyapunov(gain, g, action_noise=0.0):
    """The value of a = -K s + noise, with unit noise on the states."""
    p = solve_discrete_lyapunov(g**0.5 * (A - gain).T, 0.001 * I + gain.T @ gain)
    each_step = 3 * action_noise**2 + g * p.trace() * (1 + action_noise**2)
    return -p.trace() - each_step / (1 - g)


def fitted(job):
    data = offrl.sample(job)
    fit = job.learner.begin_fit(data, job.penalty)
    *_, last = fit
    assert last.converged.all()
    return data, fit.rule(), last


def test_with_ample_data_the_gain_is_riccatis_to_one_percent():
    job = offrl.Job(
        instance=LQR(noise=0.03),
        behavior=offrl.Uniform(),
        data=offrl.Data(size=400),
        penalty=offrl.NoPenalty(),
        seeds=1,
    )
    actions = fitted(job)[1](torch.eye(4, 3), torch.tensor(0)).action[0, 0].numpy()
    gain = (actions[3] - actions[:3]).T
    assert np.linalg.norm(gain - riccati(0.98)) < 0.01 * np.linalg.norm(riccati(0.98))


def test_linear_policies_get_their_lyapunov_values_and_an_unstable_one_the_floor():
    best, reference, other = riccati(0.98), riccati(0.98, 0.1), 0.1 * I + 0.03 * np.eye(3, k=1)

    def score(gain):
        policy = torch.nn.Linear(3, 3, bias=False)
        policy.weight.data = torch.tensor(-gain).float()
        return offrl.score(policy, LQR(rollouts=200))

    found = score(other)
    assert found.optimal_value == pytest.approx(lyapunov(best, 0.98))
    assert found.uniform_value == pytest.approx(lyapunov(reference, 0.98))
    assert found.behavior_value == pytest.approx(lyapunov(reference, 0.98, 0.2), rel=0.03)
    assert abs(found.value - lyapunov(other, 0.98)) < 3 * found.value_error < 0.03 * -found.value
    assert score(0 * I).score == pytest.approx(-1)


def test_with_a_horizon_the_values_are_the_mean_returns_of_the_log():
    job = offrl.Job(instance=LQR(horizon=6, rollouts=4000), learner=offrl.Cloning(), seeds=1)
    runner = Runner(job)
    returns = runner.collector.returns(4000, 0)
    regulator, starts = runner.scorer.regulator, stream("starts").normal(size=(1, 4000, 3))
    act = job.behavior_used.actor(runner.collector.environment, 4000, stream("logger"))
    lost = regulator.losses(
        lambda s, h: act(s[0], np.arange(4000), h, None)[None], starts, stream("w")
    )
    error = np.hypot(returns.std(), lost.std()) / 4000**0.5
    assert abs(regulator.optimal.value - lost.mean() - returns.mean()) < 3 * error


def monomials(states, actions):
    v = np.c_[np.ones(len(states)), states, actions / 2]
    return np.stack([v[:, i] * v[:, j] for i in range(v.shape[1]) for j in range(i, v.shape[1])], 1)


@pytest.mark.parametrize("behavior", [offrl.Mixed(noise=0.05), offrl.Uniform()])
def test_the_last_backup_is_the_papers_and_its_actions_are_the_best(behavior):
    """Literal ridge regression on two datasets and two betas, against an outside optimizer."""
    job = offrl.Job(
        instance=LQR(dim=2, discount=0.6, time_limit=10),
        behavior=behavior,
        data=offrl.Data(size=20),
        learner=offrl.Linear(tolerance=1e-10),
        penalty=offrl.Elliptical(beta=[0.05, 2]),
        seeds=2,
    )
    data, rule, last = fitted(job)
    seen, rows = data.problem.observations.numpy(), data.rows().by_dataset(2)[1]
    phi = monomials(seen[rows.pair], rows.action)
    inverse = np.linalg.inv(phi.T @ phi + 1e-3 * np.eye(15))
    states = np.r_[seen[rows.pair[:3]], [[40.0, -9.0]]]
    found = rule(torch.tensor(states), torch.tensor(0))
    for place, beta in enumerate(job.penalty.betas):
        targets = rows.reward_sum + 0.6 * last.values[1, place].numpy()[rows.next_state]

        def loss(action, state, beta=beta, weights=inverse @ phi.T @ targets):
            (own,) = monomials(state[None], action[None])
            return beta * np.sqrt(own @ inverse @ own) - own @ weights

        for state, action in zip(states, found.action[1, place].numpy(), strict=True):
            starts = [0, 0], [-2, 2], [2, -2]
            best = min(minimize(loss, x, state, bounds=[(-2, 2)] * 2).fun for x in starts)
            assert loss(action, state) == pytest.approx(best, abs=1e-5, rel=1e-5)
        backed_up = last.action[1, place, rows.pair[0]].numpy()
        assert -loss(backed_up, states[0]) == pytest.approx(last.values[1, place, rows.pair[0]])


def test_a_horizon_gives_each_step_its_gain():
    job = offrl.Job(
        instance=LQR(dim=2, horizon=5, noise=0, rollouts=4),
        behavior=offrl.Uniform(),
        data=offrl.Data(size=20),
        learner=offrl.Linear(ridge=0, pool_steps=False),
        seeds=1,
    )
    (row,) = offrl.run(job).itertuples()
    assert row.gain_error < 1e-3
    assert row.score == pytest.approx(1)
    assert row.estimate == pytest.approx(row.optimal_value, rel=1e-3)


def test_on_a_narrow_log_auto_stays_with_the_logger_and_the_naive_learner_fails():
    job = offrl.Job(
        instance=LQR(discount=0.9, rollouts=8),
        behavior=offrl.Mixed(optimal=0, epsilon=0, noise=0.02),
        data=offrl.Data(size=20),
        penalty=offrl.Elliptical(beta=[0, "auto"]),
        seeds=1,
    )
    naive, auto = offrl.run(job).itertuples()
    assert naive.score == pytest.approx(-1)
    assert auto.estimate < auto.value
    assert abs(auto.score) < 0.3


def test_a_fit_that_cycles_in_step_with_its_held_actions_is_not_settled(monkeypatch):
    """Values that go from -1 to -2 and back look settled to one who sees every second backup."""

    def swinging(self, step, rows, next_values):
        self._actions, self._width = self.model.usual(self.model.inputs), None
        q = (-1 - (next_values[:, :, 0] == -1).double())[..., None]
        return q, 0 * q

    monkeypatch.setattr(QuadraticIteration, "regress", swinging)
    data = offrl.sample(offrl.Job(instance=LQR(discount=0.9), data=offrl.Data(size=1), seeds=1))
    *earlier, last = offrl.Linear().begin_fit(data, offrl.NoPenalty())
    assert len(earlier) == 1
    assert not last.converged


def test_a_network_is_scored_alike_alone_and_in_a_stack():
    learner = offrl.TD3BC(hidden=8, gradient_steps=4)
    job = offrl.Job(
        instance=LQR(discount=0.5, rollouts=4), data=offrl.Data(size=2), learner=learner, seeds=2
    )
    runner = Runner(job)
    both, alone = (runner.fit_and_score(runner.sample(2, seeds)).rows for seeds in ([0, 1], [1]))
    assert both["gain_error"][1] == pytest.approx(alone["gain_error"][0], rel=1e-3)
    assert both["gain_error"][0] != both["gain_error"][1]


def test_a_users_dose_is_found_and_stays_within_the_range(tmp_path):
    rng = np.random.default_rng(0)
    x, dose = rng.uniform(-1, 1, 500), rng.uniform(1000, 1040, 500)
    reward = rng.normal(0, 0.1, 500) - ((dose - 1020 - 10 * x) / 10) ** 2
    log = pd.DataFrame({"state": x, "action": dose, "reward": reward})
    offrl.fit(log, learner="linear", verdict=False).save(tmp_path)
    found = offrl.load_policy(tmp_path).predict(np.array([[-0.5], [0.8]]))["action"]
    np.testing.assert_allclose(found, [1015, 1028], atol=0.3)
    naive = offrl.fit(log, learner="linear", penalty="none", verdict=False)
    assert naive.predict(np.array([[3.0]]))["action"][0] == dose.max()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"penalty": offrl.Ensemble()}, "takes penalty=none or elliptical"),
        ({"learner": offrl.Linear(fourier_features=5)}, "takes discrete actions"),
        ({"behavior": offrl.Habit()}, "needs discrete actions"),
        ({"behavior": offrl.Trained()}, "knows its optimal policy"),
    ],
)
def test_what_does_not_suit_lqr_gets_one_line(keys, message):
    with pytest.raises(ValueError, match=message):
        offrl.run(offrl.Job(instance=LQR(), data=offrl.Data(size=1), seeds=1, **keys))
