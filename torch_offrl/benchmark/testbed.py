"""The two halves of a problem, as a job sees it: one collects data, and one scores a fit.

Neither needs a transition table. A new kind of instance registers its own with `open_testbed`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Fit
from torch_offrl.benchmark.job import Job
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.instances.base import Instance
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats


class Memory(NamedTuple):
    """In float64s: one seed's data, what else each seed takes, and what all seeds share."""

    data: int
    per_seed: int = 0
    shared: int = 0


class Collector(ABC):
    """The learner's side. Making one checks the job's settings, and collects nothing yet."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @property
    @abstractmethod
    def problem(self) -> Problem:
        """What the learner will be told, or one like it. Work is planned from its dimensions."""

    @abstractmethod
    def collect(self, size: int, seeds: Sequence[int]) -> Dataset:
        """One dataset for each seed, on the CPU. Each depends on its seed and `size` alone."""

    @abstractmethod
    def memory(self, size: int) -> Memory: ...

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.job.sizes

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know of the data."""
        return ()

    def batches(self, size: int, seeds: Sequence[int]) -> list[Sequence[int]]:
        """The `seeds`, in groups whose data can be collected and fitted as one."""
        return [seeds]

    def begin_fit(self, data: Dataset) -> Fit:
        """Hand the job's learner the data, and whatever else its task lets it have."""
        return self.job.learner.begin_fit(data, self.job.penalty)


@dataclass(frozen=True)
class Scores:
    """What a scorer found.

    Attributes:
        columns: Columns of the results, each [D, B] or broadcastable to that. They include
            `value`, its standard error `value_error`, and `converged`. With `uniform_value` and
            `optimal_value`, which may be any stated reference, the rows get a `score`.
        trace: A row per traced seed, beta and iteration.
        maps: Pictures of the job's first seed at its largest size.
    """

    columns: dict[str, Tensor]
    trace: pd.DataFrame | None = None
    maps: dict[str, Floats] = field(default_factory=dict)


class Scorer(ABC):
    """The side that knows the truth. Nothing of it reaches a learner."""

    has_bound = True  # whether its values are what a lower bound from the log is about

    @abstractmethod
    def score(self, data: Dataset, fit: Fit) -> Scores:
        """Iterate the `fit` to its end, which is what trains it, and value its policies."""

    def score_draft(self, data: Dataset, draft: Fit) -> dict[str, Tensor]:
        """The columns for a point of the training curves, or at least those that they show."""
        return self.score(data, draft).columns

    def diagnose(self, size: int) -> dict[str, object]:
        """How hard the problem is with the first log of that `size`, whatever the learner."""
        return {}


@singledispatch
def open_testbed(instance: Instance, job: Job, device: torch.device) -> tuple[Collector, Scorer]:
    """Those of the `job`, by the kind of its `instance`. The scorer works on the `device`."""
    raise InputError(f"instance={instance.name} has no way to collect data and score a policy")
