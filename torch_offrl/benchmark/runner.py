"""Run a job in chunks of seeds: collect, fit, score."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import Tensor

from torch_offrl.algorithms.fits import Estimate, Fit
from torch_offrl.algorithms.rules import Rule
from torch_offrl.analysis.results import COLUMNS, FLAGS, beta_label, rescaled
from torch_offrl.benchmark.chunks import Chunk, plan_chunks
from torch_offrl.benchmark.clock import CpuClock
from torch_offrl.benchmark.exact.scorer import exact_testbed
from torch_offrl.benchmark.job import Job, Size
from torch_offrl.benchmark.played import gymnasium_testbed
from torch_offrl.benchmark.regulator import regulator_testbed
from torch_offrl.benchmark.testbed import open_testbed
from torch_offrl.data.dataset import Dataset
from torch_offrl.determinism import deterministic
from torch_offrl.errors import DivergenceWarning, InputError
from torch_offrl.estimators.bound import LowerBound
from torch_offrl.instances.base import MDPInstance
from torch_offrl.instances.environment import Gymnasium
from torch_offrl.instances.lqr import LQR
from torch_offrl.memory import require_memory
from torch_offrl.penalties.shrinkage import Shrinkage
from torch_offrl.randomness import Floats
from torch_offrl.tensors import moved

Device = Literal["auto", "cpu", "cuda"]
# Is given the rows of the results as they stand at a point of a training.
Publish = Callable[[pd.DataFrame], None]

open_testbed.register(MDPInstance, exact_testbed)
open_testbed.register(Gymnasium, gymnasium_testbed)
open_testbed.register(LQR, regulator_testbed)


@dataclass(frozen=True)
class ChunkResult:
    """`trace` covers the job's traced seeds, and `maps` its first seed at its largest size.

    `cpu_seconds` is what the learner took, without sampling and scoring.
    """

    rows: pd.DataFrame
    trace: pd.DataFrame | None = None
    maps: dict[str, Floats] = field(default_factory=dict)
    cpu_seconds: float = 0.0

    @classmethod
    def join(cls, parts: Sequence["ChunkResult"]) -> "ChunkResult":
        traces = [part.trace for part in parts if part.trace is not None]
        return cls(
            pd.concat([part.rows for part in parts], ignore_index=True),
            pd.concat(traces, ignore_index=True) if traces else None,
            {name: table for part in parts for name, table in part.maps.items()},
            sum(part.cpu_seconds for part in parts),
        )


def choose_device(name: Device) -> torch.device:
    if name not in get_args(Device):
        raise InputError(f"device must be auto, cpu or cuda, not {name!r}")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device=cuda, but torch finds no GPU here")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class _Watched(Fit):
    """The same fit, with its estimates passed through `watch` on their way out."""

    def __init__(self, fit: Fit, watch: Callable[[Fit], Iterator[Estimate]]) -> None:
        self._fit, self._watch = fit, watch
        self.betas, self.length = fit.betas, fit.length

    def __iter__(self) -> Iterator[Estimate]:
        return self._watch(self._fit)

    def rule(self) -> Rule:
        return self._fit.rule()


class Runner:
    """Making one checks the job's settings and limits; nothing is sampled or fitted yet."""

    def __init__(self, job: Job, device: Device = "cpu") -> None:
        self.job, self.device = job, choose_device(device)
        self._description = job.description()
        self.collector, self.scorer = open_testbed(job.instance, job, self.device)
        job.learner.check_actions(self.collector.problem)
        job.learner.pools(self.collector.problem)  # which refuses what it cannot do
        job.learner.check_penalty(job.penalty)
        self.chunks = plan_chunks(job, self.collector, self.device)

    def sample(self, size: int, seeds: Sequence[int]) -> Dataset:
        return self.collector.collect(size, seeds)

    def run(self, chunk: Chunk, publish: Publish | None = None) -> ChunkResult:
        """With `publish`, a network is also scored at points of its training."""
        results: list[ChunkResult] = []
        for seeds in self.collector.batches(*chunk):
            data = moved(self.sample(chunk.size, seeds), self.device)
            with deterministic(self.device):
                results.append(self.fit_and_score(data, publish))
        return ChunkResult.join(results)

    def fit_and_score(self, data: Dataset, publish: Publish | None = None) -> ChunkResult:
        job, clock, is_control = self.job, CpuClock(), self.job.task == "control"
        tight = isinstance(job.penalty, Shrinkage)
        # The bound counts each action, so it needs discrete ones.
        is_bounded = job.lower_bound and self.scorer.has_bound and not data.problem.is_continuous
        bound = LowerBound(data, job.learner, is_control, tight=tight) if is_bounded else None
        with clock:
            fit = self.collector.begin_fit(data)
        if publish:
            for draft in clock.watch(fit.drafts()):
                publish(self.rows(data, self.scorer.score_draft(data, draft) | fit.columns()))
        watched = _Watched(fit, clock.watch)
        scores = self.scorer.score(data, _Watched(watched, bound.watch) if bound else watched)
        columns = scores.columns | {"beta_used": fit.betas}
        if bound:
            columns["value_lower_bound"] = bound.value().where(columns["converged"], torch.nan)
        rows = self.rows(data, columns | fit.columns())
        if publish and "gradient_step" in rows:
            publish(rows)
        return ChunkResult(rows, scores.trace, scores.maps, clock.seconds)

    def diagnose(self) -> pd.DataFrame:
        """How hard the instance and its data are: a row per size."""
        return pd.DataFrame([{"size": n} | self.scorer.diagnose(n) for n in self.collector.sizes])

    def rows(self, data: Dataset, scores: dict[str, Tensor]) -> pd.DataFrame:
        """The table of results, from a scorer's columns."""
        betas = [beta_label(beta) for beta in self.job.penalty.betas]
        shape = (len(data.seeds), len(betas))
        columns: dict[str, Any] = {
            **dict.fromkeys(COLUMNS, np.full(shape[0] * shape[1], np.nan)),
            **self._description,
            "beta": betas * len(data.seeds),
            "size": data.size,
            "seed": np.repeat(data.seeds, len(betas)),
            **{name: x.expand(shape).flatten().cpu().numpy() for name, x in scores.items()},
        }
        flags = {name: pd.array(columns[name], dtype="boolean") for name in FLAGS}
        rows = pd.DataFrame(columns | flags)
        rows["score"] = rescaled(rows, "uniform_value")
        return rows


def run(job: Job, device: Device = "cpu") -> pd.DataFrame:
    """The job's results, with a row per size, seed and beta. Nothing is written to disk."""
    runner = Runner(job, device)
    rows = pd.concat([runner.run(chunk).rows for chunk in runner.chunks], ignore_index=True)
    if failed := int((~rows["converged"]).sum()):
        message = f"{failed} of {len(rows)} fits did not converge; their scores are empty"
        warnings.warn(message, DivergenceWarning, stacklevel=2)
    return rows


def diagnose(job: Job) -> pd.DataFrame:
    """How hard the job's instance and data are, whatever the learner: a row per size."""
    return Runner(job).diagnose()


def sample(job: Job, size: float | None = None) -> Dataset:
    """The very datasets that `run` gives the learner at `size`, by default the job's first."""
    runner = Runner(job)
    count: int = (
        runner.collector.sizes[0] if size is None else TypeAdapter(Size).validate_python(size)
    )
    numbers = job.seeds * runner.collector.memory(count).data
    require_memory(numbers, "the data of all seeds", "seeds or data.size")
    return runner.sample(count, job.seed_range)
