import numpy as np
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.instances import Gridworld, LinearMDP, RandomTabular
from torch_offrl.models.covariance import Covariance, second_moment
from torch_offrl.models.features import FourierFeatures


def last_estimate(data, learner, penalty):
    return list(learner.begin_fit(data, penalty))[-1]


def test_ridge_zero_is_the_minimum_norm_solution():
    rng = np.random.default_rng(0)
    features, targets = torch.tensor(rng.normal(size=(3, 6))), torch.tensor(rng.normal(size=3))
    covariance = Covariance(second_moment(features, torch.ones(3).double()), 0)
    weights = covariance.solve((targets @ features)[None])[0]
    np.testing.assert_allclose(weights, np.linalg.lstsq(features, targets)[0])
    np.testing.assert_allclose(covariance.width(features), 1)
    assert covariance.width(torch.ones(1, 6).double()).isinf()


def test_observations_get_one_block_and_a_constant_per_action():
    data = offrl.sample(offrl.Job(instance=Gridworld(side=4, horizon=1), seeds=1), 7)
    estimate = last_estimate(data, offrl.Linear(ridge=0.5), offrl.Elliptical(beta=2))
    inputs = np.c_[data.problem.observations, np.ones(16)]
    features = np.stack([np.kron(np.eye(4)[a], inputs[s]) for s in range(16) for a in range(4)])
    rows = features[data.log.pair]
    inverse = np.linalg.inv(rows.T * data.log.samples @ rows + 0.5 * np.eye(12))
    fitted = features @ inverse @ rows.T @ data.log.reward_sum
    np.testing.assert_allclose(estimate.regression.flatten(), fitted, atol=1e-12)
    widths = np.sqrt(np.einsum("nd,de,ne->n", features, inverse, features))
    np.testing.assert_allclose(estimate.penalty.flatten(), 2 * widths)


@pytest.mark.parametrize("kind", [offrl.Tabular, offrl.Linear])
def test_a_large_ensemble_has_the_elliptical_width(kind):
    data = offrl.sample(offrl.Job(instance=LinearMDP(states=5, dim=3, horizon=1), seeds=1), 20)
    members = 4000
    spread = last_estimate(data, kind(), offrl.Ensemble(beta=1, members=members, pseudo_count=0.5))
    width = last_estimate(data, kind(ridge=0.5), offrl.Elliptical(beta=1))
    np.testing.assert_allclose(spread.penalty, width.penalty, rtol=4.5 / (2 * members) ** 0.5)
    naive = last_estimate(data, kind(), offrl.NoPenalty())
    torch.testing.assert_close(spread.regression, naive.regression)


def test_fourier_features_approximate_the_gaussian_kernel():
    points, count = torch.linspace(0, 1, 10).double().view(5, 2), 20_000
    features = FourierFeatures(2, count, 0.5)(points)
    kernel = torch.exp(-(torch.cdist(points, points) ** 2) / (2 * 0.5**2))
    torch.testing.assert_close(features @ features.T, kernel, atol=4.5 / count**0.5, rtol=0)


def test_gradient_descent_reaches_the_least_squares_fit():
    instance = RandomTabular(states=6, actions=2, horizon=1, reward_shift=1000)
    data = offrl.sample(offrl.Job(instance=instance, behavior=offrl.Uniform(), seeds=2), 10**6)
    means = last_estimate(data, offrl.Tabular(ridge=0), offrl.NoPenalty()).q

    def error(steps):
        learner = offrl.Neural(hidden=16, gradient_steps=steps)
        return (last_estimate(data, learner, offrl.NoPenalty()).q - means).abs().max()

    assert error(400) < 0.02 < error(1)


def test_a_networks_width_is_elliptical_in_its_frozen_features():
    data = offrl.sample(offrl.Job(instance=RandomTabular(states=6, horizon=1), seeds=1), 40)
    learner = offrl.Neural(hidden=(5, 4), ridge=0.1, gradient_steps=8)
    fit = learner.begin_fit(data, offrl.Elliptical(beta=2))
    (estimate,), rule = fit, fit.rule()
    features = rule.coverage.width.features(
        rule.scaling.inputs(data.problem.inputs, torch.tensor(0))[0]
    )
    psi, noise = features[0, :, 0].numpy(), rule.coverage.width.noise(features[:, :, 0])[0].numpy()
    for action, counts in enumerate(data.counts[0].T.numpy()):
        gram = psi.T * counts @ psi + 0.1 * np.eye(psi.shape[1])
        width = np.sqrt((psi @ np.linalg.inv(gram) * psi).sum(1))
        expected = 2 * rule.scaling.deviation.item() * np.hypot(noise, width) * width
        # Its own counts come from 2,048 evenly spaced draws of the 40 rows, so 51 +- 2 of each.
        np.testing.assert_allclose(estimate.penalty[0, 0, :, action], expected, rtol=0.04)


@pytest.mark.parametrize("learner", [offrl.Tabular(), offrl.Neural(hidden=4, gradient_steps=8)])
def test_a_relative_penalty_spares_each_states_least_uncertainty(learner):
    data = offrl.sample(offrl.Job(instance=RandomTabular(states=6, horizon=1), seeds=1))
    whole, relative = (
        last_estimate(data, learner, offrl.Elliptical(beta=3, relative=flag)).penalty
        for flag in (None, True)
    )
    assert whole.min() > 0.1
    torch.testing.assert_close(relative, whole - whole.amin(-1, keepdim=True), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("penalty", [offrl.NoPenalty(), offrl.Elliptical(), offrl.Ensemble()])
@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_a_network_that_blows_up_is_reported(penalty, rate):
    learner = offrl.Neural(learning_rate=rate, hidden=(4, 4), gradient_steps=2)
    job = offrl.Job(instance=RandomTabular(horizon=2), learner=learner, penalty=penalty, seeds=2)
    with pytest.warns(offrl.DivergenceWarning):
        rows = offrl.run(job)
    assert not rows["converged"].any()
    assert rows["value"].isna().all()


@pytest.mark.parametrize("timing", [{"horizon": 3}, {"discount": 0.5}])
def test_an_infinite_penalty_at_a_terminal_state_is_not_divergence(random_arrays, mdp_file, timing):
    job = offrl.Job(instance=mdp_file(random_arrays(0, **timing)), data=offrl.Data(size=10**6))
    bare, regularized = (
        offrl.run(job.model_copy(update={"learner": offrl.Tabular(ridge=ridge, clip=False)}))
        for ridge in (0, 1e-9)
    )
    np.testing.assert_allclose(bare["estimate"], regularized["estimate"], equal_nan=False)


def test_an_allowance_spares_the_usual_uncertainty():
    data = offrl.sample(offrl.Job(instance=RandomTabular(horizon=1), seeds=1))
    found = last_estimate(data, offrl.Tabular(), offrl.Elliptical(beta=3, allowance=0.5)).penalty
    counts = data.counts[0].numpy()
    width = (counts + 1e-3) ** -0.5
    excess = width - 0.5 * np.average(width, weights=counts)
    np.testing.assert_allclose(found[0, 0], 3 * excess.clip(min=0))
