"""An MDP with finitely many states and continuous actions.

Once each state is given a few actions to choose from, it is an ordinary MDP, with exact values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_offrl.mdp.dynamics import Outcomes, TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.solver import optimal_actions, start_values
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints, categorical, stream

# What can follow the actions [N, m] in the states [N].
Move = Callable[[Ints, Floats], Outcomes]
ROUNDS, FINEST_STEP = 20, 0.01  # of the search; the latter as a share of the actions' range
MENU = 16  # at most this many actions are tabulated for each state


@dataclass(frozen=True, eq=False, kw_only=True)
class ContinuousMDP(MDP):
    """Its `dynamics` are only those of the middle action; `move` has those of any."""

    move: Move

    @classmethod
    def of(cls, move: Move, problem: Problem, **fields: Any) -> "ContinuousMDP":
        assert problem.action_range is not None
        middle = problem.action_range.mean(0).expand(problem.states, 1, -1).numpy()
        return cls(move=move, problem=problem, dynamics=tabulated(move, middle), **fields)

    @property
    def action_range(self) -> Floats:
        """[2, m]"""
        assert self.problem.action_range is not None
        return self.problem.action_range.numpy()

    def under(self, menu: Floats) -> MDP:
        """The MDP in which each state offers only the A actions of its `menu` [S, A, m]."""
        available = self.problem.available.expand(menu.shape[:2])
        return MDP(
            problem=replace(self.problem, available=available, action_range=None),
            dynamics=tabulated(self.move, menu),
            initial=self.initial,
            terminal=self.terminal,
        )

    def q(self, actions: Floats, next_values: Tensor) -> Tensor:
        """[S] r + g P V at one of the `actions` [S, m] in each state, for V = `next_values` [S]."""
        chance, arrival, reward = self.move(np.arange(len(actions)), actions)
        later = self.problem.discount * self.unless_over(next_values).numpy()
        return torch.from_numpy(np.vecdot(chance, reward + later[arrival]))

    def draw(self, states: Ints, actions: Floats, uniforms: Floats) -> tuple[Ints, Floats]:
        """A next state and a reward for each of the `states` [N], from `uniforms` [2, N]."""
        if not len(states):
            return states, uniforms[1]
        (chance, arrival, reward), rows = self.move(states, actions), np.arange(len(states))
        outcome = rows, categorical(chance, rows, uniforms[0])
        return arrival[outcome], self.noise.draw(reward[outcome], uniforms[1])

    def value(self, menu_at: Callable[[int], Floats]) -> float:
        """That of taking all of a step's actions [S, A, m] equally often."""
        if self.problem.horizon is None:
            offered = self.under(menu_at(0))
            return float(start_values(offered, lambda _: offered.problem.uniform_policy()))
        values = self.problem.zeros(self.problem.states)
        for step in reversed(self.steps):
            values = torch.stack([self.q(a, values) for a in menu_at(step).swapaxes(0, 1)]).mean(0)
        return float(self.start_value(values))

    @cached_property
    def best_actions(self) -> Floats:
        """[T, S, m] the optimal policy, as far as a search finds it."""
        found = search(self)[:, None]
        if self.problem.horizon is None:
            return found.swapaxes(0, 1)
        # Near the end other actions are best, so each step also picks from a fixed spread.
        low, high = self.action_range
        spread = low + (high - low) * even_points(MENU, len(low)) * MENU / (MENU - 1)
        menu = np.hstack([found, np.broadcast_to(spread, (len(found), *spread.shape))])
        chosen = optimal_actions(self.under(menu)).byte().argmax(-1).numpy()
        best: Floats = menu[np.arange(len(menu)), chosen]
        return best

    @cached_property
    def best_value(self) -> float:
        return self.value(lambda step: self.best_actions[step, :, None])


def tabulated(move: Move, menu: Floats) -> TabularDynamics:
    """The outcomes of each state's `menu` [S, A, m]."""
    return TabularDynamics.of(move(np.arange(len(menu)), a) for a in menu.swapaxes(0, 1))


def even_points(count: int, dim: int) -> Floats:
    """[count, dim] the first of Sobol's points in the unit cube."""
    engine = torch.quasirandom.SobolEngine(dim)  # type: ignore[no-untyped-call]
    return engine.draw(count, dtype=torch.float64).numpy()


def search(mdp: ContinuousMDP, rounds: int = ROUNDS, finest: float = FINEST_STEP) -> Floats:
    """[S, m] near-optimal actions, by value iteration over a menu that closes in on each best one.

    A grid of actions would grow exponentially with m. Each round offers the best action so far,
    a long and a short step either way from it, and a fresh pair from anywhere.
    """
    problem, (low, high) = mdp.problem, mdp.action_range
    states, rng = np.arange(problem.states), stream("action search")
    best, values = np.zeros((problem.states, len(low))), problem.zeros(problem.states)  # in [-1, 1]
    fading = 1 if problem.horizon is None else 1 - 1 / problem.horizon
    for length in np.geomspace(1, 2 * finest, rounds):
        long, short, fresh = rng.normal(size=(3, len(low)))
        long, short = (x * length / np.linalg.norm(x) for x in (long, short))
        tried = [best, best + long, best - long, best + short / 3, best - short / 3, fresh, -fresh]
        menu = np.stack(np.broadcast_arrays(*tried), 1).clip(-1, 1)
        offered = mdp.under((low + high + menu * (high - low)) / 2)
        for _ in range(math.ceil(problem.steps_left() / 2)):
            q = offered.backup(0, fading * values)
            values = q.amax(-1)
        q[:, 0] += 1e-12 * problem.reward_scale  # so that rounding changes no action
        best = menu[states, q.argmax(-1).numpy()]
    found: Floats = (low + high + best * (high - low)) / 2
    return found
