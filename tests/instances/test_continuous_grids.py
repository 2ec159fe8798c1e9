"""The grid instances with continuous actions."""

from typing import ClassVar

import gymnasium
import numpy as np
import pytest

import torch_offrl as offrl
from torch_offrl import instances
from torch_offrl.mdp.solver import optimal_values
from torch_offrl.randomness import stream
from torch_offrl.sampling.continuous import Logger, logger_sampler


class SmallPendulum(instances.Pendulum):
    axes: ClassVar = {"angle": (-np.pi, np.pi, 16), "speed": (-8, 8, 15)}


@pytest.mark.parametrize("name", ["MountainCar", "Pendulum"])
def test_the_mean_next_state_is_gymnasiums_at_any_action(name):
    mdp, rng = getattr(instances, name)(actions="continuous").build(), np.random.default_rng(0)
    environment = gymnasium.make(
        "Pendulum-v1" if name == "Pendulum" else "MountainCar-v0"
    ).unwrapped
    seen, states = mdp.problem.observations.numpy(), rng.integers(mdp.problem.states, size=200)
    actions = rng.uniform(*mdp.action_range, (200, 1))
    for state, action, chance, arrival, paid in zip(
        seen[states], actions, *mdp.move(states, actions), strict=True
    ):
        if name == "Pendulum":
            environment.state, control = np.array([np.arctan2(*state[1::-1]), state[2]]), action
        else:  # its action 2 pushes with all of its force
            environment.state, environment.force, control = state, 0.001 * action[0], 2
        following, reward, *_ = environment.step(control)
        slack = 2e-4 if name == "Pendulum" else 1e-6  # a cosine is not interpolated exactly
        np.testing.assert_allclose(chance @ seen[arrival], following, atol=slack)
        assert chance @ paid == pytest.approx(reward)


@pytest.mark.parametrize("timing", [{"discount": 0.9}, {"horizon": 5}])
def test_the_search_finds_the_optimum_of_a_fine_set_of_actions(timing):
    mdp = SmallPendulum(actions="continuous", **timing).build()
    menu = np.tile(np.linspace(-2, 2, 201)[:, None], (mdp.problem.states, 1, 1))
    best, uniform = optimal_values(mdp.under(menu)).start, mdp.value(lambda _: menu[:, ::20])
    assert abs(mdp.best_value - best) < 0.002 * (best - uniform)


def test_a_policys_value_solves_its_linear_system():
    mdp = SmallPendulum(actions="continuous").build()
    states = np.arange(mdp.problem.states)
    actions = np.random.default_rng(0).uniform(-2, 2, (len(states), 1))
    (chance, arrival, paid), moves = mdp.move(states, actions), np.zeros((len(states),) * 2)
    np.add.at(moves, (states[:, None], arrival), chance)
    values = np.linalg.solve(np.eye(len(states)) - 0.97 * moves, (chance * paid).sum(1))
    found = offrl.score(actions, SmallPendulum(actions="continuous"))
    assert (found.value, found.value_error) == (pytest.approx(mdp.initial.numpy() @ values), 0)


def test_a_loggers_value_is_the_mean_return_of_its_episodes():
    instance = instances.Generated(seed=6, actions="continuous", discount=0.8, time_limit=40)
    sampler = logger_sampler(instance.build(), [Logger(epsilon=0.3, habit=0)])
    returns = np.zeros(4000)
    for rows in sampler.rows(len(returns), [stream("episodes")]):
        returns[rows.episode] += 0.8**rows.step * rows.reward_sum
    assert abs(returns.mean() - sampler.behavior_value) < 3 * returns.std() / len(returns) ** 0.5
