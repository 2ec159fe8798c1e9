"""Gymnasium's environments. One with a transition table is solved, and any other is played."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from torch_offrl.algorithms.base import Learner
from torch_offrl.errors import InputError, users_code
from torch_offrl.instances.base import Grid, TimedInstance, solving_numbers
from torch_offrl.learners.fitted import Tabular
from torch_offrl.learners.neural import Neural
from torch_offrl.mdp.dynamics import TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.solver import optimal_values
from torch_offrl.problem import Problem
from torch_offrl.sampling.behaviors import Behavior, EpsilonOptimal, Uniform
from torch_offrl.sampling.environments import (
    Environment,
    gives_masks,
    make_environment,
    on_offer,
    recorded_in,
)
from torch_offrl.settings import Count, Horizon, Number

LAKE_8X8 = {"map_name": "8x8", "is_slippery": True}
USUAL_ROLLOUTS, USUAL_DISCOUNT = 50, 0.99


class _Traits(NamedTuple):
    has_table: bool
    has_masks: bool
    lists_masks: bool  # by a method `action_mask(state)`, as Taxi does


_TRAITS: dict[str, _Traits] = {}  # by id and arguments, since making an environment takes a while


class Gymnasium(TimedInstance):
    """The environment `gymnasium.make(id, **kwargs)`. An id may be `module:Name-v0`.

    With a transition table `P`, scores are exact. Without one, a value is the mean undiscounted
    return of `rollouts` episodes, the usual behavior is `uniform`, and the usual learner `neural`.
    That is given the discount 0.99 unless a horizon or another discount is set.

    Attributes:
        value_range: Bounds on the return, if tighter ones are known than the rewards imply.
        reference: The return that gets a score of 1.
        id, kwargs: The arguments of `gymnasium.make`.
        rollouts: How many episodes score a policy. By default 50.
        masks: Whether only the actions in the environment's `action_mask` are available. By default
            true if it gives one.
    """

    name = "gymnasium"
    usual_behavior = EpsilonOptimal()
    usual_size = 100
    id: str = "Taxi-v4"
    kwargs: dict[str, Any] = Field(default_factory=dict)
    horizon: Horizon | None = 50
    value_range: tuple[Number, Number] | None = None
    rollouts: Annotated[Count, Field(ge=2, le=10**5)] | None = None
    reference: Number | None = None
    masks: bool | None = None

    @property
    def has_table(self) -> bool:
        """A table is of no use if the masks that go with it are known only by playing."""
        traits = self._traits()
        return traits.has_table and (traits.lists_masks or not self.masks)

    def _traits(self) -> _Traits:
        if (key := repr((self.id, self._arguments()))) not in _TRAITS:
            try:
                made = make_environment(self.id, self._arguments())
            except InputError:  # which is said when the job is checked
                return _Traits(True, False, False)
            bare = made.unwrapped
            has_table = hasattr(bare, "P") and hasattr(bare, "initial_state_distrib")
            lists_masks = callable(getattr(bare, "action_mask", None))
            _TRAITS[key] = _Traits(has_table, gives_masks(made), lists_masks)
        return _TRAITS[key]

    def environment(self) -> Environment:
        return Environment(self.id, self._arguments(), self.horizon, bool(self.masks))

    def usual_learner(self) -> Learner:
        if self.has_table:
            return Tabular()
        played = self.environment()
        return Tabular() if played.labels and played.action_range is None else Neural()

    def default_behavior(self) -> Behavior:
        return self.usual_behavior if self.has_table else Uniform()

    def source_file(self) -> Path | None:
        return None if self.has_table else self.environment().source

    def for_log(self, path: Path) -> Self:
        given = {key: value for key, value in self if key in self.model_fields_set}
        named = self.id if "id" in given or type(self) is not Gymnasium else None
        if not (spec := recorded_in(path, named)):
            return self
        kwargs = spec["kwargs"] | self.kwargs
        given |= {"id": named or spec["id"], "kwargs": kwargs}
        found = type(self)(**given)
        if not (limit := spec["max_episode_steps"]) or given.keys() & {"horizon", "discount"}:
            return found
        if found.has_table:
            return found.model_copy(update={"horizon": limit})
        return found.model_copy(update={"kwargs": {"max_episode_steps": limit} | kwargs})

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if self.masks is not False:
            vars(self)["masks"] = self._traits().has_masks or None
        if self.has_table:
            if "max_episode_steps" in self.kwargs or self.rollouts or self.reference is not None:
                self._environment()  # which may be what is wrong
                raise ValueError(
                    f"{self.id} is solved exactly: set instance.horizon instead of "
                    "max_episode_steps, and no rollouts or reference"
                )
        elif self.value_range:
            raise ValueError(f"{self.id} has no transition table to check value_range against")
        elif not self.model_fields_set & {"horizon", "discount"}:
            vars(self).update(horizon=None, discount=USUAL_DISCOUNT)
        return self

    def model_post_init(self, context: object) -> None:
        if self.value_range and self.value_range[0] > self.value_range[1]:
            raise ValueError("value_range must be [low, high]")
        if self.kwargs.get("map_name", "") is None and not self.kwargs.get("desc"):
            raise ValueError("a random map would differ from job to job; give one as kwargs.desc")
        for key, value in self.kwargs.items():
            if key.startswith("is_") and not isinstance(value, int):
                raise ValueError(f"kwargs.{key} must be true or false")

    def numbers(self) -> int:
        table = self._environment().P
        return solving_numbers(len(table), len(table[0]), self.horizon)

    def grid(self) -> Grid | None:
        environment = self._environment()
        if hasattr(environment, "nrow"):
            return Grid(int(environment.nrow), int(environment.ncol))
        return Grid(*environment.shape) if hasattr(environment, "shape") else None

    def build(self) -> MDP:
        environment = self._environment()
        table = environment.P
        states, actions = len(table), len(table[0])
        widest = max(len(outcomes) for row in table.values() for outcomes in row.values())
        # One spare state, in case an ending needs a state of its own.
        padded = np.zeros((states + 1, actions, widest, 4))
        padded[states, :, 0] = (1, states, 0, True)
        for state, action in np.ndindex(states, actions):
            padded[state, action, : len(table[state][action])] = table[state][action]
        probability, arrival, reward, flagged = torch.from_numpy(padded).unbind(-1)
        next_state, possible = arrival.long(), probability > 0
        initial = torch.from_numpy(np.append(environment.initial_state_distrib, 0.0))
        if not ((probability >= 0).all() and initial.sum().isclose(initial.new_ones(()))):
            raise InputError(f"{self.id} has invalid probabilities with kwargs={self.kwargs}")

        # Gymnasium flags the transition, not the state. A state is terminal if episodes are
        # there only when they end; any other ending moves to the spare state.
        ends = possible & flagged.bool()
        in_play = initial > 0
        in_play[next_state[possible & ~ends]] = True
        terminal = torch.zeros_like(in_play)
        terminal[next_state[ends]] = True
        terminal &= ~in_play
        needs_spare = ends & ~terminal[next_state]
        next_state[needs_spare] = states
        states += int(needs_spare.any())

        available = torch.ones(states, actions, dtype=torch.bool)
        if self.masks:
            with users_code(self.id):
                masks = np.array([environment.action_mask(s) for s in range(len(table))], bool)
                available[: len(table)] = torch.as_tensor(on_offer(masks))
        is_paid = possible[:states] & available[..., None] & ~terminal[:states, None, None]
        rewards = reward[:states][is_paid]
        mdp = MDP(
            problem=Problem(
                available=available,
                reward_range=(float(rewards.min()), float(rewards.max())),
                value_range=self._value_range(),
                can_terminate=bool(terminal[:states].any()),
                **self.timing,
            ),
            dynamics=TabularDynamics(
                *(field[None, :states].contiguous() for field in (probability, next_state, reward))
            ),
            initial=initial[:states],
            terminal=terminal[:states],
        )
        if self.value_range:
            (low, high), values = self.value_range, optimal_values(mdp).table[:, ~mdp.terminal]
            if values.min() < low - 1e-9 or values.max() > high + 1e-9:
                raise InputError(f"instance.value_range=[{low:g},{high:g}] leaves out true values")
        return mdp

    def _value_range(self) -> tuple[float, float] | None:
        return self.value_range

    def _arguments(self) -> dict[str, Any]:
        return self.kwargs

    def _environment(self) -> Any:
        environment = make_environment(self.id, self._arguments()).unwrapped
        if not self.has_table:
            raise InputError(f"instance.id={self.id} has no transition table")
        if getattr(environment, "fickle_passenger", False):
            raise InputError("Taxi's fickle_passenger is not part of its transition table")
        return environment


class FrozenLake(Gymnasium):
    """The slippery 8x8 lake. `kwargs` are added to the preset's own."""

    name = "frozen_lake"
    id: str = "FrozenLake-v1"
    horizon: Horizon | None = 100

    def _value_range(self) -> tuple[float, float] | None:
        usual = None if "reward_schedule" in self.kwargs else (0, 1)
        return self.value_range or usual

    def _arguments(self) -> dict[str, Any]:
        return LAKE_8X8 | self.kwargs
