"""The project's headline results, at fewer seeds where a network is trained."""

import pytest

import torch_offrl as offrl
from torch_offrl.instances import Amplifier, AmplifierControl, FrozenLake, RandomTabular

PENALTIES = [offrl.Elliptical(beta=1), offrl.Ensemble(beta=1)]


def normalized(rows, column="value"):
    gain = rows[column] - rows["behavior_value"]
    return (gain / (rows["optimal_value"] - rows["behavior_value"])).groupby(rows["beta"]).mean()


@pytest.mark.parametrize("seed", range(3))
def test_pessimism_beats_the_naive_table_and_cloning_on_habit_data(seed):
    penalty = offrl.Elliptical(beta=[0, 1, 1e4])
    rows = offrl.run(offrl.Job(instance=RandomTabular(seed=seed), penalty=penalty, seeds=20))
    scores, cloning = normalized(rows), normalized(rows, "cloning_value")["0"]
    assert cloning < 0 < scores["0"] < 0.65 < 0.9 < scores["1"]
    assert scores["10000"] == pytest.approx(cloning, abs=0.05)


@pytest.mark.lengthy
def test_so_does_a_pessimistic_network():
    instance = RandomTabular(states=20, horizon=5)
    learner = offrl.Neural(hidden=32, gradient_steps=400)
    naive, *pessimistic = (
        offrl.run(offrl.Job(instance=instance, learner=learner, penalty=penalty, seeds=3))
        for penalty in (
            offrl.NoPenalty(),
            offrl.Elliptical(beta=1),
            offrl.Ensemble(beta=1, members=4),
        )
    )
    for rows in pessimistic:
        assert rows["value"].mean() > naive[["value", "cloning_value"]].mean().max()


def test_tables_on_frozen_lake():
    job = offrl.Job(instance=FrozenLake(), penalty=offrl.Elliptical(beta=[0, 3]), seeds=20)
    values = offrl.run(job).groupby("beta")["value"].mean()
    assert values["0"] < 0.40
    assert values["3"] > 0.60


@pytest.mark.slow
@pytest.mark.parametrize("penalty", PENALTIES)
def test_networks_on_frozen_lake(penalty):
    data, learner = offrl.Data(size=1000), offrl.Neural()
    job = offrl.Job(instance=FrozenLake(), data=data, learner=learner, penalty=penalty, seeds=2)
    assert offrl.run(job)["value"].mean() > 0.61


@pytest.mark.lengthy
def test_the_variance_of_lspe_at_a_trillion_samples():
    job = offrl.Job(
        instance=Amplifier(dim=8, horizon=16),
        data=offrl.Data(size=10**12),
        learner=offrl.Linear(ridge=0, clip=False),
        penalty=offrl.NoPenalty(),
        task="evaluation",
        seeds=2000,
    )
    assert offrl.run(job)["estimate"].var() == pytest.approx(0.00859, rel=0.12)


@pytest.mark.slow
def test_a_network_trains_until_its_estimate_on_the_amplifier_is_true():
    instance, data = AmplifierControl(signal=0), offrl.Data(size=10**7)
    penalty = offrl.Elliptical(beta=[0, 1])
    job = offrl.Job(instance=instance, data=data, learner=offrl.Neural(), penalty=penalty, seeds=2)
    assert offrl.run(job)["estimate"].tolist() == pytest.approx([0.5] * 4, abs=0.02)
