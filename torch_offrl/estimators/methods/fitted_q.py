"""The direct method: the fitted value of the starting states. It is as biased as the model."""

import dataclasses

from torch_offrl.estimators.base import Value
from torch_offrl.estimators.methods import marginalized
from torch_offrl.estimators.q_evaluation import QEvaluation


def estimate(fqe: QEvaluation) -> Value:
    """A kernel's bias is what the residuals would correct, so the interval reaches that far."""
    direct = fqe.direct()
    if fqe.model.features is None:
        return direct
    corrected = marginalized.estimate(fqe)
    shift = corrected.estimate - direct.estimate
    return dataclasses.replace(corrected, estimate=direct.estimate).widened(shift)
