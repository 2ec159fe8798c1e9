"""Pessimistic value iteration: Algorithm 2 of Jin, Yang and Wang (arXiv 2012.15085).

With no penalty it is LSVI, and with a fixed policy in place of the greedy one it is fitted
Q-evaluation. Tables and linear models run `back_up` in all states, and networks in the next states
of a batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from torch_offrl.algorithms.acceleration import Accelerate
from torch_offrl.algorithms.fits import Estimate
from torch_offrl.data.dataset import Dataset
from torch_offrl.problem import policy_average


def back_up(
    regression: Tensor,
    penalty: Tensor,
    improve: Callable[[Tensor], Tensor],
    limits: tuple[Any, Any] | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Qhat and pihat [..., N, A] and Vhat [..., N], from Qbar and Gamma in N states."""
    pessimistic = regression - penalty
    policy = improve(pessimistic)  # before clipping, which makes ties
    q = pessimistic if limits is None else pessimistic.clamp(*limits)
    values = policy_average(policy, q)
    if limits is None and values.isnan().any():  # an infinite penalty counts only where it is paid
        values = policy_average(policy, q.where(policy > 0, 0))
    return q, policy, values


class PEVI(ABC):
    """The one iteration for regressions that have a closed form.

    Args:
        pooled: Whether each step regresses on the rows of all steps, and not only on its own.
        clip: Whether Q is kept within the values that are possible.
    """

    def __init__(self, data: Dataset, pooled: bool, clip: bool) -> None:
        self.data, self.problem, self.pooled, self.clip = data, data.problem, pooled, clip
        self._observed: Dataset | None = None

    @abstractmethod
    def observe(self, rows: Dataset) -> None:
        """Work out what depends on the counts alone, once for all regressions on these `rows`."""

    @abstractmethod
    def regress(self, step: int, rows: Dataset, next_values: Tensor) -> tuple[Tensor, Tensor]:
        """[D, B, S, A] the regression Qbar on r + g V(s'), and its penalty Gamma."""

    @abstractmethod
    def improve(self, step: int, q: Tensor) -> Tensor:
        """[D, B, S, A] the policy whose values are backed up, given Qbar - Gamma."""

    def next_values(self, estimate: Estimate) -> Tensor:
        """What the following backup takes for V(s')."""
        return estimate.values

    def backup(self, step: int, next_values: Tensor) -> Estimate:
        regression, penalty = self.regress(step, self.rows(step), next_values)
        limits = self.problem.possible_values(step) if self.clip else None
        q, policy, values = back_up(regression, penalty, partial(self.improve, step), limits)
        return Estimate(step, regression, penalty, q, policy, values, values.sum(-1).isfinite())

    def iterate(
        self, values: Tensor, tolerance: float, limit: int, accelerate: Accelerate | None
    ) -> Iterator[Estimate]:
        """From `values` [D, B or 1, ..., S], backward over the horizon.

        With a discount, until each fit has changed by less than `tolerance`, or `limit` times.
        """
        if self.problem.horizon:
            for step in reversed(range(self.problem.horizon)):
                yield (estimate := self.backup(step, values))
                values = self.next_values(estimate)
            return
        is_done = values.new_zeros(()).bool()
        for _ in range(limit):
            estimate = self.backup(0, values)
            latest = self.next_values(estimate)
            change = latest - values
            size = change.abs().flatten(2).amax(-1)
            yield replace(estimate, converged=size < tolerance)
            if (is_done := is_done | (size < tolerance) | ~size.isfinite()).all():
                return
            values = accelerate(latest, change) if accelerate else latest

    def rows(self, step: int) -> Dataset:
        """Those that `step` regresses on, once they have been observed."""
        rows = self.data if self.pooled else self.data.at_step(step)
        if rows is not self._observed:
            self._observed = rows
            self.observe(rows)
        return rows
