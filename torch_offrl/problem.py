"""What a practitioner knows about a decision problem without knowing its dynamics."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from gymnasium import spaces

TIE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """All that a learner is told besides the data.

    Attributes:
        available: [S, A] which actions can be taken. Where actions are continuous, A is 1: that
            column stands for whichever action is in question.
        horizon: The number of steps, or None for an endless discounted problem.
        discount: 1 with a horizon.
        reward_range: Bounds on the mean reward, declared for the whole family of instances.
        value_range: Bounds on returns, where the family has tighter ones than rewards imply.
        can_terminate: Whether an episode can end early.
        stationary: Whether all steps share their transitions and rewards.
        features: [S, A, d] features of state-action pairs.
        observations: [S, k] what a state looks like. Without them, states are only labels.
        action_range: [2, m] the least and the greatest action, if actions are continuous.
    """

    available: Tensor
    horizon: int | None
    discount: float = 1.0
    reward_range: tuple[float, float]
    value_range: tuple[float, float] | None = None
    can_terminate: bool = False
    stationary: bool = True
    features: Tensor | None = None
    observations: Tensor | None = None
    action_range: Tensor | None = None

    @property
    def is_continuous(self) -> bool:
        """Whether an action is a vector of numbers."""
        return self.action_range is not None

    @property
    def action_dim(self) -> int:
        """m, how many numbers a continuous action has; 0 for discrete actions."""
        return 0 if self.action_range is None else self.action_range.shape[1]

    @property
    def states(self) -> int:
        """S, the number of states."""
        return self.available.shape[0]

    @property
    def actions(self) -> int:
        """A, the number of actions."""
        return self.available.shape[1]

    @property
    def observation_space(self) -> "spaces.Space[Any]":
        """What a policy is shown: a `Box` of observations, or else a `Discrete` state number."""
        from gymnasium import spaces  # which takes a tenth of a second

        if self.observations is None:
            return spaces.Discrete(self.states)
        return spaces.Box(-math.inf, math.inf, self.observations.shape[1:], np.float64)

    @property
    def action_space(self) -> "spaces.Space[Any]":
        """What a policy answers with."""
        from gymnasium import spaces

        if self.action_range is None:
            return spaces.Discrete(self.actions)
        low, high = self.action_range.numpy(force=True)
        return spaces.Box(low, high, dtype=np.float64)

    @property
    def device(self) -> torch.device:
        return self.available.device

    @property
    def inputs(self) -> Tensor:
        """All states as a policy sees them: observations [S, k], or else their numbers [S]."""
        if self.observations is not None:
            return self.observations
        return torch.arange(self.states, device=self.device)

    @property
    def reward_scale(self) -> float:
        """The unit in which tolerances and noise are stated."""
        low, high = self.reward_range
        return (high - low) or abs(high) or 1.0

    def steps_left(self, step: int = 0) -> float:
        """How many rewards can still count at `step`, its own included."""
        return 1 / (1 - self.discount) if self.horizon is None else self.horizon - step

    def possible_values(self, step: int = 0) -> tuple[float, float]:
        """The least and the greatest value that any pair can have at `step`."""
        least, greatest = self.reward_range
        low, high = least * self.steps_left(step), greatest * self.steps_left(step)
        if self.can_terminate:
            low, high = min(least, low), max(greatest, high)
        if self.value_range is not None:
            low, high = max(low, self.value_range[0]), min(high, self.value_range[1])
        return low, high

    def limits(self, clip: bool) -> Tensor:
        """[T, 2] the possible values at each step, or infinite ones if they are not to `clip`."""
        steps, endless = range(self.horizon or 1), (-torch.inf, torch.inf)
        return self.zeros().new_tensor(
            [self.possible_values(h) if clip else endless for h in steps]
        )

    def zeros(self, *shape: int) -> Tensor:
        """A table of zeros in float64, on the problem's device."""
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def uniform_policy(self) -> Tensor:
        """[S, A] equal probability on the available actions."""
        return evenly(self.available)

    def greedy(self, q: Tensor) -> Tensor:
        """The policy [..., S, A] that splits evenly among the best available actions."""
        return greedy(q, self.available if self._restricted else None, self.reward_scale)

    def observation_table(self) -> Tensor:
        """[S, k] the observations, which are one-hot where states are only labels."""
        if self.observations is not None:
            return self.observations
        return torch.eye(self.states, dtype=torch.float64, device=self.device)

    @cached_property
    def _restricted(self) -> bool:
        return not self.available.all()


def greedy(q: Tensor, available: Tensor | None, reward_scale: float) -> Tensor:
    """The policy [..., A] that splits evenly among the best of the `available` actions.

    Splitting ties keeps values independent of how the actions are numbered.
    """
    if available is not None:
        q = q.masked_fill(~available, -torch.inf)
    is_best = q >= tie_threshold(q, reward_scale)
    return evenly(is_best if available is None else is_best & available)


def tie_threshold(q: Tensor, reward_scale: float, tolerance: float = TIE_TOLERANCE) -> Tensor:
    """[..., 1] the least value in `q` [..., A] that ties with the best."""
    best = q.amax(-1, keepdim=True)
    # The second term lets values that are zero up to rounding tie with each other.
    return best - tolerance * (best.abs() + 1e-3 * reward_scale)


def policy_average(policy: Tensor, q: Tensor) -> Tensor:
    """[..., S] the mean of `q` [..., S, A] under `policy`."""
    return (policy * q).sum(-1)


def evenly(chosen: Tensor) -> Tensor:
    """The policy [..., S, A] that is uniform over the `chosen` actions. May reuse its input."""
    policy = chosen.double()
    return policy.div_(policy.sum(-1, keepdim=True))
