"""Networks on continuous actions."""

import numpy as np
import pytest
import torch
from scipy import stats

import torch_offrl as offrl
from torch_offrl.algorithms.advantages import _sums_ahead
from torch_offrl.algorithms.network_algorithm import Builder
from torch_offrl.algorithms.sac_n import squashed
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.transitions import Transitions, as_dataset
from torch_offrl.models.policies import SMOOTHING, Mixture
from torch_offrl.models.scaling import Scaling

SMALL = {"hidden": 16, "gradient_steps": 120, "steps_per_backup": 4, "batch_size": 128}
SMALL |= {"learning_rate": 0.03}
STATES = torch.linspace(-0.8, 0.8, 9).double()[:, None]
LOW, HIGH = 10.0, 30.0


def dose(scaled):
    return (LOW + HIGH) / 2 + (HIGH - LOW) / 2 * scaled


def doses(logger, episodes=300, steps=4, seeds=(0,), noise=0.05, can_terminate=False):
    """The best dose in state x is `dose(x / 2)`. `logger` gives actions in [-1, 1]."""
    logs = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (episodes, steps + 1))
        state, later = x[:, :-1].reshape(-1, 1), x[:, 1:].reshape(-1, 1)
        action = logger(state, rng).clip(-1, 1)
        reward = -((action - state / 2)[:, 0] ** 2) + rng.normal(0, noise, len(state))
        episode, step = np.indices((episodes, steps)).reshape(2, -1)
        flags = step < 0, step == steps - 1
        logs.append(Transitions(episode, step, state, dose(action), reward, later, *flags))
    problem = offrl.Problem(
        available=torch.ones(1, 1, dtype=torch.bool),
        reward_range=(-3, 1),
        can_terminate=can_terminate,
        observations=torch.zeros(1, 1),
        action_range=torch.tensor([[LOW], [HIGH]]).double(),
        **({"horizon": 1} if steps == 1 else {"horizon": None, "discount": 0.5}),
    )
    return as_dataset(problem, logs, seeds, episodes)


def anything(state, rng):
    return rng.uniform(-1, 1, state.shape)


def two_habits(state, rng):
    return np.where(rng.random(state.shape) < 0.7, -0.7, 0.7) + rng.normal(0, 0.05, state.shape)


def learned(data, learner, penalty=None):
    fit = learner.begin_fit(data, learner.penalty_for(penalty))
    assert all(estimate.converged.all() for estimate in fit)
    return fit.rule()


def actions(rule):
    """In [-1, 1], as [..., states]."""
    return (rule(STATES, torch.tensor(0)).action[..., 0].numpy() - dose(0)) / (dose(1) - dose(0))


BEST = STATES[:, 0].numpy() / 2


@pytest.mark.parametrize(
    "learner",
    [
        offrl.Neural(**SMALL),
        offrl.IQL(**SMALL, sharpness=10),
        offrl.TD3BC(**SMALL),
        offrl.ReBRAC(**SMALL),
        offrl.SACN(**SMALL, critics=3),
    ],
    ids=lambda learner: learner.name,
)
def test_each_finds_the_best_dose_in_a_random_log(learner):
    """The logger's mean action is 0, which is 0.22 away on average."""
    assert np.abs(actions(learned(doses(anything), learner)) - BEST).mean() < 0.1


def test_so_does_the_default_with_one_step():
    rule = learned(doses(anything, 1200, steps=1), offrl.Neural(**SMALL))
    assert np.abs(actions(rule) - BEST).mean() < 0.1


def test_cloning_takes_the_commoner_habit_and_not_the_mean_of_the_two():
    np.testing.assert_allclose(
        actions(learned(doses(two_habits), offrl.Cloning(**SMALL))), -0.7, atol=0.05
    )


def test_exploration_does_not_pull_the_usual_action_from_its_bound():
    def exploring(state, rng):
        return np.where(rng.random(state.shape) < 0.6, anything(state, rng), 1)

    np.testing.assert_allclose(actions(learned(doses(exploring), offrl.Cloning(**SMALL))), 1, 0.01)


@pytest.mark.parametrize(("sharpness", "usual"), [(None, 0.7), (0, -0.7)])
def test_the_default_stays_near_the_better_of_two_habits(sharpness, usual):
    """Where x is above 0.4, the rarer habit is far the nearer to the best dose."""
    learner = offrl.Neural(**SMALL, sharpness=sharpness)
    found = actions(learned(doses(two_habits), learner, offrl.Support(beta=1e6)))
    np.testing.assert_allclose(found[..., -2:], usual, atol=0.1)


def test_tabulating_the_logger_changes_no_action(monkeypatch):
    data, learner = doses(two_habits, 40), offrl.Neural(**SMALL | {"gradient_steps": 16})
    tabulated = learned(data, learner, offrl.Support(beta=0.1))
    monkeypatch.setattr("torch_offrl.algorithms.coverage.TABULATED_STATES", 0)
    computed = learned(data, learner, offrl.Support(beta=0.1))
    assert set(tabulated.coverage.tables) - set(computed.coverage.tables) == {"logger", "usual"}
    np.testing.assert_allclose(actions(tabulated), actions(computed), atol=1e-3)


