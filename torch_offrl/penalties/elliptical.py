"""The penalty of Jin, Yang and Wang. `models/covariance.py` computes its width."""

from torch import Tensor

from torch_offrl.models.base import Coverage
from torch_offrl.penalties.base import WeightedPenalty


class Elliptical(WeightedPenalty):
    """beta sqrt(phi' Lambda^-1 phi). For a network, beta counts standard errors."""

    name = "elliptical"

    def uncertainty(self, model: Coverage, member_q: Tensor) -> Tensor:
        return model.width()
