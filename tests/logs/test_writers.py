"""Files laid out as other libraries' own writers lay them out."""

import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import torch_offrl as offrl
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


@pytest.mark.parametrize("as_tuple", [False, True])
def test_d3rlpys_episodes(simulate, meaning, as_tuple):
    """As `d3rlpy.dataset.io.dump` writes them."""
    clean = simulate("drift").drop(columns="next_state").rename(columns={"state": "state_0"})
    clean["state_1"] = clean["step"] / 2
    with h5py.File("log.h5", "w") as file:
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"], file["version"] = 40, "2.1"
        for number, rows in clean.groupby("episode"):
            seen = rows[["state_0", "state_1"]].to_numpy()
            for suffix, part in (
                {"_0": seen[:, :1], "_1": seen[:, 1:]}.items() if as_tuple else [("", seen)]
            ):
                file[f"observations_{number}{suffix}"] = part
            file[f"actions_{number}"] = rows[["action"]].to_numpy()
            file[f"rewards_{number}"] = rows[["reward"]].to_numpy(np.float32)
            file[f"terminated_{number}"] = bool(rows["terminated"].any())
    assert meaning(read_log("log.h5", Columns())) == meaning(read_log(clean, Columns()))


def test_rllibs_packed_episodes_name_the_setting():
    """`ray.data.from_items` puts each packed episode in a column named `item`."""
    pd.DataFrame({"item": [b"\xde\x00\x10\xa3id_"] * 3}).to_parquet("episodes.parquet")
    with pytest.raises(offrl.InputError, match="output_write_episodes=False"):
        read_log("episodes.parquet", Columns())


@pytest.mark.parametrize("dropped", [[], ["possible_actions"], ["possible_actions_mask"]])
@pytest.mark.parametrize("names", [["0", "1"], ["1", "7"]])
def test_reagents_table(simulate, meaning, dropped, names):
    """As `replay_buffer_to_pre_timeline_df` makes it, with the nulls that its manual allows."""
    clean = simulate("drift").drop(columns="next_state")
    clean["action"] = np.array(names)[clean["action"]]
    table = pd.DataFrame(
        {
            "ds": "2019-01-01",
            "state_features": [{0: value} for value in clean["state"]],
            "action": clean["action"],
            "mdp_id": clean["episode"].astype(str),
            "sequence_number": clean["step"],
            "action_probability": np.where(clean["step"] == 1, None, 0.5),
            "reward": clean["reward"],
            "metrics": [{"reward": reward} for reward in clean["reward"]],
            "possible_actions_mask": [[] if end else [1, 1] for end in clean["terminated"]],
            "possible_actions": [[] if end else names for end in clean["terminated"]],
        }
    )
    log = read_log(table.drop(columns=dropped), Columns())
    assert meaning(log) == meaning(read_log(clean, Columns()))
    assert log.available.all()
    assert log.propensity.tolist() == np.where(clean["step"] == 1, 1, 0.5).tolist()


def dataset(space, observations, infos=None):
    ends = [False, False, True], [False] * 3
    episode = minari.data_collector.EpisodeBuffer(
        None, None, None, observations, np.array([0, 1, 2]), [0.0, 0.0, 1.0], *ends, infos
    )
    return minari.create_dataset_from_buffers(
        "log-v0", [episode], observation_space=space, action_space=spaces.Discrete(3)
    )


@pytest.mark.parametrize("in_infos", [True, False])
def test_minaris_action_mask(in_infos):
    masks = np.array([[1, 1, 0], [0, 1, 0], [1, 0, 1], [0, 0, 0]], dtype=np.int8)
    if in_infos:
        source = dataset(spaces.Discrete(4), np.arange(4), {"action_mask": masks})
    else:
        space = spaces.Dict(at=spaces.Discrete(4), action_mask=spaces.MultiBinary(3))
        source = dataset(space, {"at": np.arange(4), "action_mask": masks})
    log = read_log(source, Columns())
    assert log.available[log.state].tolist() == masks[:3].tolist()


@pytest.mark.parametrize("missions", [["go"] * 4, ["go", "go", "stop", "stop"]])
def test_a_mission_beside_an_image_leaves_it_a_vector(missions):
    images = np.random.default_rng(0).integers(5, size=(4, 3, 3, 3))
    space = spaces.Dict(image=spaces.Box(0, 5, (3, 3, 3), int), mission=spaces.Text(9))
    assert read_log(dataset(space, {"image": images, "mission": missions}), Columns()).has_vectors
