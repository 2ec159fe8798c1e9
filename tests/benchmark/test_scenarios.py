import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.benchmark.exact import scorer
from torch_offrl.instances import Bandit, Garnet, LinearMDP, RandomTabular


@pytest.mark.parametrize(
    ("instance", "settings"),
    [
        (Garnet(states=8, seed=4), {"traced_seeds": 2}),
        (RandomTabular(states=5, horizon=3), {}),
        (RandomTabular(states=5, horizon=3), {"task": "evaluation", "target": "optimal"}),
        (LinearMDP(states=5, dim=3, horizon=2), {"learner": offrl.Linear()}),
    ],
)
def test_each_seed_gets_the_results_of_its_own_instance(instance, settings):
    def rows(instance, first_seed, seeds, **data):
        data, penalty = offrl.Data(size=20, **data), offrl.Elliptical(beta=[0, 0.3])
        counts = {"first_seed": first_seed, "seeds": seeds}
        job = offrl.Job(instance=instance, data=data, penalty=penalty, **counts, **settings)
        return offrl.run(job).filter(regex=r"^[^.]*$")

    together = rows(instance, 2, 3, instance_per_seed=True)
    seeded = {k: instance.model_copy(update={"seed": instance.seed + k}) for k in (2, 3, 4)}
    apart = pd.concat([rows(own, k, 1) for k, own in seeded.items()], ignore_index=True)
    is_traced = apart["seed"] < 2 + settings.get("traced_seeds", 1)
    apart.loc[~is_traced, ["width_rank", "width_coverage", "width_ratio", "mean_penalty"]] = float(
        "nan"
    )
    pd.testing.assert_frame_equal(together, apart, atol=1e-8)
    assert together["optimal_value"].nunique() == 3


def test_each_seed_is_told_its_own_logger():
    data = offrl.Data(size=5, instance_per_seed=True, known_behavior=True)
    table = offrl.sample(offrl.Job(instance=Garnet(states=8), data=data, seeds=3)).table()
    for seed, rows in table.groupby("seed"):
        own = Garnet(states=8, seed=seed)
        policy = own.native(own.build()).policy[0].numpy()
        np.testing.assert_equal(rows["propensity"].to_numpy(), policy[rows.state, rows.action])
    with pytest.raises(offrl.InputError, match="instance=bandit has none"):
        offrl.run(offrl.Job(instance=Bandit(), data=data))


def test_a_given_policy_collects_the_data_and_scores_start_from_uniform(tmp_path):
    instance, actions = RandomTabular(states=5, actions=3, horizon=3), np.array([2, 0, 1, 1, 0])
    np.save(tmp_path / "logger.npy", np.eye(3)[actions])
    loggers = offrl.Given(table=torch.tensor(actions)), offrl.Given(path=tmp_path / "logger.npy")
    for behavior in loggers:
        job = offrl.Job(instance=instance, behavior=behavior, penalty=offrl.NoPenalty(), seeds=2)
        log = offrl.sample(job).table()
        assert (log["action"] == actions[log["state"]]).all()
    rows, mdp = offrl.run(job), instance.build()
    logged, uniform = (
        offrl.policy_value(mdp, p) for p in (np.eye(3)[actions], np.ones((5, 3)) / 3)
    )
    np.testing.assert_allclose(rows["behavior_value"], logged.item())
    np.testing.assert_allclose(rows["uniform_value"], uniform.item())
    room = rows["optimal_value"] - uniform.item()
    np.testing.assert_allclose(uniform.item() + rows["score"] * room, rows["value"])

    jobs = [offrl.Job(instance=instance, behavior=offrl.Given(table=[a] * 5)) for a in (0, 1, 3)]
    assert jobs[0].description() != jobs[1].description()
    with pytest.raises(offrl.InputError, match="behavior=given has an action that is not from"):
        offrl.run(jobs[2])


@pytest.mark.parametrize("kind", [RandomTabular, LinearMDP, offrl.instances.Retention])
def test_a_discount_of_zero_counts_the_first_reward_alone(kind):
    instance = kind(discount=0)
    job = offrl.Job(instance=instance, penalty=offrl.NoPenalty(), seeds=1, lower_bound=False)
    row, mdp = offrl.run(job).iloc[0], instance.build()
    rewards = mdp.dynamics.mean_rewards(0)
    assert row["instance.discount"] == 0
    assert row["optimal_value"] == pytest.approx(float(mdp.initial @ rewards.amax(-1)))
    assert row["uniform_value"] == pytest.approx(float(mdp.initial @ rewards.mean(-1)))


def test_only_jobs_with_the_same_log_share_their_diagnostics(monkeypatch):
    logs = []
    monkeypatch.setattr(scorer, "diagnose", lambda *given: logs.append(given) or {"n": len(logs)})

    def number(**keys):
        return offrl.diagnose(offrl.Job(instance=RandomTabular(states=2, seed=77), **keys))["n"][0]

    assert number() == number(learner=offrl.Linear(), penalty=offrl.NoPenalty()) == 1
    assert number(first_seed=1) == 2
    assert number(first_seed=1, behavior=offrl.Uniform()) == 3
    # A function may answer otherwise the next time.
    own = offrl.Given(function=lambda _: 0)
    assert [number(behavior=own), number(behavior=own)] == [4, 5]
