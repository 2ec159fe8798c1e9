import dataclasses
import functools
import runpy
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
import torch

import torch_offrl as offrl
from torch_offrl import instances
from torch_offrl.mdp import chains
from torch_offrl.mdp.model import dense_dynamics
from torch_offrl.mdp.solver import occupancy, optimal_values, values_of
from torch_offrl.randomness import stream
from torch_offrl.sampling.draws import draw_episodes

ROOT = Path(__file__).parents[2]
NAMES = ["MountainCar", "Pendulum", "Disguised", "Retention"]
Boat = runpy.run_path(ROOT / "examples/boat.py")["Boat"]


@functools.cache
def built(name):
    return getattr(instances, name)().build()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("epsilon", [0, pytest.param(0.3, marks=pytest.mark.slow)])
def test_exact_values_match_sampled_episodes(name, epsilon):
    mdp, returns = built(name), np.zeros(10_000)
    policy, discount = offrl.EpsilonOptimal(epsilon=epsilon).policy(mdp), mdp.problem.discount
    played = draw_episodes(mdp, policy, round(10 / (1 - discount)), len(returns), [stream(name)])
    for step, (alive, rows) in enumerate(played):
        returns[alive] += discount**step * rows.reward_sum
        if len(alive) == 0:
            break
    exact = float(offrl.policy_value(mdp, policy)) if epsilon else optimal_values(mdp).start
    assert abs(returns.mean() - exact) < 3 * returns.std() / len(returns) ** 0.5


@pytest.mark.parametrize(("name", "task"), [("MountainCar", "-v0"), ("Pendulum", "-v1")])
def test_the_mean_next_state_is_gymnasiums(name, task):
    mdp, environment = built(name), gymnasium.make(name + task).unwrapped
    seen = mdp.problem.observations
    expected, rewards = mdp.dynamics.expect(0, seen.T), mdp.dynamics.mean_rewards(0)
    rng = np.random.default_rng(0)
    for state, action in rng.integers(mdp.problem.available.shape, size=(300, 2)):
        if name == "Pendulum":
            cos, sin, speed = seen[state].tolist()
            environment.state, control = np.array([np.arctan2(sin, cos), speed]), [action - 2.0]
        else:
            environment.state, control = seen[state].numpy(), action
        following, reward, *_ = environment.step(control)
        # Interpolation is exact for a coordinate, and off by step^2 / 8 for its cosine.
        slack = 2e-4 if name == "Pendulum" else 1e-6
        np.testing.assert_allclose(expected[:, state, action], following, atol=slack)
        assert rewards[state, action] == pytest.approx(reward)


def test_the_optimal_car_reaches_the_goal_in_gymnasium():
    returns = runpy.run_path(ROOT / "scripts/benchmarks/control_in_gymnasium.py")["returns"]
    assert returns(instances.MountainCar(), "MountainCar-v0", 10)[:, 0].mean() > -115


@pytest.mark.parametrize("timing", [{}, {"horizon": 4}])
@pytest.mark.parametrize(
    "make",
    [
        functools.partial(instances.Disguised, states=4, looks=3),
        functools.partial(instances.Retention, looks=2),
    ],
)
def test_the_factored_form_equals_its_table(make, timing):
    mdp = make(**timing).build()
    states, actions = mdp.problem.available.shape
    outcomes = mdp.dynamics.outcomes(0, np.arange(states * actions))
    table = np.zeros((states * actions, states))
    np.add.at(table, (np.arange(len(table))[:, None], outcomes.next_state), outcomes.probability)
    rewards = (outcomes.probability * outcomes.mean_reward).sum(1).reshape(1, states, actions)
    flat = dense_dynamics(table.reshape(1, states, actions, states), rewards)
    dense = dataclasses.replace(mdp, dynamics=flat)
    policies = torch.from_numpy(stream("policy").dirichlet(np.ones(actions), (2, 1, states)))
    torch.testing.assert_close(*(offrl.policy_value(m, policies) for m in (mdp, dense)))
    torch.testing.assert_close(*(values_of(m, policies[0]).table for m in (mdp, dense)))
    torch.testing.assert_close(*(next(occupancy(m, policies[0])) for m in (mdp, dense)))


@pytest.mark.parametrize(
    "instance", [Boat(discount=0.8), instances.RandomTabular(discount=0.95)], ids=["ends", "mixes"]
)
def test_a_policys_chain_gives_the_same_as_plain_sweeps(instance, monkeypatch):
    mdp = instance.build()
    noise = torch.from_numpy(stream("policy").random((3, 1, *mdp.problem.available.shape)))
    policies = mdp.problem.greedy((3 * noise).round())

    def solved():
        visits = next(occupancy(mdp, policies[0] > 0))
        return offrl.policy_value(mdp, policies), values_of(mdp, policies[0]).table, visits

    plain = solved()
    monkeypatch.setattr(chains, "MANY_STATES", 1)
    torch.testing.assert_close(solved(), plain, atol=1e-12, rtol=0)
    assert values_of(mdp, policies[0] * torch.nan).table.isnan().all()


