"""A penalty that follows the noise. `models/variance.py` estimates that."""

import torch
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.models.base import Coverage, QModel
from torch_offrl.models.q_function import QFunction
from torch_offrl.models.variance import VarianceAwareQ
from torch_offrl.penalties.base import WeightedPenalty
from torch_offrl.problem import Problem
from torch_offrl.settings import Choice


class Bernstein(WeightedPenalty):
    """The elliptical penalty, scaled by the estimated deviation of each pair's targets."""

    name = "bernstein"

    def check(self, learner: Choice) -> None:
        if not (isinstance(learner, QFunction) and learner.offline):
            raise InputError(
                f"penalty=bernstein needs learner=tabular or linear, not {learner.name}"
            )

    def model(self, learner: QFunction, data: Dataset, betas: int) -> QModel:
        self.check(learner)
        return VarianceAwareQ(learner.model(data, betas, None))

    def one_deviation(self, deviation: Tensor, problem: Problem) -> Tensor:
        return torch.ones_like(deviation)

    def uncertainty(self, model: Coverage, member_q: Tensor) -> Tensor:
        return model.width()
