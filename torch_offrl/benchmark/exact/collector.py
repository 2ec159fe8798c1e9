"""Sampling a known MDP. A job may have one MDP, one for each size, or one for each seed."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Fit
from torch_offrl.benchmark.job import Job
from torch_offrl.benchmark.scenario import Scenario
from torch_offrl.benchmark.testbed import Collector, Memory
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.errors import InputError
from torch_offrl.instances.base import MDPInstance
from torch_offrl.interactive.lspi import LSPI
from torch_offrl.problem import Problem
from torch_offrl.sampling.samplers import NUMBERS_PER_ROW


class MDPCollector(Collector):
    def __init__(self, instance: MDPInstance, job: Job) -> None:
        super().__init__(job)
        self._instance, self._per_seed = instance, bool(job.data.instance_per_seed)
        own = _for_seed(instance, job.first_seed) if self._per_seed else instance
        self._latest = first = Scenario(job, own)
        self._kept = {job.first_seed: first}  # by seed, for as long as that seed's sizes last
        _ = first.told_behavior, first.target if job.uses_target else None  # either may be refused

    @property
    def problem(self) -> Problem:
        return self._latest.mdp.problem

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self._latest.log.episodes,) if self.job.data.path else self.job.sizes

    @property
    def notes(self) -> tuple[str, ...]:
        return self._latest.notes

    def scenarios(self, size: int, seeds: Sequence[int]) -> list[Scenario]:
        """One for each of the `seeds`, or a single one that they share."""
        instance = self._instance.at_size(size)
        if self._per_seed:
            return [self._scenario(seed, _for_seed(instance, seed)) for seed in seeds]
        return [self._scenario(self.job.first_seed, instance)]

    def _scenario(self, seed: int, instance: MDPInstance) -> Scenario:
        if seed not in self._kept or self._kept[seed].instance != instance:
            self._latest = self._kept[seed] = Scenario(self.job, instance)
        return self._kept[seed]

    def collect(self, size: int, seeds: Sequence[int]) -> Dataset:
        scenarios = self.scenarios(size, seeds)
        if len(scenarios) == 1:
            return scenarios[0].draw(size, seeds)
        if not _look_alike(scenarios):
            raise InputError("these seeds have different features, so sample one seed at a time")
        return _joined([own.draw(size, [seed]) for own, seed in zip(scenarios, seeds, strict=True)])

    def batches(self, size: int, seeds: Sequence[int]) -> list[Sequence[int]]:
        if not self._per_seed:
            return [seeds]
        self._kept = {seed: own for seed, own in self._kept.items() if seed in seeds}
        # A batch has one target and one simulator, and only its first MDP can be traced.
        is_plain = self.job.task == "control" and self.job.learner.offline
        can_join = is_plain and _look_alike(self.scenarios(size, seeds))
        alone = max(0, self.job.traced(seeds) - 1) if can_join else len(seeds)
        return list(filter(None, [*([seed] for seed in seeds[:alone]), seeds[alone:]]))

    def begin_fit(self, data: Dataset) -> Fit:
        job, scenario = self.job, self.scenarios(data.size, data.seeds[:1])[0]
        target = scenario.target.to(data.problem.device) if job.task == "evaluation" else None
        if isinstance(job.learner, LSPI):  # the one learner that is handed the MDP
            return job.learner.begin_rollouts(data, job.penalty, target, scenario.mdp)
        return job.learner.begin_fit(data, job.penalty, target)

    def memory(self, size: int) -> Memory:
        job, mdp, sampler = self.job, self._latest.mdp, self._latest.sampler
        data, shared = (
            sampler.numbers(size),
            self._instance.numbers() + sampler.shared_numbers(size),
        )
        per_seed = shared if self._per_seed else 0
        if not job.learner.offline:  # its rollouts, and the policies that they follow
            fits = job.learner.fit_count(mdp.problem, job.penalty)
            data += NUMBERS_PER_ROW * size
            per_seed += fits * len(mdp.steps) * mdp.problem.available.numel()
        return Memory(data, per_seed, shared)


def _for_seed(instance: MDPInstance, seed: int) -> MDPInstance:
    if type(first := getattr(instance, "seed", None)) is not int:
        raise InputError(
            f"data.instance_per_seed needs an instance.seed, and instance={instance.name} has none"
        )
    return instance.model_copy(update={"seed": first + seed})


def _look_alike(scenarios: Sequence[Scenario]) -> bool:
    """Whether the learner is told the same about each, as it is not if their features differ."""
    names = [field.name for field in dataclasses.fields(Problem)]
    first, *others = (
        [own.sampler.start_counts(), *(getattr(own.mdp.problem, name) for name in names)]
        for own in scenarios
    )
    return all(all(map(_same, first, other)) for other in others)


def _same(one: object, other: object) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return torch.equal(one, other)
    return one == other


def _joined(datasets: Sequence[Dataset]) -> Dataset:
    """One batch. Known behavior policies are stacked as [D, T, S, A]."""
    first, seeds = datasets[0], [data.seeds[0] for data in datasets]
    tables = enumerate(data.rows() for data in datasets)
    parts = (rows._replace(dataset=rows.dataset + place) for place, rows in tables)
    whole = SparseCounts.of(first.problem, seeds, first.size, parts, first.start_counts)
    told = [data.behavior_policy for data in datasets if data.behavior_policy is not None]
    return dataclasses.replace(whole, behavior_policy=torch.stack(told)) if told else whole
