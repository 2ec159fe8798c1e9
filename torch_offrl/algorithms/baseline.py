"""What the baselines share: a table for states that are labels, and otherwise networks."""

from abc import ABC, abstractmethod
from typing import Literal

from torch import Tensor

from torch_offrl.algorithms.fits import Fit, Learned
from torch_offrl.algorithms.network_algorithm import NetworkAlgorithm
from torch_offrl.algorithms.rules import Rule
from torch_offrl.data.dataset import Dataset
from torch_offrl.penalties.base import Penalty
from torch_offrl.problem import Problem


class Baseline(NetworkAlgorithm, ABC):
    """An algorithm with a tabular and a neural form.

    Attributes:
        model: By default a table for states that are labels, and otherwise a network.
    """

    revision = 2
    model: Literal["tabular", "neural"] | None = None

    @abstractmethod
    def learn_table(self, data: Dataset) -> Rule: ...

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        if self.uses_networks(data.problem):
            return super().begin_fit(data, penalty, target)
        return Learned(data, self.learn_table(data))

    def wants_labels(self) -> bool:
        return self.model == "tabular"

    def uses_networks(self, problem: Problem) -> bool:
        has_vectors = problem.observations is not None or problem.features is not None
        return self.model == "neural" if self.model else has_vectors or problem.is_continuous

    def working_numbers(self, problem: Problem, fits: int) -> int:
        if self.uses_networks(problem):
            return super().working_numbers(problem, fits)
        return 6 * (problem.horizon or 1) * problem.available.numel()
