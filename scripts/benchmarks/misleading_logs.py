"""Logs of one decision a row, as businesses keep them, on which a naive verdict is wrong.

Each function takes a random generator, and gives the log, each action's true worth, and the
logger's. The state is one of two labels at random, and matters to nothing. Action 1 is the new or
risky one.
"""

from functools import partial

import numpy as np
import pandas as pd


def table(rng, action, reward, shuffled=False, **columns):
    state = rng.integers(2, size=len(action))
    log = pd.DataFrame({"state": state, "action": 1 * action, "reward": reward} | columns)
    return log.sample(frac=1, random_state=rng).reset_index(drop=True) if shuffled else log


def dates(days):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")


def customers(rng, column=None, count=40, uneven=False, own_effects=False, **keys):
    """Each has a level and one action throughout, or else an effect of its own."""
    who = np.arange(count).repeat(rng.geometric(1 / 50, count) if uneven else 2000 // count)
    level, action = rng.normal(size=count)[who], rng.integers(2, size=count)[who]
    if own_effects:
        action = rng.integers(2, size=len(who))
        level = level * (2 * action - 1)
    keys |= {column: who} if column else {}
    return table(rng, action, level + rng.normal(size=len(who)), **keys), (0, 0), 0


def switchback(rng, days=100, **keys):
    """Everyone gets the same action on a day, and good days come in spells."""
    level = rng.normal(size=days)
    for day in range(1, days):
        level[day] = 0.7 * level[day - 1] + 0.51**0.5 * level[day]
    day = np.arange(days).repeat(30)
    action, reward = rng.integers(2, size=days)[day], level[day] + rng.normal(size=len(day))
    return table(rng, action, reward, date=dates(day), **keys), (0, 0), 0


def rollout(rng, told=(), share=lambda t: 0.1 + 0.8 * t, trend=lambda t: 2 * t, harm=0.2, **keys):
    """A worse action is phased in while rewards drift."""
    time = np.linspace(0, 1, 4000)
    chance, level = share(time), trend(time)
    action = rng.random(len(time)) < chance
    known = {"propensity": np.where(action, chance, 1 - chance), "date": dates(200 * time // 1)}
    reward = level - harm * action + rng.normal(size=len(time))
    log = table(rng, action, reward, **keys, **{name: known[name] for name in told})
    usual = level.mean()
    return log, (usual, usual - harm), usual - harm * chance.mean()


def two_arms(rng, safe, risky, mean, rows=600):
    action = rng.integers(2, size=rows)
    reward = np.where(action, risky(rng, rows), safe) + rng.normal(0, 0.1, rows)
    return table(rng, action, reward), (safe, mean), (safe + mean) / 2


def rare_loss(rng, loss=1000, chance=0.002, rows=600):
    def risky(rng, rows):
        return np.where(rng.random(rows) < chance, -loss, 1)

    return two_arms(rng, 0.5, risky, 1 - chance * (1 + loss), rows)


def lognormal_costs(rng, sigma=2.5, rows=600):
    def risky(rng, rows):
        return -1.2 * rng.lognormal(-(sigma**2) / 2, sigma, rows)

    return two_arms(rng, -1, risky, -1.2, rows)


def pareto_costs(rng, index=1.3):
    return two_arms(rng, -1, lambda rng, rows: -1.2 * (index - 1) * rng.pareto(index, rows), -1.2)


UNDECLARED = "rare loss, undeclared"
# Each has its generator, and the keys of `fit`.
MISLEADING = {
    "customers, as customer_id": (partial(customers, column="customer_id"), {}),
    "customers, as store, shuffled": (partial(customers, column="store", shuffled=True), {}),
    "customers, in order, no column": (customers, {}),
    "customers, uneven, no column": (partial(customers, uneven=True), {}),
    "customers, 400 as store": (partial(customers, column="store", count=400, shuffled=True), {}),
    "customers, own effects": (partial(customers, column="store", own_effects=True), {}),
    "switchback by day, shuffled": (partial(switchback, shuffled=True), {}),
    "rollout, in order": (rollout, {}),
    "rollout, date, shuffled": (partial(rollout, told=["date"], shuffled=True), {}),
    "rollout, propensity, shuffled": (partial(rollout, told=["propensity"], shuffled=True), {}),
    "rollout, date and propensity": (partial(rollout, told=["date", "propensity"]), {}),
    "rollout, in stages, in a season": (
        partial(
            rollout,
            share=lambda t: np.select([t < 0.3, t < 0.7], [0.05, 0.5], 0.95),
            trend=lambda t: -np.cos(4 * t),
        ),
        {},
    ),
    "rollout, all at once": (partial(rollout, share=lambda t: 1.0 * (t > 0.5)), {}),
    "rollout, faint trend, no harm": (partial(rollout, trend=lambda t: 0.3 * t, harm=0), {}),
    "rare loss, declared": (rare_loss, {"reward_range": (-1001, 2)}),
    "rare loss, declared, smaller": (
        partial(rare_loss, loss=300, rows=1500),
        {"reward_range": (-301, 2)},
    ),
    UNDECLARED: (rare_loss, {}),
    "skewed costs, lognormal": (lognormal_costs, {}),
    "skewed costs, Pareto": (pareto_costs, {}),
}
