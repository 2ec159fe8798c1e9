"""What a user says about a log, and what is assumed where they do not."""

import pkgutil
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import Annotated, Any, Self

import numpy as np
import yaml
from pydantic import Field, InstanceOf, field_validator, model_validator

from torch_offrl.algorithms.base import Learner
from torch_offrl.errors import InputError
from torch_offrl.learners.fitted import Tabular
from torch_offrl.learners.neural import Neural
from torch_offrl.logs.reading import Log
from torch_offrl.penalties.auto import Auto
from torch_offrl.penalties.base import Penalty
from torch_offrl.problem import Problem
from torch_offrl.settings import Discount, Horizon, Number, Seed, Settings


class ValueOptions(Settings):
    """The keys that `offrl fit` and `offrl evaluate` share. Those that are None are filled in."""

    horizon: Horizon | None = None
    discount: Discount | None = None
    reward_range: Annotated[tuple[Number, Number], Field(strict=False)] | None = None
    seed: Seed = 0

    @property
    def has_timing(self) -> bool:
        return self.horizon is not None or self.discount is not None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.horizon is not None and self.discount is not None:
            raise InputError("give either a horizon or a discount, not both")
        if self.reward_range and self.reward_range[0] > self.reward_range[1]:
            raise InputError("reward_range must be [low, high]")
        return self


class FitOptions(ValueOptions):
    """The keys of `offrl fit`."""

    learner: InstanceOf[Learner] | None = None
    penalty: InstanceOf[Penalty] | None = None
    action_range: tuple[Number, Number] | tuple[list[Number], list[Number]] | None = None
    verdict: bool = True

    @field_validator("action_range", mode="wrap")
    @classmethod
    def _low_and_high(cls, given: Any, check: Callable[[Any], Any]) -> Any:
        with suppress(ValueError):
            bounds = check(given)
            if bounds is None or (np.diff(bounds, axis=0) > 0).all():
                return bounds
        raise ValueError("should be [low,high], or [[lows],[highs]] with one of each for a column")

    @property
    def chooses(self) -> bool:
        """Whether the method is left to `fit`, which then also tries simpler policies."""
        return self.learner is None and self.penalty in (None, Auto())

    @model_validator(mode="after")
    def _suits_a_log(self) -> Self:
        if self.penalty and len(self.penalty.betas) > 1:
            raise InputError("a policy has one penalty.beta, not a list")
        if self.learner and not self.learner.offline:
            raise InputError(f"learner={self.learner.name} needs a simulator, not a log")
        return self


def option(group: str, given: Any) -> Any:
    """What `group=given` chooses on the command line, if `given` is a name, and else itself."""
    if not isinstance(given, str):
        return given
    folder = (files("torch_offrl.conf") / group).iterdir()
    configs = {file.name.removesuffix(".yaml"): file for file in folder if file.is_file()}
    if given not in configs:
        raise InputError(f"{group} must be one of {', '.join(sorted(configs))}, not {given!r}")
    keys = yaml.safe_load(configs[given].read_text(encoding="utf-8"))
    return pkgutil.resolve_name(keys.pop("_target_"))(**keys)


def usual_learner(log: Log) -> type[Learner]:
    return Neural if log.has_vectors or log.is_continuous else Tabular


def method_for(options: FitOptions, log: Log, problem: Problem) -> tuple[Learner, Penalty]:
    learner = options.learner or usual_learner(log)()
    penalty = learner.penalty_for(options.penalty)
    learner.check_actions(problem)
    learner.check_penalty(penalty)
    return learner.for_log(problem, penalty)
