import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.algorithms.value_iteration import ValueIteration
from torch_offrl.instances import LinearMDP, RandomTabular
from torch_offrl.mdp.solver import occupancy

TINY_NETWORK = offrl.Neural(hidden=(8, 8), gradient_steps=8, steps_per_backup=2, batch_size=64)
LEARNERS = [offrl.Tabular(), offrl.Linear(), TINY_NETWORK]
PENALTIES = [offrl.NoPenalty(), offrl.Elliptical(beta=[0.3, 2]), offrl.Ensemble(beta=[0.3, 2])]
SEPARATE = offrl.Ensemble(beta=[0.3, 2], members=3, shared_targets=False)
SCORES = ["estimate", "value", "spurious", "intrinsic", "optimization", "suboptimality_bound"]
TIMINGS = [{"horizon": 4}, {"discount": 0.6}]


def by_name(value):
    return getattr(value, "name", None)


@pytest.mark.parametrize(
    ("penalty", "timing"), [*itertools.product(PENALTIES, TIMINGS), (SEPARATE, TIMINGS[0])]
)
@pytest.mark.parametrize("learner", LEARNERS, ids=by_name)
def test_three_parts_add_up(random_arrays, mdp_file, learner, penalty, timing):
    instance = mdp_file(random_arrays(3, **timing))
    job = offrl.Job(instance=instance, learner=learner, penalty=penalty, data=offrl.Data(size=20))
    rows = offrl.run(job)
    assert rows["converged"].all()
    parts = rows["spurious"] + rows["intrinsic"] + rows["optimization"]
    np.testing.assert_allclose(parts, rows["optimal_value"] - rows["value"], atol=1e-9)

    # The product takes a shortcut to the spurious part, so check it against its definition.
    mdp, data = instance.build(), offrl.sample(job)
    steps = {e.step: e for e in learner.begin_fit(data, penalty)}
    policy = torch.stack([steps[step].policy[0, 0] for step in mdp.steps])
    spurious = 0
    for step, visits in enumerate(occupancy(mdp, policy)):
        later = steps.get(step + ("horizon" in timing))
        next_values = later.values[0, 0] if later else torch.zeros(5).double()
        spurious -= (visits * (mdp.backup(step, next_values) - steps[step].q[0, 0])).sum()
    assert rows["spurious"][0] == pytest.approx(float(spurious), abs=1e-9)


@pytest.mark.parametrize(
    ("penalty", "timing"), [*itertools.product(PENALTIES[1:], TIMINGS), (SEPARATE, TIMINGS[0])]
)
@pytest.mark.parametrize(
    "learner", [*LEARNERS, TINY_NETWORK.model_copy(update={"batch_size": 8})], ids=by_name
)
def test_a_batched_fit_equals_separate_fits(learner, penalty, timing):
    instance = LinearMDP(states=6, actions=3, dim=4, **timing)
    job = offrl.Job(instance=instance, learner=learner, data=offrl.Data(size=30), penalty=penalty)
    batched = offrl.run(job.model_copy(update={"seeds": 3}))
    alone = job.model_copy(
        update={"seeds": 1, "first_seed": 2, "penalty": penalty.model_copy(update={"beta": (2.0,)})}
    )
    tolerance = 1e-4 if learner.name == "neural" else 1e-10
    np.testing.assert_allclose(
        offrl.run(alone)[SCORES], batched[SCORES][-1:], atol=tolerance, equal_nan=False
    )


