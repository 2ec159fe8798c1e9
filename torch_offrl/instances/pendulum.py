"""A pendulum whose motor is too weak to lift it without a swing."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from torch_offrl.instances.on_grid import GridInstance
from torch_offrl.randomness import Floats
from torch_offrl.settings import Discount, Horizon


class Pendulum(GridInstance):
    """The dynamics and costs of Gymnasium's Pendulum-v1, with five torques or any. 0 is upright."""

    name = "pendulum"
    axes: ClassVar = {"angle": (-np.pi, np.pi, 180), "speed": (-8, 8, 181)}
    wrapping = ("angle",)
    controls = (-2, -1, 0, 1, 2)
    control_range = (-2, 2)
    reward_range = (-16.3, 0)
    discount: Discount | None = 0.97
    time_limit: Horizon | None = 100

    def step(self, state: Floats, control: float | Floats) -> tuple[list[Floats], ArrayLike]:
        angle, speed = state
        cost = angle**2 + 0.1 * speed**2 + 0.001 * control**2
        speed = (speed + 0.05 * (15 * np.sin(angle) + 3 * control)).clip(-8, 8)
        return [angle + 0.05 * speed, speed], -cost

    def starts(self, state: Floats) -> ArrayLike:
        return abs(state[1, :]) <= 1

    def observe(self, state: Floats) -> list[Floats]:
        angle, speed = state
        return [np.cos(angle), np.sin(angle), speed]
