"""A family of smooth control problems, so that a learner can be tried where it was not tuned."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torch_offrl.instances.base import ControlInstance, Grid, solving_numbers
from torch_offrl.instances.on_grid import ActionKind, corners, grid_points
from torch_offrl.mdp.continuous import MENU, ContinuousMDP, tabulated
from torch_offrl.mdp.dynamics import Outcomes
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.noise import GaussianNoise, NoNoise
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints, stream
from torch_offrl.settings import Discount, Horizon, Seed

POINTS = {2: 101, 3: 22, 4: 10}  # on each axis, for about 10,000 states
GOAL_SHARE, PIT_SHARE, START_SHARE = 0.03, 0.03, 0.15  # of the grid
PRIZE, PIT_COST = 10.0, 20.0
WAVES = 8


class Traits(NamedTuple):
    """What a seed draws, besides the places and the shapes of things.

    Attributes:
        speed: How far an action pushes, in a cube of side 2.
        drift, gust: The sizes of the current and of the random push, as shares of the `speed`.
        is_dense: Whether each step's reward tells how near the goal is.
        has_costs: Whether steps cost, so that ending is good, or else pay.
        goal_ends: Whether the goal ends the episode, or pays for as long as one stays in it.
        noise: The deviation of a reward about its mean.
    """

    dim: int
    actions: int
    speed: float
    drift: float
    gust: float
    is_dense: bool
    has_costs: bool
    goal_ends: bool
    pits: int
    noise: float
    irrelevant: int
    starts_anywhere: bool


class Generated(ControlInstance):
    """Steer to a goal through a current and gusts, and keep out of pits. `seed` draws the problem.

    The learner sees the position, and columns that hold a random number for each grid point.
    With `actions="continuous"`, an action in [-1, 1]^dim pushes its way, as hard as its largest
    coordinate says.

    The default learner was developed on seeds 0 to 23, so report on others. In Python, `traits()`
    says what a seed drew.
    """

    name = "generated"
    usual_size = 200
    discount: Discount | None = 0.95
    time_limit: Horizon | None = 50
    seed: Seed = 0
    actions: ActionKind = None

    def traits(self) -> Traits:
        rng = stream("generated traits", self.seed)
        dim = int(rng.choice([2, 2, 3, 4]))
        is_dense, has_costs, goal_ends, starts_anywhere = map(bool, rng.random(4) < 0.5)
        return Traits(
            dim=dim,
            actions=dim + int(rng.integers(1, 5)),
            speed=rng.uniform(0.08, 0.2),
            drift=rng.uniform(0, 0.5),
            gust=rng.uniform(0, 1),
            is_dense=is_dense,
            has_costs=has_costs,
            goal_ends=goal_ends,
            pits=int(rng.integers(4)),
            noise=float(rng.choice([0, 0.3, 1])),
            irrelevant=int(rng.choice([0, 0, 2, 6])),
            starts_anywhere=starts_anywhere,
        )

    def grid(self) -> Grid | None:
        return Grid(POINTS[2], POINTS[2]) if self.traits().dim == 2 else None

    def numbers(self) -> int:
        dim, actions = self.traits()[:2]
        states: int = POINTS[dim] ** dim
        actions = MENU // 2 if self.actions else actions
        return 20 * states * actions * (2 << dim) + solving_numbers(states, actions, self.horizon)

    def build(self) -> MDP:
        traits, rng = self.traits(), stream("generated", self.seed)
        axes = {f"x{axis}": (-1.0, 1.0, POINTS[traits.dim]) for axis in range(traits.dim)}
        state = grid_points(axes)

        def distances(least: float, most: float) -> Floats:
            """[S] to a random place, which is from `least` to `most` away from the center."""
            place = _directions(rng, 1, traits.dim).T * rng.uniform(least, most)
            found: Floats = np.linalg.norm(state - place, axis=0)
            return found

        to_goal = distances(0.4, 0.9)
        goal, pit = _nearest(to_goal, GOAL_SHARE), np.zeros(len(to_goal), dtype=bool)
        for _ in range(traits.pits):
            pit |= _nearest(distances(0, 0.8), PIT_SHARE) & ~_nearest(to_goal, 3 * GOAL_SHARE)
        terminal = pit | (goal & traits.goal_ends)
        starts = ~(pit | goal)
        if not traits.starts_anywhere:
            starts &= _nearest(distances(0.4, 0.9) - to_goal, START_SHARE)

        # A step earns from 0 to 1, or that less 1. Arriving where the episode ends earns the rest.
        terrain = to_goal / to_goal.max() + 0.1 * _smooth(rng, state, 1)[0]
        earned = (1 - terrain).clip(0, 1) if traits.is_dense else goal.astype(float)
        prize = 0 if traits.has_costs else PRIZE * (1 + traits.is_dense) * traits.goal_ends
        on_arrival = prize * goal - PIT_COST * pit * (1 if traits.has_costs else 0.25)
        pushes = _pushes(traits, rng)
        drift, gust = (
            size * _smooth(rng, state, traits.dim) / traits.dim**0.5
            for size in (traits.drift, traits.gust)
        )

        def move(states: Ints, actions: Floats) -> Outcomes:
            """A gust blows either way along its line."""
            push = _into_ball(actions) if self.actions else actions
            shift = (drift[:, states] + push.T)[..., None] + gust[:, states, None] * np.r_[-1, 1]
            landing = (state[:, states, None] + traits.speed * shift).reshape(traits.dim, -1)
            chance, arrival = corners(landing, axes)
            chance, arrival = chance.reshape(len(states), -1), arrival.reshape(len(states), -1)
            reward = earned[states, None] - traits.has_costs + on_arrival[arrival]
            return Outcomes(chance / 2, arrival, reward)

        seen = np.vstack([state, rng.normal(size=(traits.irrelevant, len(goal)))])
        box = torch.tensor([[-1.0], [1.0]]).double().repeat(1, traits.dim)
        problem = Problem(
            available=torch.ones(len(goal), 1 if self.actions else len(pushes), dtype=torch.bool),
            reward_range=(
                on_arrival.min() - traits.has_costs,
                on_arrival.max() + 1 - traits.has_costs,
            ),
            can_terminate=bool(terminal.any()),
            observations=torch.from_numpy(seen.T.copy()),
            action_range=box if self.actions else None,
            **self.timing,
        )
        episodes: dict[str, Any] = {
            "initial": torch.from_numpy(starts / starts.sum()),
            "terminal": torch.from_numpy(terminal),
            "noise": GaussianNoise(traits.noise) if traits.noise else NoNoise(),
            "time_limit": self.time_limit,
        }
        if self.actions:
            return ContinuousMDP.of(move, problem, **episodes)
        menu = np.broadcast_to(pushes, (len(goal), *pushes.shape))
        return MDP(problem=problem, dynamics=tabulated(move, menu), **episodes)


def _pushes(traits: Traits, rng: np.random.Generator) -> Floats:
    """[A, dim] unit vectors. Some point to the vertices of a simplex, so one can move any way."""
    dim = traits.dim
    vertices = np.linalg.svd(np.eye(dim + 1) - 1 / (dim + 1))[0][:, :dim] * (1 + 1 / dim) ** 0.5
    turned = vertices @ np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    return rng.permutation(np.vstack([turned, _directions(rng, traits.actions - dim - 1, dim)]))


def _into_ball(actions: Floats) -> Floats:
    """The box [N, dim] shrunk along its rays onto the unit ball, so no two actions are alike."""
    lengths = np.linalg.norm(actions, axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
    pushes: Floats = actions * (abs(actions).max(1, keepdims=True) / lengths)
    return pushes


def _smooth(rng: np.random.Generator, state: Floats, count: int) -> Floats:
    """[count, S] random sums of cosines, each with a mean square of about 1."""
    frequencies = rng.normal(0, 3 / len(state) ** 0.5, (WAVES, len(state)))
    waves = np.cos(frequencies @ state + rng.uniform(0, 2 * np.pi, (WAVES, 1)))
    sums: Floats = rng.normal(0, (2 / WAVES) ** 0.5, (count, WAVES)) @ waves
    return sums


def _directions(rng: np.random.Generator, count: int, dim: int) -> Floats:
    """[count, dim] random unit vectors."""
    normals = rng.normal(size=(count, dim))
    directions: Floats = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    return directions


def _nearest(distances: Floats, share: float) -> np.ndarray:
    """[S] flags for that `share` of the grid."""
    flags: np.ndarray = distances <= np.quantile(distances, share)
    return flags
