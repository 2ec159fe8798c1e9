"""Whole commands, from start-up to the report, as a user times them. Run by scripts/benchmark."""

import compileall
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy_baseline
import pyarrow.csv

ROOT = Path(__file__).resolve().parents[2]
SWEEP = (
    "instance=linear_mdp instance.states=100 instance.actions=10 instance.dim=20 "
    "instance.horizon=20 behavior=epsilon_optimal learner=linear penalty=elliptical seeds=100 "
    f"penalty.beta=[{','.join(map(str, numpy_baseline.BETAS))}]"
)
OFFRL = "from torch_offrl.app.cli import main; assert main() == 0"
# A child's ru_maxrss starts from its parent's, so ask Linux for the child's own peak.
PEAK = "print(*(line for line in open('/proc/self/status') if line.startswith('VmHWM')))"


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def cells(self):
        return f"{self.seconds:.1f}", f"{self.gigabytes:.2f}"


def timed(*arguments):
    """The CPU seconds of a Python program, which other work disturbs least, and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, *arguments], stdout=subprocess.PIPE, text=True, check=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def cost_of(code, *arguments):
    seconds, output = timed("-c", f"{code}; {PEAK}", *arguments)
    return Cost(seconds, int(output.split()[-2]) * 1024 / 1e9)


def run(line, command="run out={out}"):
    with tempfile.TemporaryDirectory() as out:
        words = f"{command.format(out=out)} {line} threads={os.environ['OMP_NUM_THREADS']}".split()
        return cost_of(OFFRL, *words)


def fit(path, line=""):
    return run(line, f"fit {path} --out {{out}}")


def measure(name, part):
    """Print the rows of a `part` as they come, and then replace its table in the manual."""
    compileall.compile_dir(ROOT / "torch_offrl", quiet=1)  # as pip does, and did for the peers
    rows = []
    for row in part():
        print(*row, sep=" | ", flush=True)
        rows.append(row)
    with (ROOT / f"docs/figures/speed_{name}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def linear():
    yield "work", "seconds", "GB", "NumPy's seconds", "speed-up"
    yield "import torch", *cost_of("import torch").cells(), "", ""
    yield "the smallest job, with its report", *run("instance.horizon=1 seeds=1").cells(), "", ""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "mdp.npz"), *swept_arrays())
        # NumPy's loop over seeds is cut short at the larger sizes, and its time scaled up.
        for size, seeds in ((100, 100), (10**4, 20), (10**5, 4)):
            whole, output = timed(numpy_baseline.__file__, path, str(size), str(seeds))
            peer = whole + json.loads(output) * (100 / seeds - 1)
            ours = run(f"{SWEEP} data.size={size}")
            yield f"{size:,} episodes", *ours.cells(), f"{peer:.1f}", f"{peer / ours.seconds:.2f}"


def swept_arrays():
    import torch_offrl as offrl

    mdp = offrl.instances.LinearMDP(states=100, actions=10, dim=20, horizon=20).build()
    features, measures, weights = (table.numpy() for table in vars(mdp.dynamics).values())
    return (
        features,
        np.einsum("sad,hdt->hsat", features, measures),
        np.einsum("sad,hd->hsa", features, weights),
        offrl.EpsilonOptimal().policy(mdp).numpy(),
    )


def logs():
    yield "command", "seconds", "GB", "times pandas"
    with tempfile.TemporaryDirectory() as folder:
        path = write_log(folder, rows=10**7)
        peer, ours = cost_of(f"import pandas; pandas.read_csv({str(path)!r})"), fit(path)
    for name, found in (("pandas.read_csv", peer), ("offrl fit", ours)):
        yield name, *found.cells(), f"{found.seconds / peer.seconds:.1f}"


def scaling():
    """Each size in turn is made ten times larger, at default settings."""
    yield "command", "size", "seconds", "GB"
    with tempfile.TemporaryDirectory() as folder:

        def job(keys):
            return lambda rows, **sizes: run(
                f"{keys} data.size={rows // sizes['horizon']} "
                + " ".join(f"instance.{key}={size}" for key, size in sizes.items())
            )

        def log(horizon, **sizes):
            return fit(write_log(folder, **sizes), f"horizon={horizon}")

        table = {"rows": 20_000, "states": 100, "actions": 5, "horizon": 20}
        for name, command, usual in (
            ("run, a table", job("instance=random_tabular"), table),
            ("run, linear", job("instance=linear_mdp learner=linear"), table | {"dim": 10}),
            ("fit, labels", log, {"rows": 100_000, "actions": 5, "horizon": 20}),
            ("fit, vectors", log, {"rows": 5_000, "columns": 5, "actions": 5, "horizon": 20}),
        ):
            described = ", ".join(f"{key} {size:,}" for key, size in usual.items())
            yield name, described, *command(**usual).cells()
            for key, size in usual.items():
                yield "", f"{key} {10 * size:,}", *command(**usual | {key: 10 * size}).cells()


def write_log(folder, rows, actions=10, columns=0):
    """Episodes of 50 random moves: among vectors, or among one label for every 100 rows."""
    rng, step = np.random.default_rng(0), np.arange(rows) % 50
    if columns:
        walks = rng.normal(size=(columns, rows // 50, 51)).cumsum(-1).astype(np.float32)
        states = {f"state_{number}": walk for number, walk in enumerate(walks)}
    else:
        states = {"state": rng.integers(rows // 100, size=(rows // 50, 51))}
    table = {
        "episode": np.arange(rows) // 50,
        "step": step,
        **{name: walk[:, :-1].ravel() for name, walk in states.items()},
        "action": rng.integers(actions, size=rows),
        "reward": rng.normal(size=rows),
        **{f"next_{name}": walk[:, 1:].ravel() for name, walk in states.items()},
        "terminated": 0 * step,
        "truncated": 1 * (step == 49),
    }
    pyarrow.csv.write_csv(pyarrow.table(table), path := Path(folder, "log.csv"))
    return path
