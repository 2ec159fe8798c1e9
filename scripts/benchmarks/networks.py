"""Networks beside d3rlpy, which must be installed, and beside the machine's own limit."""

import json
import tempfile
import time
from pathlib import Path

from commands import OFFRL, cost_of, fit, run, timed

PEER = Path(__file__).with_name("d3rlpy_baseline.py")
DISCRETE = "instance=gymnasium instance.id=CartPole-v1 data.size=900"  # about 20,000 rows
EXACT = "instance=pendulum behavior=mixed data.size=100"
STEPS = 1600


def networks():
    yield "work", "seconds", "d3rlpy's", "speed-up", "training alone", "d3rlpy's", "speed-up"
    with tempfile.TemporaryDirectory() as folder:
        log, out = Path(folder, "log.csv"), Path(folder, "out")

        def peer(keys, name, steps):
            """The seconds of its command on the log of `keys`, and of its training."""
            log.unlink(missing_ok=True)
            cost_of(OFFRL, "sample", "--out", log, *keys.split())
            whole, output = timed(PEER, log, name, str(steps))
            return whole, float(output.split()[-1])

        theirs = peer(DISCRETE, "cql", 5000)[0]
        work = "Default `fit` on 20,000 rows, and 5,000 steps of CQL"
        yield work, *compared(fit(log).seconds, theirs), "", "", ""
        for name, counts in (("cql", [10]), ("td3_bc", [1, 5]), ("iql", [1, 5])):
            keys = EXACT + " instance.actions=continuous" * (name != "cql")
            whole, training = peer(keys, name, STEPS)
            for seeds in counts:  # d3rlpy takes one after another, so its time is multiplied
                own = out / f"{name}_{seeds}"
                line = f"{keys} learner={name} learner.gradient_steps={STEPS} seeds={seeds}"
                ours = run(f"{line} traced_seeds=0 lower_bound=false", f"run out={own}")
                trained = json.loads(next(own.glob("*/job.json")).read_text())["cpu_seconds"]
                both = *compared(ours.seconds, seeds * whole), *compared(trained, seeds * training)
                yield f"`{name}`, {seeds} seed" + "s" * (seeds > 1), *both


def compared(ours, theirs):
    return f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}"


def products():
    import torch

    import torch_offrl as offrl
    from torch_offrl.app.process import keep_freed_memory

    keep_freed_memory()  # as the command does
    yield "training", "share in matrix products", "their GFLOP/s", "share of `torch.mm`'s rate"
    square, start = torch.randn(1024, 1024), time.process_time()
    for _ in range(20):
        torch.mm(square, square)
    most = 20 * 2 * 1024**3 / (time.process_time() - start)
    for seeds, width in ((1, 64), (10, 64), (10, 256)):
        learner = offrl.CQL(hidden=(width, width), gradient_steps=160)
        data = offrl.sample(offrl.Job(instance=offrl.instances.Pendulum(), seeds=seeds))
        plain, profiled = (learner.begin_fit(data, learner.penalty_for(None)) for _ in range(2))
        seconds, _ = training_seconds(plain)  # the profiler slows all but the products
        with torch.profiler.profile(with_flops=True) as profile:
            busy, wall = training_seconds(profiled)
        events = [e for e in profile.key_averages() if e.key in ("aten::bmm", "aten::baddbmm")]
        in_products = sum(e.self_cpu_time_total for e in events) / 1e6 * busy / wall
        share, rate = in_products / seconds, sum(e.flops for e in events) / in_products
        shown = f"{share:.0%}", f"{rate / 1e9:.0f}", f"{rate / most:.0%}"
        yield f"`cql`, {seeds} x {width} units", *shown


def training_seconds(fit):
    """Of CPU time, and of wall time."""
    start, wall = time.process_time(), time.perf_counter()
    list(fit.drafts())
    return time.process_time() - start, time.perf_counter() - wall
