import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log

STATE = ["plan", "visits", "spend", "member", "joined"]
EXACT = {"learner": offrl.Linear(ridge=1e-6), "penalty": offrl.NoPenalty(), "verdict": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def customers(rows=400, gaps=0.1, seed=0):
    """An offer earns 2 on the gold plan, plus a tenth for each visit, less 1. Waiting earns 0."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "plan": rng.choice(["free", "gold", "team"], rows),
            "visits": pd.array(rng.integers(20, size=rows)),
            "spend": rng.gamma(2, 10, rows).round(2),
            "member": rng.choice(["yes", "no"], rows),
            "joined": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(300, size=rows), "D"),
            "action": rng.choice(["offer", "wait"], rows),
        }
    )
    gain = 2 * (table["plan"] == "gold") + table["visits"] / 10 - 1
    table["reward"] = (gain * (table["action"] == "offer")).astype(float)
    table[STATE] = table[STATE].mask(rng.random((rows, len(STATE))) < gaps)
    return table


@pytest.fixture(scope="module")
def policy():
    return offrl.fit(customers(), columns={"state": STATE}, **EXACT)


def kinds(table, **keys):
    log = read_log(table, Columns(**keys))
    return log.has_vectors, [column.kind for column in log.schema.state]


def test_kinds_are_inferred_alike_from_text_and_can_be_overruled(tmp_path):
    table = customers()
    table.to_csv(tmp_path / "log.csv", na_rep="NA", date_format="%d.%m.%Y")
    for source in (table, tmp_path / "log.csv"):
        inferred = ["category", "number", "number", "flag", "date"]
        assert kinds(source, state=STATE) == (True, inferred)
        assert kinds(source, state=STATE, categorical=["Visits"])[1][1] == "category"
    whole = customers(gaps=0)
    assert kinds(whole, state="visits") == (False, ["category"])
    assert kinds(whole, state="visits", numeric="visits") == (True, ["number"])
    assert kinds(whole, state=["plan", "member"]) == (False, ["category"] * 2)
    assert kinds(whole, state=["plan", "joined"]) == (True, ["category", "date"])
    for keys, message in (
        ({"numeric": "plan"}, "plan '.*' is not a"),
        ({"numeric": "age"}, "'age'"),
    ):
        with pytest.raises(offrl.InputError, match=message):
            kinds(table, state=STATE, **keys)


def test_gaps_and_new_categories_are_handled_and_flagged(policy):
    row = {"plan": "gold", "visits": 15, "spend": 20.0, "member": "no", "joined": "2024-05-01"}
    changes = [{}, {"visits": None}, {"plan": "platinum"}, {"joined": "2031-01-01"}]
    table = policy.predict(pd.DataFrame([row | change for change in changes]).iloc[:, ::-1])
    # In the second and third rows, the average of 9.5 visits and a third of gold plans stand in.
    assert table["q"].tolist() == pytest.approx([2.5, 1.95, 1.17, 2.5], abs=0.3)
    assert table["supported"].tolist() == [True, True, False, True]
    assert table["note"].tolist() == [
        *("", "visits is missing", "plan is a new category", "joined is outside the log's dates")
    ]
    with pytest.raises(offrl.InputError, match="no state columns spend"):
        policy.predict(pd.DataFrame([row]).drop(columns="spend"))


def as_documented(rows):
    """The variables of the lines that the docs give for an exported program."""
    page, given = (Path(__file__).parents[2] / "docs/formats.md").read_text(), {"rows": rows}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], given)
    return given


def test_the_exported_program_agrees_on_raw_rows(policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy.save("policy")
    offrl.load_policy("policy").export("policy.pt2")
    rows = customers(50, seed=1).replace({"plan": {"team": "platinum"}})
    given = as_documented(rows)
    assert given["q"].amax(1).tolist() == pytest.approx(policy.predict(rows)["q"].tolist())
    assert given["actions"] == policy.predict(rows)["action"].tolist()
    assert "torch_offrl" not in json.dumps(given["labels"])


def visits(seed=0):
    """A plan is fixed, a level drifts, and noise is drawn afresh. A fifth of the cells are gaps."""
    rng = np.random.default_rng(seed)
    whole = pd.DataFrame(
        {
            "plan": rng.choice(["free", "gold"], 60).repeat(5),
            "level": (10 * rng.integers(9, size=(60, 1)) + np.arange(5)).ravel() + 0.5,
            "noise": rng.normal(size=300),
        }
    )
    steps = {"episode": np.arange(60).repeat(5), "step": np.arange(300) % 5}
    return whole, whole.mask(rng.random(whole.shape) < 0.2).assign(**steps, action=0, reward=0)


def test_a_gap_is_filled_from_its_episode_and_never_from_a_changing_future():
    whole, table = visits()
    log = read_log(table.sample(frac=1, random_state=0), Columns(state=list(whole)))
    order = np.lexsort((log.step, log.episode))
    plan, level, noise = log.states[log.state[order]].T
    assert np.array(log.schema.state[0].categories)[plan.astype(int)].tolist() == list(
        whole["plan"]
    )
    np.testing.assert_array_equal(level, table.groupby("episode")["level"].ffill())
    np.testing.assert_array_equal(np.isnan(noise), table["noise"].isna())
    goes_on = log.step[order][:-1] < 4
    assert (log.next_state[order][:-1] == log.state[order][1:])[goes_on].all()
    assert any("gaps in plan, level were filled" in note for note in log.notes)
    assert not any(column.marks_gaps for column in log.schema.state)


def test_gaps_are_marked_if_they_or_their_number_matter():
    whole, table = visits()
    noise = np.random.default_rng(1).normal(size=300)
    table["reward"] = 4 * table["level"].isna() + 2 * whole["noise"] ** 2 + noise
    columns = read_log(table, Columns(state=list(whole))).schema.state
    assert [(c.carried, c.marks_gaps) for c in columns] == [
        *(("both ways", False), (None, True), (None, True))
    ]


def test_gaps_can_be_kept_and_a_policy_remembers_how_they_were_filled():
    whole, table = visits()
    kept = read_log(table, Columns(state=list(whole), carry_forward=False))
    np.testing.assert_array_equal(np.isnan(kept.states[kept.state]), table[list(whole)].isna())
    fitted = offrl.fit(table, columns={"state": list(whole)}, **EXACT)
    few = visits(seed=1)[1][:15]  # too few to tell which columns persist
    assert few["plan"].isna().any()
    assert not np.isnan(fitted.read_log(few).states[:, 0]).any()


@pytest.fixture(scope="module")
def carrying():
    whole, table = visits()
    table["reward"] = whole["level"] + 30 * (whole["plan"] == "gold")
    return offrl.fit(table, columns={"state": list(whole)}, discount=0, **EXACT)


@pytest.mark.parametrize("layout", ["episodes", "shuffled", "units", "next states"])
def test_predict_fills_gaps_as_the_log_is_filled(carrying, layout):
    whole, table = visits(seed=1)
    if layout == "next states":  # they know what the row below lacks
        later = whole.groupby(table["episode"]).shift(-1).add_prefix("next_")
        table = table.join(later).assign(terminated=table["step"] == 4)
    elif layout != "episodes":
        table = table.sample(frac=1, random_state=0)
        table = table.rename(columns={"episode": "customer_id"} if layout == "units" else {})
    log, found = carrying.read_log(table), carrying.predict(table).iloc[:, 2:]
    learned_from = carrying.decide(log.states[log.state], 0 * log.step).q[:, 0]
    assert found["q"][log.source_rows].tolist() == pytest.approx(learned_from)
    assert found["note"].str.contains("level is carried over").sum() > 30


def test_rows_of_unknown_episodes_borrow_nothing_and_old_policies_never_do(carrying):
    table = visits(seed=1)[1]
    alone = pd.concat([carrying.predict(table[row : row + 1]) for row in range(20)])
    found = carrying.predict(table.drop(columns="episode"))
    assert found["q"][:20].tolist() == pytest.approx(alone["q"].tolist())
    assert not found["supported"][table["level"].isna()].any()
    stored = carrying.description.model_dump()
    del stored["layout"]["carries_in_predict"]
    old = offrl.Policy(type(carrying.description)(**stored), carrying.arrays).predict(table)
    assert old["q"].tolist() == found["q"].tolist()
    assert old["supported"][table["level"].isna()].any()


def test_the_lines_for_an_exported_program_carry_gaps_too(carrying, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    carrying.export("policy.pt2")
    given = as_documented(rows := visits(seed=1)[1])
    assert given["q"].amax(1).tolist() == pytest.approx(carrying.predict(rows)["q"].tolist())


def test_another_log_is_read_with_the_policys_kinds(policy):
    other = customers(gaps=0, seed=2).query("plan != 'free'")
    log = policy.read_log(other)
    assert log.schema.state == policy.schema.state
    categories = np.array(policy.schema.state[0].categories)
    assert categories[log.states[log.state, 0].astype(int)].tolist() == other["plan"].tolist()


@pytest.mark.parametrize("offset", [2**24, 1.7e9, 2**48, 1e6 + 0.001])
def test_large_numbers_stay_apart(offset, tmp_path):
    states = offset + np.tile([0, 0, 1, 1], 5) * (1 if offset % 1 == 0 else 0.001)
    table = pd.DataFrame({"state_0": states, "state_1": 0.5, "action": [0, 1] * 10})
    table.assign(reward=[1, 0, 0, 1] * 5).to_csv(tmp_path / "log.csv")
    fitted = offrl.fit(tmp_path / "log.csv", **EXACT)
    assert fitted.predict(table.iloc[1:3])["action"].tolist() == [0, 1]
    raw = torch.tensor(table.iloc[1:3, :2].to_numpy())
    assert 1.4 < fitted.module.encode(raw)[:, 0].diff() < 2.9  # two deviations, to a power of 2


@pytest.mark.slow
def test_large_numbers_stay_apart_in_a_network_and_its_export(tmp_path):
    table = pd.DataFrame({"state": 2**24 + np.tile([0, 0, 1, 1], 20), "action": [0, 1] * 40})
    table["reward"] = [1, 0, 0, 1] * 20
    keys = {"learner": offrl.Neural(), "penalty": offrl.NoPenalty(), "verdict": False}
    fitted = offrl.fit(table, columns={"numeric": "state"}, **keys)
    found = fitted.predict([2**24, 2**24 + 1])
    assert found["action"].tolist() == [0, 1]
    fitted.export(tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2").module()
    for dtype in (torch.float64, torch.int64):
        states = torch.tensor([[2**24], [2**24 + 1]], dtype=dtype)
        q = program(states, torch.tensor(0), torch.ones(2, 2, dtype=torch.bool))[1]
        assert q.diagonal().tolist() == pytest.approx(found["q"].tolist(), abs=1e-5)


@pytest.mark.parametrize(
    "codes", [["1", "2", "1 or 2"], ["1.5", "2.5", "1.5 or 2.5"], [*map(str, range(150)), "1 or 2"]]
)
def test_codes_with_some_text_among_them_are_a_category(codes):
    table = pd.DataFrame({"state_0": codes * 10, "state_1": 0.5, "action": 0, "reward": 1})
    assert set(read_log(table, Columns()).schema.state[0].categories) == set(codes)


def test_a_damaged_measurement_is_refused_and_is_no_category():
    table = pd.DataFrame({"state": [*np.arange(30) / 7, "#REF!"], "action": 0, "reward": 1})
    with pytest.raises(offrl.InputError, match=r"row 30: state '#REF!'.*columns.categorical"):
        read_log(table, Columns())


@pytest.mark.parametrize(
    ("count", "reward", "expected"),
    [
        ("1.500", "0,5", 1500),
        ("1.000", "0,5", 1000),
        ("1\xa0500", "0.5", 1500),
        ("1.500", "0.5", 1.5),
    ],
)
def test_other_columns_show_what_a_point_means(count, reward, expected, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(f"state_0;state_1;action;reward\n{count};0;a;{reward}\n1;0;a;1", "utf-8")
    log = read_log(path, Columns())
    assert log.states[log.state, 0].tolist() == [expected, 1]


def test_amounts_and_percentages_are_numbers():
    table = pd.DataFrame({"state_0": ["$1,200.50", "-$3"], "state_1": ["12%", "0.5"]})
    log = read_log(table.assign(state_2=0.5, action=0, reward=["2,5 €", "3 €"]), Columns())
    np.testing.assert_allclose(log.states[log.state, :2], [[1200.5, 0.12], [-3, 0.5]], rtol=1e-6)
    assert log.reward.tolist() == [2.5, 3]
    with pytest.raises(offrl.InputError, match=r"reward '\$2' is not a finite number"):
        read_log(table.assign(action=0, reward=["$2", "3 €"]), Columns())


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e6, 1), (1e9, 1e6), (48.85, 1e-3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_text_and_binary_copies_hold_the_same_numbers(offset, scale, dtype, tmp_path):
    values = (offset + scale * np.random.default_rng(0).normal(size=(50, 3))).astype(dtype)
    table = pd.DataFrame(values, columns=["state_0", "state_1", "reward"]).assign(action=0)
    table.to_csv(tmp_path / "log.csv")
    text, binary = (read_log(source, Columns()) for source in (tmp_path / "log.csv", table))
    np.testing.assert_array_equal(text.states, binary.states)
    np.testing.assert_array_equal(text.reward, binary.reward)
    np.testing.assert_allclose(text.reward, values[:, 2], rtol=0, atol=1e-4 * scale)


@pytest.mark.parametrize(
    "pair", [("1.1", "1.10"), ("250.0", "250.00"), ("7", "007"), (2**63 + 1, 2**63 + 2)]
)
@pytest.mark.parametrize("second", ["", ",0.5"])
def test_codes_that_are_equal_as_numbers(pair, second, tmp_path):
    rows = [f"{code}{second},{a},{int(a == i)}" for i, code in enumerate(pair) for a in (0, 1)]
    path = tmp_path / "log.csv"
    path.write_text("\n".join([f"state_0{',state_1' * bool(second)},action,reward", *rows]))
    inferred = read_log(path, Columns())
    assert len(inferred.states) == 2 or "columns.categorical=[state_0]" in "".join(inferred.notes)
    fitted = offrl.fit(path, columns={"categorical": "state_0"}, **EXACT)
    assert fitted.predict(path)["action"].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "cell",
    [
        *("({}, 0.5)", "[{} 0.5]", "(np.float32({}), np.float64(0.5))", "[[{}], [5e-1]]"),
        *("array([{}, 0.5], dtype=float32)", "tensor([{}, 0.5])", "{{'x': {}, 'y': 0.5}}"),
    ],
)
def test_printed_tuples_of_floats_are_vectors(cell):
    table = pd.DataFrame({"state": [cell.format(x) for x in (1, -2.5)], "action": 0, "reward": 0})
    assert read_log(table, Columns()).states.tolist() == [[-2.5, 0.5], [1, 0.5]]


@pytest.mark.parametrize("cell", ["(1, 2)", "(0.5, 1.5]", "[0, 10)", "[none]"])
def test_other_brackets_stay_labels(cell):
    table = pd.DataFrame({"state": [cell], "action": 0, "reward": 0})
    assert read_log(table, Columns()).states.tolist() == [cell]


def test_a_cost_is_minimized_only_by_its_name_or_when_asked():
    table = pd.DataFrame({"state": "a", "action": ["x", "y"], "minutes": [3, 5]})
    exact = {"penalty": offrl.NoPenalty()}
    with pytest.raises(offrl.InputError, match=r"columns\.cost=NAME"):
        offrl.fit(table)
    named = table.rename(columns={"minutes": "Cost"})
    for source, columns, answer in [
        (table, {"cost": "minutes"}, ["x", -3]),
        (named, {}, ["x", -3]),
        (named, {"reward": "cost"}, ["y", 5]),
        (named.assign(reward=[1, 2]), {}, ["y", 2]),
    ]:
        found = offrl.fit(source, columns=columns, **exact).predict(["a"])
        assert found.loc[0, ["action", "q"]].tolist() == answer
    assert "columns.cost=Cost" in read_log(named, Columns(reward="cost")).warnings[0]


def test_several_action_columns_make_one_action(offrl):
    grid = pd.MultiIndex.from_product([["a"], ["mail", "call"], [0.5, 1.5]]).to_frame(index=False)
    table = grid.set_axis(["state", "channel", "dose"], axis=1).assign(reward=[1, 2, 4, 3])
    table.to_csv("log.csv")
    line = "fit log.csv --out policy penalty=none columns.action=[channel,dose]"
    assert "actions: 4" in offrl(line)[1]
    found = pd.read_csv(io.StringIO(offrl("predict policy log.csv")[1])).iloc[0]
    assert found[["action", "channel", "dose", "q"]].tolist() == ["call + 0.5", "call", 0.5, 4]
