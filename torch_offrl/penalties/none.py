"""No penalty."""

from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.models.base import Coverage
from torch_offrl.penalties.base import Beta, Penalty
from torch_offrl.penalties.elliptical import Elliptical


class NoPenalty(Penalty):
    """The naive learner."""

    name = "none"

    @property
    def betas(self) -> tuple[Beta, ...]:
        return (0.0,)

    def weights(self, data: Dataset, dim: int) -> list[float]:
        return [0.0]

    def uncertainty(self, model: Coverage, member_q: Tensor) -> Tensor:
        return member_q.new_zeros(()).expand_as(member_q[:, :, 0])

    def reported(self) -> Penalty:
        return Elliptical(beta=0)  # no data is no certainty, penalized or not
