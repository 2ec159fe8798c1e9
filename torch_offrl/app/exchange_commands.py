"""What `offrl sample` and `offrl score` do. They take the keys of `offrl run`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from torch_offrl.analysis.results import zero_policy
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.planning import make_plan
from torch_offrl.app.policy_commands import import_options
from torch_offrl.applied import exchange
from torch_offrl.benchmark.job import Job
from torch_offrl.errors import InputError


def sample(
    overrides: Sequence[str],
    out: Path | None,
    minari_id: str | None,
    overwrite: bool,
    config_dir: Path | None,
) -> int:
    job = _one_job(Composer(config_dir), overrides)
    table = exchange.write_log(job, out, minari_id=minari_id, overwrite=overwrite)
    episodes = f" in {table['episode'].nunique():,} episodes" if "episode" in table else ""
    places = " and ".join([str(out)] * bool(out) + [f"Minari's {minari_id}"] * bool(minari_id))
    print(f"Wrote {len(table):,} transitions{episodes}, of seed {job.first_seed}, to {places}")
    return 0


def score(policy: str, overrides: Sequence[str], config_dir: Path | None) -> int:
    import_options(config_dir)
    found = exchange.score(policy, job := _one_job(Composer(config_dir), overrides))
    played = f"{found.rollouts} rollouts, " * bool(found.rollouts)
    how = f"not exact: {played}standard error {found.value_error:.3g}"
    print(f"value: {found.value:.6g} ({how if played or found.value_error else 'exact'})")
    print(f"score: {found.score:z.4f}")
    print(f"0 stands for {found.uniform_value:.6g}: {zero_policy([job.instance.name])}")
    print(f"1 stands for {found.optimal_value:.6g}: {found.reference}")
    return 0


def _one_job(composer: Composer, overrides: Sequence[str]) -> Job:
    plan = make_plan(composer, overrides, multirun=True)
    (first, *others), key = plan.jobs, plan.jobs[0].job.instance.form_key
    if others or (len(first.job.sizes) > 1 and not first.job.data.path):
        hint = f"; name the instance's form with instance.{key}=0 or 1" if key else ""
        raise InputError(f"give keys for one instance, behavior and data.size{hint}")
    for notice in plan.notices:
        print(f"offrl: note: {notice}", file=sys.stderr)
    torch.set_num_threads(first.options.threads)
    return first.job
