"""The linear quadratic regulator, whose optimal policy and values have closed forms."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torch_offrl.randomness import Floats

PLAYED_WEIGHT, SUMMED_WEIGHT = 0.01, 1e-13  # what the discount leaves of the last step
FARTHEST = 1e4  # a state is held there when it runs away, so that nothing overflows


class Solution(NamedTuple):
    """Q*(s, a) = V*(s) - (a + K s)' M (a + K s), for `gains` K and `curvatures` M [T, k, k]."""

    gains: Floats
    curvatures: Floats
    value: float


@dataclass(frozen=True, eq=False)
class Regulator:
    """s' = A s + a + noise, from s ~ N(0, I). The reward is -(state_cost |s|^2 + |a|^2).

    Attributes:
        drift: [k, k] A.
        noise: The deviation of each coordinate's.
    """

    drift: Floats
    state_cost: float
    noise: float
    discount: float
    horizon: int | None

    @property
    def dim(self) -> int:
        return len(self.drift)

    def steps(self, least_weight: float) -> int:
        return self.horizon or math.ceil(math.log(least_weight) / math.log(self.discount or 1e-99))

    def reward(self, states: Floats, actions: Floats) -> Floats:
        """[...] for `states` and `actions` [..., k]."""
        paid: Floats = -(self.state_cost * states**2 + actions**2).sum(-1)
        return paid

    def move(self, states: Floats, actions: Floats, normals: Floats) -> Floats:
        return (states @ self.drift.T + actions + self.noise * normals).clip(-FARTHEST, FARTHEST)

    @cached_property
    def optimal(self) -> Solution:
        """By Riccati's recursion for V(s) = -s'Ps - c, from the last step back."""
        a, g, identity = self.drift, self.discount, np.eye(self.dim)
        p, c, gains, curvatures = 0 * identity, 0.0, list[Floats](), list[Floats]()
        for _ in range(self.steps(SUMMED_WEIGHT)):
            curvature = identity + g * p
            gain = np.linalg.solve(curvature, g * p @ a).astype(float)
            c = g * (c + self.noise**2 * p.trace())
            p = self.state_cost * identity + g * a.T @ p @ (a - gain)
            kept = None if self.horizon else 0  # with a discount, one policy serves all steps
            gains, curvatures = [gain, *gains[:kept]], [curvature, *curvatures[:kept]]
        return Solution(np.stack(gains), np.stack(curvatures), -float(p.trace() + c))

    def heavy_handed(self, factor: float) -> Floats:
        """[T, k, k] the gains that would be optimal if states cost `factor` times as much."""
        return replace(self, state_cost=factor * self.state_cost).optimal.gains

    def linear_value(self, gains: Floats) -> float:
        """That of a = -K s, by Lyapunov's recursion for the covariance of the states."""
        identity = covariance = np.eye(self.dim)
        cost = 0.0
        for step in range(self.steps(SUMMED_WEIGHT)):
            gain = gains[step % len(gains)]
            price, closed = self.state_cost * identity + gain.T @ gain, self.drift - gain
            cost += self.discount**step * float((price @ covariance).trace())
            covariance = closed @ covariance @ closed.T + self.noise**2 * identity
        return -cost

    def losses(
        self,
        act: Callable[[Floats, int], Floats],
        starts: Floats,
        rng: np.random.Generator,
        enough: float = math.inf,
    ) -> Floats:
        """[P, N] what P policies lose against the optimum, from `starts` [P, N, k].

        A loss is the discounted sum of V*(s) - Q*(s, a) along the policy's own path. Its mean is
        the suboptimality, with none of the noise that all policies' returns share. All P meet the
        same noise, and they stop once each has lost `enough` on average.
        """
        (gains, curvatures, _), states, lost = self.optimal, starts, np.zeros(starts.shape[:2])
        weights = self.discount ** np.arange(self.steps(PLAYED_WEIGHT))
        weights[-1] /= 1 if self.horizon else 1 - self.discount  # it stands for all later ones
        for step, weight in enumerate(weights):
            actions, now = act(states, step), step % len(gains)
            miss = actions + states @ gains[now].T
            lost += weight * (miss @ curvatures[now] * miss).sum(-1)
            if not (lost.mean(1) < enough).any():
                break
            states = self.move(states, np.nan_to_num(actions), rng.normal(size=starts.shape[1:]))
        return lost
