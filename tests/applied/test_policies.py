import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.applied.fit_options import FitOptions
from torch_offrl.applied.fitting import Fitting
from torch_offrl.instances import FrozenLake, RandomTabular
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log
from torch_offrl.sampling.draws import draw_episodes

NETWORK = offrl.Neural(hidden=(8, 8), gradient_steps=4, max_iterations=4)
RELEASED = NETWORK.model_copy(update={"revision": 2})
LEARNERS = [offrl.Linear(), offrl.Linear(fourier_features=9, bandwidth=2), NETWORK, RELEASED]
PENALTIES = [offrl.NoPenalty(), offrl.Elliptical(beta=0.5), offrl.Ensemble(members=3)]


def instance_log(mdp, behavior, episodes, seed, length=None):
    rngs, length = [np.random.default_rng(seed)], length or mdp.problem.horizon
    parts = []
    for episode, rows in draw_episodes(mdp, behavior.policy(mdp), length, episodes, rngs):
        state, action = np.divmod(rows.pair, mdp.problem.actions)
        columns = {"episode": episode, "state": state, "action": action, "reward": rows.reward_sum}
        shared = {name: getattr(rows, name) for name in ("step", "next_state", "terminated")}
        parts.append(pd.DataFrame(columns | shared))
    return pd.concat(parts)


def true_value(mdp, policy):
    states = policy.state_numbers(np.arange(mdp.problem.states).astype(str).astype(object))
    tables = [policy.decide(states, np.full(len(states), step)).probability for step in mdp.steps]
    return float(offrl.policy_value(mdp, np.stack(tables)))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_saved_policy_repeats_what_its_learner_computed(walk_log, tmp_path, learner, penalty):
    log = read_log(walk_log(), Columns())
    settings = FitOptions(learner=learner, penalty=penalty, horizon=3)
    fitting = Fitting(log, Columns(), settings, "cpu")
    policy = fitting.run().policy
    estimates = list(fitting.learner.begin_fit(fitting.data, fitting.penalty))
    policy.save(tmp_path)
    loaded = offrl.load_policy(tmp_path)
    for estimate in estimates:
        decisions = loaded.decide(log.states, np.full(len(log.states), estimate.step))
        np.testing.assert_allclose(decisions.q, estimate.q[0, 0], atol=2e-3)
    pd.testing.assert_frame_equal(
        *(p.predict(log.states) for p in (policy, loaded)), check_exact=True
    )


@pytest.mark.parametrize("learner", [offrl.Linear(), offrl.Neural(hidden=16, max_iterations=20)])
def test_far_states_are_uncertain_and_unsupported(walk_log, learner):
    policy = offrl.fit(walk_log(100), learner=learner, horizon=1, verdict=False)
    table = policy.predict([[0, 500], [40, 500]])
    assert table["action"][0] == 1
    assert table["q"][0] == pytest.approx(0.5, abs=1.2)
    assert table["supported"].tolist() == [True, False]
    assert table["uncertainty"][1] > 10 * table["uncertainty"][0]


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_an_untried_action_is_never_preferred_among_costs(scale):
    rows = [("a", "x", -scale, "a")] * 3 + [("b", "y", -0.9 * scale, "b")] * 4
    log = pd.DataFrame(rows, columns=["state", "action", "reward", "next_state"])
    table = offrl.fit(log, discount=0.99).predict(["a", "b", "c"])
    assert table["action"].tolist() == ["x", "y", "y"]
    assert table["probability"].tolist() == [1, 1, 0.5]
    assert table.loc[2, ["supported", "uncertainty"]].tolist() == [False, np.inf]
    assert np.isnan(table["q"][2])


def test_steps_and_available_actions_in_predictions(cases):
    policy = offrl.fit(cases / "logs/clean.csv", horizon=2, penalty=offrl.NoPenalty())
    asked = pd.DataFrame(
        {"state": "home", "step": [0, 1, 1], "available": ["walk|rest"] * 2 + ["walk"]}
    )
    table = policy.predict(asked)
    assert table["action"].tolist() == ["walk", "rest", "walk"]
    assert table["q"].tolist() == pytest.approx([2, 0.3, 0])
    with pytest.raises(offrl.InputError, match="row 0: the step must be from 0 to 1"):
        policy.predict(["home"], step=2)


def test_fit_is_the_benchmarks_learner(tmp_path):
    instance, settings = RandomTabular(states=6, actions=3), {"learner": offrl.Tabular(ridge=0.1)}
    instance_log(instance.build(), offrl.Uniform(), 40, 0).to_csv(tmp_path / "log.csv")
    job = offrl.Job(instance=instance, data=offrl.Data(path=tmp_path / "log.csv"), **settings)
    policy = offrl.fit(tmp_path / "log.csv", horizon=10, **settings)
    assert true_value(instance.build(), policy) == pytest.approx(offrl.run(job)["value"][0])


