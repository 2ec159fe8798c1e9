import gzip

import numpy as np
import pandas as pd
import pytest

from torch_offrl.errors import InputError
from torch_offrl.instances import RandomTabular
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log
from torch_offrl.sampling.recorded import instance_rows

HEADER = "episode,step,state,action,reward,next_state,terminated,truncated\n"
CLEAN = HEADER + "a,0,2,1,0.5,1,0,0\na,1,1,0,1250.5,0,1,0\nb,0,0,0,-1,2,0,1\n"
MEANING = [("0", "0", -1, "2"), ("1", "0", 1250.5, None), ("2", "1", 0.5, "1")]


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **columns):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, Columns(**columns))

    return read


def meaning(log):
    """The usable rows as (state, action, reward, next state or None at the end)."""
    states = [tuple(s) for s in log.states] if log.has_vectors else log.states
    rows = zip(log.state, log.action, log.reward, log.next_state, log.terminated, strict=True)
    return sorted(
        (states[s], log.actions[a], r, None if end else states[later])
        for s, a, r, later, end in rows
        if end or later >= 0
    )


SEMICOLONS = CLEAN.replace(",", ";")
SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces and blank rows": CLEAN.replace(",", ", ") + "\n  \n,,,,,,,\n",
    "no last newline": CLEAN.strip(),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
    "title": "sep=;\nMy log, week 3\n\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "other spellings": CLEAN.replace("next_state", "nextState").replace("terminated", "Terminals"),
    "floats and words": CLEAN.replace("a,0,2,1,", "a,0.0,2.0,1.0,").replace(
        "0,1,0\n", "0,TRUE,no\n"
    ),
    "only true flags marked": HEADER + "a,0,2,1,.5,1,,\na,1,1,0,1250.5,,1,\nb,0,0,0,-1e0,2,,1\n",
    "an index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.split())),
    "done and truncated": CLEAN.replace("terminated", "done").replace("2,0,1\n", "2,1,1\n"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_ordinary_ways_to_save_a_log_mean_the_same(read, name):
    log = read(SPELLINGS[name])
    assert (meaning(log), log.episodes) == (MEANING, 2)


def test_a_compressed_log_and_renamed_columns(read):
    text = CLEAN.replace("reward", "Net profit").replace("state", "zone")
    log = read(gzip.compress(text.encode()), "log.csv.gz", reward="net profit", state="zone")
    assert meaning(log) == MEANING


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",0.5", ","), "line 2: reward is empty"),
        (CLEAN.replace("\nb", "\n\n \nb").replace("-1", "inf"), "line 6: reward 'inf'"),
        (CLEAN.replace("1250.5", '"1,250"'), "line 3.*thousands or a decimal"),
        (CLEAN.replace("0.5,1", '"2,5",1'), "line 2: reward '2,5'.*columns.decimal"),
        ("state;action;reward\n" + "a;x;2.000\n" * 5 + "a;x;2,5", "'2,5'.*columns.decimal"),
        ("state;action;reward\n" + "a;x;2.000\n" * 1500 + "a;x;2,5", "line 1502: reward '2,5'"),
        (CLEAN.replace("b,0,0", "b,0,NaN"), "line 4: state 'NaN' is missing"),
        (CLEAN.replace("b,0,0", "b,0,NA"), "line 4: state 'NA' is missing"),
        (CLEAN.replace("b,0", "a,0"), "line 4: episode a has step 0 twice"),
        (CLEAN.replace("b,0", "a,2"), "line 4: episode a goes on to step 2 after it terminated"),
        (CLEAN.replace("b,0", "b,-1"), "line 4: step"),
        (CLEAN.replace("0,1,0\n", "0,maybe,0\n"), "line 3: terminated 'maybe'"),
        (CLEAN + "total,3\n", "line 5: 2 cells"),
        (CLEAN.replace("reward", "profit"), "no reward column.*columns.reward=NAME"),
        (CLEAN.replace("step", "reward"), "more than one column named reward"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (HEADER, "no rows"),
        ("", "is empty"),
    ],
)
def test_a_faulty_log_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_key_settles_the_decimal_mark(read):
    text = 'state,action,reward\na,x,2.000\na,x,"{}"\n'
    assert read(text.format("2,5"), decimal="comma").reward.tolist() == [2000, 2.5]
    assert read(text.format("1,250"), decimal="point").reward.tolist() == [2, 1250]


def test_a_gap_in_the_steps_never_shifts_a_successor(read):
    log = read("episode,step,state,action,reward,done\n1,0,a,x,1,0\n1,1,b,x,2,0\n1,3,d,x,4,1\n")
    assert meaning(log) == [("a", "x", 1, "b"), ("d", "x", 4, None)]
    assert "done was read as terminated" in log.notes[0]
    assert "before a gap in the steps" in log.notes[1]
    assert "line 3" in log.notes[1]


def test_done_can_be_read_as_truncated(read):
    log = read("state,action,reward,next_state,done\na,x,1,b,1\n", truncated="done")
    assert meaning(log) == [("a", "x", 1, "b")]


@pytest.mark.parametrize(
    ("content", "kind", "ends"),
    [
        ("state,action,reward\na,x,1\nb,x,2\n", "bandit", [None, None]),
        ("state,action,reward,next_state\na,x,1,c\nb,x,2,a\n", "transitions", ["c", "a"]),
        ("state,action,reward,next_state,done\na,x,1,c,0\nb,x,2,a,1\n", "transitions", ["c", None]),
        ("state,action,reward,done\na,x,1,0\nb,x,2,1\n", "episodes", ["b", None]),
        ("episode,state,action,reward\n1,a,x,1\n2,c,x,3\n1,b,x,2\n", "episodes", ["b", None, None]),
    ],
)
def test_logs_with_fewer_columns(read, content, kind, ends):
    log = read(content)
    assert (log.kind, [row[3] for row in meaning(log)]) == (kind, ends)


