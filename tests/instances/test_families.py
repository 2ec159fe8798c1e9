import gymnasium
import numpy as np
import pytest
import torch

import torch_offrl as offrl
from torch_offrl import instances
from torch_offrl.mdp.solver import optimal_values, values_of

BUILT_IN = [
    getattr(instances, name)() for name in instances.__all__ if name not in ("MDPFile", "LQR")
]


def random_policy(mdp, seed):
    generator = torch.Generator().manual_seed(seed)
    shape = (len(mdp.steps), *mdp.problem.available.shape)
    weights = torch.rand(shape, generator=generator).double() * mdp.problem.available
    return weights / weights.sum(-1, keepdim=True)


@pytest.mark.parametrize("instance", BUILT_IN, ids=lambda instance: instance.name)
def test_dynamics_are_distributions_and_declared_ranges_are_true(instance):
    mdp = instance.build()
    values = values_of(mdp, random_policy(mdp, 0)), optimal_values(mdp)
    assert mdp.initial.sum() == pytest.approx(1)
    for step in mdp.steps:
        used = mdp.decisions(step)
        np.testing.assert_allclose(mdp.dynamics.expect(step, torch.ones_like(mdp.initial))[used], 1)
        low, high = mdp.problem.possible_values(step)
        q = torch.cat([value.q(step)[used] for value in values])
        assert low - 1e-9 <= q.min() <= q.max() <= high + 1e-9


@pytest.mark.parametrize(
    ("instance", "optimal"),
    [
        (instances.FrozenLake(), 0.640719),
        (instances.Gymnasium(id="Taxi-v4", horizon=50), 7.93),
        (instances.Gymnasium(id="CliffWalking-v1"), -13),
        (instances.FrozenLake(kwargs={"is_slippery": False}, discount=0.9), 0.9**13),
        (instances.Gridworld(), -12),
        (instances.Bandit(gap=0.2), 0.6),
        (instances.AmplifierControl(signal=0), 0.5),
        (instances.AmplifierControl(signal=1), 1),
        (instances.Unidentifiable(dim=3, discount=0.8, reward=0.5), 0.8 * 0.5 / 0.2),
        (instances.UnidentifiableControl(dim=4, reward=0.1, other_reward=0.7), 9 * 0.7),
        (instances.Minimax(gap=0.2, horizon=6, best=1), 0.6 * 5),
    ],
)
def test_optimal_value(instance, optimal):
    assert optimal_values(instance.build()).start == pytest.approx(optimal, abs=1e-6)


@pytest.mark.skipif("CliffWalkingSlippery-v1" not in gymnasium.registry, reason="too old")
def test_exact_value_matches_gymnasiums_own_rollouts():
    # This table lists one successor twice, with the rewards -1 and -100.
    name, horizon = "CliffWalkingSlippery-v1", 15
    mdp = instances.Gymnasium(id=name, horizon=horizon).build()
    environment, rng, returns = gymnasium.make(name), np.random.default_rng(0), np.zeros(1500)
    for episode in range(len(returns)):
        environment.reset(seed=episode)
        returns[episode] = sum(environment.step(a)[1] for a in rng.integers(4, size=horizon))
    exact = offrl.policy_value(mdp, mdp.problem.uniform_policy())
    assert abs(returns.mean() - exact) < 4 * returns.std() / len(returns) ** 0.5


@pytest.mark.parametrize("signal", [0, 0.4, 1])
@pytest.mark.parametrize(("dim", "horizon"), [(2, 3), (6, 1), (8, 5)])
def test_every_policy_on_the_amplifier_has_the_signal_as_its_value(dim, horizon, signal):
    mdp = instances.Amplifier(dim=dim, horizon=horizon, signal=signal).build()
    assert offrl.policy_value(mdp, random_policy(mdp, 1)) == pytest.approx(signal, abs=1e-12)


def test_entering_the_sparse_amplifiers_hub_is_worth_the_signal():
    job = offrl.Job(
        instance=instances.AmplifierSparse(signal=0.7), task="evaluation", target="last_action"
    )
    assert offrl.run(job)["value"][0] == pytest.approx(0.7)


@pytest.mark.parametrize(
    "name",
    ["LinearMDP", "Amplifier", "AmplifierControl", "AmplifierSparse", "Minimax", "Unidentifiable"],
)
def test_every_q_function_is_linear_in_features_of_norm_at_most_one(name):
    mdp = getattr(instances, name)().build()
    values = values_of(mdp, random_policy(mdp, 2))
    assert mdp.problem.features.norm(dim=-1).max() <= 1 + 1e-12
    for step in mdp.steps:
        features, q = (
            x[mdp.decisions(step)].numpy() for x in (mdp.problem.features, values.q(step))
        )
        np.testing.assert_allclose(features @ np.linalg.lstsq(features, q)[0], q, atol=1e-9)


def test_gridworld_data_stays_in_the_corridor():
    data = offrl.sample(offrl.Job(instance=instances.Gridworld()))
    assert abs(data.log.next_state // 10 - data.log.next_state % 10).max() == 1


def test_successors_are_distinct():
    next_state = instances.RandomTabular(states=5, successors=4).build().dynamics.next_state
    assert (next_state.sort(-1).values.diff() > 0).all()


@pytest.mark.slow
def test_icu_sepsis_has_the_reference_values():
    job = offrl.Job(
        instance=instances.IcuSepsis(),
        data=offrl.Data(size=100),
        penalty=offrl.NoPenalty(),
        task="evaluation",
        seeds=1,
    )
    found = offrl.run(job)[["optimal_value", "behavior_value", "value"]].iloc[0]
    np.testing.assert_allclose(found, [0.8691, 0.7778, 0.7754], atol=5e-5)


def test_the_nonlinear_rewards_are_functions_of_one_inner_product():
    mdps = {
        reward: instances.NonlinearBandit(reward=reward, states=2000).build()
        for reward in ("quadratic", "cosine", "exponential")
    }
    quadratic, cosine, exponential = (m.backup(0, 0 * m.initial) for m in mdps.values())
    torch.testing.assert_close(cosine, torch.cos(3 * (quadratic / 10).sqrt()))
    torch.testing.assert_close(exponential, torch.exp(-quadratic))
    # For independent unit vectors in 16 dimensions, z^2 has the mean 1 / 16.
    means = quadratic.mean(1).numpy() / 10
    assert means.mean() == pytest.approx(1 / 16, abs=4 * means.std() / 2000**0.5)
