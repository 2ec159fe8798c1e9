"""How often the verdict of `offrl fit` is right, as Markdown tables.

Each run is a line of the output file, and runs that are already there are skipped.
"""

import argparse
import itertools
import json
import re
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from misleading_logs import MISLEADING, UNDECLARED

import torch_offrl as offrl
from torch_offrl import instances
from torch_offrl.applied.judge import Judge
from torch_offrl.benchmark.scenario import Scenario
from torch_offrl.mdp.solver import optimal_values
from torch_offrl.sampling.played import played

SOLVED = {}


def solved(instance, behavior, size):
    scenario = Scenario(offrl.Job(instance=instance, behavior=behavior), instance.at_size(size))
    mdp = scenario.mdp
    uniform = float(offrl.policy_value(mdp, mdp.problem.uniform_policy()[None]))
    return mdp, played(scenario.sampler), optimal_values(mdp).start - uniform


def on_instance(instance, behavior, size, seed, vectors=False, **keys):
    """Like every case, gives the policy, its true value, the logger's, and a scale.

    Here that is the range from uniform to optimal.
    """
    if isinstance(instance, instances.Garnet):  # each run has an MDP of its own
        instance = instances.Garnet(seed=seed)
    if (key := repr((instance, behavior, size))) not in SOLVED:
        SOLVED[key] = solved(instance, behavior, size)
    mdp, sampler, scale = SOLVED[key]
    problem, rows = mdp.problem, sampler.draw(size, [seed]).episodes()
    log = rows[["episode", "step", "action", "terminated"]].assign(reward=rows["reward_sum"])
    states = problem.observations.numpy() if vectors else np.arange(problem.states)[:, None]
    for role in ("state", "next_state"):
        for place, column in enumerate(states[rows[role]].T):
            log[f"{role}_{place}" if vectors else role] = column
    keys |= {"horizon": problem.horizon} if problem.horizon else {"discount": problem.discount}
    if not problem.available.all():
        offered = np.array(["|".join(map(str, np.flatnonzero(a))) for a in problem.available])
        log["available"] = offered[rows["state"]]
    policy = timed_fit(log, seed=seed, **keys)
    inputs = states if vectors else policy.state_numbers(states[:, 0].astype(str).astype(object))
    table = np.zeros((len(mdp.steps), *problem.available.shape))
    actions = list(map(int, policy.description.actions))
    allowed = problem.available.numpy()[:, actions]
    for step, chances in enumerate(table):
        found = policy.decide(inputs, np.full(len(inputs), step), allowed, evidence=False)
        chances[:, actions] = found.probability
    table = np.where(table.sum(-1, keepdims=True) > 0, table, problem.uniform_policy())
    return policy, float(offrl.policy_value(mdp, table)), sampler.behavior_value, scale


def without_effect(episodes, steps, seed, vectors=False, rate=0.3, ends=False, **keys):
    """The state drives the logger's actions and the rewards. The actions drive nothing."""
    rng, actions = np.random.default_rng(seed), 2 + seed % 4
    level = rng.normal(size=(episodes, steps + 1, 4))
    for step in range(steps):
        level[:, step + 1] = 0.6 * level[:, step] + 0.8 * level[:, step + 1]
    states = level if vectors else (level > 0) @ 2 ** np.arange(4)[:, None]
    seen = (level if vectors else np.sign(level))[:, :-1].reshape(-1, 4)
    taste = seen @ rng.normal(0, 0.5, (4, actions))
    log = pd.DataFrame(
        {
            "episode": np.arange(episodes).repeat(steps),
            "action": (taste + rng.gumbel(size=taste.shape)).argmax(1),
            "reward": 1.0 * (rng.random(len(seen)) < rate * (1 + 0.8 * np.tanh(seen[:, 0]))),
            "terminated": np.tile(np.arange(steps) == steps - 1, episodes) & ends,
        }
    )
    for role, part in (("state", states[:, :-1]), ("next_state", states[:, 1:])):
        for place, column in enumerate(part.reshape(len(log), -1).T):
            log[f"{role}_{place}" if vectors else role] = column
    discount = keys.get("discount")
    value = rate * ((1 - ends * discount**steps) / (1 - discount) if discount else steps)
    keys |= {} if discount else {"horizon": steps}
    return timed_fit(log, seed=seed, **keys), value, value, value


