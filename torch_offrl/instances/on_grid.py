"""Continuous dynamics on a grid, which makes them a finite MDP with exact values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import AfterValidator

from torch_offrl.errors import InputError, users_code
from torch_offrl.instances.base import ControlInstance, Grid, solving_numbers
from torch_offrl.mdp.continuous import MENU, ContinuousMDP
from torch_offrl.mdp.dynamics import Outcomes, TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints

Axes = Mapping[str, tuple[float, float, int]]
# The usual kind is stored as None, which leaves it out of a job's hash.
ActionKind = Annotated[
    Literal["discrete", "continuous"] | None,
    AfterValidator(lambda kind: None if kind == "discrete" else kind),
]


class GridInstance(ControlInstance, ABC):
    """Subclass this, set `axes`, `controls` and `reward_range`, and write `step` and `starts`.

    Each method gets all S grid points at once, as `state` [axes, S]. A move that lands between
    them goes to the surrounding corners with multilinear weights, and one that leaves the grid
    stops at its edge. Annotated attributes become the keys `instance.*`.

    Attributes:
        axes: For each coordinate's name, its least value, its greatest, and how many points.
        wrapping: The names of the axes whose two ends are the same point, as an angle's are.
        controls: What `step` is given for each action.
        control_range: The least and the greatest control, as two numbers or two vectors [m].
            It allows `actions="continuous"`, where `step` gets any N grid points, each with its
            own control: [N], or [m, N].
        reward_range: Bounds on the rewards, which the learner is told.
        actions: `discrete`, or `continuous` for any control within the range.
    """

    axes: ClassVar[Axes]
    wrapping: ClassVar[Sequence[str]] = ()
    controls: ClassVar[Sequence[object]]
    control_range: ClassVar[tuple[ArrayLike, ArrayLike]]
    reward_range: ClassVar[tuple[float, float]]
    actions: ActionKind = None

    @abstractmethod
    def step(self, state: Floats, control: Any) -> tuple[Sequence[ArrayLike], ArrayLike]:
        """The next state [axes, S] and the reward [S]."""

    @abstractmethod
    def starts(self, state: Floats) -> ArrayLike:
        """[S] where episodes begin, as flags or weights."""

    def ends(self, state: Floats) -> ArrayLike:
        """[S] which states are terminal."""
        return False

    def observe(self, state: Floats) -> Sequence[ArrayLike]:
        """[k, S] what the learner sees."""
        return list(state)

    def grid(self) -> Grid | None:
        return Grid(*self._shape()) if len(self.axes) == 2 else None

    def numbers(self) -> int:
        states = math.prod(self._shape())
        actions = MENU if self.actions == "continuous" else len(self.controls)
        outcomes = states * actions * 2 ** len(self.axes)
        return 20 * int(outcomes) + solving_numbers(states, actions, self.horizon)

    def build(self) -> MDP:
        self._shape()  # which checks the attributes
        state = grid_points(self.axes, self.wrapping)
        with users_code(f"instance={self.name}"):
            initial, terminal = (
                _per_state(method.__name__, [method(state.copy())], state)[0]
                for method in (self.starts, self.ends)
            )
            observations = _per_state("observe", self.observe(state.copy()), state)
            if (initial < 0).any() or not initial[terminal == 0].any():
                raise InputError("starts() must mark a state that is not terminal, and be >= 0")
        bounds = self._bounds() if self.actions == "continuous" else None
        actions = len(self.controls) if bounds is None else 1
        problem = Problem(
            available=torch.ones(state.shape[1], actions, dtype=torch.bool),
            reward_range=self.reward_range,
            can_terminate=bool(terminal.any()),
            observations=torch.from_numpy(observations.T.copy()),
            action_range=bounds,
            **self.timing,
        )
        episodes: dict[str, Any] = {
            "initial": torch.from_numpy(initial / initial.sum()),
            "terminal": torch.from_numpy(terminal != 0),
            "time_limit": self.time_limit,
        }
        if bounds is not None:
            return ContinuousMDP.of(partial(self._steer, state), problem, **episodes)
        moves = [self._move(state, control) for control in self.controls]
        return MDP(problem=problem, dynamics=TabularDynamics.of(moves), **episodes)

    def _bounds(self) -> torch.Tensor:
        """[2, m] the `control_range`, once it has been checked."""
        with users_code(f"instance={self.name}"):
            bounds = np.array(self.control_range, dtype=float).reshape(len(self.control_range), -1)
            if len(bounds) != 2 or not np.isfinite(bounds).all() or (bounds[0] >= bounds[1]).any():
                raise InputError("control_range must be (low, high), both finite, with low < high")
        return torch.from_numpy(bounds)

    def _shape(self) -> tuple[int, ...]:
        """The points on each axis, once the class's attributes have been checked."""
        controls = "control_range" if self.actions == "continuous" else "controls"
        problems = [
            f"needs the attribute {name}"
            for name in ("axes", controls, "reward_range")
            if not len(getattr(self, name, ()))
        ] or [
            *(f"wrapping names {name}, not an axis" for name in {*self.wrapping} - {*self.axes}),
            *(
                f"axis {name} must be (low, high, points), with low < high and 2 points or more"
                for name, axis in self.axes.items()
                if len(axis) != 3 or axis[0] >= axis[1] or type(axis[2]) is not int or axis[2] < 2
            ),
        ]
        if problems:
            raise InputError(f"instance={self.name}: {problems[0]}")
        return tuple(points for _, _, points in self.axes.values())

    def _steer(self, grid: Floats, states: Ints, actions: Floats) -> Outcomes:
        controls = actions.T.copy()
        is_vector = np.array(self.control_range).ndim > 1
        return self._move(grid[:, states], controls if is_vector else controls[0])

    def _move(self, state: Floats, control: object) -> Outcomes:
        with users_code(f"instance={self.name}"):
            arrival, paid = self.step(state.copy(), control)
            landing, (reward,) = (_per_state("step", rows, state) for rows in (arrival, [paid]))
            if len(landing) != len(state):
                raise InputError(
                    f"step() returned {len(landing)} coordinates for {len(state)} axes"
                )
            low, high = self.reward_range
            if reward.min() < low or reward.max() > high:
                span = f"{reward.min():g} to {reward.max():g}"
                raise InputError(
                    f"step() pays {span}, outside the reward_range [{low:g}, {high:g}]"
                )
        chance, corner = corners(landing, self.axes, self.wrapping)
        return Outcomes(chance, corner, np.broadcast_to(reward[:, None], chance.shape))


