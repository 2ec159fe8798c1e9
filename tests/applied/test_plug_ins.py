"""A user's own algorithm, Q-model, penalty and behavior, in every command."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as package
from torch_offrl.instances import Gridworld, RandomTabular

PLUGINS = Path(__file__).parents[2] / "examples/plugins"
FEW_STEPS = "learner.gradient_steps=150 learner.hidden=8 learner.learning_rate=0.02"


@pytest.mark.parametrize("has_vectors", [False, True], ids=["labels", "vectors"])
@pytest.mark.parametrize(
    "method",
    [
        "learner=reward_weighted",
        "learner=binned penalty=two_terms penalty.beta=0.1",
        f"learner=cloning {FEW_STEPS}",
        f"learner=munchausen {FEW_STEPS}",
    ],
    ids=lambda method: method.split()[0],
)
def test_fit_predict_evaluate_and_export_agree(offrl, method, has_vectors):
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=600)
    action = np.where(rng.random(600) < 0.7, side, 1 - side)
    state = 2 * side - 1 + rng.uniform(-0.1, 0.1, 600) if has_vectors else side
    pd.DataFrame({"state": state, "action": action, "reward": 1.0 * (action == side)}).to_csv(
        "log.csv", index=False
    )
    asked = [-1.01, 1.01] if has_vectors else [0, 1]
    pd.DataFrame({"state": asked}).to_csv("states.csv", index=False)

    assert offrl(f"fit log.csv --out p {method} --config-dir", PLUGINS)[0] == 0
    predicted = pd.read_csv(io.StringIO(offrl("predict p states.csv --config-dir", PLUGINS)[1]))
    assert predicted["action"].tolist() == [0, 1]
    shown = offrl("evaluate p log.csv --config-dir", PLUGINS)[1]
    assert float(shown.partition("estimated value: ")[2].split()[0]) == pytest.approx(1, abs=0.1)
    assert offrl("export p p.pt2 --config-dir", PLUGINS)[0] == 0
    states = torch.tensor(asked)[:, None] if has_vectors else torch.tensor(asked)
    program = torch.export.load("p.pt2").module()
    probability, q, _ = program(states, torch.tensor(0), torch.ones(2, 2, dtype=torch.bool))
    assert probability.tolist() == [[1, 0], [0, 1]]
    np.testing.assert_allclose(q.diag(), predicted["q"], rtol=1e-5)


def test_a_policy_names_the_class_that_it_needs_and_imports_nothing(offrl, walk_log, monkeypatch):
    walk_log().to_csv("log.csv", index=False)
    offrl("fit log.csv --out p learner=binned horizon=2 penalty.beta=1 --config-dir", PLUGINS)
    monkeypatch.delitem(sys.modules, "my_model")
    status, _, said = offrl("predict p log.csv")
    assert (status, "BinnedQ" in said, "--config-dir" in said) == (2, True, True)
    assert "my_model" not in sys.modules


@pytest.mark.usefixtures("no_figures")
@pytest.mark.lengthy
def test_a_sweep_mixes_plug_ins_with_built_in_parts_and_their_keys(offrl):
    line = (
        "run -m instance=river behavior=swimmer,uniform behavior.effort=0.9 seeds=1 out=o "
        "learner=tabular,binned,reward_weighted learner.bin_width=1 learner.steps=5 "
        "penalty=elliptical,two_terms penalty.c=0 penalty.beta=0.3 --config-dir"
    )
    assert offrl(line, PLUGINS)[0] == 0
    rows = pd.read_csv("o/results.csv")
    assert len(rows) == 2 * (2 * 2 + 1)
    # With a bin for each state and c = 0, the plug-ins are the table and the elliptical penalty.
    for _, same in rows[rows["learner"] != "reward_weighted"].groupby("behavior"):
        assert np.ptp(same["estimate"]) < 1e-9
    assert offrl(line.replace("learner.steps", "learner.stepz"), PLUGINS)[0] == 2


@pytest.mark.usefixtures("no_figures")
def test_a_loss_of_ones_own_joins_the_leaderboard_and_has_curves(offrl):
    line = f"run experiment=leaderboard learner=munchausen {FEW_STEPS} instance=garnet seeds=2"
    assert offrl(f"{line} traced_seeds=1 out=o --config-dir", PLUGINS)[0] == 0
    assert pd.read_csv("o/results.csv")["score"].notna().tolist() == [True] * 4
    assert "munchausen" in Path("o/leaderboard.csv").read_text()
    curves = pd.concat(map(pd.read_csv, Path("o").glob("*/training.csv")))
    assert curves["gradient_step"].nunique() >= 5
    assert curves["loss"].notna().all()


def test_a_loss_that_bootstraps_reaches_its_own_fixed_point(random_arrays, mdp_file):
    """Multi-step targets must not pull it toward that of plain Q-learning."""

    class WithBonus(package.NetworkAlgorithm):
        def targets(self, networks, target, batch):
            next_q = target.q(batch.next_state).masked_fill(~batch.next_available, -torch.inf)
            return batch.reward + 1 + batch.discount * next_q.amax(-1)

    arrays = random_arrays(3, discount=0.5) | {
        "terminal": np.zeros(5, bool),
        "reward_noise": "none",
    }
    learner = WithBonus(hidden=32, gradient_steps=320, weight_decay=0, sparsity=0)
    job = package.Job(
        instance=mdp_file(arrays), behavior=package.Uniform(), learner=learner, seeds=1
    )
    job = job.model_copy(update={"data": package.Data(size=500, keep_best=0.9999)})  # as episodes
    row, deviation = package.run(job).iloc[0], float(package.sample(job).reward_moments()[1])
    assert row["estimate"] == pytest.approx(row["optimal_value"] + deviation / (1 - 0.5), abs=0.1)


def test_a_loss_that_mixes_the_seeds_is_refused():
    class Averaged(package.NetworkAlgorithm):
        def loss(self, networks, target, batch, y):
            return super().loss(networks, target, batch, y).mean()

    with pytest.raises(package.InputError, match=r"loss of learner=averaged must be \[D, N\]"):
        package.run(package.Job(instance=RandomTabular(), learner=Averaged(), seeds=2))


def test_logits_are_not_taken_for_probabilities():
    class Logits(package.Rule):
        def forward(self, states, step):
            return package.Preference(-torch.ones(1, len(states), 2).cumsum(-1), is_greedy=False)

    class Careless(package.Algorithm):
        def learn(self, data):
            return Logits()

    with pytest.raises(package.InputError, match="must give probabilities"):
        package.run(package.Job(instance=RandomTabular(actions=2), learner=Careless(), seeds=1))


class Scaled(package.Elliptical):
    factor: float = 1.0

    def uncertainty(self, model, member_q):
        return self.factor * model.width()


@pytest.mark.parametrize("learner", [package.Tabular(), package.Linear()])
def test_fit_saves_a_custom_penalty_and_not_the_models_width(walk_log, learner):
    log = walk_log()
    if learner.is_table:
        log = log.assign(state=log["state_0"].round().astype(int)).filter(regex="^(?!.*state_)")
    own, plain = (
        package.fit(log, learner=learner, penalty=penalty, horizon=4).predict(log)
        for penalty in (Scaled(factor=50, beta=0.02), package.Elliptical(beta=1))
    )
    np.testing.assert_allclose(own["q"], plain["q"])
    np.testing.assert_allclose(own["uncertainty"], 50 * plain["uncertainty"])


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_auto_does_not_depend_on_the_scale_of_a_custom_penalty(factor):
    own, plain = (
        package.run(package.Job(instance=RandomTabular(states=8, horizon=3), penalty=penalty))
        for penalty in (Scaled(factor=factor), package.Elliptical())
    )
    np.testing.assert_allclose(own["beta_used"] * factor, plain["beta_used"])
    np.testing.assert_allclose(own["value"], plain["value"])


class MyLinear(package.Linear):
    pass


def test_a_subclass_of_linear_is_evaluated_as_linear_is(walk_log):
    own, plain = (
        package.evaluate(package.fit(walk_log(), learner=learner, horizon=2), walk_log())
        for learner in (MyLinear(), package.Linear())
    )
    assert own.estimate == plain.estimate


def test_a_learner_that_gives_a_table_fits_labels_and_refuses_vectors(walk_log):
    class Last(package.CustomLearner):
        def fit(self, problem, log, seed):
            return np.full(problem.states, problem.actions - 1)

    log = pd.DataFrame({"state": ["a", "a", "b"], "action": ["x", "y", "x"], "reward": [1, 0, 1]})
    assert package.fit(log, learner=Last()).predict(["a", "b"])["action"].tolist() == ["y", "y"]
    with pytest.raises(package.InputError, match="needs states that are labels"):
        package.fit(walk_log(), learner=Last(), horizon=2)


@pytest.mark.parametrize(("base", "total"), [(package.CustomBehavior, 0.5), (package.Uniform, 2)])
def test_a_behavior_must_be_a_distribution(base, total):
    class Careless(base):
        def policy(self, mdp):
            return total * mdp.problem.uniform_policy()[None]

    with pytest.raises(package.InputError, match="behavior=careless is not a distribution"):
        package.run(package.Job(instance=RandomTabular(), behavior=Careless()))


@pytest.mark.parametrize("kind", [package.Tabular, package.Linear])
def test_beta_used_repeats_a_result_on_costs_with_the_ridge_that_auto_used(kind):
    def run(beta, **keys):
        penalty, data = package.Elliptical(beta=beta), package.Data(size=5)
        job = package.Job(
            instance=Gridworld(), learner=kind(**keys), penalty=penalty, data=data, seeds=1
        )
        return package.run(job).iloc[0]

    chosen = run("auto")
    again, plain = (run(chosen["beta_used"], ridge_toward=to) for to in ("floor", None))
    assert again[["estimate", "value"]].tolist() == chosen[["estimate", "value"]].tolist()
    assert plain["estimate"] != chosen["estimate"]