@pytest.mark.parametrize("timing", [{"horizon": 4}, {"discount": 0.5}])
@pytest.mark.lengthy
def test_the_interval_covers_the_true_value_without_being_wide(timing):
    mdp = RandomTabular(states=4, actions=2, **timing).build()
    policy = offrl.fit(instance_log(mdp, offrl.Uniform(), 50, 999, 4), **timing)
    logs = (instance_log(mdp, offrl.Uniform(), 60, seed, 4) for seed in range(60))
    found = [offrl.evaluate(policy, log) for log in logs]
    value = true_value(mdp, policy)
    # 51 of 60 is the 0.1% quantile of a binomial with chance 0.95.
    assert sum(result.low <= value <= result.high for result in found) >= 51
    scatter = np.std([result.estimate for result in found])
    assert np.mean([result.high - result.low for result in found]) < 1.5 * 4 * scatter
    assert not any("leaves" in warning for result in found for warning in result.warnings)


def test_leaving_the_data_and_shift_are_warned_of():
    mdp = RandomTabular(states=5, actions=20, horizon=3).build()
    policy = offrl.fit(instance_log(mdp, offrl.Uniform(), 3000, 0), horizon=3)
    narrow = offrl.evaluate(policy, instance_log(mdp, offrl.Habit(optimal=0, epsilon=0), 50, 1))
    assert any("leaves the data" in warning for warning in narrow.warnings)
    assert narrow.low <= true_value(mdp, policy) <= narrow.high
    thin = offrl.evaluate(policy, instance_log(mdp, offrl.Uniform(), 1000, 2))
    assert any("amplify" in warning for warning in thin.warnings)


@pytest.mark.parametrize("learner", [offrl.Linear(), offrl.Neural(hidden=16, max_iterations=30)])
def test_evaluating_on_vectors(walk_log, learner):
    policy = offrl.fit(walk_log(100), learner=learner, horizon=2, penalty=offrl.NoPenalty())
    log = walk_log(100, seed=1).assign(terminated=False)
    found = offrl.evaluate(policy, log)
    # Two steps to the right from x earn (x + 0.5) + (x + 1).
    assert found.estimate == pytest.approx(2 * log["state_0"][::4].mean() + 1.5, abs=0.15)
    one_way = offrl.evaluate(
        policy, log[log["action"] == 0].assign(step=0, episode=lambda t: t.index)
    )
    assert all(word in " ".join(one_way.warnings) for word in ("leaves the data", "amplify"))


def test_a_diverging_evaluation_gives_no_estimate():
    # Each state leads to twice itself, so the fitted values extrapolate from their own errors.
    state = np.random.default_rng(0).uniform(1, 2, 60)
    log = {"state": state, "action": 0 * state, "reward": state, "next_state": 2 * state}
    found = offrl.evaluate("uniform", log, horizon=40)
    assert np.isnan(found.estimate)
    assert found.verdict.gain is None
    assert "diverged" in " ".join(found.warnings)


@pytest.mark.lengthy
def test_rollouts_agree_with_the_exact_value():
    mdp = FrozenLake(kwargs={"map_name": "4x4"}).build()
    policy = offrl.fit(instance_log(mdp, offrl.EpsilonOptimal(), 300, 0), horizon=100)
    found = offrl.rollout(policy, "FrozenLake-v1", episodes=600)
    assert abs(found.estimate - true_value(mdp, policy)) < found.high - found.low < 0.1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_policy_from_a_gpu_predicts_on_the_cpu(walk_log):
    policy = offrl.fit(walk_log(100), horizon=1, device="cuda")
    assert policy.predict([[0, 500]])["action"][0] == 1


def test_episodes_that_all_end_at_one_step_are_not_pooled():
    rng, step = np.random.default_rng(0), np.arange(1000) % 5
    log = {name: rng.integers(3, size=1000) for name in ("state", "action")}
    log |= {"episode": np.arange(1000) // 5, "reward": -np.ones(1000), "terminated": step == 4}
    policy = offrl.fit(log, horizon=5, penalty=offrl.NoPenalty())
    assert (policy.value_lower_bound, policy.estimate) == pytest.approx((-5, -5))
    assert offrl.evaluate(policy, log).estimate == pytest.approx(-5)

    def is_noticed(log):
        return "reach step 4 terminate" in " ".join(offrl.fit(log, discount=0.5).description.notes)

    assert is_noticed(log)
    assert not is_noticed(log | {"state": step})  # the state itself says when the end comes
