"""What `fit` gains and loses by also trying simpler policies, on logs with known values.

Each run is a line of the file `--out`, and runs that are already there are skipped.
"""

import argparse
import json
import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from verdict_coverage import on_instance, timed_fit

import torch_offrl as offrl
from torch_offrl import instances

ACTIONS, LABELS, NEW_ROWS = 3, 12, 20_000


def trial(shape, strength, rows, seed, **keys):
    """Random actions, and noise of 1. They differ by about 0.12, and by `strength` with the state.

    Gives the policy, its true value, the logger's, and the range from uniform to optimal.
    """
    rng, size = np.random.default_rng(seed), rows + NEW_ROWS
    if shape == "labels":
        states = pd.DataFrame({"state": rng.integers(LABELS, size=size)})
        traits, level = np.eye(LABELS)[states["state"]], np.sin(states["state"].to_numpy()) / 2
    else:
        x = rng.normal(size=(size, 6))
        states, level = pd.DataFrame(x).add_prefix("state_"), x @ rng.normal(0, 0.2, 6)
        curved = np.stack([x[:, 0] * x[:, 1], 1.4 * np.cos(2 * x[:, 2])], 1)
        traits = (curved if shape == "curved" else x[:, :2]) / 2**0.5
    effects = traits @ rng.normal(0, strength, (traits.shape[1], ACTIONS))
    means = level[:, None] + rng.normal(0, 0.12, ACTIONS) + effects
    action = rng.integers(ACTIONS, size=rows)
    reward = rng.normal(means[np.arange(rows), action])
    policy = timed_fit(states[:rows].assign(action=action, reward=reward), seed=seed, **keys)
    new = means[rows:]
    value = new[np.arange(NEW_ROWS), policy.predict(states[rows:])["action"]].mean()
    return policy, value, new.mean(), new.max(1).mean() - new.mean()


UNIFORM = offrl.Uniform()
CASES = {
    "labels, no effect of the state": partial(trial, "labels", 0, 2000),
    "labels, a weak effect": partial(trial, "labels", 0.15, 2000),
    "labels, a strong effect": partial(trial, "labels", 0.4, 2000),
    "labels, random_tabular": partial(on_instance, instances.RandomTabular(seed=21), UNIFORM, 300),
    "labels, linear_mdp": partial(on_instance, instances.LinearMDP(seed=21), UNIFORM, 600),
    "labels, frozen_lake": partial(on_instance, instances.FrozenLake(), None, 100),
    "vectors, no effect of the state": partial(trial, "straight", 0, 3000),
    "vectors, a linear effect": partial(trial, "straight", 0.2, 3000),
    "vectors, a curved effect": partial(trial, "curved", 0.4, 3000),
    "vectors, retention": partial(
        on_instance, instances.Retention(seed=21), UNIFORM, 300, vectors=True
    ),
}


def measure(name, seed):
    policy, value, logger, scale = CASES[name](seed=seed)
    verdict, chosen = policy.verdict, policy.description.settings.get("chosen", "")
    is_simpler, named = chosen.startswith(("always", "a linear", "a copy")), value
    if is_simpler:
        learner = "neural" if policy.has_vectors else "tabular"
        named = CASES[name](seed=seed, learner=learner, verdict=False)[1]
    return {
        "case": name,
        "seed": seed,
        "gain": (value - logger) / scale,
        "gain with the learner named": (named - logger) / scale,
        "simpler": is_simpler,
        "held": verdict.gain is not None
        and verdict.gain_low <= value - logger <= verdict.gain_high,
        "wrong better": verdict.verdict == "better" and value <= logger,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", help="a pattern for their names, such as labels")
    parser.add_argument("--seed", type=int, default=21000, help="the first")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("simpler_policies.jsonl"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    options.out.touch()
    runs = list(map(json.loads, options.out.read_text().splitlines()))
    done = {(run["case"], run["seed"]) for run in runs}
    for seed in range(options.seed, options.seed + options.runs):
        for name in CASES:
            if re.search(options.cases, name) and (name, seed) not in done:
                runs.append(measure(name, seed))
                with options.out.open("a") as file:
                    print(json.dumps(runs[-1], default=np.generic.item), file=file)
    cases = pd.DataFrame(runs).drop(columns="seed").groupby("case", sort=False)
    print(cases.mean().assign(runs=cases.size()).round(2).to_string())
