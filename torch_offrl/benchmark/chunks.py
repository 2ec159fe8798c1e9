"""How a job's seeds are split into chunks that fit in memory.

Chunks depend on the job alone, never on the machine, so a resumed job repeats no work.
"""

import math
from typing import NamedTuple

import torch

from torch_offrl.benchmark.job import Job
from torch_offrl.benchmark.testbed import Collector
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.memory import require_memory

MAX_ROWS = 2_000_000  # of results in one job
CHUNK_NUMBERS = 2**26
CACHED_NUMBERS = 2**18  # in one table of values; past this, a CPU waits for memory
MAX_CHUNK_SEEDS = 500
MAX_CHUNK_NETWORKS = 100
_TABLES_PER_FIT = 12


class Chunk(NamedTuple):
    size: int
    seeds: range


def plan_chunks(job: Job, collector: Collector, device: torch.device) -> list[Chunk]:
    """Refuses a job that is too large."""
    _require_few_rows(job, collector)
    chunks = []
    for size in collector.sizes:
        width = _seeds_at_once(job, collector, size, device)
        chunks += [Chunk(size, job.seed_range[i : i + width]) for i in range(0, job.seeds, width)]
    if job.data.instance_per_seed:  # a seed's instance then serves all sizes before it is dropped
        chunks.sort(key=lambda chunk: chunk.seeds[0])
    return chunks


def _require_few_rows(job: Job, collector: Collector) -> None:
    per_seed = len(collector.sizes) * len(job.penalty.betas)
    traced = job.traced(job.seed_range) * per_seed * round(collector.problem.steps_left())
    for count, setting in ((job.seeds * per_seed, "seeds"), (traced, "traced_seeds")):
        if count > MAX_ROWS:
            raise InputError(
                f"{setting}={getattr(job, setting)} would give {count:,} rows, and a job "
                f"holds at most {MAX_ROWS:,}; lower {setting}, or split it with first_seed"
            )


def _seeds_at_once(job: Job, collector: Collector, size: int, device: torch.device) -> int:
    problem, (data, fitting, shared) = collector.problem, collector.memory(size)
    fits, pairs = job.learner.fit_count(problem, job.penalty), problem.available.numel()
    fitting += _TABLES_PER_FIT * fits * pairs + job.learner.working_numbers(problem, fits)
    if "auto" in job.penalty.betas:  # the two halves, and the tables that value the candidates
        data, fitting = 2 * data, fitting + _TABLES_PER_FIT * pairs
    if job.lower_bound:  # it keeps each step's policy and values
        kept = (problem.horizon or 1) * problem.states * (problem.actions // 2 + 2)
        fitting += len(job.penalty.betas) * kept
    shared += Dataset.kept_numbers(problem, 1)
    shared += 0 if problem.features is None else problem.features.numel()  # a transposed copy
    learner = "the size of the learner or the instance, or the number of betas or members"
    blame = "data.size" if data >= fitting else learner
    require_memory(data + fitting + shared, f"one seed at size {size:,}", blame, device)

    if job.learner.uses_networks(problem):
        most = MAX_CHUNK_NETWORKS // fits
    elif device.type == "cpu":
        # Chunks are equal, since one of a few seeds left over takes a third of a full one's time.
        chunks = max(1, round(job.seeds * fits * pairs / CACHED_NUMBERS))
        most = min(MAX_CHUNK_SEEDS, math.ceil(job.seeds / chunks))
    else:
        most = MAX_CHUNK_SEEDS
    return max(1, min(most, CHUNK_NUMBERS // (data + fitting)))
