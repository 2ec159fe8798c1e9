"""How many clean logs the reader refuses, or loses rows of. They come from every instance and
behavior, in several sizes and layouts, with labels and with vectors.
"""

import argparse
import contextlib
import itertools

import numpy as np
import pandas as pd

import torch_offrl as offrl
from torch_offrl.benchmark.scenario import Scenario
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log
from torch_offrl.sampling.played import played

INSTANCES = [
    getattr(offrl.instances, name)
    for name in offrl.instances.__all__
    if name not in ("MDPFile", "Gymnasium", "LQR")
]
BEHAVIORS = [
    *(offrl.Uniform(), offrl.EpsilonOptimal(), offrl.EpsilonOptimal(epsilon=0)),
    *(offrl.Softmax(), offrl.Habit(), offrl.Mixed(), offrl.Adaptive(), offrl.Native()),
]
LAYOUTS = [[], ["next_state"], ["episode", "step"], ["episode", "step", "next_state"]]


def drawn(scenario, rows, rng):
    """About so many rows. Data that an instance draws row by row has no episodes."""
    try:
        sampler = played(scenario.sampler)
    except offrl.InputError:
        sampler = scenario.sampler
    size, seed = 10, int(rng.integers(10**6))
    size = max(2, size * rows // int(sampler.draw(size, [seed]).table()["samples"].sum()))
    data = sampler.draw(size, [seed])
    if data.rows().episode is not None:
        table = data.episodes()
        is_last = table["episode"] != table["episode"].shift(-1)
        table["terminated"] |= scenario.mdp.problem.horizon == 1
        table["truncated"] = is_last & ~table["terminated"]
    else:  # counts, whose rows get rewards with the same mean and deviation
        table = data.table()
        table = table.loc[table.index.repeat(table["samples"])].sample(frac=1, random_state=seed)
    mean = table["reward_sum"] / table["samples"]
    variance = (table["reward_square_sum"] / table["samples"] - mean**2).round(9).clip(lower=0)
    table["reward"] = mean + variance**0.5 * rng.normal(size=len(table))
    names = "episode step state action reward next_state terminated truncated"
    return table.filter(names.split()).reset_index(drop=True)


def scenarios(instances):
    for kind, behavior in itertools.product(instances, BEHAVIORS):
        with contextlib.suppress(offrl.InputError):  # not every instance has every behavior
            scenario = Scenario(offrl.Job(instance=kind(), behavior=behavior), kind())
            scenario.sampler.draw(1, [0])
            yield f"{kind.name}, {behavior.name}", scenario


def clean_logs(count, seed=0, instances=INSTANCES, sizes=(100, 500, 2000, 8000)):
    """(description, table), going round the pairs of an instance and a behavior."""
    rng = np.random.default_rng(seed)
    for pair, scenario in itertools.islice(itertools.cycle(scenarios(instances)), count):
        table = drawn(scenario, int(rng.choice(sizes)), rng)
        dropped = LAYOUTS[rng.integers(len(LAYOUTS))] if "episode" in table else []
        table, seen = table.drop(columns=dropped), scenario.mdp.problem.observations
        if has_vectors := seen is not None and rng.random() < 0.75:
            for role in {"state", "next_state"} & set(table):
                vectors = pd.DataFrame(seen.numpy()[table.pop(role)]).add_prefix(f"{role}_")
                table = table.join(vectors)
        form = f"{len(table):,} rows of {'vectors' if has_vectors else 'labels'} without {dropped}"
        yield f"{pair}: {form}", table


def fault(table):
    """Why the table was not read whole, or None."""
    try:
        log = read_log(table, Columns())
    except offrl.InputError as error:
        return f"refused: {error}"
    is_whole = log.usable.sum() == len(table) or not table.columns.str.startswith("next").any()
    return None if is_whole and len(log.step) == len(table) else f"lost rows: {log.warnings}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options, faults, pairs = parser.parse_args(), 0, set()
    for description, table in clean_logs(options.logs, options.seed):
        pairs.add(description.partition(":")[0])
        if why := fault(table):
            faults += 1
            print(description, why, sep="\n  ", flush=True)
    print(f"{faults} of {options.logs} logs, from {len(pairs)} pairs, were refused or lost rows")
