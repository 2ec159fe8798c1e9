import math

import numpy as np
import pytest

import torch_offrl as offrl
from torch_offrl import instances


def diagnose(instance, **settings):
    return offrl.diagnose(offrl.Job(instance=instance, **settings)).iloc[0]


@pytest.mark.parametrize(("target", "later"), [("first_action", 5), ("last_action", 4)])
def test_the_amplifier(target, later):
    found = diagnose(instances.Amplifier(dim=8, horizon=3), task="evaluation", target=target)
    assert list(map(float, found["shifts"].split())) == pytest.approx([8, later, later])
    assert found["shift_product"] == pytest.approx(8 * later**2)
    assert found["feature_coverage"] == pytest.approx(1 / 8)
    assert found["concentrability"] == math.inf
    assert found["identified"]
    assert found["realizability_residual"] < 1e-12 < 0.01 < found["completeness_residual"]


def test_a_linear_mdp_is_complete_and_a_gridworld_is_not_realizable():
    assert diagnose(instances.LinearMDP())["completeness_residual"] < 1e-10
    assert diagnose(instances.Gridworld())["realizability_residual"] > 1


@pytest.mark.parametrize("dim", [1, 3])
def test_the_unidentifiable_instance(dim):
    instance = instances.Unidentifiable(dim=dim, discount=0.7)
    found = diagnose(instance, task="evaluation")
    assert found["feature_coverage"] == pytest.approx(0.49 / dim)
    assert not found["identified"]
    assert diagnose(instance, task="evaluation", behavior=offrl.Uniform())["identified"]


def test_concentrability_and_information_on_minimax():
    found = diagnose(instances.Minimax(gap=0.2, horizon=5), data=offrl.Data(size=3e8))
    assert found["concentrability"] == pytest.approx(3)
    # The log reaches the paying state with chance (0.6 + 2 * 0.4) / 3, and pi* with chance 0.6.
    later = 0.6 / math.sqrt(3e8 * 1.4 / 3) + 0.4 / math.sqrt(3e8 * 1.6 / 3)
    assert found["information"] == pytest.approx(1e-4 + 4 * later, rel=1e-4)


def test_tied_optimal_actions_count_as_the_best_covered(mdp_file, tmp_path):
    arrays = {"transitions": np.ones((1, 2, 1)), "rewards": [[1, 1]], "initial": [1], "horizon": 1}
    log = tmp_path / "log.csv"
    log.write_text("episode,step,state,action,reward,next_state,terminated\n0,0,0,1,1,0,0\n")
    assert diagnose(mdp_file(arrays), data=offrl.Data(path=log))["concentrability"] == 1


@pytest.mark.parametrize("timing", [{"horizon": 3}, {"discount": 0.8}])
@pytest.mark.parametrize("epsilon", [0, 0.5])
def test_the_shortcut_for_tables_equals_one_hot_features(random_arrays, mdp_file, timing, epsilon):
    arrays = random_arrays(2, **timing)
    del arrays["features"]
    settings = {"behavior": offrl.EpsilonOptimal(epsilon=epsilon), "task": "evaluation"}
    table = diagnose(mdp_file(arrays), **settings)
    linear = diagnose(mdp_file(arrays | {"features": np.eye(15).reshape(5, 3, 15)}), **settings)
    assert table["identified"] == linear["identified"] == (epsilon > 0)
    for name in ("shift_product", "information", "realizability_residual"):
        assert table[name] == pytest.approx(linear[name], abs=1e-9)