@pytest.mark.parametrize("has_features", [True, False])
@pytest.mark.parametrize("ridge", [0, 1e-3])
@pytest.mark.parametrize("penalty", [*PENALTIES, offrl.Elliptical()], ids=by_name)
@pytest.mark.parametrize("kind", [offrl.Tabular, offrl.Linear])
def test_relabelling_actions_changes_no_value(
    random_arrays, mdp_file, tmp_path, kind, penalty, ridge, has_features
):
    arrays = random_arrays(5)
    if not has_features:
        del arrays["features"]
    data = offrl.sample(offrl.Job(instance=mdp_file(arrays), behavior=offrl.Uniform(), seeds=1), 4)
    results = []
    for order in ([0, 1, 2], [2, 0, 1]):
        per_action = arrays.keys() & {"transitions", "rewards", "available", "features"}
        instance = mdp_file(arrays | {name: arrays[name][:, order] for name in per_action})
        log = data.table()[["step", "state", "action", "next_state", "terminated"]]
        log = log.assign(episode=log.index, action=np.argsort(order)[log["action"]])
        log.assign(reward=data.log.reward_sum).to_csv(tmp_path / "log.csv")
        job = offrl.Job(
            instance=instance,
            data=offrl.Data(path=tmp_path / "log.csv"),
            learner=kind(ridge=ridge),
            penalty=penalty,
        )
        results.append(offrl.run(job)[[*SCORES, "cloning_value"]])
    np.testing.assert_allclose(*results, atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("ridge", [0, 1e-3, 1])
@pytest.mark.parametrize("size", [3, 10**12])
def test_a_table_is_linear_regression_on_one_hot_features(ridge, size):
    job = offrl.Job(instance=RandomTabular(states=4, actions=3), behavior=offrl.Habit(epsilon=0))
    data = offrl.sample(job, size)
    problem = dataclasses.replace(data.problem, features=torch.eye(12).double().view(4, 3, 12))
    data, penalty = dataclasses.replace(data, problem=problem), offrl.Elliptical(beta=[0, 1])
    table, linear = (
        list(ValueIteration(data, kind(ridge=ridge), penalty))[-1]
        for kind in (offrl.Tabular, offrl.Linear)
    )
    assert table.penalty.isinf().any() == (ridge == 0)
    torch.testing.assert_close(table.penalty, linear.penalty)
    torch.testing.assert_close(table.q, linear.q)


@pytest.mark.parametrize("learner", LEARNERS[:2], ids=by_name)
def test_a_valid_penalty_gives_the_guarantee(learner):
    penalty = offrl.Elliptical(beta=[0.1, 1, 3, 10, "theory"])
    instance, learner = (
        LinearMDP(states=6, dim=3, horizon=3),
        learner.model_copy(update={"ridge": 1}),
    )
    rows = offrl.run(offrl.Job(instance=instance, learner=learner, penalty=penalty, seeds=30))
    valid = rows[rows["penalty_valid"]]
    assert 30 <= len(valid) < len(rows)
    assert (valid["estimate"] <= valid["value"]).all()
    assert (valid["suboptimality"] <= valid["suboptimality_bound"]).all()
    dim = 36 if learner.name == "tabular" else 3
    theory = dim * 3 * np.sqrt(np.log(2 * dim * 3 * 300 / 0.05))
    assert rows["beta_used"].max() == pytest.approx(theory)


@pytest.mark.parametrize(
    ("learner", "penalty"),
    [
        *itertools.product([*LEARNERS, offrl.Linear(fourier_features=5)], PENALTIES),
        pytest.param(TINY_NETWORK, offrl.Elliptical(), marks=pytest.mark.slow),
        *itertools.product(LEARNERS[:2], [offrl.Bernstein()]),
    ],
    ids=by_name,
)
@pytest.mark.parametrize("instance", [RandomTabular(states=4, discount=0.3), LinearMDP(horizon=2)])
def test_no_tensor_is_made_on_the_default_device(instance, learner, penalty):
    """On a GPU, such a tensor would be on the CPU. Here it lands on `meta`, and fails alike."""
    from torch_offrl.benchmark.runner import Runner

    for task in ("control", "evaluation"):
        runner = Runner(offrl.Job(instance=instance, learner=learner, penalty=penalty, task=task))
        expected = runner.run(runner.chunks[0]).rows
        data = runner.sample(*runner.chunks[0])
        fresh = Runner(runner.job)
        _ = fresh.collector.scenarios(data.size, data.seeds)[0].sampler.behavior_value
        with torch.device("meta"):
            found = fresh.fit_and_score(data).rows
        pd.testing.assert_frame_equal(found, expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("penalty", PENALTIES, ids=by_name)
@pytest.mark.parametrize("learner", LEARNERS, ids=by_name)
def test_a_gpu_agrees_with_the_cpu(learner, penalty):
    job = offrl.Job(instance=LinearMDP(horizon=3), learner=learner, penalty=penalty)
    cpu, gpu = (offrl.run(job, device)["estimate"] for device in ("cpu", "cuda"))
    np.testing.assert_allclose(cpu, gpu, atol=1e-2 if learner.name == "neural" else 1e-8)
