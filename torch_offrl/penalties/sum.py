"""Several penalties at once."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from torch import Tensor

from torch_offrl.models.base import Coverage, Members
from torch_offrl.penalties.elliptical import Elliptical
from torch_offrl.penalties.ensemble import Ensemble
from torch_offrl.penalties.support import Support
from torch_offrl.problem import Problem
from torch_offrl.settings import OneOrMore, Positive

Term = Literal["elliptical", "ensemble", "support"]


class Sum(Ensemble):
    """beta times a weighted sum of the penalties that `of` names. The ensemble's keys apply to it.

    Attributes:
        times: The weight of each. By default all are 1.
    """

    name = "sum"
    of: Annotated[tuple[Term, ...], Field(min_length=1), OneOrMore] = ("elliptical", "support")
    times: Annotated[tuple[Positive, ...], OneOrMore] | None = None

    @model_validator(mode="after")
    def _has_a_weight_for_each(self) -> Self:
        if self.times is not None and len(self.times) != len(self.of):
            raise ValueError(f"times should have a weight for each of {', '.join(self.of)}")
        return self

    def uncertainty(self, model: Coverage, member_q: Tensor) -> Tensor:
        terms = {
            "elliptical": Elliptical().uncertainty,
            "ensemble": super().reference_width,
            "support": Support().uncertainty,
        }
        weights = zip(self.of, self.times or [1] * len(self.of), strict=True)
        first, *rest = (weight * terms[name](model, member_q) for name, weight in weights)
        return sum(rest, first)

    def one_deviation(self, deviation: Tensor, problem: Problem) -> Tensor:
        return deviation / sum(self.times or [1] * len(self.of))

    def ensemble(self, problem: Problem) -> Members | None:
        return super().ensemble(problem) if "ensemble" in self.of else None
