"""Each trouble is written into a clean simulated log, and reading must take it out again."""

import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log

LAYOUTS = {"all": [], "no ids": ["episode", "step"], "no steps": ["step"]}


def read(table, **keys):
    return read_log(table, Columns(**keys))


def ends(log):
    return log["terminated"] | log["truncated"]


def with_reset_states(log):
    return log.assign(next_state=log["next_state"].mask(ends(log), np.roll(log["state"], -1)))


def with_reset_rows(log, counted_in_next=True):
    last = log[ends(log)].iloc[:-1]
    extra = last.assign(
        episode=last["episode"] + counted_in_next,
        step=0 if counted_in_next else last["step"] + 1,
        state=last["next_state"],
        next_state=log["state"].shift(-1)[last.index].astype(log["state"].dtype),
        reward=0,
        terminated=False,
        truncated=False,
    )
    real = log.assign(step=log["step"] + (log["episode"] > 0) * counted_in_next)
    return pd.concat([real, extra]).sort_index(kind="stable")


def with_padding(log, copies=3):
    last = log[log["terminated"]]
    stay = last.assign(state=last["next_state"])
    padding = [stay.assign(step=stay["step"] + count + 1) for count in range(copies)]
    return pd.concat([log, *padding]).sort_index(kind="stable")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_reset_state_is_not_a_next_state(simulate, meaning, world, layout):
    clean = simulate(world)
    log = read(with_reset_states(clean).drop(columns=LAYOUTS[layout]))
    unknown = clean.assign(next_state=clean["next_state"].mask(clean["truncated"]))
    assert meaning(log) == meaning(read(unknown))
    assert "after a reset" in log.warnings[0]
    assert "columns.autoreset" in log.warnings[0]


