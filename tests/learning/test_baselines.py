"""Each loss against a literal NumPy reference, and each table against an outside solution."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import linprog, minimize, minimize_scalar
from scipy.special import logsumexp, softmax

import torch_offrl as offrl
from torch_offrl.algorithms.cql import conservative_q
from torch_offrl.algorithms.spibb import bootstrapped
from torch_offrl.instances import Generated, RandomTabular

ROWS, ACTIONS, UNIT = 40, 4, 0.4
BASELINES = [
    offrl.Cloning,
    offrl.BCQ,
    offrl.CQL,
    offrl.DQN,
    offrl.IQL,
    offrl.SPIBB,
    offrl.OneStep,
    offrl.ModelBased,
]


def cross_entropy(logits, action):
    return logsumexp(logits) - logits[action]


# Each takes the trained and the target networks' outputs, by name, in the next state.
def dqn_value(online, target, offered):
    return target["q"][max(np.flatnonzero(offered), key=lambda a: online["q"][a])]


def cql_value(online, target, offered):
    return target["q"][offered].max()


def bcq_value(online, target, offered):
    chances = softmax(online["logger"])
    allowed = [a for a in np.flatnonzero(offered) if chances[a] / chances.max() >= 0.3]
    return target["q"][max(allowed, key=lambda a: online["q"][a], default=offered.argmax())]


def iql_value(online, target, offered):
    return online["v"]


def one_step_value(online, target, offered):
    return softmax(target["logger"][offered]) @ target["q"][offered]


def spibb_value(online, target, offered):
    q, logger = target["q"][offered], softmax(target["logger"][offered])
    known = np.flatnonzero(offered) < 2
    return logger[~known] @ q[~known] + (logger[known].sum() * q[known].max() if known.any() else 0)


# And each of these takes them in the row's own state.
def squared(online, target, action, y):
    return (online["q"][action] - y) ** 2


def cql_loss(online, target, action, y):
    q = online["q"] / UNIT
    return UNIT**2 * ((q[action] - y / UNIT) ** 2 / 2 + 0.7 * (logsumexp(q) - q[action]))


def cloning_loss(online, target, action, y):
    return cross_entropy(online["logger"], action)


def with_cloning(*row):
    return squared(*row) + cloning_loss(*row)


def bcq_loss(online, *rest):
    return with_cloning(online, *rest) + 0.01 * np.mean(online["logger"] ** 2)


def iql_loss(online, target, action, y):
    advantage = min(target["q"][0, action], target["q"][1, action]) - online["v"]
    value = (0.7 if advantage > 0 else 0.3) * advantage**2
    actor = min(np.exp(3 * advantage / UNIT), 100) * cross_entropy(online["actor"], action)
    return (online["q"][0, action] - y) ** 2 + (online["q"][1, action] - y) ** 2 + value + actor


class Lookups:
    """Networks whose outputs in each state are random, and fixed."""

    def __init__(self, rng, critics):
        shapes = {"q": (*critics, ACTIONS), "logger": (ACTIONS,), "actor": (ACTIONS,), "v": ()}
        self.tables = {name: rng.normal(size=(2 * ROWS, *shape)) for name, shape in shapes.items()}
        self.tables["known"] = np.tile(np.arange(ACTIONS) < 2, (2 * ROWS, 1))

    def __getattr__(self, name):
        table = torch.from_numpy(self.tables[name])
        return lambda states: table[states].movedim(1, 2 if table.ndim == 3 else 1)

    def unit(self):
        return torch.tensor([[UNIT]], dtype=torch.float64)

    def at(self, state):
        return {name: table[state] for name, table in self.tables.items()}


@pytest.mark.parametrize(
    ("learner", "value", "loss"),
    [
        (offrl.DQN(), dqn_value, squared),
        (offrl.CQL(weight=0.7), cql_value, cql_loss),
        (offrl.BCQ(), bcq_value, bcq_loss),
        (offrl.IQL(), iql_value, iql_loss),
        (offrl.OneStep(), one_step_value, with_cloning),
        (offrl.SPIBB(), spibb_value, with_cloning),
        (offrl.Cloning(), None, cloning_loss),
    ],
)
def test_each_backup_and_loss_equals_its_definition(learner, value, loss):
    rng = np.random.default_rng(0)
    online, target = (Lookups(rng, (2,) * (learner.name == "iql")) for _ in range(2))
    state, action, y = np.arange(ROWS), rng.integers(ACTIONS, size=ROWS), rng.normal(size=ROWS)
    offered = (rng.random((ROWS, ACTIONS)) < 0.7) | (action[:, None] == np.arange(ACTIONS))
    given = {"state": state, "next_state": state + ROWS, "action": action}
    given |= {"available": offered | True, "next_available": offered}
    tensors = {name: torch.from_numpy(column)[None] for name, column in given.items()}
    batch = offrl.Batch(**dict.fromkeys(offrl.Batch._fields) | tensors)

    expected = [loss(online.at(i), target.at(i), action[i], y[i]) for i in state]
    found = learner.loss(online, target, batch, torch.from_numpy(y)[None])
    np.testing.assert_allclose(found[0], expected, 1e-6)
    if value:
        expected = [value(online.at(i + ROWS), target.at(i + ROWS), offered[i]) for i in state]
        np.testing.assert_allclose(learner.next_values(online, target, batch)[0], expected, 1e-5)


@pytest.mark.parametrize(
    "kind", [offrl.DQN, offrl.BCQ, offrl.CQL, offrl.IQL, offrl.OneStep, offrl.SPIBB]
)
@pytest.mark.lengthy
def test_a_rare_reward_counts_in_full(kind):
    """One action pays 1 a tenth of the time, and the other 0.05. Huber's loss picks the second."""
    rng, rows = np.random.default_rng(0), 10_000
    action, states = rng.integers(2, size=rows), rng.normal(size=(rows, 3))
    reward = np.where(action, rng.random(rows) < 0.1, 0.05)
    learner = kind(hidden=16, gradient_steps=240)
    log = {"state": states, "action": action, "reward": reward}
    found = offrl.fit(log, learner=learner, verdict=False).predict(states[:500])
    assert found["action"].mean() >= 0.95


