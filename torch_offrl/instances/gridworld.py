"""A grid that is logged only along a corridor, so that fitted values must extrapolate."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from torch_offrl.instances.base import Grid, TimedInstance, solving_numbers
from torch_offrl.mdp.dynamics import TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.problem import Problem, evenly
from torch_offrl.sampling.samplers import Rollouts, Sampler
from torch_offrl.settings import Count, Horizon, Probability

MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))  # left, down, right, up: the order of FrozenLake


class Gridworld(TimedInstance):
    """Walk from the top left corner to a goal on the diagonal, at -1 a step.

    States are observed as coordinates in [0, 1]. The goal is two thirds of the way along, so
    values that keep rising past it are wrong.

    Attributes:
        side: Cells along each edge.
        corridor: The native data stays within this many cells of the diagonal.
        wander: How often the native data takes a random move within the corridor.
    """

    name = "gridworld"
    usual_size = 100
    horizon: Horizon | None = 30
    side: Annotated[Count, Field(ge=3)] = 10
    corridor: Count = 1
    wander: Probability = 0.5

    def numbers(self) -> int:
        return 200 * self.side**2 + solving_numbers(self.side**2, len(MOVES), self.horizon)

    def grid(self) -> Grid:
        return Grid(self.side, self.side)

    def build(self) -> MDP:
        cells, arrivals = self._cells()
        next_state = (arrivals[..., 0] * self.side + arrivals[..., 1])[None, ..., None]
        ones = torch.ones(next_state.shape, dtype=torch.float64)
        return MDP(
            problem=Problem(
                available=torch.ones(len(cells), len(MOVES), dtype=torch.bool),
                reward_range=(-1, -1),
                can_terminate=True,
                observations=cells.double() / (self.side - 1),
                **self.timing,
            ),
            dynamics=TabularDynamics(ones, next_state, -ones),
            initial=(cells == 0).all(-1).double(),
            terminal=(cells == self._goal).all(-1),
        )

    def native(self, mdp: MDP) -> Sampler:
        rows, columns = self._cells()[1].unbind(-1)
        inside = ((rows - columns).abs() <= self.corridor) & (rows.maximum(columns) <= self._goal)
        allowed = inside | ~inside.any(-1, keepdim=True)
        distance = ((rows - self._goal).abs() + (columns - self._goal).abs()).double()
        direct = mdp.problem.greedy(-distance.masked_fill(~allowed, torch.inf))
        wandering = evenly(allowed)
        return Rollouts(mdp, direct.lerp(wandering, self.wander)[None])

    @property
    def _goal(self) -> int:
        return 2 * (self.side - 1) // 3

    def _cells(self) -> tuple[Tensor, Tensor]:
        """The (row, column) of each state [S, 2], and of where each move leads [S, A, 2]."""
        cells = torch.cartesian_prod(torch.arange(self.side), torch.arange(self.side))
        return cells, (cells[:, None] + torch.tensor(MOVES)).clamp(0, self.side - 1)
