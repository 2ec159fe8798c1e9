"""Weights, units, identifiers, and the columns that are left over."""

import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log
from torch_offrl.sampling.recorded import log_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BANDIT = pd.DataFrame({"state": "shop", "action": list("abab"), "reward": [1.0, 2, 3, 4]})
EXACT = {"penalty": offrl.NoPenalty(), "verdict": False}


def read(table, **keys):
    return read_log(table, Columns(**keys))


def test_a_row_counts_as_often_as_its_weight_says():
    log = read(BANDIT.assign(sample_weight=[1, 10, 2, 1]))
    rows = log_rows(log, log.action, log.next_state)
    assert rows.samples.tolist() == [1, 10, 2, 1]
    assert rows.reward_sum.tolist() == [1, 20, 6, 4]
    assert rows.reward_square_sum.tolist() == [1, 40, 18, 16]


@pytest.mark.parametrize("name", ["weight", "Count", "n", "survey_wt"])
@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_column_like_a_weight_must_be_named_or_set_aside(name, as_arrays):
    table = BANDIT.assign(**{name: [1, 10, 2, 1]})
    table = {key: cells.to_numpy() for key, cells in table.items()} if as_arrays else table
    with pytest.raises(offrl.InputError, match=rf"columns.weight={name}.*ignore=\[{name}\]"):
        read(table)
    assert read(table, weight=name).weight.tolist() == [1, 10, 2, 1]
    assert read(table, ignore=name).weight is None


def test_harmless_columns_pass(simulate):
    clean = simulate("chain")
    rng, ended = np.random.default_rng(0), clean["terminated"] | clean["truncated"]
    extra = {"weight": 1, "height": 170 + clean["step"], "is_last": ended, "agent_id": None}
    extra |= {"success": clean["terminated"], "weekend": rng.integers(2, size=len(clean))}
    assert not read(clean.assign(**extra)).warnings
    assert "columns.weight=x_weight" in read(clean.assign(x_weight=2 + clean["step"])).warnings[0]


def test_a_propensity_is_read_or_asked_about():
    chances = [0.5, 0.25, 0.5, 0.25]
    assert read(BANDIT.assign(propensity_score=chances)).propensity.tolist() == chances
    assert (
        "columns.propensity=logging_prob" in read(BANDIT.assign(logging_prob=chances)).warnings[0]
    )


@pytest.mark.parametrize("name", ["info.terminated", "is_done", "game_over", "churned"])
def test_an_ending_under_another_name_is_not_dropped(simulate, meaning, name):
    clean = simulate("chain")
    table = clean.rename(columns={"terminated": name})
    with pytest.raises(offrl.InputError, match=f"columns.terminated={name}"):
        read(table)
    assert meaning(read(table, terminated=name)) == meaning(read(clean))


def test_a_time_limit_under_another_name_is_not_dropped(simulate):
    clean = simulate("chain")
    table = clean.assign(
        done=clean["terminated"] | clean["truncated"], timed_out=clean["truncated"]
    )
    with pytest.raises(offrl.InputError, match=r"columns.truncated=timed_out"):
        read(table.drop(columns=["terminated", "truncated"]))


def test_a_unit_leaves_a_bandit_a_bandit():
    for table in (BANDIT, BANDIT.assign(terminated=True)):
        log = read(table.assign(store=list("xyxy")), unit="store")
        assert (log.kind, log.episodes, log.unit.tolist()) == ("bandit", 4, [0, 1, 0, 1])
    assert "columns.episode=SessionID" in read(BANDIT.assign(SessionID=[7, 7, 8, 8])).warnings[0]


@pytest.mark.parametrize("dropped", [[], ["step"], ["episode", "step"]])
@pytest.mark.parametrize("name", ["player", "env", "customer_id"])
def test_units_that_take_turns_have_episodes_of_their_own(simulate, meaning, name, dropped):
    parts = [simulate("chain", seed).drop(columns=["next_state", *dropped]) for seed in range(2)]
    table = pd.concat(part.assign(**{name: n}) for n, part in enumerate(parts))
    table = table.sort_index(kind="stable")
    if name != "customer_id":
        with pytest.raises(offrl.InputError, match=f"={name}, and if not"):
            read(table)
    log = read(table, unit=None if name == "customer_id" else name)
    assert meaning(log) == sorted((row for part in parts for row in meaning(read(part))), key=str)
    assert (pd.Series(log.unit).groupby(log.episode).nunique() == 1).all()


def shoppers(rows=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"plan": rng.choice(["free", "gold"], rows), "age": rng.random(rows)})
    table["action"] = rng.choice(["offer", "wait"], rows)
    return table.assign(reward=1.0 * ((table["plan"] == "gold") == (table["action"] == "offer")))


def test_all_other_columns_can_be_the_state():
    table = shoppers().assign(sample_weight=2, comment="none", next_action="wait")
    table = table.assign(next_plan=table["plan"], next_age=0.5, terminated=True)
    columns = {"state": "others", "ignore": "comment"}
    roles = read(table, **columns).roles.found
    assert (roles["state"], roles["next_state"]) == (["plan", "age"], ["next_plan", "next_age"])
    policy = offrl.fit(table, columns=columns, learner=offrl.Linear(), **EXACT)
    asked = pd.DataFrame({"note": "", "age": 0.5, "plan": ["gold", "free"]})
    assert policy.predict(asked)["action"].tolist() == ["offer", "wait"]


@pytest.mark.parametrize("state", [["plan"], ["plan", "age"]])
@pytest.mark.parametrize(
    ("name", "spelling", "people"),
    [
        ("contact", "p{}@example.org", 5),
        ("customer_id", "Q{}Z", 8),
        ("ref", "Q{}Z", 290),
        ("client", "Q{}Z", 40),
    ],
)
def test_an_identifier_never_reaches_a_policy(state, name, spelling, people, tmp_path):
    table = shoppers().assign(**{name: [spelling.format(row % people) for row in range(300)]})
    learner = offrl.Linear() if "age" in state else None
    offrl.fit(table, columns={"state": [name, *state]}, learner=learner, **EXACT).save(tmp_path)
    policy = offrl.load_policy(tmp_path)
    assert spelling.format(3) not in policy.description.model_dump_json()
    best = np.where(table["plan"] == "gold", "offer", "wait").tolist()
    for asked in (table, table[state]):
        assert policy.predict(asked)["action"].tolist() == best
    assert policy.read_log(table).state_columns == tuple(state)
    with pytest.raises(offrl.InputError, match=r"only identifiers.*columns.categorical"):
        read(table, state=name)
    assert len(read(table, state=name, categorical=name).states) == people


@pytest.mark.parametrize("name", ["ticket", "order_id"])
def test_a_serial_number_of_the_rows_is_no_feature(simulate, name):
    table = simulate("drift").drop(columns="next_state")
    table[name] = 500 + table.index if name == "order_id" else "T" + table.index.astype(str)
    assert read(table, state=["state", name]).state_columns == ("state",)


def test_categories_are_not_taken_for_identifiers():
    rows = np.arange(300)
    extra = {
        "customer": np.where(rows % 2, "new", "back"),
        "store_id": [f"s{n}" for n in rows % 40],
    }
    assert len(read(shoppers().assign(**extra), state="others").schema.state) == 4
