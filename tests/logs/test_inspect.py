import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from torch_offrl import inspect_log


def test_it_reports_what_can_be_counted_by_hand(offrl, cases):
    status, out, _ = offrl(f"inspect {cases}/logs/no_next_state.csv discount=0.5 learner=tabular")
    table = pd.read_csv(cases / "logs/no_next_state.csv")
    assert status == 0
    assert f"{len(table)} rows, in {table['episode'].nunique()} episodes" in out
    assert f"walk  {(table['action'] == 'walk').mean():6.1%} of rows" in out
    assert f"from {table['reward'].min():g} to {table['reward'].max():g}" in out
    assert "2 truncated rows had no successor" in out.partition("Suspicious")[2]
    assert "did you mean discount" in offrl(f"inspect {cases}/logs/clean.csv dicsount=1")[2]


@pytest.mark.parametrize("decimals", [0, 3])
def test_overlap_tells_a_random_logger_from_a_fixed_rule(decimals):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"state": (rng.random(600) + 5 * np.arange(600) % 10).round(decimals)})
    table["reward"] = rng.random(600)
    assert "for 0% of rows" in inspect_log(table.assign(action=table["state"] > 3))
    assert "for 100% of rows" in inspect_log(table.assign(action=rng.integers(2, size=600)))


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({}, "nothing found"),
        ({"reward": 1}, "every reward is the same"),
        (
            {"reward": lambda t: t["reward"].mask(t.index == 7, -999)},
            "such as -999 (the first at row 7",
        ),
        ({"action": 0}, "only one action"),
        ({"state_1": 3}, "never change: state_1"),
        ({"state_1": lambda t: t["reward"]}, "equal the reward: state_1"),
        (
            {"state_1": lambda t: "u" + t.index.astype(str)},
            "identifiers were left out of the state (state_1)",
        ),
        ({"propensity": 0.1}, "imply 10 actions"),
    ],
)
def test_suspicious_things(change, finding):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((200, 3)), columns=["state_0", "state_1", "reward"])
    table = table.assign(action=rng.integers(2, size=200), propensity=0.5).assign(**change)
    assert finding in inspect_log(table).partition("Suspicious")[2]


def test_it_loads_nothing_heavy(cases):
    line = ["inspect", str(cases / "audits/clean.csv"), "discount=0.9", "columns.state=[state]"]
    program = f"import sys; from torch_offrl.app.cli import main; main({line}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "1,347 rows" in done.stdout
    assert not {"torch", "scipy", "hydra", "matplotlib", "h5py"} & set(done.stdout.split())


def test_a_learner_decides_whether_numbers_are_labels(offrl):
    table = pd.DataFrame({"state": [0.5, 1.5], "action": 0, "reward": 1})
    table.to_csv("log.csv")
    assert "2 distinct vectors" in offrl("inspect log.csv")[1]
    assert "2 labels" in offrl("inspect log.csv learner=tabular")[1]
    assert "2 labels" in inspect_log(table, learner="tabular")
    assert "did you mean state" in offrl("inspect log.csv columns.sate=x")[2]