@pytest.mark.lengthy
def test_iql_reaches_a_goal_from_a_noisy_log():
    """With multi-step targets, its V collapses and it is no better than uniform play."""
    instance, learner = Generated(seed=28), offrl.IQL(hidden=32, gradient_steps=800)
    job = offrl.Job(instance=instance, learner=learner, seeds=1, lower_bound=False, traced_seeds=0)
    assert offrl.run(job)["score"].item() > 0.8


@pytest.mark.parametrize("kind", [offrl.CQL, offrl.IQL])
@pytest.mark.lengthy
def test_a_weight_means_the_same_to_a_table_and_a_network(kind):
    """Episodes end at random, so a target varies many times as much as a reward does."""
    rng, rows = np.random.default_rng(0), 20_000
    action, state = (rng.random(rows) < 0.2).astype(int), np.zeros(rows, int)
    log = {"state": state, "action": action, "reward": 2.0 + action, "next_state": state}
    log["terminated"] = rng.random(rows) < 0.2
    for learner in (kind(), kind(model="neural", hidden=8, gradient_steps=300)):
        policy = offrl.fit(log, learner=learner, discount=0.9, verdict=False)
        assert policy.predict([0])["action"].item() == 1


@pytest.mark.parametrize("weight", [0.05, 1, 20])
def test_a_conservative_table_minimizes_the_loss(weight):
    rng = np.random.default_rng(1)
    targets, shares = rng.normal(size=5), rng.dirichlet(np.ones(5))
    best = minimize(
        lambda q: shares @ (q - targets) ** 2 / 2 + weight * (logsumexp(q) - shares @ q),
        targets,
        tol=1e-12,
    )
    found = conservative_q(torch.from_numpy(targets), torch.from_numpy(shares), weight)
    np.testing.assert_allclose(found, best.x, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_tables_expectile_minimizes_the_asymmetric_loss(seed):
    rng = np.random.default_rng(seed)
    q, shares = rng.normal(size=6), rng.dirichlet(np.ones(6))
    best = minimize_scalar(lambda v: shares @ (np.where(q > v, 0.9, 0.1) * (q - v) ** 2))
    weights = offrl.IQL(expectile=0.9).expectile_weights(*map(torch.from_numpy, (q, shares)))
    assert weights.numpy() @ q == pytest.approx(best.x, abs=1e-6)


@pytest.mark.parametrize("relaxed", [False, True])
def test_spibb_takes_the_best_policy_within_its_constraints(relaxed):
    rng = np.random.default_rng(0)
    q, logger = rng.normal(size=(30, 4)), rng.dirichlet(np.ones(4), 30)
    is_known = rng.random(q.shape) < 0.4
    found = bootstrapped(*map(torch.from_numpy, (q, logger, is_known)), 1, relaxed)
    least, most = np.where(is_known | relaxed, 0, logger), np.where(is_known, 1, logger)
    for state, limits in enumerate(np.stack([least, most], -1)):
        best = linprog(-q[state], A_eq=np.ones((1, 4)), b_eq=[1], bounds=limits)
        np.testing.assert_allclose(found[state], best.x, atol=1e-7)


@pytest.mark.parametrize(
    ("learner", "chances"),
    [
        (offrl.Cloning(), [1, 0, 0]),
        (offrl.Cloning(stochastic=True), [0.6, 0.36, 0.04]),
        (offrl.DQN(), [0, 0, 1]),
        (offrl.BCQ(), [0, 1, 0]),
        (offrl.OneStep(), [0, 1, 0]),
        (offrl.SPIBB(), [0, 0.96, 0.04]),
        (offrl.ModelBased(min_count=5), [0, 1, 0]),
        (offrl.ModelBased(prior_count=100), [0, 1, 0]),
        (offrl.CQL(weight=100), [1, 0, 0]),
    ],
)
def test_tables_on_a_bandit_with_one_lucky_rare_arm(learner, chances):
    action = np.repeat([0, 1, 2], [30, 18, 2])
    policy = offrl.fit(
        {"state": 0 * action, "action": action, "reward": np.array([0, 1, 2])[action]},
        learner=learner,
    )
    np.testing.assert_allclose(policy.decide(np.array([0]), np.array([0])).probability[0], chances)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ({"learner": "cloning"}, 0),
        ({"learner": "bcq"}, 1),
        ({"learner": "tabular", "penalty": "none"}, 2),
    ],
)
def test_fit_takes_the_commands_names(names, chosen):
    action = np.repeat([0, 1, 2], [30, 18, 2])
    log = {"state": 0 * action, "action": action, "reward": action}
    assert offrl.fit(log, verdict=False, **names).predict([0])["action"].item() == chosen


