"""A weak car that must swing back and forth to climb a hill."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from torch_offrl.instances.on_grid import GridInstance
from torch_offrl.randomness import Floats
from torch_offrl.settings import Discount, Horizon


class MountainCar(GridInstance):
    """The dynamics of Gymnasium's MountainCar-v0, at -1 a step."""

    name = "mountain_car"
    axes: ClassVar = {"position": (-1.2, 0.6, 200), "velocity": (-0.07, 0.07, 201)}
    controls = (-1, 0, 1)
    control_range = (-1, 1)
    reward_range = (-1, -1)
    discount: Discount | None = 0.99
    time_limit: Horizon | None = 200

    def step(self, state: Floats, control: float | Floats) -> tuple[list[Floats], ArrayLike]:
        position, velocity = state
        velocity = (velocity + 0.001 * control - 0.0025 * np.cos(3 * position)).clip(-0.07, 0.07)
        position = (position + velocity).clip(-1.2, 0.6)
        return [position, np.where(position > -1.2, velocity, 0)], -1

    def starts(self, state: Floats) -> ArrayLike:
        return (abs(state[0, :] + 0.5) <= 0.1) & np.isclose(state[1, :], 0)

    def ends(self, state: Floats) -> ArrayLike:
        return state[0, :] >= 0.5
