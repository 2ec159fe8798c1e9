"""An instance for other people's learners: its log goes out, and their policy is scored."""

import contextlib
import io
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_offrl.algorithms.base import Algorithm
from torch_offrl.algorithms.fits import Learned
from torch_offrl.algorithms.rules import Preference, Rule, Table
from torch_offrl.applied.any_policy import answer_of, opened, tabulated
from torch_offrl.benchmark.exact.collector import MDPCollector
from torch_offrl.benchmark.job import Job
from torch_offrl.benchmark.played import EnvironmentCollector
from torch_offrl.benchmark.runner import Runner
from torch_offrl.data.dataset import Dataset, action_columns
from torch_offrl.data.plain_logs import transition_logs
from torch_offrl.errors import InputError
from torch_offrl.files import refuse_to_replace, write_atomically
from torch_offrl.instances.base import Instance
from torch_offrl.instances.environment import Gymnasium
from torch_offrl.logs.formats import hdf5, minari
from torch_offrl.problem import Problem

SUFFIXES = (".csv", ".parquet", ".hdf5", ".h5")
Arrays = dict[str, Any]


class Score(NamedTuple):
    """What a policy is worth on an instance.

    Attributes:
        score: 0 for uniform play, and 1 at `optimal_value`, which may be a reference.
        value_error: The standard error of `value`.
        behavior_value: That of the policy that collects the job's log.
        rollouts: How many episodes were played, or 0 where the value is exact.
        reference: What has the `optimal_value`, in words.
    """

    value: float
    score: float
    value_error: float
    uniform_value: float
    optimal_value: float
    behavior_value: float
    rollouts: int
    reference: str


def score(policy: Any, job: Job | Instance) -> Score:
    """The true value of anyone's `policy`, as `run` would score it at the job's first seed.

    It is a `Policy`, an `nn.Module` for batches of states, a function of one state, an array or a
    DataFrame with an action for each state, or a path that `offrl score` takes.
    """
    job = _alone(job if isinstance(job, Job) else Job(instance=job), _Outsider())
    runner, given = Runner(job), opened(policy)
    collector = runner.collector
    data = runner.sample(collector.sizes[0], job.seed_range)
    reference = "optimal play"
    if isinstance(collector, EnvironmentCollector):
        collector.environment.require_numbers_from_0()
        reference = collector.reference[0]
    rule: Rule
    if isinstance(collector, MDPCollector):
        table = tabulated(given, collector.scenarios(data.size, data.seeds)[0].mdp)[None]
        if data.problem.is_continuous:
            rule = Table(0 * table[..., :1], action=table)
        else:
            rule = Table(table, is_greedy=False)
    else:
        rule = _Answering(given, data.problem)
    row = runner.rows(data, runner.scorer.score(data, Learned(data, rule)).columns).iloc[0]
    numbers: dict[str, Any] = {name: float(row[name]) for name in Score._fields[:-2]}
    return Score(**numbers, rollouts=int(row.get("rollouts", 0)), reference=reference)


class _Answering(Rule):
    def __init__(self, policy: Any, problem: Problem) -> None:
        super().__init__()
        self.answer, self.problem = answer_of(policy, problem), problem

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        return self.among(states, step, None)

    def among(self, states: Tensor, step: Tensor, available: Tensor | None) -> Preference:
        shape = len(states), self.problem.actions
        offered = np.ones(shape, bool) if available is None else available.numpy()
        found = torch.from_numpy(self.answer(states.numpy(), int(step), offered))[None]
        if self.problem.is_continuous:
            return Preference.of_action(found)
        return Preference(found, is_greedy=False)


class _Outsider(Algorithm):
    """Stands in a job for a learner that works elsewhere."""

    name = "outside"

    def takes(self, problem: Problem) -> bool:
        return True

    def learn(self, data: Dataset) -> Rule:
        raise InputError("its policy is given")


class _OfEpisodes(_Outsider):
    needs_episodes = True


def _alone(job: Job, learner: _Outsider) -> Job:
    fixed = {"task": "control", "seeds": 1, "traced_seeds": 0, "learner": learner}
    return job.model_copy(update=fixed | {"penalty": learner.penalty_for(None)})


