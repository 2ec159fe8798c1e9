"""Adds samples of the installed release's policy format to tests/cases/formats/policy_N/.

    python tests/applied/write_policy_samples.py FOLDER NAME "learner=bcq learner.hidden=4"

Several pairs of a name and the keys of `offrl fit` may follow. The key `log` may be `labels`,
`far` with rewards far from 0, `doses` with continuous actions, or `one_best` with labels and an
action that is best in all. A sample is never written again.
"""

import contextlib
import io
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from torch_offrl import load_policy
from torch_offrl.app.cli import main

PLUGINS = Path(__file__).parents[2] / "examples/plugins"


def small_log(kind):
    rng, rows = np.random.default_rng(0), 240 if kind == "one_best" else 60
    x, y = rng.normal(size=(2, rows)).round(2)
    action = np.where(rng.random(rows) < 0.4, x > 0, rng.integers(3, size=rows))
    action = action + (0.3 * np.sin(99 * y)).round(3) if kind == "doses" else action
    reward = (x * (action - 1) + 0.3 * y).round(2) + 10_000 * (kind == "far")
    reward = reward + 5 * (action == 1) * (kind == "one_best")
    has_labels = kind in ("labels", "one_best")
    states = {"state": (x > 0) + 1 * (y > 0)} if has_labels else {"state_0": x, "state_1": y}
    episode, step = np.divmod(np.arange(rows), 4)
    return pd.DataFrame(
        {"episode": episode, "step": step, **states, "action": action, "reward": reward}
    )


def questions():
    """Each state with all of the actions, and with each alone, which shows all of its values."""
    states = [(-1.2, 0.3, 0, 0), (0.4, -0.8, 1, 1), (0.9, 1.1, 2, 0), (7, -9, 5, 1)]
    rows = [(*state, available) for state in states for available in ("0|1|2", "0", "1", "2")]
    return pd.DataFrame(rows, columns=["state_0", "state_1", "state", "step", "available"])


def predictions(policy):
    asked = questions().drop(columns="state" if policy.has_vectors else ["state_0", "state_1"])
    if policy.is_continuous:
        asked = asked.drop(columns="available").drop_duplicates()
    if policy.description.horizon == 1:
        asked["step"] = 0
    return policy.predict(asked).drop(columns=["state", "note"], errors="ignore")


def write(folder, name, keys):
    sample, keys = folder / f"{name}.npz", keys.split()
    if sample.exists():
        raise SystemExit(f"{sample} exists")
    kind = next((key[4:] for key in keys if key.startswith("log=")), "vectors")
    keys = [key for key in keys if not key.startswith("log=")]
    with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(io.StringIO()):
        small_log(kind).to_csv(f"{work}/log.csv", index=False)
        line = ["fit", f"{work}/log.csv", "--out", f"{work}/p", "--config-dir", str(PLUGINS)]
        if main([*line, "verdict=false", *keys]):
            raise SystemExit(f"{name} could not be fitted")
        shutil.copyfile(f"{work}/p/policy.npz", sample)
    table = predictions(load_policy(sample))
    table.to_csv(sample.with_suffix(".csv"), index=False, float_format="%.12g")


if __name__ == "__main__":
    for name, keys in zip(sys.argv[2::2], sys.argv[3::2], strict=True):
        write(Path(sys.argv[1]), name, keys)
