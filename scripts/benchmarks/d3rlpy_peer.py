"""Train d3rlpy's algorithms on the logs of any `offrl run` overrides, and score them as ours are.

    python scripts/benchmarks/d3rlpy_peer.py td3_bc,iql --steps 1600 --csv peer.csv \
        instance=pendulum instance.actions=continuous seeds=3

Run it where both packages are installed. Rows that the CSV file has are not run again.
d3rlpy gets our networks' size, its scalers, a learning rate that falls to 0, multi-step returns,
and minibatches from NumPy, which cost far less than its own.
"""

import argparse
import logging
import tempfile
import time
import warnings
from pathlib import Path

import d3rlpy
import numpy as np
import pandas as pd
import structlog
import torch
from d3rlpy import algos, preprocessing

import torch_offrl as offrl
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.planning import make_plan

# For discrete actions, and for continuous ones.
ALGORITHMS = {
    "cloning": (algos.DiscreteBCConfig, algos.BCConfig),
    "cql": (algos.DiscreteCQLConfig, algos.CQLConfig),
    "bcq": (algos.DiscreteBCQConfig, None),
    "dqn": (algos.DoubleDQNConfig, None),
    "td3_bc": (None, algos.TD3PlusBCConfig),
    "iql": (None, algos.IQLConfig),
}
# Each goes to the algorithms that have it.
SETTINGS = {"batch_size": 256, "target_update_interval": 25, "tau": 0.05, "beta": 0.01}
KEY = ["problem", "size", "seed", "algorithm", "budget"]


def arrays(log, problem, options):
    """The fields of d3rlpy's minibatches for all rows, with multi-step returns."""

    def seen(name, steps):
        table = log.filter(regex=rf"^{name}(_\d+)?$").to_numpy()
        table = np.eye(problem.states)[table[:, 0]] if problem.observations is None else table
        return np.column_stack([table, steps]) if problem.horizon else table

    ends = (log["terminated"] | log["truncated"]).to_numpy()
    rewards = log["reward"].to_numpy()
    if not options.raw_rewards:
        # Where episodes can end early, centering the rewards would change the problem.
        rewards = (rewards - rewards.mean() * (not problem.can_terminate)) / (rewards.std() or 1)
    first = last = np.arange(len(log))
    returns = rewards.copy()
    for step in range(1, options.multi_step):
        goes_on = ~ends[last]
        last = last + goes_on
        returns += goes_on * problem.discount**step * rewards[last]
    actions = log.filter(regex=r"^action(_\d+)?$").to_numpy()
    fields = {
        "observations": seen("state", log["step"]),
        "actions": actions,
        "rewards": returns,
        "next_observations": seen("next_state", log["step"] + 1)[last],
        "next_actions": actions,  # these algorithms do not use it
        "terminals": (log["terminated"] | (log["step"] + 1 == problem.horizon)).to_numpy()[last],
        "intervals": 1 + last - first,
    }
    return {name: np.float32(x).reshape(len(log), -1) for name, x in fields.items()}


def train(name, log, problem, seed, options):
    """The algorithm, its gradient steps, and their CPU seconds."""
    config, rows = ALGORITHMS[name][problem.is_continuous], arrays(log, problem, options)
    states, hidden = rows["observations"], list(offrl.Neural().hidden)
    spread = np.where(states.std(0) > 0, states.std(0), 1)
    settings = SETTINGS | {key: float(x) for key, x in (word.split("=") for word in options.set)}
    settings["gamma"] = problem.discount
    if problem.observations is not None:
        scaler = preprocessing.StandardObservationScaler(states.mean(0), spread, eps=0)
        settings["observation_scaler"] = scaler
    if problem.is_continuous:
        settings["action_scaler"] = preprocessing.MinMaxActionScaler(*problem.action_range.numpy())
    keys = config.__dataclass_fields__
    encoders = {k: d3rlpy.models.VectorEncoderFactory(hidden) for k in keys if "encoder" in k}
    d3rlpy.seed(seed % 2**32)
    algorithm = config(**{k: x for k, x in settings.items() if k in keys}, **encoders).create()
    algorithm.create_impl(states.shape[1:], problem.action_dim or problem.actions)
    optimizers = [x.optim for x in vars(algorithm.impl.modules).values() if hasattr(x, "optim")]

    rng, steps, progress, start = np.random.default_rng(seed), 0, 0, time.process_time()
    while progress < 1:
        for group in (group for optimizer in optimizers for group in optimizer.param_groups):
            group["lr"] = options.learning_rate * min(1, 1.5 * (1 - progress))
        drawn = rng.integers(len(log), size=SETTINGS["batch_size"])
        batch = {name: x[drawn] for name, x in rows.items()}
        algorithm.update(d3rlpy.dataset.TransitionMiniBatch(**batch, transitions=[]))
        steps, seconds = steps + 1, time.process_time() - start
        progress = steps / options.steps if options.steps else seconds / options.seconds
    return algorithm, steps, seconds


def main(options, folder):
    done = pd.read_csv(options.csv) if options.csv.exists() else pd.DataFrame(columns=KEY)
    finished = set(done[KEY].itertuples(index=False, name=None))
    budget = f"{options.steps} steps" if options.steps else f"{options.seconds:g} s"
    tuning = [f"rate={options.learning_rate}", f"multi_step={options.multi_step}", *options.set]
    tuning += ["raw_rewards"] * options.raw_rewards
    for planned in make_plan(Composer(None), options.overrides, multirun=True).jobs:
        whole = planned.job
        keys = (key for key in planned.changed if not key.startswith(("learner.", "penalty.")))
        case = " ".join([planned.sweep or f"{whole.instance.name} {whole.behavior_name}", *keys])
        for size, seed in ((size, seed) for size in whole.sizes for seed in whole.seed_range):
            data = whole.data if whole.data.path else whole.data.model_copy(update={"size": size})
            job, log = whole.model_copy(update={"first_seed": seed, "seeds": 1, "data": data}), None
            for name in options.algorithms.split(","):
                if (key := (case, size, seed, name, " ".join([budget, *tuning]))) in finished:
                    continue
                if log is None:
                    log = offrl.write_log(job, folder / "log.parquet", overwrite=True)
                    problem = offrl.sample(job).problem
                if ALGORITHMS[name][problem.is_continuous] is None:
                    continue
                algorithm, steps, seconds = train(name, log, problem, seed, options)
                algorithm.save_policy(str(folder / "policy.pt"))
                found = offrl.score(folder / "policy.pt", job)
                row = dict(zip(KEY, key, strict=True)) | {"steps": steps, "cpu_seconds": seconds}
                table = pd.DataFrame([row | found._asdict()])
                table.to_csv(options.csv, mode="a", header=not options.csv.exists(), index=False)
                finished.add(key)
                print(*key, f"score {found.score:.3f}, {steps} steps, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", help=f"some of {','.join(ALGORITHMS)}")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--csv", type=Path, required=True)
    limit = parser.add_mutually_exclusive_group(required=True)
    limit.add_argument("--steps", type=int)
    limit.add_argument("--seconds", type=float, help="of CPU time")
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--multi-step", type=int, default=3)
    parser.add_argument("--raw-rewards", action="store_true", help="do not standardize them")
    parser.add_argument("--set", action="append", default=[], help="a key of d3rlpy's: tau=0.005")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as place:
        main(parser.parse_intermixed_args(), Path(place))