def test_advantages_add_up_the_errors_ahead_within_an_episode():
    rng = np.random.default_rng(0)
    errors, fading = rng.normal(size=200), 0.9 * (rng.random(200) < 0.95)
    fading[-1], expected = 0, np.zeros(201)
    for row in reversed(range(200)):
        expected[row] = errors[row] + fading[row] * expected[row + 1]
    np.testing.assert_allclose(_sums_ahead(errors, fading), expected[:-1], atol=0.01)


@pytest.mark.parametrize("kind", [offrl.Elliptical, offrl.Ensemble])
def test_a_heavy_width_keeps_the_policy_on_a_narrow_log(kind):
    """The reward rises all the way from the log, so the naive policy leaves it."""
    data = doses(lambda state, rng: rng.normal(-0.8, 0.1, state.shape))
    naive, cautious = actions(learned(data, offrl.Neural(**SMALL), kind(beta=[0, 1000])))[0]
    assert np.abs(cautious + 0.8).mean() < 0.15 < 0.3 < (naive + 0.8).mean()


def test_the_width_is_the_elliptical_one_of_its_features():
    data = doses(two_habits, 50)
    learner = offrl.Neural(hidden=8, gradient_steps=8, ridge=2)
    rule = learned(data, learner, offrl.Elliptical(beta=1))
    width, batch = rule.coverage.width, rule.scaling.standardized(data.replay(True, "x").draw(0, 7))

    def features(states, action):
        state = (width.features(states)[0, :, 0] @ width.directions[0]).numpy()
        waves = width.features.pilot.basis(action[:, None, :, None])[0, 0, 0].T.numpy()
        return np.stack([np.kron(*both) for both in zip(state, waves, strict=True)])

    rows = data.rows()
    logged = features(
        rule.scaling.inputs(data.problem.observations[rows.pair], torch.tensor(0))[0],
        torch.tensor((rows.action - dose(0)) / (dose(1) - dose(0))).float()[None],
    )
    inverse = np.linalg.inv(logged.T @ logged + 2 * np.eye(logged.shape[1]))
    asked = batch.noise.tanh()
    expected = np.sqrt(
        np.einsum("ni,ij,nj->n", *(phi := features(batch.state, asked), inverse, phi))
    )
    found = width._plain(width.features(batch.state), asked[:, None, :, None])
    np.testing.assert_allclose(found[0, :, 0], expected, rtol=0.03)  # it samples the rows evenly


def test_the_level_of_q_is_kept_out_of_its_advantages():
    """There, a noisy logger's actions would hold less of it than the usual one, and with a discount
    near 1 each backup would enlarge it."""
    learner = offrl.Neural(hidden=8, gradient_steps=8)
    rule = learned(doses(two_habits, 30), learner, offrl.Support(beta=1))
    at = rule.at(*rule.scaling.inputs(STATES, torch.tensor(0)))
    before = at.values(rule.q)
    rule.q.bias_1[..., 1:] += 1
    moved = (at.values(rule.q) - before).abs()
    assert moved[..., 0].max() < 1e-5 < 0.01 < moved[..., 1:].max()


def test_a_seed_learns_the_same_alone_and_in_a_stack():
    learner = offrl.Neural(hidden=8, gradient_steps=8, steps_per_backup=2, batch_size=32)
    both, one = (actions(learned(doses(anything, 30, seeds=s), learner)) for s in ((0, 1), (1,)))
    np.testing.assert_allclose(both[1], one[0], atol=1e-3)


def test_a_mixture_has_clipped_gaussians_and_a_uniform_part():
    rng = np.random.default_rng(0)
    mixture = Mixture(torch.tensor(rng.normal(size=(1, 1, 3 * 5))).expand(1, 3, -1), 2)
    weights = mixture._log_weights[0, :, 0].exp().numpy()
    means, deviations = mixture._means[0, ..., 0].numpy(), mixture._deviations[0, ..., 0].numpy()
    first, second = (stats.norm(means[:, i], deviations[:, i]) for i in range(2))
    action = torch.tensor([[[0.3, -0.2], [1.0, 0.5], [-1.0, 1.0]]]).double()
    chances = [
        first.pdf(0.3) * second.pdf(-0.2),
        first.sf(1) * second.pdf(0.5),
        first.cdf(-1) * second.sf(1),
    ]
    batch = offrl.Batch(**dict.fromkeys(offrl.Batch._fields) | {"action": action})
    flat = (1 - weights.sum()) / 4  # the uniform part's density, which puts nothing on a bound
    expected = -np.log(np.array(chances) @ weights + [flat, 0, 0])
    np.testing.assert_allclose(mixture.loss(batch)[0], expected)

    smooth = stats.norm(means.clip(-1, 1), np.hypot(deviations, SMOOTHING))
    density = [smooth.pdf(a).prod(1) @ weights + flat for a in (*action[0], mixture.usual[0, 0])]
    expected = np.log(np.array(density[:3]) / density[3]).clip(max=0)
    np.testing.assert_allclose(mixture.log_odds(action[:, None, :, None]).ravel(), expected)