def misleading(make, keys, seed):
    log, worth, logger = make(np.random.default_rng(seed))
    policy = timed_fit(log, seed=seed, **keys)
    chances = policy.decide(np.arange(2), np.zeros(2, int), evidence=False).probability.mean(0)
    return policy, chances @ [worth[int(name)] for name in policy.description.actions], logger, 1


def dosing(seed, curve, spread=1.0, columns=3, rows=2000):
    """A continuous action, whose reward is a `curve` of how far it is from the best one.

    The policy is a fixed rule that is valued by `evaluate`, since training would take far longer.
    """
    rng = np.random.default_rng(seed)
    state, noise = rng.normal(size=(50 * rows, columns)), rng.normal(size=(2, 50 * rows))
    first, last = state[:, 0], state[:, -1]
    best, dose = first + np.sin(2 * last) / 2, (first + abs(last) - 0.8) / 2 + spread * noise[0]
    level, rule = first + abs(last), best + rng.normal(0, 0.3)
    log = pd.DataFrame(state).add_prefix("state_").assign(action=dose, rule=rule)
    log = log.assign(reward=level + curve(dose - best) + noise[1] / 2)
    SECONDS.update(verdict=0, all=np.nan)
    value = (level + curve(rule - best)).mean()
    return offrl.evaluate("column:rule", log[:rows]), value, log["reward"].mean(), 1


def thinned(rows, seed, vectors=False, **keys):
    """One action's rows without a click are sampled one in ten. The actions drive nothing."""
    rng = np.random.default_rng(seed)
    level, action = rng.random(rows), rng.integers(2, size=rows)
    reward = 1.0 * (rng.random(rows) < 0.2 * level)
    weight = np.where((action == 0) & (reward == 0), 10, 1)
    log = {"state": level if vectors else (3 * level).astype(int), "action": action}
    log = pd.DataFrame(log | {"reward": reward, "sample_weight": 1000 * weight})
    return timed_fit(log[rng.random(rows) < 1 / weight], seed=seed, **keys), 0.1, 0.1, 0.1


SECONDS = {}


def timed_fit(log, **keys):
    start, SECONDS["verdict"] = time.process_time(), 0
    policy = offrl.fit(log, **keys)
    SECONDS["all"] = time.process_time() - start
    return policy


def timed(method):
    def call(*arguments, **keys):
        start, found = time.process_time(), method(*arguments, **keys)
        SECONDS["verdict"] += time.process_time() - start
        return found

    return call


for part in ("of_halves", "learned", "verdict", "lower_bound"):
    setattr(Judge, part, timed(getattr(Judge, part)))

EXPERT, NOISY = (offrl.EpsilonOptimal(epsilon=e) for e in (0.1, 0.55))
LOGGERS = {"habit": offrl.Habit(), "expert": EXPERT, "uniform": offrl.Uniform()}
CONTROL_LOGGERS = {"expert": EXPERT, "noisy": NOISY, "mixed": offrl.Mixed()}
USUAL = {"usual": None}
ONE_STEP = instances.RandomTabular(seed=15, horizon=1)
FAMILIES = [  # group, instance, loggers, sizes; the instance seeds are not the leaderboard's
    ("labels, one step", ONE_STEP, LOGGERS, (500, 5000)),
    ("labels, one step", instances.Bandit(), USUAL, (1000, 10000)),
    ("labels, many steps", instances.RandomTabular(seed=15), LOGGERS, (100, 1000)),
    ("labels, many steps", instances.Garnet(), USUAL, (200,)),
    ("labels, many steps", instances.FrozenLake(), USUAL, (1000,)),
    ("labels, many steps", instances.Gridworld(), USUAL, (200,)),
    ("vectors, one step", instances.NonlinearBandit(seed=15), USUAL, (500, 2000)),
    ("control", instances.MountainCar(), CONTROL_LOGGERS, (100,)),
    ("control", instances.Pendulum(), CONTROL_LOGGERS, (100,)),
    ("control", instances.Disguised(seed=15), CONTROL_LOGGERS, (200,)),
    ("control", instances.Retention(seed=15), CONTROL_LOGGERS, (1000,)),
]
CASES = {f"{name}/misleading": partial(misleading, *case) for name, case in MISLEADING.items()} | {
    "labels, one step/no effect": partial(without_effect, 1000, 1),
    "labels, one step/no effect, rare clicks": partial(without_effect, 3000, 1, rate=0.01),
    "labels, one step/no effect, sampling weights": partial(thinned, 6000),
    "labels, many steps/no effect": partial(without_effect, 200, 5),
    "labels, many steps/no effect, cut off": partial(without_effect, 100, 10, discount=0.9),
    "doses/no effect": partial(dosing, curve=np.zeros_like),
    "doses/no effect, narrow": partial(dosing, curve=np.zeros_like, spread=0.4, columns=10),
    "doses/parabola": partial(dosing, curve=lambda off: -(off**2), columns=10),
    "doses/kink": partial(dosing, curve=lambda off: -abs(off)),
    "doses/pit": partial(dosing, curve=lambda off: -np.exp(-2 * off**2)),
    "vectors, one step/no effect": partial(without_effect, 1000, 1, vectors=True),
}
for group, instance, loggers, sizes in FAMILIES:
    for (logger, behavior), size in itertools.product(loggers.items(), sizes):
        CASES[f"{group}/{instance.name} {logger} {size}"] = partial(
            on_instance, instance, behavior, size, vectors="labels" not in group
        )


