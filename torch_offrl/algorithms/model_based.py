"""Planning in the counted model, as in MOReL (Kidambi, Rajeswaran, Netrapalli and Joachims)."""

from typing import Literal

from torch import Tensor

from torch_offrl.algorithms.base import Algorithm
from torch_offrl.algorithms.rules import Preference, Rule, Table
from torch_offrl.algorithms.table_iteration import TableIteration
from torch_offrl.data.dataset import Dataset
from torch_offrl.models.cells import Cells
from torch_offrl.problem import Problem
from torch_offrl.settings import Count, NonNegative
from torch_offrl.tensors import row_at


class ModelBased(Algorithm):
    """A pair logged fewer than `min_count` times leads to the worst possible value.

    Attributes:
        prior_count: Above 0, the empirical-Bayes form: each pair's rewards and transitions are
            mixed with this many samples' worth of those pooled over its state's actions.
        model: By default states that are vectors are counted in `cells`, and labels in a table.
    """

    name = "model_based"
    revision = 2
    min_count: Count = 1
    prior_count: NonNegative = 0
    model: Literal["tabular", "cells"] | None = None
    cells: Count | None = None

    def learn(self, data: Dataset) -> Rule:
        if self.model == "tabular" or (self.model is None and data.problem.observations is None):
            return self._plan(data)
        cells = Cells(data, self.cells)
        return InCells(cells, self._plan(cells.counted(data)))

    def _plan(self, data: Dataset) -> Table:
        def shrunk(target_sums: Tensor, counts: Tensor) -> Tensor:
            pooled = target_sums.sum(-1, keepdim=True) / counts.sum(-1, keepdim=True)
            return (target_sums + self.prior_count * pooled) / (counts + self.prior_count)

        iteration = TableIteration(data, estimate=shrunk, min_count=self.min_count)
        q, _ = iteration.solve()
        # Where nothing is known, all actions tie, and the logger is the best guide.
        return Table(q + 1e-5 * data.problem.reward_scale * iteration.logger, q)

    def wants_labels(self) -> bool:
        return self.model == "tabular"

    def working_numbers(self, problem: Problem, fits: int) -> int:
        return 6 * (problem.horizon or 1) * problem.available.numel() + 4096 * 1000


class InCells(Rule):
    def __init__(self, cells: Cells, table: Table) -> None:
        super().__init__()
        self.cells, self.table = cells, table

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        assert self.table.q is not None
        cell = self.cells(states)[..., None].expand(-1, -1, self.table.score.shape[-1])
        score, q = (
            row_at(table, step, 1).gather(1, cell) for table in (self.table.score, self.table.q)
        )
        return Preference(score, q)
