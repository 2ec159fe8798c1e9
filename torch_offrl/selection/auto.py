"""`beta=auto`: fit a candidate for each of several weights, value them on the log, and pick one.

`closed_form.py` values those of tables and linear models, and `held_out.py` those of networks.
"""

import math

from torch import Tensor
from torch.nn.functional import pad


def choose(
    betas: Tensor, values: Tensor, bonuses: Tensor | float = 0, rounding: float = 0
) -> tuple[Tensor, Tensor]:
    """The best [D] of the rising `betas` [D, K], and the merit [D, K] of each.

    Args:
        values: [D, K] each candidate's estimated value, or NaN if its fit failed.
        bonuses: [D, K] added to those, for what the estimates cannot show.
        rounding: Merits this close are equal. The most cautious of equals wins.
    """
    merit = (_smoothed(values) + bonuses).nan_to_num(-math.inf)
    return betas.where(merit >= merit.amax(1, keepdim=True) - rounding, 0).amax(1), merit


def _smoothed(values: Tensor) -> Tensor:
    """Each averaged with its neighbors. The truth is smooth in beta, and the errors are not."""
    padded = pad(values, (1, 1), mode="replicate")
    before, after = (
        side.where(side.isfinite(), values) for side in (padded[:, :-2], padded[:, 2:])
    )
    return (before + 2 * values + after) / 4
