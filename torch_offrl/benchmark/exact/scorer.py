"""Scoring a fit by dynamic programming, from its policy in every state of the MDP."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Estimate, Fit
from torch_offrl.analysis.results import beta_label
from torch_offrl.benchmark.exact.collector import MDPCollector
from torch_offrl.benchmark.exact.continuous import ContinuousScorer
from torch_offrl.benchmark.exact.diagnostics import diagnose
from torch_offrl.benchmark.exact.lspe_error import lspe_error, plain_lspe_ridge
from torch_offrl.benchmark.exact.scores import Truth, cloning_values, score
from torch_offrl.benchmark.exact.traces import Trace
from torch_offrl.benchmark.job import Job
from torch_offrl.benchmark.scenario import Scenario
from torch_offrl.benchmark.testbed import Collector, Scorer, Scores
from torch_offrl.data.dataset import Dataset
from torch_offrl.instances.base import MDPInstance
from torch_offrl.tensors import moved


def exact_testbed(
    instance: MDPInstance, job: Job, device: torch.device
) -> tuple[Collector, Scorer]:
    collector = MDPCollector(instance, job)
    if collector.problem.is_continuous:
        return collector, ContinuousScorer(collector)
    return collector, ExactScorer(collector, device)


class ExactScorer(Scorer):
    """It asks the `collector` which MDP each dataset came from."""

    def __init__(self, collector: MDPCollector, device: torch.device) -> None:
        self.collector, self.job, self.device = collector, collector.job, device
        self._truths: WeakKeyDictionary[Scenario, Truth] = WeakKeyDictionary()

    def truth(self, data: Dataset) -> Truth:
        """The solved MDP of the first dataset."""
        return self._truth_of(self.collector.scenarios(data.size, data.seeds[:1])[0])

    def _truth_of(self, scenario: Scenario) -> Truth:
        if scenario not in self._truths:
            target = scenario.target if self.job.task == "evaluation" else None
            self._truths[scenario] = moved(Truth(scenario.mdp, target), self.device)
        return self._truths[scenario]

    def score(self, data: Dataset, fit: Fit) -> Scores:
        job, scenarios = self.job, self.collector.scenarios(data.size, data.seeds)
        truths = [self._truth_of(scenario) for scenario in scenarios]
        trace = Trace(truths[0], data, job.traced(data.seeds))
        columns = self._columns(data, trace.watch(fit) if trace.datasets else fit)
        columns["cloning_value"] = cloning_values(truths, data)[:, None]
        if ridge := plain_lspe_ridge(job, data.problem):
            columns["lspe_error"] = lspe_error(truths[0], data, ridge)[:, None]

        table = trace.table([beta_label(beta) for beta in job.penalty.betas])
        is_pictured = data.seeds[0] == job.first_seed and data.size == max(self.collector.sizes)
        maps = trace.maps(scenarios[0].instance) if trace.datasets and is_pictured else {}
        return Scores(columns, table, maps)

    def score_draft(self, data: Dataset, draft: Fit) -> dict[str, Tensor]:
        return self._columns(data, draft)

    def _columns(self, data: Dataset, estimates: Iterable[Estimate]) -> dict[str, Tensor]:
        job, scenarios = self.job, self.collector.scenarios(data.size, data.seeds)
        truths = [self._truth_of(scenario) for scenario in scenarios]
        # Ranking errors costs little beside a network's training, and more than a table's fit.
        is_network = job.learner.uses_networks(data.problem)
        compared = len(data.seeds) if is_network else job.traced(data.seeds)
        columns = score(truths, data, estimates, compared)
        references = {
            "optimal_value": [truth.optimal.start for truth in truths],
            "behavior_value": [scenario.sampler.behavior_value for scenario in scenarios],
            "uniform_value": [scenario.uniform_value for scenario in scenarios],
        }
        for name, values in references.items():
            columns[name] = data.problem.zeros().new_tensor(values)[:, None]
        return columns | {"value_error": 0 * columns["value"].abs()}

    def diagnose(self, size: int) -> dict[str, object]:
        job, seeds = self.job, [self.job.first_seed]
        (scenario,) = self.collector.scenarios(size, seeds)

        def diagnosed() -> dict[str, object]:
            target = scenario.target if job.task == "evaluation" else None
            data = scenario.draw(size, seeds)
            return diagnose(scenario.mdp, scenario.sampler.distribution(), data, target)

        log = job.behavior, job.data, job.first_seed, job.learner.needs_episodes
        return scenario.kept(f"diagnostics {size}", diagnosed, *log, job.task, job.target)
