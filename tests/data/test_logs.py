import numpy as np
import pytest

from torch_offrl import InputError
from torch_offrl.data.logs import read_log
from torch_offrl.instances import RandomTabular

PROBLEM = RandomTabular(states=3, actions=2, horizon=2).build().problem
HEADER = "episode,step,state,action,reward,next_state,terminated,truncated\n"
CLEAN = HEADER + "a,0,2,1,0.5,1,0,0\na,1,1,0,1,0,1,0\nb,0,0,0,0,2,0,1\n"


def read(tmp_path, content):
    path = tmp_path / "log.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_log(path, PROBLEM)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ", ") + "\n,,,,,,,\n",
        CLEAN.replace("next_state", "Next State").replace("0,1,0\n", "0.0,TRUE,FALSE\n"),
    ],
)
def test_a_log_is_read_as_written(tmp_path, content):
    rows, episodes = read(tmp_path, content)
    assert episodes == 2
    np.testing.assert_equal(
        (rows.step, rows.pair, rows.next_state, rows.terminated, rows.reward_sum),
        ([0, 1, 0], [5, 2, 0], [1, 0, 2], [False, True, False], [0.5, 1, 0]),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.5", ""), "line 2.*reward"),
        (CLEAN.replace("0.5", "inf"), "line 2.*reward"),
        (CLEAN.replace("b,0,0", "b,0,3"), "line 4.*state.*0 to 2"),
        (CLEAN.replace("b,0", "b,2"), "line 4.*step.*0 to 1"),
        (CLEAN.replace("b,0", "a,0"), "step.*0.*episode a|episode a.*step 0"),
        (CLEAN.replace("0,1,0\n", "0,maybe,0\n"), "line 3.*terminated"),
        (CLEAN.replace("reward", "profit"), "reward"),
        (HEADER, "no rows"),
        ("", "empty|header"),
    ],
)
def test_a_faulty_log_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