def test_mixed_logs_are_cut_off_and_worth_their_two_parts():
    mdp, size = built("Disguised"), 4000
    sampler = offrl.Mixed().source(mdp)
    data = sampler.draw(size, [0])
    assert data.log.step.max() == 19
    assert (data.log.samples == 1).all()
    good = float(offrl.policy_value(mdp, offrl.EpsilonOptimal(epsilon=0.1).policy(mdp)))
    habit = offrl.Mixed(optimal=0).source(mdp).behavior_value
    assert habit < good - 1
    assert sampler.behavior_value == pytest.approx(0.2 * good + 0.8 * habit)
    exact = (sampler.distribution()[0] * mdp.dynamics.mean_rewards(0)).sum()
    # A step's reward has a deviation under 0.6, and so an episode's under 20 times that.
    assert abs(data.log.reward_sum.sum() / size - exact) < 3 * 12 / size**0.5


def test_retention_follows_its_description():
    mdp = built("Retention")
    seen = mdp.problem.observations
    cheap, dear = (
        int(((seen[:, plan] == 1) & (seen[:, 3] == 0.5)).nonzero()[0]) for plan in (0, 2)
    )
    leaves = mdp.dynamics.expect(0, mdp.terminal.double())
    np.testing.assert_allclose(leaves[dear], [0.085, 0.085, 0.0255])
    engagement = mdp.dynamics.expect(0, mdp.unless_over(seen[:, 3])) / (1 - leaves)
    np.testing.assert_allclose(engagement[[cheap, dear]], [[0.46, 0.4, 0.5], [0.46, 0.56, 0.5]])
    np.testing.assert_allclose(mdp.dynamics.mean_rewards(0)[dear], [40, 39.5, 28])
    logger = instances.Retention().native(mdp).fixed_policy()[0]
    np.testing.assert_allclose(logger[[0, dear]], [[0.1, 0.1, 0.8], [0.8, 0.1, 0.1]])


class Ring(offrl.GridInstance):
    axes: ClassVar = {"angle": (0, 4, 4)}
    wrapping = ("angle",)
    controls = (-0.25,)
    reward_range = (0, 3)

    def step(self, state, control):
        return state + control, state[0]

    def starts(self, state):
        return state[0] == 0


def test_a_move_between_points_is_shared_and_wraps():
    moves = Ring().build().dynamics.expect(0, torch.eye(4).double())[..., 0].T
    np.testing.assert_allclose(moves, 0.75 * np.eye(4) + 0.25 * np.roll(np.eye(4), -1, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"axes": {"angle": (4, 0, 4)}}, "low < high"),
        ({"wrapping": ("turn",)}, "not an axis"),
        ({"controls": ()}, "needs the attribute controls"),
        ({"reward_range": (0, 1)}, "outside the reward_range"),
        ({"step": lambda *_: ([np.nan], 0)}, "NaN"),
        ({"step": lambda *_: ([0, 0], 0)}, "2 coordinates for 1 axes"),
        ({"step": lambda *_: ([[0, 1]], 0)}, "shape"),
        ({"starts": lambda *_: False}, "must mark a state"),
    ],
)
def test_a_faulty_grid_is_refused(change, message):
    with pytest.raises(offrl.InputError, match=message):
        type("Faulty", (Ring,), change | {"__module__": __name__})().build()


def test_generated_problems_differ_in_every_trait():
    traits = [instances.Generated(seed=seed).traits() for seed in range(40)]
    assert all(len(set(values)) > 1 for values in zip(*traits, strict=True))


@pytest.mark.parametrize("seed", [6, 12])  # in two dimensions and in three
def test_a_generated_problem_has_its_traits_and_its_exact_value(seed):
    instance = instances.Generated(seed=seed)
    mdp, traits, returns = instance.build(), instance.traits(), np.zeros(4000)
    assert mdp.problem.observations.shape[1] == traits.dim + traits.irrelevant
    assert mdp.problem.actions == traits.actions
    assert torch.equal(mdp.dynamics.next_state, instance.build().dynamics.next_state)
    policy = offrl.EpsilonOptimal(epsilon=0).policy(mdp)
    for step, (alive, rows) in enumerate(draw_episodes(mdp, policy, 200, 4000, [stream("test")])):
        returns[alive] += 0.95**step * rows.reward_sum
    assert abs(returns.mean() - optimal_values(mdp).start) < 3 * returns.std() / 4000**0.5