def test_the_soft_actor_has_the_density_of_a_squashed_gaussian():
    outputs, noise = torch.randn(2, 1, 5, 4, generator=torch.Generator().manual_seed(0)).double()
    action, log_chance = squashed(outputs / 2, noise[..., :2])
    gaussian = torch.distributions.Normal(outputs[..., :2] / 2, (outputs[..., 2:] / 2).exp())
    reference = torch.distributions.TransformedDistribution(
        gaussian, torch.distributions.TanhTransform()
    )
    torch.testing.assert_close(log_chance, reference.log_prob(action).sum(-1))


def random_networks(learner, data, replay, scaling, seed):
    networks = Networks(learner.networks(Builder(data, replay, scaling, learner)))
    generator = torch.Generator().manual_seed(seed)
    for parameter in networks.requires_grad_(False).parameters():
        parameter.normal_(0, 0.5, generator=generator)
    return networks


@pytest.mark.parametrize("can_terminate", [False, True])
@pytest.mark.parametrize("kind", [offrl.TD3BC, offrl.ReBRAC, offrl.SACN])
def test_each_backup_and_loss_equals_its_definition(kind, can_terminate):
    data, learner = doses(anything, 5, can_terminate=can_terminate), kind(hidden=4)
    replay = data.replay(True, "test")
    scaling = Scaling(replay, True)
    online, target = (random_networks(learner, data, replay, scaling, seed) for seed in (0, 1))
    batch = scaling.standardized(replay.draw(0, 20))
    y, noise = torch.linspace(-1, 1, 20)[None], batch.noise[0, :, 0].numpy()

    def q(networks, states, action):
        return networks.q(states)(torch.tensor(action).float().view(1, -1, 1))[0].numpy()

    logged, logged_next = (a[0, :, 0].numpy() for a in (batch.action, batch.next_action))
    loss = ((q(online, batch.state, logged) - y.numpy()) ** 2).sum(0)
    if kind is offrl.SACN:
        log_alpha = online.log_alpha().item()
        (now, now_log), (later, later_log) = (
            (x.numpy().ravel() for x in squashed(online.actor(states), batch.noise))
            for states in (batch.state, batch.next_state)
        )
        value = q(target, batch.next_state, later).min(0) - np.exp(log_alpha) * later_log
        loss += np.exp(log_alpha) * now_log - q(online, batch.state, now).min(0)
        loss -= log_alpha * (now_log - 1)
    else:
        now = online.actor(batch.state).numpy().ravel()
        later = target.actor(batch.next_state).numpy().ravel() + (0.2 * noise).clip(-0.5, 0.5)
        value = q(target, batch.next_state, later := later.clip(-1, 1)).min(0)
        rewards, deviation = data.rows().reward_sum, scaling.deviation.item()
        true_q = rewards.mean() / (1 - 0.5) + deviation * q(online, batch.state, now)
        if kind is offrl.TD3BC:
            true_q -= 0 if can_terminate else rewards.mean() / (1 - 0.5)
            loss += (now - logged) ** 2 - 2.5 * true_q[0] / np.abs(true_q[0]).mean()
        else:
            value -= learner.critic_weight * rewards.std() / deviation * (later - logged_next) ** 2
            loss += learner.actor_weight * (now - logged) ** 2
            loss -= true_q.min(0) / np.abs(true_q.min(0)).mean()
    np.testing.assert_allclose(learner.next_values(online, target, batch)[0], value, 1e-4, 1e-4)
    np.testing.assert_allclose(learner.loss(online, target, batch, y)[0], loss, 1e-4, 1e-4)


def test_the_next_action_is_the_one_that_was_logged_next():
    data = doses(anything, 5)
    batch, rows = data.replay(True, "test").draw(0, 50), data.rows().by_dataset(1)[0]
    row = batch.row[0].numpy()
    np.testing.assert_array_equal(batch.next_action[0], rows.action[row + (rows.step[row] < 3)])


@pytest.mark.parametrize(
    ("learner", "continuous"),
    [(offrl.CQL(), True), (offrl.Tabular(), True), (offrl.TD3BC(), False)],
)
def test_a_learner_for_the_other_kind_of_action_is_refused(learner, continuous):
    problem = doses(anything, 1).problem if continuous else offrl.instances.Bandit().build().problem
    with pytest.raises(
        offrl.InputError, match="these are " + ("continuous" if continuous else "d")
    ):
        learner.check_actions(problem)
