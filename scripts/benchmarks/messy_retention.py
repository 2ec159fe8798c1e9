"""What text, counts, dates and gaps cost: one `retention` log, fitted clean and fitted messy.

Scores are exact, with the uniform policy at 0 and the optimal one at 1.
"""

import argparse
import contextlib
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import torch_offrl as offrl
from torch_offrl.benchmark.scenario import Scenario
from torch_offrl.mdp.solver import optimal_values
from torch_offrl.sampling.played import played

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("seeds", type=int, nargs="*", default=range(10, 14))
parser.add_argument("--episodes", type=int, default=1000)
parser.add_argument("--gaps", type=float, default=0.1)
options = parser.parse_args()
torch.set_num_threads(1)
warnings.simplefilter("ignore")

instance = offrl.instances.Retention()
scenario = Scenario(offrl.Job(instance=instance), instance)
mdp, problem = scenario.mdp, scenario.mdp.problem
seen = problem.observations.numpy()
ACTIONS = np.array(["nothing", "e-mail", "discount"])
CLEAN = pd.DataFrame(seen).add_prefix("x")
MESSY = pd.DataFrame(
    {
        "plan": np.array(["basic", "plus", "premium"])[seen[:, :3].argmax(1)],
        "logins": pd.array((100 * seen[:, 3]).round().astype(int)),
        "joined": pd.Timestamp("2023-01-01") + pd.to_timedelta((200 * seen[:, 4]).round(), "D"),
        "region": np.array(["north", "south", "west"])[np.digitize(seen[:, 5], [-0.4, 0.4])],
        "tickets": pd.array((3 * np.exp(seen[:, 6] / 2)).astype(int)),
        "mobile": np.where(seen[:, 7] > 0, "yes", "no"),
        "spend": (50 + 10 * seen[:, 8]).round(2),
    }
)
uniform = float(offrl.policy_value(mdp, problem.uniform_policy()[None]))
optimal = float(optimal_values(mdp).start)


def with_gaps(table, rng):
    return table.mask(rng.random(table.shape) < options.gaps)


def written(rows, table, rng=None):
    """A value that is missing in a row's next state is missing in the row after it too."""
    now, later = (table.iloc[rows[role]].reset_index(drop=True) for role in ("state", "next_state"))
    log = rows[["episode", "step", "terminated"]].assign(
        action=ACTIONS[rows["action"]], reward=rows["reward_sum"]
    )
    if rng:
        now, is_last = with_gaps(now, rng), log["episode"] != log["episode"].shift(-1)
        later = with_gaps(later, rng).where(is_last, now.shift(-1), axis=0)
        month = pd.Timestamp("2025-01-15") + pd.to_timedelta(30 * log["step"], "D")
        log = log.assign(episode="customer-" + log["episode"].astype(str), step=month)
    return pd.concat([log, now, later.add_prefix("next_")], axis=1)


def fitted(log, table, seed):
    log.to_csv("log.csv", index=False)
    columns = {"state": list(table)}
    return offrl.fit(
        "log.csv", columns=columns, discount=problem.discount, seed=seed, verdict=False
    )


def score(actions):
    policy = np.asarray(actions, dtype=str)[None, :, None] == ACTIONS
    return (float(offrl.policy_value(mdp, 1.0 * policy)) - uniform) / (optimal - uniform)


def exported(policy, rows):
    """The actions of the exported program, by the lines that the docs give for it."""
    policy.export("policy.pt2", overwrite=True)
    given = {"rows": rows}
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[-1], given)
    return given["actions"]


PAGE = (Path(__file__).parents[2] / "docs/formats.md").read_text()
found = []
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    for seed in options.seeds:
        rng = np.random.default_rng(seed)
        rows = played(scenario.sampler).draw(options.episodes, [seed]).episodes()
        rows = rows.sort_values(["episode", "step"], ignore_index=True)
        clean = fitted(written(rows, CLEAN), CLEAN, seed)
        messy = fitted(written(rows, MESSY, rng), MESSY, seed)
        gappy = with_gaps(MESSY, rng)
        actions = messy.predict(gappy)["action"]
        found.append(
            {
                "clean": score(clean.predict(CLEAN)["action"]),
                "messy": score(messy.predict(MESSY)["action"]),
                "messy, with gaps in use too": score(actions),
                "export agrees": (actions == exported(messy, gappy)).mean(),
            }
        )
        print(seed, found[-1], flush=True)
print(pd.DataFrame(found).agg(["mean", "sem"]).round(3))
