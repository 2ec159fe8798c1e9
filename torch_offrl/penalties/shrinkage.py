"""A table's default: shrink toward a fitted prior, and penalize straying from the logger."""

import torch
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.models.base import Coverage, QModel
from torch_offrl.models.q_function import QFunction
from torch_offrl.models.shrunk import ShrunkQ
from torch_offrl.penalties.base import WeightedPenalty
from torch_offrl.problem import Problem
from torch_offrl.settings import Choice


class Shrinkage(WeightedPenalty):
    """With beta 0 it is empirical Bayes, and with a large beta, cloning. The ridge is not used."""

    name = "shrinkage"

    def check(self, learner: Choice) -> None:
        if not (isinstance(learner, QFunction) and learner.is_table):
            raise InputError(f"penalty=shrinkage needs learner=tabular, not {learner.name}")

    def model(self, learner: QFunction, data: Dataset, betas: int) -> QModel:
        self.check(learner)
        return ShrunkQ(data)

    def uncertainty(self, model: Coverage, member_q: Tensor) -> Tensor:
        return model.width()

    def one_deviation(self, deviation: Tensor, problem: Problem) -> Tensor:
        return torch.ones_like(deviation)

    def candidates(self) -> dict[float, float]:
        # Where the log cannot tell them apart, leaving the logger takes three standard errors.
        return {0.1: 0, 0.3: 0.2, 1: 0.6, 3: 1, 10: 0.2, 100: 0}
