"""No logged row can be recovered from a saved or an exported policy."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial import KDTree

import torch_offrl as package
from torch_offrl.applied.support import MIN_ROWS, Clusters
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log

STORED = Path(__file__).parents[1] / "cases/formats"


@pytest.fixture
def staff():
    """Sixty people, each with one salary through twelve steps. One earns far more."""
    rng, (person, step) = np.random.default_rng(0), np.indices((60, 12)).reshape(2, -1)
    salary = np.append(rng.normal(50_000, 9000, 59), 140_000).round(2)[person]
    emails = [f"person{number}@example.org" for number in person]
    state = {"state_0": salary, "state_1": rng.normal(size=720), "state_2": rng.normal(size=720)}
    outcome = {"action": rng.integers(2, size=720), "reward": rng.normal(size=720)}
    return pd.DataFrame({"episode": emails, "step": step, **state, **outcome})


def numbers_in(path):
    """Each array of a saved policy, or each tensor of an exported one."""
    if path.suffix == ".pt2":
        program = torch.export.load(path)
        return [t.numpy(force=True) for t in (program.state_dict | program.constants).values()]
    with np.load(path) as arrays:
        return list(arrays.values())


def rows_found(path, *forms):
    """How many rows of the `forms` [N, k] of some states the file holds, up to rounding."""
    found = 0
    for array in numbers_in(path):
        for states in forms:
            if array.ndim > 1 and array.shape[-1] == states.shape[1] and array.size:
                stored = np.nan_to_num(
                    array.reshape(-1, states.shape[1]).astype(float), False, 0, 0, 0
                )
                found += (KDTree(states).query(stored)[0] < 1e-4).sum()
    return found


def test_no_state_and_no_id_is_in_the_file(staff, tmp_path):
    policy = package.fit(staff, learner=package.Linear(), horizon=1)
    policy.description.notes.append("note: episode person7@example.org has a gap")
    policy.save(tmp_path)
    policy.export(tmp_path / "policy.pt2")
    log = policy.read_log(staff)
    for path in (tmp_path / "policy.npz", tmp_path / "policy.pt2"):
        assert rows_found(path, log.states, log.features) == 0
        with zipfile.ZipFile(path) as archive:
            assert not any(b"@example.org" in archive.read(name) for name in archive.namelist())


def mean_state(policy, action, among):
    """Raw, of the rows that took `action` and have the feature `among`, from the covariance."""
    whitening = next(a for name, a in policy.arrays.items() if name.endswith("whitening"))
    whitening = whitening.reshape(-1, *whitening.shape[-2:])[action]
    center, spread = (policy.arrays[f"module/encode.{part}"] for part in ("center", "spread"))
    gram = np.linalg.inv(whitening.T @ whitening) - 1e-3 * np.eye(len(whitening))
    sums = gram[-1] if among is None else gram[among] + center[among] * gram[-1]
    return center + spread * sums[:-1] / sums[-1] if sums[-1] > 0.5 else None


@pytest.mark.parametrize("alone", ["action", "category"])
def test_a_covariance_gives_away_no_lone_row(staff, alone, monkeypatch):
    table = staff.groupby("episode").tail(1).drop(columns="step").assign(state_3="clerk")
    table.iloc[-1, table.columns.get_loc("action" if alone == "action" else "state_3")] = (
        2 if alone == "action" else "chief"
    )
    asked = table["action"].iloc[-1], None if alone == "action" else 4

    def fitted():
        return package.fit(table, learner=package.Linear(ridge=1e-3), verdict=False)

    assert mean_state(fitted(), *asked) is None
    monkeypatch.setattr("torch_offrl.applied.privacy.MOST_WITHHELD", 0)
    with pytest.warns(UserWarning, match="1 rows could be worked out"):
        assert mean_state(fitted(), *asked)[0] == pytest.approx(140_000)


@pytest.mark.parametrize("rows", [1, 2])
def test_the_scaling_of_a_tiny_log_is_not_its_rows(rows):
    salaries = [51_234.5, 73_456.5][:rows]
    encoder = read_log(
        {"state": salaries, "action": [0] * rows, "reward": [1] * rows}, Columns()
    ).encoder
    for guess in (encoder.center, encoder.center - encoder.spread, encoder.center + encoder.spread):
        assert np.abs(guess.item() - np.array(salaries)).min() > 100


def test_no_cell_is_a_logged_state(staff, tmp_path):
    staff.loc[0, "state_1"] = 40
    policy = package.fit(staff, learner=package.ModelBased(cells=200), horizon=1, verdict=False)
    policy.save(tmp_path)
    features = policy.read_log(staff).features
    assert rows_found(tmp_path / "policy.npz", (features - features.mean(0)) / features.std(0)) == 0


def test_clusters_give_away_no_value_that_rows_share(staff):
    log = read_log(staff, Columns())
    clusters, salaries = Clusters.of_log(log), np.unique(log.features[:, 0])
    assert clusters.counts.sum(1).min() >= MIN_ROWS
    assert np.abs(clusters.centers[:, :1] - salaries).min() > 1e-5
    # The one high salary has twelve rows, and yet no cluster of its own.
    assert clusters.centers[:, 0].max() < salaries.max() / 2


@pytest.mark.parametrize("name", ["policy_1_vectors", "policy_2_mixed", "policy_2/spibb.npz"])
def test_an_earlier_formats_states_are_not_saved_again(name, tmp_path):
    policy = package.load_policy(STORED / name)
    stored = STORED / name if name.endswith(".npz") else STORED / name / "policy.npz"
    states = policy.arrays["near/points"]
    policy.save(tmp_path)
    assert rows_found(stored, states) >= len(states)
    assert rows_found(tmp_path / "policy.npz", states) == 0
    with np.load(tmp_path / "policy.npz") as arrays:
        assert "notes" not in json.loads(arrays["description"].tobytes())
        assert arrays["clusters/counts"].sum() == len(states)


def test_an_earlier_policy_whose_cells_are_single_states_is_not_passed_on(tmp_path):
    policy = package.load_policy(STORED / "policy_2/model_based_small_cells.npz")
    for write in (policy.save, policy.export):
        with pytest.raises(package.InputError, match="fit it again"):
            write(tmp_path / "copy")
    assert not list(tmp_path.iterdir())


def ring(rng, count):
    angle = rng.uniform(0, 2 * np.pi, count)
    return np.c_[np.cos(angle), np.sin(angle)] + 0.03 * rng.normal(size=(count, 2))


def lattice(rng, count):
    first = rng.integers(6, size=count)
    return np.c_[first, rng.integers(first + 1)] + 0.5


@pytest.mark.parametrize(
    ("draw", "elsewhere"),
    [
        (ring, [[0, 0], [0.3, -0.4], [1.5, 0]]),
        (lattice, [[0.5, 1.5], [2.5, 5.5], [3, 1]]),
        (lambda rng, count: rng.normal(size=(count, 6)), 5 * np.eye(6) + 2),
    ],
    ids=["ring", "lattice", "normal"],
)
def test_support_covers_the_log_and_not_its_holes(draw, elsewhere):
    rng = np.random.default_rng(1)
    logged, fresh = draw(rng, 2000), draw(rng, 500)
    table = pd.DataFrame(logged).add_prefix("state_")
    log = read_log(table.assign(action=1 * (logged[:, 0] > 0.7), reward=0), Columns())
    clusters = Clusters.of_log(log)

    def samples(states):
        return clusters.samples(log.encoder.encode(np.array(states, dtype=float)))

    assert (samples(fresh)[np.arange(500), 1 * (fresh[:, 0] > 0.7)] > 0).mean() > 0.97
    assert not samples(elsewhere).any()
    if draw is ring:  # each action was taken on one side only
        assert (samples([[-1, 0], [1, 0]]) > 0).tolist() == [[True, False], [False, True]]


def test_fit_and_export_say_which_columns_values_the_file_holds(offrl, staff, no_figures):
    log = staff.rename(columns={"state_0": "salary"}).assign(team=["red", "blue"] * 360)
    log.to_csv("log.csv", index=False)
    keys = "columns.state=[salary,team] learner=linear horizon=1 penalty=none verdict=false"
    fitted = offrl(f"fit log.csv --out p {keys}")[1]
    for said in (fitted, offrl("export p p.pt2")[1]):
        assert "- every value of team\n" in said
        assert "- averages over several rows of salary\n" in said
        assert "covariance" in said


def test_a_table_says_how_many_rows_stand_alone():
    log = {"state": ["a", "a", "a", "b"], "action": ["x", "x", "y", "x"], "reward": [1, 0, 1, 2]}
    said = package.fit(log, verdict=False).held_values()
    assert said[0] == "every value of state"
    assert "2 were logged once" in said[-1]
