"""`penalty=auto`, the default: whichever penalty suits the learner."""

from typing import TypeVar

from torch_offrl.penalties.base import WeightedPenalty
from torch_offrl.penalties.elliptical import Elliptical

_Chosen = TypeVar("_Chosen", bound=WeightedPenalty)


class Auto(Elliptical):
    """Stands for the penalty that suits the learner, which replaces it before a fit begins.

    That is `shrinkage` for `tabular`, `elliptical` for `linear`, and `support` for `neural`. A
    weight means something only for a given penalty, so with any beta but `auto`, and in an
    evaluation, it is `elliptical`.
    """

    name = "auto"

    def become(self, kind: type[_Chosen]) -> _Chosen:
        return kind(**self.model_dump(exclude_unset=True))
