"""The settings of a Q-function, and of the iteration that fits it."""

import math
from abc import ABC, abstractmethod
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.models.base import Members, QModel
from torch_offrl.problem import Problem
from torch_offrl.settings import Choice, Count, NonNegative, Positive


def pools(problem: Problem, pool_steps: bool | None) -> bool:
    """Whether the rows of all steps are taken together, given the key `learner.pool_steps`."""
    if problem.horizon is None and pool_steps is False:
        raise InputError("learner.pool_steps=false needs a horizon; a discount pools all steps")
    return problem.stationary if pool_steps is None else pool_steps


class QFunction(Choice, ABC):
    """What value iteration and penalties ask of `learner=tabular`, `linear` and their like.

    Attributes:
        ridge: Small by default, because shrinking toward 0 is a penalty in disguise.
        ridge_toward: Where values can be negative, a pull toward 0 is optimism that no one beta
            undoes. So `beta=auto` pulls toward the least possible value. A number follows the
            paper, unless this says `floor`.
        clip: Keep Q within the values that are possible.
        pool_steps: Regress on the rows of all steps. By default, wherever steps share their
            transitions and rewards.
        tolerance: With a discount, stop when V changes by less than this share of its range.
        max_iterations: With a discount, give up after this many. By default, twice what a
            contraction would need.
    """

    is_table: ClassVar[bool] = False
    offline: ClassVar[bool] = True
    ridge: NonNegative = 1e-3
    ridge_toward: Literal["zero", "floor"] | None = None
    clip: bool = True
    pool_steps: bool | None = None
    tolerance: Annotated[Positive, Field(lt=1)] = 1e-10
    max_iterations: Count | None = None

    @abstractmethod
    def model(self, data: Dataset, betas: int, members: Members | None) -> QModel:
        """A fresh Q-function for each dataset, beta and member."""

    def pools(self, problem: Problem) -> bool:
        return pools(problem, self.pool_steps)

    def iterations(self, problem: Problem) -> int:
        contraction = -math.log(self.tolerance) * problem.steps_left()
        return self.max_iterations or max(200, math.ceil(2 * contraction))
