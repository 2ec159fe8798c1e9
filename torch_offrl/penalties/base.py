"""What every penalty provides."""

import math
from abc import ABC, abstractmethod
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.models.base import Coverage, Members, QModel
from torch_offrl.models.q_function import QFunction
from torch_offrl.problem import Problem
from torch_offrl.settings import Choice, NonNegative, OneOrMore, Positive, distinct

Beta = NonNegative | Literal["theory", "auto"]


def excess(uncertainty: Tensor, is_relative: bool, allowed: Tensor | None) -> Tensor:
    """What beta multiplies: the `uncertainty` [..., A] beyond its state's least and `allowed`."""
    if is_relative:
        least = uncertainty.detach().amin(-1, keepdim=True)  # an actor must not seek to raise it
        uncertainty = (uncertainty - least).nan_to_num(0, math.inf)
    return uncertainty if allowed is None else (uncertainty - allowed).clamp_(min=0)


class Penalty(Choice, ABC):
    reads_width: ClassVar[bool] = True  # which a network has to be given
    _chosen: float | None = None

    @property
    @abstractmethod
    def betas(self) -> tuple[Beta, ...]:
        """The weights that were asked for."""

    @abstractmethod
    def weights(self, data: Dataset, dim: int) -> list[float]:
        """The numbers that `betas` come to, for a model with `dim` features; NaN for auto."""

    @abstractmethod
    def uncertainty(self, model: Coverage, member_q: Tensor) -> Tensor:
        """[D, B or 1, S, A], given the members' values `member_q` [D, B, M, S, A]."""

    @property
    def is_open(self) -> bool:
        """Whether a weight is still to be chosen from the data."""
        return "auto" in self.betas and self._chosen is None

    def settled(self, beta: float) -> Self:
        """For fitting again, with `auto` standing for the `beta` that it came to before."""
        same = self.model_copy()
        same._chosen = beta
        return same

    @property
    def is_users(self) -> bool:
        """Whether its `uncertainty` is a user's, of which nothing is known."""
        return not type(self).uncertainty.__module__.startswith("torch_offrl.")

    def check(self, learner: Choice) -> None:
        """Refuse a learner that this penalty cannot work with."""

    def model(self, learner: QFunction, data: Dataset, betas: int) -> QModel:
        members = self.ensemble(data.problem)
        model = learner.model(data, betas, members)
        if members and not model.members:
            raise InputError(f"learner={learner.name} has no members for penalty={self.name}")
        return model

    def reference_width(self, model: Coverage, member_q: Tensor) -> Tensor:
        """The uncertainty that `one_deviation` is about, against which a subclass's is scaled."""
        return model.width()

    def candidates(self) -> dict[float, float] | None:
        """What `auto` tries, each with its head start in standard errors; None for the usual."""
        return None

    def reported(self) -> "Penalty":
        """The penalty whose uncertainty a policy shows."""
        return self

    def one_deviation(self, deviation: Tensor, problem: Problem) -> Tensor:
        """The beta that subtracts one standard error, if one target has this `deviation`."""
        return deviation

    def is_relative(self, by_default: bool = False) -> bool:
        """Whether only the uncertainty beyond the state's least counts."""
        return False

    def allowed(self, uncertainty: Tensor, counts: Tensor) -> Tensor | None:
        """[D, B or 1, 1, 1] how much uncertainty goes unpunished, given `counts` [D, S, A]."""
        return None

    def ensemble(self, problem: Problem) -> Members | None:
        return None

    @property
    def separate_targets(self) -> bool:
        """Whether each member backs up its own values instead of the pessimistic ones."""
        return False


class WeightedPenalty(Penalty, ABC):
    """A penalty with one or more weights, fitted side by side. A subclass writes `uncertainty`.

    Attributes:
        beta: A number, `auto`, `theory`, or a list of those. `auto` is chosen from the data; see
            docs/methods.md.
        theory_constant, delta: `theory` is c d H sqrt(log(2 d H K / delta)), from Jin, Yang and
            Wang. It is meant for ridge 1, and usually pushes Q to its floor.
        allowance: Only the uncertainty beyond this many times its mean over the log counts. A large
            beta then keeps the policy on the data without sinking every value to the floor.
        relative: Only the uncertainty beyond the state's least counts, so the penalty does not pile
            up along the logger's own path. The estimate is then no lower bound. It is the default
            only for a network with `beta=auto`.
    """

    beta: Annotated[tuple[Beta, ...] | Beta, OneOrMore, AfterValidator(distinct)] = ("auto",)
    theory_constant: Positive = 1.0
    delta: Annotated[Positive, Field(lt=1)] = 0.05
    allowance: Positive | None = None
    relative: bool | None = None

    def is_relative(self, by_default: bool = False) -> bool:
        return by_default if self.relative is None else self.relative

    def allowed(self, uncertainty: Tensor, counts: Tensor) -> Tensor | None:
        if self.allowance is None:
            return None
        weights = counts[:, None]
        logged = (weights * uncertainty.where(weights > 0, 0)).sum((2, 3), keepdim=True)
        return self.allowance * logged / weights.sum((2, 3), keepdim=True).clamp(min=1e-300)

    @property
    def betas(self) -> tuple[Beta, ...]:
        return self.beta if isinstance(self.beta, tuple) else (self.beta,)

    def weights(self, data: Dataset, dim: int) -> list[float]:
        scale = dim * data.problem.steps_left()
        confidence = math.sqrt(math.log(2 * scale * data.size / self.delta))
        theory = self.theory_constant * scale * confidence
        named = {"theory": theory, "auto": math.nan if self._chosen is None else self._chosen}
        return [named[beta] if isinstance(beta, str) else beta for beta in self.betas]
