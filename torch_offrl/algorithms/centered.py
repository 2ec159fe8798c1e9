"""Fitting rewards that lie far from 0, where rounding would swamp their differences."""

import dataclasses
from collections.abc import Callable, Iterator

from torch import Tensor

from torch_offrl.algorithms.fits import Estimate, Fit
from torch_offrl.algorithms.rules import Preference, Rule
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.tensors import row_at

FAR = 100  # widths of the reward range


def centered(data: Dataset, begin: Callable[[Dataset], Fit]) -> Fit:
    """The fit of `begin`, on rewards that start at 0 if theirs are far off and that is harmless.

    It is harmless where all episodes have one length, so that all policies gain the same.
    """
    problem, (low, high) = data.problem, data.problem.reward_range
    if not abs(low) > FAR * (high - low) > 0:
        return begin(data)
    rows = data.rows()
    if (rows.terminated & (problem.stationary | (rows.step + 1 != problem.horizon))).any():
        return begin(data)
    sums = rows.reward_sum - low * rows.samples
    squares = (rows.reward_square_sum - low * (rows.reward_sum + sums)).clip(min=0)
    squares = squares.clip(min=sums**2 / rows.samples)
    squares[rows.samples == 1] = sums[rows.samples == 1] ** 2
    near = dataclasses.replace(problem, reward_range=(0, high - low), value_range=None)
    rows = rows._replace(reward_sum=sums, reward_square_sum=squares)
    shifted = SparseCounts.of(
        near, data.seeds, data.size, [rows], data.start_counts, data.behavior_policy
    )
    offsets = [low * problem.steps_left(step) for step in range(problem.horizon or 1)]
    return _ShiftedBack(begin(shifted), problem.zeros().new_tensor(offsets))


class _ShiftedBack(Fit):
    def __init__(self, fit: Fit, offsets: Tensor) -> None:
        self.fit, self.offsets, self.betas, self.length = fit, offsets, fit.betas, fit.length

    def __iter__(self) -> Iterator[Estimate]:
        for found in self.fit:
            offset = self.offsets[found.step]
            yield dataclasses.replace(
                found,
                regression=found.regression + offset,
                q=found.q + offset,
                values=found.values + offset,
            )

    def rule(self) -> Rule:
        return Shifted(self.fit.rule(), self.offsets)


class Shifted(Rule):
    """A rule whose values are `offsets` [T] higher."""

    offsets: Tensor

    def __init__(self, rule: Rule, offsets: Tensor) -> None:
        super().__init__()
        self.rule = rule
        self.register_buffer("offsets", offsets)

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        found: Preference = self.rule(states, step)
        return found if found.q is None else found._replace(q=found.q + row_at(self.offsets, step))