def grid_points(axes: Axes, wrapping: Sequence[str] = ()) -> Floats:
    """[axes, S]"""
    lines = [np.linspace(*axis, endpoint=name not in wrapping) for name, axis in axes.items()]
    return np.stack(np.meshgrid(*lines, indexing="ij")).reshape(len(axes), -1)


def corners(landing: Floats, axes: Axes, wrapping: Sequence[str] = ()) -> tuple[Floats, Ints]:
    """The weights and the numbers [N, corners] of the grid points around `landing` [axes, N]."""
    moves = landing.shape[1]
    chance, corner = np.ones((moves, 1)), np.zeros((moves, 1), dtype=np.int64)
    for (name, axis), position in zip(axes.items(), landing, strict=True):
        weights, points = _neighbors(position, *axis, wraps=name in wrapping)
        chance = (chance[:, :, None] * weights[:, None]).reshape(moves, -1)
        corner = (corner[:, :, None] * axis[2] + points[:, None]).reshape(moves, -1)
    return chance, corner


def _neighbors(
    position: Floats, low: float, high: float, points: int, wraps: bool
) -> tuple[Floats, Ints]:
    """The weights and the indices [S, 2] of the grid points on either side of `position` [S]."""
    cells = points if wraps else points - 1
    # Rounding keeps a move that lands on a point from leaking 1e-16 to the next.
    place = ((position - low) / (high - low) * cells).round(10)
    place = place % cells if wraps else place.clip(0, cells)
    below = np.minimum(place.astype(np.int64), cells - 1)
    share = place - below
    return np.stack([1 - share, share], 1), np.stack([below, (below + 1) % points], 1)


def _per_state(method: str, rows: Sequence[ArrayLike], state: Floats) -> Floats:
    """[rows, S] what a user's method returned, with single numbers repeated."""
    states = state.shape[1]
    for row in rows:
        if np.shape(row) not in ((), (states,)):
            raise InputError(f"{method}() gave the shape {list(np.shape(row))} for {states} states")
    table = np.stack([np.broadcast_to(row, states) for row in rows]).astype(float)
    if not np.isfinite(table).all():
        raise InputError(f"{method}() returned NaN or infinity")
    return table
