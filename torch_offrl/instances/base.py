"""What every instance provides."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import model_validator

from torch_offrl.algorithms.base import Learner
from torch_offrl.errors import InputError
from torch_offrl.learners.fitted import Tabular
from torch_offrl.learners.neural import Neural
from torch_offrl.mdp.model import MDP
from torch_offrl.sampling.behaviors import Behavior, EpsilonOptimal, Native
from torch_offrl.sampling.samplers import Sampler
from torch_offrl.settings import Choice, Discount, Horizon


class Grid(NamedTuple):
    """The first `rows * columns` states are the cells of a grid, in reading order."""

    rows: int
    columns: int


class Instance(Choice):
    """The parameters of one problem of a family, and the data that usually goes with it.

    A lower bound has a `form_key`: the key whose values 0 and 1 give its two forms. An instance
    `shows_vectors` if a log meets few of its states, so that a learner must generalize.
    """

    usual_behavior: ClassVar[Behavior] = Native()
    usual_size: ClassVar[int] = 1000
    usual_task: ClassVar[str] = "control"
    form_key: ClassVar[str | None] = None
    shows_vectors: ClassVar[bool] = False

    def usual_learner(self) -> Learner:
        """For a job that names none."""
        return Neural() if self.shows_vectors else Tabular()

    def default_behavior(self) -> Behavior:
        """The `usual_behavior`, unless that depends on the parameters."""
        return self.usual_behavior

    def for_log(self, path: Path) -> Self:
        """Itself, with whatever the log at `path` says of where it was collected."""
        return self

    def source_file(self) -> Path | None:
        """A user's code that it runs, besides that of its own class."""
        return None


class MDPInstance(Instance, ABC):
    """An instance whose transitions are known, so that any policy's value can be computed."""

    @abstractmethod
    def build(self) -> MDP:
        """The MDP, on the CPU."""

    @abstractmethod
    def numbers(self) -> int:
        """About how many float64s it takes to build and solve the MDP, known before trying."""

    def native(self, mdp: MDP) -> Sampler:
        """The instance's own data distribution."""
        raise InputError(f"instance={self.name} has no native data; choose another behavior")

    def at_size(self, size: int) -> Self:
        """The instance to use with `size` episodes. A hard family may depend on it."""
        return self

    def grid(self) -> Grid | None:
        return None


class Timed(Instance):
    """The keys that say how long an instance's future is, whether or not it has a table.

    Attributes:
        horizon, discount: How long the future is. Giving one drops the other.
    """

    horizon: Horizon | None = 10
    discount: Discount | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_replaces_the_other(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("discount") is not None:
            return {"horizon": None, **given}
        return {"discount": None, **given} if given.get("horizon") is not None else given

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if (self.horizon is None) == (self.discount is None):
            raise InputError("needs either a horizon or a discount, and not both")
        return self

    @property
    def timing(self) -> dict[str, Any]:
        """Arguments for `Problem`."""
        return {"horizon": self.horizon, "discount": 1.0 if self.horizon else self.discount}


class TimedInstance(Timed, MDPInstance, ABC):
    """An instance with either a `horizon` or a `discount`; giving one drops the other."""


class ControlInstance(TimedInstance, ABC):
    """A discounted problem that is seen through vectors. Giving a horizon drops the discount.

    Attributes:
        time_limit: With a discount, logged episodes are cut off after this many steps.
    """

    usual_behavior: ClassVar[Behavior] = EpsilonOptimal(epsilon=0.55)
    usual_size = 100
    shows_vectors = True
    horizon: Horizon | None = None
    discount: Discount | None = 0.9
    time_limit: Horizon | None = None


def solving_numbers(states: int, actions: int, horizon: int | None) -> int:
    """Float64s for the policies and distributions that a job keeps for every step."""
    return 3 * (horizon or 1) * states * (actions + 1)
