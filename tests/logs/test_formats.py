import gzip
import json
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

import torch_offrl as offrl
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RLLIB = {"episode": "eps_id", "step": "t", "state": "obs", "next_state": "new_obs"}
RLLIB |= {name: f"{name}s" for name in ("action", "reward", "terminated", "truncated")}
D4RL = {"state": "observations", "next_state": "next_observations", "action": "actions"}
D4RL |= {"reward": "rewards", "terminated": "terminals", "truncated": "timeouts"}


def random_log(seed, width):
    """Arrays. States are labels if `width` is 0, and float32 vectors otherwise."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 6, size=25)
    episode = np.repeat(np.arange(25), lengths)
    size = len(episode) + 25
    seen = (
        rng.normal(size=(size, width)).astype(np.float32) if width else rng.integers(5, size=size)
    )
    is_last, places = np.append(np.diff(episode) > 0, True), np.arange(len(episode)) + episode
    is_cut = is_last & (rng.random(len(episode)) < 0.4)
    return {
        "episode": episode,
        "step": np.concatenate([np.arange(length) for length in lengths]),
        "state": seen[places],
        "action": rng.integers(3, size=len(episode)),
        "reward": rng.integers(-8, 8, size=len(episode)) / 4,
        "next_state": seen[places + 1],
        "terminated": is_last & ~is_cut,
        "truncated": is_cut,
    }


def flat(log, joiner="_"):
    columns = {}
    for name, array in log.items():
        fields = (
            {f"{name}{joiner}{i}": c for i, c in enumerate(array.T)} if array.ndim > 1 else None
        )
        columns |= fields or {name: array}
    return pd.DataFrame(columns)


def cells(log, pack=list):
    return pd.DataFrame(
        {n: [pack(row) for row in a.tolist()] if a.ndim > 1 else a for n, a in log.items()}
    )


def fields(row):
    return {str(place): value for place, value in reversed(list(enumerate(row)))}


def lines(name, records):
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


def batches(log):
    return [{n: a[log["episode"] == e].tolist() for n, a in log.items()} for e in range(25)]


def whole_episodes(log):
    """With one more observation than actions, and neither ids nor steps."""
    for batch in batches(log):
        batch["state"].append(batch.pop("next_state")[-1])
        yield {name: values for name, values in batch.items() if name not in ("episode", "step")}


def hdf5(name, arrays):
    with h5py.File(name, "w") as file:
        for key, array in (arrays | {"infos/qpos": np.zeros(3)}).items():
            file[key] = array


def savetxt(name, log, header, **keys):
    table = flat(log)
    np.savetxt(name, table.to_numpy(float), header=header.join(table) if header else "", **keys)
    return name, {} if header else {"header": list(table)}


def minari_dataset(log, name, observe=lambda seen: seen, space=None):
    seen = log["state"]
    box = spaces.Box(-np.inf, np.inf, seen.shape[1:]) if seen.ndim > 1 else spaces.Discrete(5)
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=observe(np.array(episode["state"], seen.dtype)),
            actions=np.array(episode["action"]),
            rewards=episode["reward"],
            terminations=episode["terminated"],
            truncations=episode["truncated"],
        )
        for episode in whole_episodes(log)
    ]
    return minari.create_dataset_from_buffers(
        name,
        buffers,
        observation_space=space(box) if space else box,
        action_space=spaces.Discrete(3),
    )


def copies(log):
    """Each is a source, and the keys that it needs."""
    d4rl = {new: log[name] for name, new in D4RL.items()}
    table, shuffled = flat(log), flat(log).sample(frac=1, random_state=0)
    reagent = {"episode": "mdp_id", "step": "sequence_number", "state": "state_features"}
    reagent |= {"next_state": "next_state_features"}
    offers = cells(log, fields).rename(columns=reagent).assign(action_probability=None)
    offers = offers.assign(possible_actions=[["0", "1", "2"]] * len(table))
    offers = offers.assign(sequence_number=1_600_000_000 + 60 * log["step"])
    steps = {e: rows.to_dict("records") for e, rows in cells(log).groupby("episode")}
    unflagged = offers.drop(columns=["terminated", "truncated"])
    unflagged["next_action"] = np.where(log["terminated"], "", "0")
    files = {
        "timeline.json": lambda name: lines(name, unflagged.to_dict("records")),
        "log.csv": shuffled.to_csv,
        "log.tsv.gz": lambda name: table.drop(columns=["episode", "step"]).to_csv(name, sep="\t"),
        "dotted.csv": lambda name: flat(log, ".").to_csv(name, sep=";", decimal=","),
        "tuples.csv": cells(log, tuple).assign(step=log["step"] + 1).to_csv,
        "costs.csv": table.assign(reward=-log["reward"]).rename(columns={"reward": "cost"}).to_csv,
        "flat.parquet": shuffled.set_index(["episode", "step"]).to_parquet,
        "lists.parquet": cells(log).to_parquet,
        "structs.pq": cells(log, fields).to_parquet,
        "batches.parquet": lambda name: pq.write_table(pa.Table.from_pylist(batches(log)), name),
        "by_episode": lambda name: table.drop(columns="step").to_parquet(
            name, partition_cols=["episode"]
        ),
        "by_action": lambda name: cells(log).to_parquet(name, partition_cols=["action"]),
        "rows.jsonl": lambda name: lines(name, cells(log).to_dict("records")),
        "reagent.json.gz": lambda name: lines(name, offers.to_dict("records")),
        "records.JSON": lambda name: Path(name).write_text(
            json.dumps(cells(log).to_dict("records"))
        ),
        "episodes.jsonl": lambda name: lines(name, whole_episodes(log)),
        "flagged_once.jsonl": lambda name: lines(
            name,
            (e | {n: e[n][-1] for n in ("terminated", "truncated")} for e in whole_episodes(log)),
        ),
        "lists_of_steps.jsonl": lambda name: lines(name, steps.values()),
        "steps_inside.jsonl": lambda name: lines(
            name, ({"episode": number, "steps": rows} for number, rows in steps.items())
        ),
        "multi_agent.json": lambda name: lines(
            name, ({"policy_batches": {"default_policy": batch}} for batch in batches(log))
        ),
        "columns.json": lambda name: shuffled.to_json(name, double_precision=15),
        "split.json": lambda name: table.to_json(name, orient="split", double_precision=15),
        "rllib": lambda name: [
            lines(
                f"{name}/{n}.json", [{RLLIB[k]: v for k, v in b.items()} | {"type": "SampleBatch"}]
            )
            for n, b in enumerate(batches(log))
        ],
        "log.npz": lambda name: np.savez(name, **d4rl),
        "log.hdf5": lambda name: hdf5(name, d4rl),
    }
    for name, write in files.items():
        write(name)
        yield name, {}
    yield savetxt("spaces.txt", log, " ")
    yield savetxt("mixed.txt", log, ",", footer="the end")
    yield savetxt("aligned.txt", log, " ", fmt="%24.16g", comments="")
    yield savetxt("bare.csv", log, None, delimiter=",")
    yield from ((source, {}) for source in (table, cells(log, np.float32), d4rl))
    yield pd.read_parquet("structs.pq", dtype_backend="pyarrow"), {}
    yield minari_dataset(log, "plain-v0"), {}
    yield from ((source, {}) for source in ("plain-v0", "store/plain-v0"))
    yield minari_dataset(log, "dict-v0", lambda s: {"x": s}, lambda s: spaces.Dict(x=s)), {}
    yield minari_dataset(log, "tuple-v0", lambda s: (s,), lambda s: spaces.Tuple([s])), {}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


LINEAR = {"learner": offrl.Linear(), "penalty": offrl.Elliptical(beta=0.5)}


@pytest.mark.parametrize(
    ("seed", "width", "keys"),
    [
        (0, 0, {"penalty": offrl.Elliptical(beta=0.5)}),
        pytest.param(1, 2, LINEAR, marks=pytest.mark.slow),
        *(pytest.param(seed, seed % 2 * 11, {}, marks=pytest.mark.slow) for seed in range(2, 6)),
    ],
)
def test_every_format_and_layout_gives_one_policy(seed, width, keys):
    log, keys = random_log(seed, width), keys | {"horizon": 2, "verdict": False}
    expected = offrl.fit(log, **keys).predict(log["state"])
    assert expected["q"].nunique() > 2
    for source, columns in copies(log):
        found = offrl.fit(source, columns=columns, **keys).predict(log["state"])
        pd.testing.assert_frame_equal(found, expected, check_exact=True, obj=str(source)[:50])


@pytest.mark.parametrize(
    "offers",
    [
        [[0, 2], [1]],
        [np.array([0, 2]), np.array([1])],
        ["[0, 2]", "[1]"],
        ["['0' '2']", "['1']"],
        [{0, 2}, {1}],
        [[1, 0, 1], [0, 1, 0]],
        [[True, False, True], [False, True, False]],
    ],
)
def test_available_actions_as_lists_or_masks(offers):
    table = pd.DataFrame({"state": ["a", "b"], "action": [0, 1], "reward": 0, "available": offers})
    assert read_log(table, Columns()).available.tolist() == [[1, 0, 1], [0, 1, 0]]


def test_the_fields_of_a_state_go_by_name():
    states = [{"plan": "free", "age": 0.5}, {"age": 2.5, "plan": "gold"}] * 2
    table = pd.DataFrame({"state": states, "action": [0, 0, 1, 1], "reward": [1, 0, 0, 1]})
    table.to_parquet("log.parquet")
    policy = offrl.fit("log.parquet", learner=offrl.Linear(), penalty=offrl.NoPenalty())
    Path("bare.csv").write_text("plan,age\nfree,0.5\ngold,2.5\n")
    for asked in (states[:2], "bare.csv", table[:2], {"plan": ["free", "gold"], "age": [0.5, 2.5]}):
        assert policy.predict(asked)["action"].tolist() == [0, 1]
    with pytest.raises(offrl.InputError, match="learned with 2"):
        policy.predict([{"plan": "free", "size": 1}])


class Doors(gymnasium.Env):
    """One step. It pays if the first part of the action is the door, and the second is 1."""

    def __init__(self, as_dict):
        parts = {"door": spaces.Discrete(2), "at": spaces.Box(0, 1, (2,))}
        self.observation_space = spaces.Dict(parts) if as_dict else spaces.Tuple(parts.values())
        self.action_space, self.key = spaces.MultiDiscrete([2, 2]), "door" if as_dict else 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        paid = action[0] == self.seen[self.key] and action[1] == 1
        return self.observation_space.sample(), float(paid), True, False, {}


@pytest.mark.parametrize("as_dict", [True, False])
def test_dict_and_tuple_observations_from_minari_to_a_rollout(as_dict, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Doors-v0", Doors, kwargs={"as_dict": as_dict})
    monkeypatch.setitem(gymnasium.registry, "Doors-v0", spec)
    doors, buffers = Doors(as_dict), []
    for episode in range(40):
        seen, action = doors.reset(seed=episode)[0], np.array(divmod(episode % 4, 2))
        buffer = minari.data_collector.EpisodeBuffer()
        twice = gymnasium.vector.utils.create_empty_array(doors.observation_space, 2)
        twice = gymnasium.vector.utils.concatenate(doors.observation_space, [seen] * 2, twice)
        paid = [doors.step(action)[1]]
        buffers.append(type(buffer)(None, None, None, twice, action[None], paid, [True], [False]))
    dataset = minari.create_dataset_from_buffers(
        "doors-v0",
        buffers,
        observation_space=doors.observation_space,
        action_space=doors.action_space,
    )
    policy = offrl.fit(dataset, horizon=1, learner=offrl.Linear(), penalty=offrl.NoPenalty())
    assert offrl.rollout(policy, "Doors-v0", episodes=20).estimate == 1