def test_labels_stay_as_typed(read):
    log = read("state,action,reward\n007,None,1\n7,NA,1\nCafe\u0301,x,1\nCafé,X,1\n")
    assert log.states.tolist() == ["007", "7", "Café"]
    assert log.actions.tolist() == ["NA", "None", "X", "x"]
    assert "look alike" in log.notes[0]


@pytest.mark.parametrize("damaged", ["#REF!", "about 1", "\uff11"])
def test_a_damaged_episode_number_is_pointed_out(read, damaged):
    def log_of(ids):
        rows = (f"{name},{row % 4},s,a,1,s,0,0\n" for row, name in enumerate(ids))
        return read(HEADER + "".join(rows))

    ids = [row // 4 for row in range(20)]
    assert not log_of(ids).warnings
    assert not log_of([f"run {number}" for number in ids]).warnings
    assert not log_of([f"{9 + row // 4:02}" for row in range(80)]).warnings
    ids[4] = damaged
    (warning,) = log_of(ids).warnings
    assert "text among the numbers in episode" in warning and "line 6" in warning


@pytest.mark.parametrize(
    "content",
    [
        "state_1,state_0,action,reward\n2,0.5,1,1\n-3,1,0,2\n",
        'state,action,reward\n"[0.5, 2]",1,1\n[ 1. -3.],0,2\n',
    ],
)
def test_vectors_in_columns_or_in_one_cell(read, content):
    assert meaning(read(content)) == [((0.5, 2), "1", 1, None), ((1, -3), "0", 2, None)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, 2]}, "lengths disagree.*rewards 2"),
        ({"observations": [[0, 1], [0, np.inf], [1, 1]]}, "row 1: observations_1"),
        ({"observations": [[0, 1], [0], [1, 1]]}, "different lengths"),
        ({"actions": [[0.1], [0.2], [0.3, 1]]}, "row 2.*different lengths"),
    ],
)
def test_faulty_arrays_are_refused(changes, message):
    arrays = {"observations": np.eye(3), "actions": [0, 1, 0], "rewards": [1, 2, 3]}
    with pytest.raises(InputError, match=message):
        read_log(arrays | changes, Columns())


def test_available_actions():
    table = {"state": ["a", "b", "a"], "action": ["x", "y", "x"], "reward": 0}
    log = read_log(pd.DataFrame(table | {"available": ["x|z", "y", "z | x"]}), Columns())
    assert log.available.tolist() == [[True, False, True], [False, True, False]]
    for offers, message in ((["x", "x", "x"], "row 1.*not among"), (["x", "y", "x|y"], "row 2")):
        with pytest.raises(InputError, match=message):
            read_log(pd.DataFrame(table | {"available": offers}), Columns())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("b,0,0", "b,0,3", "line 4: state '3'.*0 to 2"), ("b,0", "b,2", "line 4: step 2.*0 to 1")],
)
def test_a_log_must_fit_its_instance(read, old, new, message):
    mdp = RandomTabular(states=3, actions=2, horizon=2).build()
    assert instance_rows(read(CLEAN), mdp.problem, mdp.terminal).pair.tolist() == [5, 2, 0]
    with pytest.raises(InputError, match=message):
        instance_rows(read(CLEAN.replace(old, new)), mdp.problem, mdp.terminal)


def test_cells_that_span_lines(read):
    text = 'state,action,reward,comment\na,x,1,"two\nlines"\nb,x,{},\n'
    assert meaning(read(text.format(2))) == [("a", "x", 1, None), ("b", "x", 2, None)]
    with pytest.raises(InputError, match="line 4: reward"):
        read(text.format("inf"))
    with pytest.raises(InputError, match="line 2: a quote is not closed"):
        read('state,action,reward,comment\na,x,1,"5 inch\nb,x,2,\nc,x,3,"\n')


def test_ignored_arrays_and_columns_may_hold_anything():
    table = {"state": ["a", "b"], "action": [0, 1], "reward": [1, 2]}
    expected = [("a", "0", 1, None), ("b", "1", 2, None)]
    assert meaning(read_log(table | {"infos": [[1], [2, 3], []]}, Columns())) == expected
    assert meaning(read_log(pd.DataFrame(table | {"comment": pd.NA}), Columns())) == expected


def test_a_next_state_that_is_blank_or_disagrees_gets_a_notice(read):
    log = read(HEADER + "1,0,a,x,1,z,0,0\n1,1,b,x,2,,0,0\n1,2,c,x,3,,1,0\n")
    assert meaning(log) == [("a", "x", 1, "z"), ("b", "x", 2, "c"), ("c", "x", 3, None)]
    assert [note[-7:-1] for note in log.notes] == ["line 2", "line 3"]


def test_true_and_false_in_a_vector(read):
    log = read("state_0,state_1,action,reward\nTrue,0.5,x,1\nfalse,2,x,2\n")
    assert log.states.tolist() == [[0, 2], [1, 0.5]]


def test_propensities_are_checked_and_unusual_names_are_not_guessed(read):
    text = "state,action,reward,{}\na,x,1,0.25\nb,x,2,{}\n"
    assert read(text.format("propensity", 1)).propensity.tolist() == [0.25, 1]
    assert read(text.format("probability", 1)).propensity is None
    assert read(text.format("p", 1), propensity="p").propensity.tolist() == [0.25, 1]
    for wrong in (0, 1.5, -0.1):
        with pytest.raises(InputError, match=r"line 3: propensity .* not a probability"):
            read(text.format("propensity", wrong))