@pytest.mark.parametrize("counted_in_next", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_reset_row_is_not_a_step(simulate, meaning, world, layout, counted_in_next):
    clean = simulate(world)
    log = read(with_reset_rows(clean, counted_in_next).drop(columns=LAYOUTS[layout]))
    assert (meaning(log), log.episodes) == (meaning(read(clean)), 40)
    assert "39 rows" in log.warnings[0]


def test_environments_that_take_turns(simulate, meaning, world):
    clean = [simulate(world, seed).drop(columns=["episode", "step"]) for seed in range(3)]
    logs = [with_reset_rows(simulate(world, seed)).assign(env_id=seed) for seed in range(3)]
    turns = pd.concat([log.reset_index(drop=True) for log in logs]).sort_index(kind="stable")
    for dropped in ([], ["episode", "step"]):
        assert meaning(read(turns.drop(columns=dropped))) == meaning(read(pd.concat(clean)))
    logs = [log.reset_index(drop=True)[:120] for log in logs]
    turns = pd.concat(logs).sort_index(kind="stable").drop(columns=["episode", "step"])
    assert meaning(read(turns.drop(columns="env_id"))) == meaning(read(turns))


def laps(count, flag="terminated", reset_reward=0):
    lap = [("a", "b", 0, 0), ("b", "goal", 1, 1), ("goal", "a", reset_reward, 0)]
    table = pd.DataFrame((lap * count)[:-1], columns=["state", "next_state", "reward", flag])
    return table.assign(action="go")


def test_reset_rows_after_a_time_limit_or_with_a_reward():
    assert len(read(laps(6, "truncated")).step) == 12
    assert "columns.autoreset=next_step" in read(laps(6, reset_reward=-1)).warnings[0]


@pytest.mark.parametrize("name", ["TimeLimit.truncated", "episode_terminals"])
def test_other_libraries_marks_of_a_time_limit(simulate, meaning, name):
    clean = simulate("chain")
    table = clean.drop(columns=["episode", "step", "truncated"])
    table[name] = clean["truncated"] if "Limit" in name else ends(clean)
    assert meaning(read(table)) == meaning(read(clean))


def test_a_blank_next_state_ends_an_episode_when_asked():
    table = pd.DataFrame({"state": "a", "action": [0, 1], "reward": 1, "next_state": ["a", None]})
    assert "terminal_states=['']" in read(table).warnings[0]
    assert read(table, terminal_states=[""]).terminated.tolist() == [False, True]


@pytest.mark.parametrize("dropped", [*LAYOUTS.values(), ["episode", "step", "next_state"]])
def test_a_terminal_flag_that_stays_on(simulate, meaning, world, dropped):
    clean = simulate(world, limit=200)
    log = read(with_padding(clean).drop(columns=dropped))
    assert meaning(log) == meaning(read(clean))
    assert any("padding" in note for note in log.notes)


@pytest.mark.parametrize("filler", ["copies", "blank state"])
def test_padding_of_other_kinds(simulate, meaning, world, filler):
    clean = simulate(world, limit=200).drop(columns=["episode", "step"])
    last = clean[clean["terminated"]]
    last = last if filler == "copies" else last.assign(state=-1, next_state=-1, reward=0)
    log = read(pd.concat([clean, last, last]).sort_index(kind="stable"))
    assert meaning(log) == meaning(read(clean)) or "columns.after_terminal" in log.warnings[0]


def test_keys_settle_each_question(simulate, meaning):
    clean = simulate("chain").drop(columns=["episode", "step"])
    few = simulate("scattered", episodes=3, limit=2).drop(columns=["episode", "step"])
    for table, keys, usable in [
        (with_reset_states(clean), {"autoreset": "disabled"}, len(clean)),
        (clean, {"autoreset": "same_step"}, len(clean) - clean["truncated"].sum()),
        (few, {"autoreset": "next_step"}, len(few) - 2),
    ]:
        log = read(table, **keys)
        assert (log.usable.sum(), log.warnings) == (usable, [])
    padded = with_padding(simulate("chain")).drop(columns=["episode", "step"])
    assert len(read(padded, after_terminal="episodes").step) == len(padded)
    assert meaning(read(padded, after_terminal="padding")) == meaning(read(clean))


def in_pieces(world, seed, simulate):
    """One long run that a logger cut up: a piece does begin where the last one stopped."""
    log = simulate(world, seed, limit=200)
    is_cut = (log["step"] % 3 == 2) & ~log["terminated"]
    return log.assign(truncated=is_cut).drop(columns=["episode", "step"])


@pytest.mark.parametrize(
    "seeds", [[0, 1, 2, 3, 16, 17], pytest.param(range(4, 40), marks=pytest.mark.slow)]
)
def test_a_clean_log_loses_no_row(simulate, world, seeds):
    for seed in seeds:
        clean = simulate(world, seed, episodes=[4, 10, 30, 60][seed % 4])
        bare = clean.drop(columns=["episode", "step"])
        for table in (clean, bare, in_pieces(world, seed, simulate)):
            assert read(table).usable.sum() == len(table), seed
        assert len(read(bare.drop(columns="next_state")).step) == len(bare), seed
        assert not [note for note in read(clean).warnings if "columns." in note], seed


def test_an_ambiguous_ending_is_kept_with_a_warning():
    week = [("mon", "tue", 0), ("tue", "wed", 0), ("wed", "mon", 1)] * 6
    table = pd.DataFrame(week, columns=["state", "next_state", "truncated"])
    log = read(table.assign(action="go", reward=1))
    assert log.usable.all()
    assert "columns.autoreset=same_step" in log.warnings[0]


@pytest.mark.parametrize("loops", [False, True])
def test_end_states_without_a_flag(simulate, meaning, loops):
    clean = simulate("chain")
    table = (with_padding(clean) if loops else clean).drop(columns=["terminated", "truncated"])
    assert "terminal_states=[5]" in read(table).warnings[-1]
    assert meaning(read(table, terminal_states=[5])) == meaning(read(clean))
    with pytest.raises(offrl.InputError, match="terminal_states names '55'"):
        read(table, terminal_states=[55])


def test_end_states_without_next_states_or_in_several_columns(meaning):
    rows = [(0, 0, "go", 0), (0, 1, "go", 7), (1, 1, "-", 0)] * 2
    table = pd.DataFrame(rows, columns=["state_0", "state_1", "action", "reward"])
    for spelling in ((1, 1), "1|1", "(1, 1.0)"):
        log = read(table, terminal_states=[spelling])
        assert (log.episodes, log.actions.tolist()) == (2, ["go"])
        assert meaning(log)[-1] == (1, "[0.0, 1.0]", "go", 7, None)


def test_terminal_states_on_the_command_line_are_taken_as_typed(offrl):
    rows = [("a", "x", 1, "1.10"), ("a", "y", 0, "won, twice"), ("a", "z", 0, "${oc.env:HOME}")]
    pd.DataFrame(rows, columns=["state", "action", "reward", "next_state"]).to_csv("log.csv")
    status, out, _ = offrl("inspect log.csv", "terminal_states=[1.10,'won, twice',${oc.env:HOME}]")
    assert status == 0
    assert "3 terminated" in out
