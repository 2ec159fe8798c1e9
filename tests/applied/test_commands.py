import io
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torch_offrl import load_policy

EXAMPLES = Path(__file__).parents[2] / "examples"
BRIEFLY = "learner.max_iterations=4 learner.hidden=8 penalty.beta=1"
EXACT = "learner=tabular learner.ridge=0 penalty=none discount=0.5"


def predictions(offrl, folder, states):
    status, out, _ = offrl("predict", folder, states)
    assert status == 0
    return pd.read_csv(io.StringIO(out))


@pytest.mark.parametrize(
    "name",
    [
        *("clean", "shuffled", "last_episode_unflagged", "spreadsheet", "title_and_blank_rows"),
        *("no_next_state", "action_ids_1_and_7"),
    ],
)
def test_each_way_to_save_the_commute_gives_the_answer(offrl, cases, name):
    status, out, _ = offrl(f"fit {cases}/logs/{name}.csv --out policy {EXACT}")
    assert status == 0
    assert "actions: 2" in out
    assert ("2 truncated rows had no successor" in out) == (name == "no_next_state")
    table = predictions(offrl, "policy", cases / "logs/states.csv")
    assert table["action"].tolist() == ([1, 7] if "ids" in name else ["walk", "rest"])
    assert table["q"].tolist() == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("missing_reward", "", "line 4: reward"),
        ("repeated_step", "", "episode 2 has step 0 twice"),
        ("nothing", "", "no such file"),
        ("clean", "dicsount=0.5", "did you mean discount"),
        ("clean", "discount=0.5 horizon=3", "not both"),
        ("clean", "penalty.beta=[1,2]", "one penalty.beta"),
        ("clean", "learner=lspi", "simulator"),
        ("clean", "reward_range=[0,1]", "line 3: reward 2 is outside"),
        ("clean", "columns.reward=profit", "no column 'profit'"),
        ("clean", "learner.max_iterations=1", "did not converge"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written(offrl, cases, name, overrides, message):
    status, _, err = offrl(f"fit {cases}/logs/{name}.csv --out policy {overrides}")
    assert (status, err.count("\n")) == (2, 1)
    assert message in err
    assert not Path("policy").exists()


def test_a_discount_of_0_is_kept_in_every_file(offrl, cases, no_figures):
    assert offrl(f"fit {cases}/logs/clean.csv --out policy penalty=none discount=0")[0] == 0
    assert load_policy("policy").description.discount == 0
    assert "\ndiscount: 0.0\n" in Path("policy/config.yaml").read_text()
    table = predictions(offrl, "policy", cases / "logs/states.csv")
    assert table["q"].tolist() == pytest.approx([0.3, 2])  # the best rewards, and nothing later


def test_a_policy_is_replaced_only_when_asked(offrl, cases):
    line = f"fit {cases}/logs/clean.csv --out policy"
    offrl(line)
    before = Path("policy/policy.npz").read_bytes()
    assert "--overwrite" in offrl(f"{line} discount=0.1")[2]
    assert Path("policy/policy.npz").read_bytes() == before
    assert offrl(f"{line} --overwrite discount=0.1")[0] == 0
    assert load_policy("policy").description.discount == 0.1
    Path("policy/policy.npz").write_bytes(before[:-30])
    assert "damaged" in offrl(f"predict policy {cases}/logs/states.csv")[2]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.lengthy
def test_five_formats_give_the_same_policy(offrl, walk_log, monkeypatch):
    log = walk_log()
    states, later = (log.filter(regex=f"^{name}_").to_numpy() for name in ("state", "next_state"))
    log.sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    log.to_csv("log.tsv", sep="\t")
    listed = log.drop(columns=log.filter(like="state").columns)
    listed.assign(state=list(states), next_state=list(later)).to_parquet("log.parquet")
    d4rl = {
        "actions": "action",
        "rewards": "reward",
        "terminals": "terminated",
        "timeouts": "truncated",
    }
    arrays = {key: log[column].to_numpy() for key, column in d4rl.items()}
    np.savez("log.npz", observations=states, next_observations=later, **arrays)
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=np.vstack([states[rows], later[rows[-1]]]),
            actions=arrays["actions"][rows],
            rewards=arrays["rewards"][rows],
            terminations=arrays["terminals"][rows],
            truncations=arrays["timeouts"][rows],
        )
        for rows in np.arange(len(log)).reshape(-1, 4)
    ]
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    spaces = gymnasium.spaces.Box(-np.inf, np.inf, (2,)), gymnasium.spaces.Discrete(2)
    minari.create_dataset_from_buffers(
        "walk/log-v0", buffers, observation_space=spaces[0], action_space=spaces[1]
    )
    tables = []
    for source in (
        "log.csv",
        "log.tsv",
        "log.parquet",
        "log.npz",
        "walk/log-v0",
        "store/walk/log-v0",
    ):
        status, out, _ = offrl(
            f"fit {source} --out p --overwrite horizon=4 {BRIEFLY} verdict=false"
        )
        assert status == 0
        assert "rows: 120, in 30 episodes; 15 terminated" in out
        tables.append(predictions(offrl, "p", "log.csv")[["action", "q", "uncertainty"]])
    for table in tables[1:]:
        pd.testing.assert_frame_equal(table, tables[0], check_exact=True)


