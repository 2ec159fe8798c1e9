"""A penalty on the actions that the logger seldom takes."""

from torch import Tensor

from torch_offrl.models.base import Coverage
from torch_offrl.penalties.base import WeightedPenalty

RAREST = 1e-3  # no action counts as less likely than this times the likeliest


def beyond_least(rarity: Tensor) -> Tensor:
    """How far each action's `rarity` [..., A] exceeds the state's least, as a share of it."""
    ratio = rarity / rarity.detach().amin(-1, keepdim=True)
    return ratio.nan_to_num(1).clamp(max=RAREST**-0.5) - 1


class Support(WeightedPenalty):
    """beta (sqrt(max mu / mu(a | s)) - 1), where mu is an estimate of the logger's policy.

    It is behavior regularization: it is 0 for the logger's usual action, and does not fall as the
    log grows. A network learns mu. Other models take it from their widths, or a table's counts.
    """

    name = "support"
    reads_width = False

    def uncertainty(self, model: Coverage, member_q: Tensor) -> Tensor:
        return beyond_least(model.rarity())
