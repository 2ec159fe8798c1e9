"""`penalty=auto`, the default: whichever penalty suits the learner."""

from typing import TypeVar

from torch_offrl.penalties.base import WeightedPenalty
from torch_offrl.penalties.elliptical import Elliptical

_Chosen = TypeVar("_Chosen", bound=WeightedPenalty)


class Auto(Elliptical):
    """It is replaced before a fit begins.

    A weight means something only for a given penalty. So with any beta but `auto`, it is the
    elliptical one.
    """

    name = "auto"

    def become(self, kind: type[_Chosen]) -> _Chosen:
        return kind(**self.model_dump(exclude_unset=True))