def write_log(
    job: Job | Instance,
    path: str | os.PathLike[str] | None = None,
    *,
    minari_id: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Write the log of the job's first seed and size, and return it as a table.

    Args:
        path: A `.csv` or `.parquet` file, or `.hdf5` for D4RL's layout.
        minari_id: Write a Minari dataset of this name, such as `mine/pendulum-v0`.
    """
    job = job if isinstance(job, Job) else Job(instance=job)
    out = Path(path).expanduser() if path else None
    if not (out or minari_id):
        raise InputError("give --out FILE or --minari ID (path or minari_id in Python)")
    if out:
        if out.suffix not in SUFFIXES:
            raise InputError(f"{out} must end in {', '.join(SUFFIXES)}")
        refuse_to_replace(out, overwrite)
        if out.suffix in SUFFIXES[2:]:
            hdf5.library(out)
    if minari_id:
        minari.require_free(minari_id)

    runner, data = _sampled(job)
    collector, log = runner.collector, _arrays(data)
    if isinstance(collector, EnvironmentCollector):
        collector.environment.require_numbers_from_0()
    if minari_id:
        minari.write(minari_id, log, **_about(runner, data.problem))
    table = _table(log)
    if out and out.suffix in SUFFIXES[2:]:
        write_atomically(out, hdf5.as_bytes(log))
    elif out and out.suffix == ".csv":
        write_atomically(out, table.to_csv(index=False, lineterminator="\n"))
    elif out:
        table.to_parquet(content := io.BytesIO(), index=False)
        write_atomically(out, content.getvalue())
    return table


def _sampled(job: Job) -> tuple[Runner, Dataset]:
    """What a learner would get, or whole episodes where that is only counts and can be played."""
    runner = Runner(_alone(job, _Outsider()))
    size, seeds = runner.collector.sizes[0], [job.first_seed]
    data = runner.sample(size, seeds)
    if data.rows().episode is None and data.problem.horizon != 1 and data.start_counts is None:
        with contextlib.suppress(InputError):
            data = Runner(_alone(job, _OfEpisodes())).sample(size, seeds)
    return runner, data


def _arrays(data: Dataset) -> Arrays:
    """A row for each transition, under the names of a log's columns."""
    problem, rows = data.problem, data.rows_with_propensities()
    if rows.episode is None:
        found = {name: x.to_numpy() for name, x in transition_logs(data)[0].items()}
        log: Arrays = {str(name): column for name, column in found.items()}
        is_last = np.ones(len(log["step"]), bool)
        log = ({"episode": np.arange(len(is_last))} if problem.horizon in (None, 1) else {}) | log
    elif (rows.samples != 1).any():
        raise InputError("the log's rows have weights, which cannot be written")
    else:
        rows = rows.select(np.lexsort((rows.step, rows.episode)))
        assert rows.episode is not None
        state, action = np.divmod(rows.pair, problem.actions)
        is_last = np.diff(rows.episode, append=-1) != 0
        log = {
            "episode": is_last.cumsum() - is_last,
            "step": rows.step,
            "state": state,
            "action": action if rows.action is None else rows.action,
            "reward": rows.reward_sum,
            "next_state": rows.next_state,
            "terminated": rows.terminated,
        }
    log["truncated"] = is_last & ~log["terminated"]
    if rows.episode is not None and rows.propensity is not None:
        log["propensity"] = rows.propensity
    if not problem.available.all():
        log["action_mask"] = problem.available.numpy()[log["state"]]
    return log | {name: problem.inputs.numpy()[log[name]] for name in ("state", "next_state")}


def _table(log: Arrays) -> pd.DataFrame:
    columns: Arrays = {}
    for name, values in log.items():
        if name == "action":
            columns |= action_columns(values)
        elif name == "action_mask":
            columns["available"] = ["|".join(map(str, np.flatnonzero(row))) for row in values]
        elif values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{name}_{place}": column for place, column in enumerate(values.T)}
    return pd.DataFrame(columns)


def _about(runner: Runner, problem: Problem) -> dict[str, Any]:
    """What a Minari dataset says of itself, with its environment if Gymnasium can make that."""
    from gymnasium import spaces

    job, collector = runner.job, runner.collector
    told = job.description() | {"first_seed": job.first_seed}
    keys = (f"{k}={v}" for k, v in told.items() if not k.startswith(("learner", "penalty", "task")))
    about: dict[str, Any] = {
        "observation_space": problem.observation_space,
        "action_space": problem.action_space,
        "description": "Sampled by torch_offrl: " + " ".join(keys),
        "algorithm_name": job.behavior_name,
    }
    if isinstance(job.instance, Gymnasium):
        made = job.instance.environment()
        about["env"] = made.stored_spec()
        for key in ("observation_space", "action_space"):
            about[key] = own if isinstance(own := getattr(made, key), spaces.Box) else about[key]
        if isinstance(collector, EnvironmentCollector):
            about["ref_min_score"], about["ref_max_score"] = collector.reference_values()
    return about