def test_labels_stay_text_in_the_page_and_in_spreadsheets(offrl):
    state, action = "<script>alert(1)</script>", "=cmd()"
    rows = [(state, action, 9)] * 5 + [(state, "-1", 0)] * 6
    pd.DataFrame(rows, columns=["state", "action", "reward"]).to_csv("log.csv", index=False)
    assert "bandit" in offrl("fit log.csv --out policy")[1]
    page = Path("policy/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    departure = pd.read_csv("policy/departures.csv").iloc[0]
    assert (departure["policy_action"], departure["usual_action"]) == (f"'{action}", -1)
    assert set(predictions(offrl, "policy", "log.csv")["action"]) == {f"'{action}"}
    assert EventAccumulator("policy").Reload().Scalars("coverage/agreement")[
        0
    ].value == pytest.approx(5 / 11)


def test_the_walk_through(offrl):
    assert offrl(f"fit {EXAMPLES}/machines.csv --out policy discount=0.9")[0] == 0
    table = predictions(offrl, "policy", EXAMPLES / "conditions.csv")
    assert table["action"].tolist() == ["run", "service", "service", "run"]
    assert table["supported"].tolist() == [True, True, True, False]
    out = offrl(f"evaluate policy {EXAMPLES}/machines_later.csv")[1]
    low, high = map(float, out.splitlines()[1].split()[2::2])
    # The simulator's own value of running good machines and servicing worn ones.
    true = np.linalg.solve(np.eye(2) - 0.9 * np.array([[0.7, 0.3], [0.8, 0.2]]), [10, 4])[0]
    assert low < true < high < low + true / 10


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_cartpole_from_minari(offrl, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    runpy.run_path(str(EXAMPLES / "make_logs.py"))["cartpole"](seed=1)
    assert offrl("fit cartpole/mixed-v0 --out policy")[0] == 0
    out = offrl("evaluate policy --env CartPole-v1 episodes=20")[1]
    assert float(out.splitlines()[0].removeprefix("estimated value: ")) >= 475
    assert "shows 2 numbers" in offrl("evaluate policy --env MountainCar-v0")[2]


@pytest.mark.lengthy
def test_an_exported_network_runs_without_the_package(offrl, walk_log):
    walk_log().to_csv("log.csv", index=False)
    offrl(f"fit log.csv --out policy horizon=2 {BRIEFLY}")
    assert offrl("export policy policy.pt2")[0] == 0
    code = (
        "import sys, torch; sys.modules['torch_offrl'] = None\n"
        "run = torch.export.load('policy.pt2').module()\n"
        "states = torch.tensor([[0.1, 500], [9, 0], [-1, 450]])\n"
        "print(*run(states, torch.tensor(1), torch.ones(3, 2, dtype=bool))[1].amax(1).tolist())"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    expected = load_policy("policy").predict([[0.1, 500], [9, 0], [-1, 450]], step=1)["q"]
    assert list(map(float, shown.split())) == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        ("predict", "state_0,state_1\n1,2\n,\n3,4\n", "line 3: state_0 is empty"),
        ("predict", "state_1,state_2\n1,2\n", "learned with 2 (state_0, state_1)"),
        ("predict", "state_0,state_1,available\n1,2,0|jump\n", "line 2: available '0|jump'"),
        ("evaluate", "state_0,state_1,action,reward\n1,2,0,1\n", "no episodes or next states"),
    ],
)
def test_states_that_do_not_match_the_policy(offrl, walk_log, command, content, message):
    walk_log().to_csv("log.csv", index=False)
    offrl("fit log.csv --out policy horizon=2 learner=linear")
    Path("other.csv").write_text(content)
    status, _, err = offrl(f"{command} policy other.csv")
    assert status == 2
    assert message in err