@pytest.mark.parametrize("timing", [{"horizon": 3}, {"discount": 0.8}])
def test_tables_reach_known_values_with_endless_uniform_data(timing):
    def run(learner):
        instance, data = RandomTabular(states=6, actions=3, **timing), offrl.Data(size=1e12)
        job = offrl.Job(
            instance=instance, behavior=offrl.Uniform(), data=data, learner=learner, seeds=2
        )
        return offrl.run(job)

    for learner in (offrl.DQN(), offrl.BCQ(), offrl.SPIBB(), offrl.ModelBased(prior_count=5)):
        rows = run(learner)
        np.testing.assert_allclose(rows[["estimate", "value"]].T, 2 * [rows["optimal_value"]], 1e-4)
    cloned = run(offrl.Cloning(stochastic=True))
    np.testing.assert_allclose(cloned["value"], cloned["behavior_value"], 1e-4)


@pytest.mark.parametrize("kind", BASELINES)
def test_on_vectors_each_learns_to_wait_for_the_larger_reward_and_can_be_saved(kind, tmp_path):
    """Grabbing pays 1 and ends the episode. Waiting leads on to a state where it pays 3."""
    rng, rows = np.random.default_rng(0), []
    for episode, step in itertools.product(range(300), range(2)):
        if step == 0 or rows[-1][3] == "wait":
            action = "grab" if rng.random() < (0.4, 0.7)[step] else "wait"
            reward, ends = (1 + 2 * step) * (action == "grab"), action == "grab" or step == 1
            rows.append((episode, step, 50 + 10 * step + rng.normal(), action, reward, ends))
    log = pd.DataFrame(rows, columns=["episode", "step", "state", "action", "reward", "terminated"])
    keys = {"gradient_steps": 200, "hidden": 8, "learning_rate": 0.02, "target_rate": 0.1}
    learner = kind(cells=2) if kind is offrl.ModelBased else kind(**keys)
    offrl.fit(log, learner=learner, discount=0.9).save(tmp_path)
    assert offrl.load_policy(tmp_path).predict([[50.2], [59.9]])["action"].tolist() == [
        "wait",
        "grab",
    ]


@pytest.mark.parametrize("kind", [offrl.CQL, offrl.SPIBB])
def test_a_seeds_network_does_not_depend_on_the_others(kind):
    def last_estimate(seeds):
        instance, learner = offrl.instances.Gridworld(horizon=3), kind(gradient_steps=5)
        job = offrl.Job(instance=instance, learner=learner, seeds=seeds, first_seed=3 - seeds)
        return offrl.run(job)["estimate"].iloc[-1]

    assert last_estimate(1) == pytest.approx(last_estimate(3), rel=1e-5)
