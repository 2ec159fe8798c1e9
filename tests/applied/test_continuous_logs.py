"""Users' logs whose actions are amounts: reading them, and the policies that come of them."""

import io
import json

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TINY = {"learner": offrl.Neural(hidden=8, gradient_steps=8), "verdict": False}


def doses(rows=400, seed=0, levels=None):
    """One decision a row. The best dose is 5 + 2 x, and the logger gives about 5 + x."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    dose = 5 + x + rng.uniform(-1, 1, rows) if levels is None else rng.choice(levels, rows)
    return pd.DataFrame({"state": x, "action": dose, "reward": -((dose - 5 - 2 * x) ** 2)})


def steering(episodes=40, steps=20):
    """A point in the plane, pushed toward the middle."""
    rng, parts = np.random.default_rng(0), []
    state = rng.normal(size=(episodes, 2))
    for step in range(steps):
        action = -0.3 * state + 0.3 * rng.normal(size=state.shape)
        reward = -(state**2 + action**2).sum(1)
        parts.append(np.c_[np.arange(episodes), np.full(episodes, step), state, action, reward])
        state = state + action + 0.1 * rng.normal(size=state.shape)
    names = ["episode", "step", "state_0", "state_1", "action_0", "action_1", "reward"]
    table = pd.DataFrame(np.vstack(parts), columns=names).sort_values(["episode", "step"])
    return table.assign(truncated=table["step"] == steps - 1).reset_index(drop=True)


@pytest.mark.parametrize("levels", [np.arange(12) / 4 + 4, np.arange(12) * 5])
def test_a_dose_with_twelve_values_is_discrete_unless_a_key_says_otherwise(levels):
    log = read_log(doses(levels=levels), Columns())
    assert (log.is_continuous, len(log.actions)) == (False, 12)
    assert "12 values, which were read as discrete" in offrl.inspect_log(doses(levels=levels))
    forced = read_log(doses(levels=levels), Columns(numeric="action"))
    np.testing.assert_array_equal(forced.action_range[:, 0], levels[[0, -1]])
    assert len(read_log(doses(50), Columns(categorical="action")).actions) == 50


def test_a_level_is_one_action_however_it_is_typed(tmp_path):
    (path := tmp_path / "log.csv").write_text("state,action,reward\na,0.5,1\na,0.50,1\na,1.0,0\n")
    assert list(read_log(path, Columns()).actions) == ["0.5", "1"]


def test_every_format_gives_the_same_actions(tmp_path):
    table = steering(5)
    actions = table[["action_0", "action_1"]].to_numpy()
    arrays = {"observations": table[["state_0", "state_1"]].to_numpy(), "actions": actions}
    arrays |= {"rewards": table["reward"].to_numpy(), "timeouts": table["truncated"].to_numpy()}
    table.to_csv(tmp_path / "log.csv", index=False)
    pd.DataFrame({k: list(v) for k, v in arrays.items()}).to_parquet(tmp_path / "log.parquet")
    np.savez(tmp_path / "log.npz", **arrays)
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file.update(arrays)
    for path in tmp_path.iterdir():
        log = read_log(path, Columns())
        np.testing.assert_array_equal(log.actions[log.action], actions)


@pytest.mark.parametrize(("column", "lag"), [("reward", 1), ("action", -1)])
def test_the_audit_passes_a_clean_log_and_names_the_lag_of_another(column, lag):
    table = steering()
    assert read_log(table, Columns()).is_continuous
    names = [name for name in table if name.startswith(column)]
    table[names] = table.groupby("episode")[names].shift(lag, fill_value=0)
    with pytest.raises(offrl.InputError, match=f"columns.{column}_lag={lag} "):
        read_log(table, Columns())


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (doses(), {"action_range": (4, 6)}, r"row \d+: action \S+ is outside action_range"),
        (doses(), {"action_range": ([0, 0], [9, 9])}, "1 action columns, and action_range has 2"),
        (doses(), {"action_range": (9, 0)}, r"should be \[low,high\]"),
        (doses(levels=[0, 1]), {"action_range": (0, 1)}, "were read as discrete"),
        (doses().assign(action=lambda t: t["action"].mask(t.index == 7)), {}, "row 7: action is"),
        (doses().assign(arm="a"), {"columns": {"action": ["action", "arm"]}}, "arm discrete"),
        (steering(5).assign(action_1=0.5), {}, "action_1 never changes"),
        (pd.concat([doses(), doses().sum().to_frame(400).T]), {}, "row 400: .* are the totals"),
        (doses(), {"learner": "cql"}, "takes discrete actions"),
    ],
)
def test_what_does_not_fit_gets_one_line(table, keys, message):
    with pytest.raises(ValueError, match=message):
        offrl.fit(table, **TINY | keys)


@pytest.mark.parametrize(
    "learner", [TINY["learner"], pytest.param("linear", marks=pytest.mark.slow)]
)
@pytest.mark.lengthy
def test_a_policy_predicts_the_same_when_loaded_and_exported_and_holds_no_row(learner, tmp_path):
    table = steering(10).rename(columns={"action_0": "gas", "action_1": "wheel"})
    keys = TINY | {"learner": learner, "columns": {"action": ["gas", "wheel"]}}
    policy = offrl.fit(table, discount=0.5, **keys)
    policy.save(tmp_path / "p")
    loaded, states = offrl.load_policy(tmp_path / "p"), np.array([[0.1, 0.2], [90, -90], [0, 1]])
    found = loaded.predict(states)
    pd.testing.assert_frame_equal(found, policy.predict(states))
    assert found["supported"].tolist()[:2] == [True, False]
    assert found["gas"].between(table["gas"].min(), table["gas"].max()).all()

    loaded.export(tmp_path / "p.pt2")
    labels = {"labels.json": ""}
    program = torch.export.load(tmp_path / "p.pt2", extra_files=labels).module()
    action, q, _ = program(torch.tensor(states).float(), torch.tensor(0))
    np.testing.assert_allclose(np.c_[action, q], found[["gas", "wheel", "q"]], atol=1e-5)
    assert json.loads(labels["labels.json"])["action_columns"] == ["gas", "wheel"]

    held = np.concatenate([array.ravel().astype("f4") for array in loaded.arrays.values()])
    assert np.isin(table[["gas", "wheel"]].astype("f4"), held).sum() == 4  # the two ranges
    with pytest.raises(offrl.InputError, match="1 action columns, and the policy's actions have 2"):
        loaded.read_log(table, {"action": "gas"})


@pytest.mark.parametrize("source", ["log.hdf5", "lqr/small-v0"])
def test_box_actions_of_d4rl_and_minari_give_the_policy_of_their_table(
    source, tmp_path, monkeypatch
):
    pytest.importorskip("minari")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    job = offrl.Job(instance=offrl.instances.LQR(dim=2, time_limit=10), data=offrl.Data(size=20))
    table = offrl.write_log(job, "log.hdf5", minari_id="lqr/small-v0")
    keys = {"learner": "linear", "discount": 0.3, "verdict": False}
    found, usual = (offrl.fit(log, **keys).predict(np.eye(2)) for log in (source, table))
    names = ["action_0", "action_1"]
    pd.testing.assert_frame_equal(found[names], usual[names], atol=1e-3)


def test_action_range_lets_a_policy_leave_the_logged_one_and_says_that_it_has():
    keys = {"learner": "linear", "penalty": "none", "verdict": False}
    table, far = doses(), np.array([[1.5]])  # whose best dose is 8
    assert offrl.fit(table, **keys).predict(far)["action"][0] == table["action"].max()
    (found,) = offrl.fit(table, action_range=(0, 10), **keys).predict(far).itertuples()
    assert (found.action, found.supported) == (pytest.approx(8, abs=0.05), False)


def test_a_quadratic_model_is_not_learned_from_a_few_rows_that_share_a_category():
    """Its covariance has their third moments, from which they could be worked out."""
    table = doses().assign(ward=np.where(np.arange(400) < 5, "rare", "usual"))
    keys = {"learner": "linear", "columns": {"state": ["state", "ward"]}, "verdict": False}
    notes = offrl.fit(table, **keys).description.notes
    assert any("5 rows could be worked out" in note for note in notes)


def test_labelled_states_support_only_the_doses_near_their_own(offrl):
    table = doses().assign(state=lambda t: np.where(t["state"] > 0, "high", "low"))
    table.rename(columns={"action": "dose"}).to_csv("log.csv", index=False)
    pd.DataFrame({"state": ["high", "new"]}).to_csv("states.csv", index=False)
    keys = "learner=cloning learner.hidden=8 learner.gradient_steps=60 verdict=false"
    assert offrl(f"fit log.csv --out p columns.action=dose {keys}")[0] == 0
    found = pd.read_csv(io.StringIO(offrl("predict p states.csv")[1]))
    assert found["supported"].tolist() == [True, False]
    assert found["action"][1] == found["dose"][1] == pytest.approx(table["action"].mean())
