import numpy as np
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.algorithms.acceleration import accelerator


def settle(backup, values, discount, tolerance, limit, is_table=False):
    """The last values and their last change."""
    accelerate = accelerator(discount, is_table)
    for _ in range(limit):
        latest = backup(values)
        change = latest - values
        if change.abs().max() < tolerance:
            break
        values = accelerate(latest, change)
    return latest, change


def chain(kind, rng, states=12):
    moves = rng.dirichlet(np.ones(states), states)
    return {
        "mixing": moves,
        "ending": moves * rng.uniform(0.9, 1, (states, 1)),
        "periodic": np.roll(np.eye(states), 1, axis=1),
        "two rooms": np.kron(np.eye(2), rng.dirichlet(np.ones(states // 2), states // 2)),
        "sticky": 0.9 * np.eye(states) + 0.1 * moves,
    }[kind]


def settled(moves, rewards, discount, limit, is_table=False):
    """The values and last change, for `moves` [B, S, S] and `rewards` [B, S]."""
    moves, rewards = torch.from_numpy(moves), torch.from_numpy(rewards)[None]

    def backup(values):
        return rewards + discount * (moves @ values[..., None])[..., 0]

    return [x[0].numpy() for x in settle(backup, 0 * rewards, discount, 1e-11, limit, is_table)]


@pytest.mark.parametrize("seed", range(3))
def test_it_ends_at_the_solution_of_the_linear_system(seed):
    rng = np.random.default_rng(seed)
    kinds = ["mixing", "ending", "periodic", "two rooms", "sticky"]
    moves, rewards = np.stack([chain(kind, rng) for kind in kinds]), rng.normal(size=(5, 12))
    exact = np.linalg.solve(np.eye(12) - 0.97 * moves, rewards[..., None])[..., 0]
    np.testing.assert_allclose(settled(moves, rewards, 0.97, limit=1000)[0], exact, atol=1e-8)


def test_a_mixing_chain_needs_far_fewer_backups_than_its_discount_suggests():
    rng = np.random.default_rng(0)
    moves, rewards = chain("mixing", rng), rng.random(12)
    exact = np.linalg.solve(np.eye(12) - 0.999 * moves, rewards)
    values, _ = settled(moves[None], rewards[None], 0.999, limit=60)
    np.testing.assert_allclose(values[0], exact, rtol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_a_table_settles_soon_however_slowly_its_states_mix(seed):
    rng = np.random.default_rng(seed)
    kinds = ["ending", "periodic", "two rooms", "sticky"]
    moves, rewards = np.stack([chain(kind, rng) for kind in kinds]), rng.normal(size=(4, 12))
    exact = np.linalg.solve(np.eye(12) - 0.999 * moves, rewards[..., None])[..., 0]
    np.testing.assert_allclose(settled(moves, rewards, 0.999, 100, True)[0], exact, atol=1e-7)
    assert abs(settled(moves, rewards, 0.999, 100)[0] - exact).max() > 1


@pytest.mark.parametrize(
    ("instance", "learner"),
    [
        (offrl.instances.FrozenLake(kwargs={"map_name": "4x4"}, discount=0.992), offrl.Tabular),
        (offrl.instances.LinearMDP(states=8, dim=4, discount=0.992), offrl.Linear),
    ],
    ids=["table", "linear"],
)
def test_acceleration_at_a_slow_discount_ends_where_plain_iteration_does(instance, learner):
    job = {"instance": instance, "penalty": offrl.Elliptical(beta=[0.01, 0.3, 3]), "seeds": 3}
    job |= {"data": offrl.Data(size=30), "lower_bound": False, "traced_seeds": 0}
    accelerated, plain = (
        offrl.run(offrl.Job(**job, learner=learner(max_iterations=most))) for most in (None, 4000)
    )
    assert accelerated["converged"].all()
    columns = ["estimate", "value"]
    np.testing.assert_allclose(accelerated[columns], plain[columns], atol=1e-5)


@pytest.mark.parametrize("growth", [1, 1.05])
@pytest.mark.parametrize("discount", [0.9, 0.999])
def test_changes_that_do_not_fade_are_never_summed(growth, discount):
    moves = growth / discount * np.eye(3)[None]
    values, change = settled(moves, np.ones((1, 3)), discount, limit=50)
    np.testing.assert_allclose(values, sum(growth**k for k in range(50)))
    np.testing.assert_allclose(change, growth**49)


@pytest.mark.parametrize(
    "penalty",
    [offrl.Elliptical(beta=[0, 1, 100]), offrl.Bernstein(beta=1), offrl.Ensemble(beta=1)],
    ids=lambda penalty: penalty.name,
)
@pytest.mark.parametrize(
    "instance",
    [
        offrl.instances.RandomTabular(states=12, actions=3, discount=0.95, reward_shift=-0.7),
        offrl.instances.Gridworld(side=4, discount=0.95),
    ],
    ids=lambda instance: instance.name,
)
def test_a_table_ends_where_plain_value_iteration_does(instance, penalty):
    accelerated, plain = (
        offrl.run(offrl.Job(instance=instance, learner=learner, penalty=penalty, seeds=4))
        for learner in (offrl.Tabular(), offrl.Tabular(max_iterations=1000))
    )
    assert accelerated["converged"].all()
    columns = ["estimate", "value", "value_lower_bound"]
    np.testing.assert_allclose(accelerated[columns], plain[columns], atol=1e-6)


def test_changes_near_rounding_are_still_summed_at_once():
    generator, backups = torch.Generator().manual_seed(0), []
    moves = torch.rand(30, 30, dtype=torch.float64, generator=generator)
    moves, rewards = 0.999 * moves / moves.sum(0), moves[0]

    def backup(values):
        backups.append(1)
        rounding = torch.randn(30, dtype=torch.float64, generator=generator)
        return rewards + values @ moves + 1e-11 * rounding

    values, _ = settle(backup, torch.zeros(1, 1, 30, dtype=torch.float64), 0.999, 1e-9, 7000)
    exact = torch.linalg.solve((torch.eye(30) - moves).T, rewards)
    torch.testing.assert_close(values[0, 0], exact, rtol=0, atol=2e-6)
    assert len(backups) < 300