def stored(options):
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    return [json.loads(line) for line in lines]


def measure(options):
    done = {(row["case"], row["seed"]) for row in stored(options)}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for seed in range(options.seed, options.seed + options.runs):
        for name, case in CASES.items():
            if (name, seed) in done or not re.search(options.only, name):
                continue
            try:
                policy, value, logger, scale = case(seed)
            except offrl.InputError as error:  # a learner that diverges has no policy to judge
                print(f"{name}, seed {seed}: {error}", flush=True)
                continue
            truth = {"value": value, "true_gain": value - logger, "scale": scale}
            more = {"bound": policy.value_lower_bound, "seconds": SECONDS}
            row = {"case": name, "seed": seed} | policy.verdict.model_dump() | truth | more
            with options.out.open("a") as file:
                file.write(json.dumps(row) + "\n")


def tables(options):
    runs = pd.json_normalize(stored(options))
    runs = runs[runs["case"].str.contains(options.only)]
    slack, is_better = 1e-9 * runs["scale"], runs["verdict"] == "better"
    low, high = (runs[end].astype(float) for end in ("gain_low", "gain_high"))
    runs = runs.assign(
        group=runs["case"] if options.cases else runs["case"].str.split("/").str[0],
        better=is_better,
        wrong=is_better & (runs["true_gain"] <= slack),
        held=(low - slack <= runs["true_gain"]) & (runs["true_gain"] <= high + slack),
        width=(high - low) / runs["scale"],
        is_large=runs["true_gain"] > runs["scale"] / 4,
        bounded=runs["bound"] <= runs["value"] + slack,
        time=runs["seconds.all"] / (runs["seconds.all"] - runs["seconds.verdict"]),
    )
    print(
        "| logs | runs | trusted | interval held | median width | `better` | wrongly "
        "| large gains found | bound held | time |\n" + "| --- " * 10 + "|"
    )
    for group, own in runs.groupby("group"):
        large = own[own["is_large"]]
        cells = [group, len(own), own["trusted"].sum(), own["held"].sum()]
        cells += [f"{own['width'].median():.2f}", own["better"].sum(), own["wrong"].sum()]
        cells += [f"{large['better'].sum()} of {len(large)}", own["bounded"].sum()]
        print("|", " | ".join(map(str, [*cells, f"{own['time'].median():.1f}"])), "|")
    if len(own := runs[runs["case"].str.startswith(UNDECLARED) & runs["wrong"]]):
        stated = own["unseen_loss"] / own["unseen_loss_rarity"]
        print(
            f"\n{UNDECLARED}: the stated loss times its chance is {stated.min():.3f} to "
            f"{stated.max():.3f} in the {len(own)} wrong runs, and the true break-even is 0.5"
        )


torch.set_num_threads(1)
warnings.simplefilter("ignore")
if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/verdict_coverage.jsonl"))
    parser.add_argument("--runs", type=int, default=10, help="of each case; 0 only prints tables")
    parser.add_argument("--seed", type=int, default=15000, help="the first seed")
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    parser.add_argument("--cases", action="store_true", help="a row for each case of a group")
    measure(parser.parse_args())
    tables(parser.parse_args())
