"""A 95% lower confidence bound on a policy's true value, from counts of transitions.

It is fitted Q-evaluation, less the bias of having chosen the policy on the same data, less 1.645
standard errors. docs/methods.md explains it and lists what it assumes.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torch_offrl.algorithms.acceleration import accelerator
from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.fits import Estimate
from torch_offrl.algorithms.pevi import PEVI
from torch_offrl.data.dataset import Dataset
from torch_offrl.models.base import QModel
from torch_offrl.models.features import WithConstant
from torch_offrl.models.linear import LinearQ
from torch_offrl.models.q_function import QFunction
from torch_offrl.models.tabular import TabularQ
from torch_offrl.models.variance import pooled_variance, predicted, residual_squares
from torch_offrl.tensors import actions_first

ONE_SIDED_95 = 1.6449
RULE_OF_THREE = 3  # n samples miss an outcome of chance 3 / n one time in twenty
# This many made-up samples of the worst outcome widen the bound by just that much.
WORST_SAMPLES = (RULE_OF_THREE / ONE_SIDED_95) ** 2
BORROWED_SAMPLES = 3  # the weight of all pairs' variance in that of one
NEGLIGIBLE = 1e-6  # with a discount, the weight of the steps that are given up
RIDGE = 1e-3


class _Noise(NamedTuple):
    """Of one step's regression, each [D, B, S, A].

    Attributes:
        variance: Of one target.
        bias: How much of Q may be due to the action's having been selected for it.
        missed: The loss from a worst outcome that the log missed, unless `variance` has it.
    """

    variance: Tensor
    bias: Tensor
    missed: Tensor


def evaluation_model(data: Dataset, is_table: bool) -> QModel:
    """The instance's features, unless it has none or the learner `is_table`; and else a table."""
    problem = data.problem
    if is_table or problem.features is None:
        return TabularQ(problem, data.seeds, 0, None)
    return LinearQ(problem, data.seeds, RIDGE, None, problem.features, WithConstant())


class LowerBound(PEVI):
    """Let it `watch` a fit, and then ask for `value`.

    Args:
        is_chosen: Whether the policy was learned from this data.
        tight: If the model is a table, drop the slack that features need.
    """

    def __init__(
        self, data: Dataset, learner: Learner | QFunction, is_chosen: bool, tight: bool = False
    ) -> None:
        # Clipping would hide errors that the features amplify.
        super().__init__(data, learner.pools(data.problem), clip=False)
        self.model = evaluation_model(data, learner.is_table)
        self.is_table = isinstance(self.model, TabularQ)
        self._limit = math.ceil(-math.log(NEGLIGIBLE) * self.problem.steps_left())
        self.is_chosen, self.tight = is_chosen, tight and self.is_table
        self._policies: dict[int, Tensor] = {}

    def watch(self, estimates: Iterable[Estimate]) -> Iterator[Estimate]:
        for estimate in estimates:
            # All steps are kept, so at half the memory.
            self._policies[estimate.step] = estimate.policy.float()
            yield estimate

    def value(self) -> Tensor:
        """[D, B], and never below the least possible value."""
        problem, values = self.problem, self._values()
        floor, cap = problem.possible_values()
        starts, episodes = (part[:, None] for part in self.data.starts())
        estimate = (starts * values[0]).sum(-1)
        variance = ((starts * values[0].square()).sum(-1) - estimate**2).clamp(min=0) / episodes
        # What one missed outcome could cost, where it would cost the most: at first, a start.
        worst_loss = (estimate - (values[0].amin(-1) if self.tight else floor)) / episodes

        states, unsettled = self._first_states(starts.expand_as(values[0]))
        bias = unsettled * (cap - floor)
        influence = losses = problem.zeros()
        for step, next_values in enumerate(values[1:]):
            rows = self.rows(step)
            noise = self._noise(step, rows, next_values)
            visits, weights, states = self._advance(rows, self._policy(step), states)
            bias = bias + visits.abs_().mul_(noise.bias).sum((2, 3)) * self.is_chosen
            losses = losses + weights * noise.missed if self.tight else losses
            squares = weights.square_().mul_(noise.variance)
            if self.pooled:  # a sample acts on every step, and its errors may all point one way
                influence = squares.sqrt_().add_(influence)
            if not self.pooled or step + 2 == len(values):
                squares = influence.square_() if self.pooled else squares
                variance = variance + squares.mul_(rows.batch_counts).sum((2, 3))
                worst_loss = (
                    worst_loss.abs().maximum(losses.amax((2, 3))) if self.tight else worst_loss
                )
                losses = problem.zeros()
        bound = estimate - bias - ONE_SIDED_95 * (variance + WORST_SAMPLES * worst_loss**2).sqrt()
        return bound.nan_to_num(floor, floor, floor).clamp(floor, cap)

    def observe(self, rows: Dataset) -> None:
        self.model.observe(rows.counts)
        width = self.model.width()
        self._is_known = width.square() < 2  # at least half a sample's worth of evidence
        self._width = width.where(self._is_known, 0)
        if self.tight:
            # States that were logged once are as common as those that never were (Good-Turing).
            self._is_known = self._is_known & (rows.counts.sum(-1) > 1)[:, None, :, None]
        self._knows_all = bool(self._is_known.all())  # which spares two passes over every table
        self._curse: Tensor | None = None

    def regress(self, step: int, rows: Dataset, next_values: Tensor) -> tuple[Tensor, Tensor]:
        q = predicted(self.model, rows.target_sums(next_values))
        floor = self.problem.possible_values(step)[0]
        return q if self._knows_all else q.where(self._is_known, floor), self.problem.zeros()

    def improve(self, step: int, q: Tensor) -> Tensor:
        return self._policy(step)

    def _policy(self, step: int) -> Tensor:
        policy = self._policies[step].double()
        return policy.div_(policy.sum(-1, keepdim=True))

    def _values(self) -> list[Tensor]:
        """V [D, B, S] of each step and the one after the last; with a discount, one V twice."""
        problem, floor = self.problem, self.problem.possible_values()[0]
        last = problem.zeros(*self._policies[0].shape[:-1]) + (0 if problem.horizon else floor)
        tolerance = 1e-14 * problem.reward_scale * problem.steps_left()
        accelerate = accelerator(problem.discount, self.is_table)
        backups = self.iterate(last, tolerance, self._limit, accelerate)
        values = deque((found.values for found in backups), maxlen=problem.horizon or 1)
        return [*reversed(values), last if problem.horizon else values[0]]

    def _first_states(self, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The visits [D, B, S] of step 0, which with a discount stands for all steps.

        Also the weight [D, B] that has not died away, where the data does not pin the value down.
        """
        problem, states = self.problem, starts
        if problem.horizon:
            return starts, problem.zeros()
        policy, accelerate = self._policy(0), accelerator(problem.discount, self.is_table)
        for _ in range(self._limit):
            occupancy = starts + self._advance(self.data, policy, states)[2]
            change = occupancy - states
            if not (change.abs() > 1e-14 * problem.steps_left()).any():
                break
            states = accelerate(occupancy, change)
        return occupancy, change.abs().sum(-1)

    def _advance(self, rows: Dataset, policy: Tensor, states: Tensor) -> tuple[Tensor, ...]:
        """The policy's visits to pairs, the weight on one sample of each, and the next states."""
        visits = policy * states[..., None]
        visits = visits if self._knows_all else visits.mul_(self._is_known)
        weights = predicted(self.model, visits)
        return visits, weights, self.problem.discount * rows.arrivals(weights)

    def _noise(self, step: int, rows: Dataset, next_values: Tensor) -> _Noise:
        problem, counts = self.problem, rows.batch_counts
        sums, squares = rows.target_moments(next_values)
        q, floor = predicted(self.model, sums), problem.possible_values(step)[0]
        residuals = residual_squares(rows, sums, squares, q)
        pooled = pooled_variance(self.model, residuals)
        worst_next = next_values.amin(-1)[..., None, None]
        worst_next = worst_next.clamp(max=0) if problem.can_terminate else worst_next
        drop = q - (problem.reward_range[0] + problem.discount * worst_next).clamp(min=floor)
        samples = counts.clamp(min=1)
        if self.tight:
            variance = (residuals + BORROWED_SAMPLES * pooled) / (samples + BORROWED_SAMPLES - 1)
            # The next sample might be as bad as the state's worst tried action.
            lead = q - torch.where(counts > 0, q, math.inf).amin(-1, keepdim=True).minimum(q)
            error = ((variance + lead.square() / (samples + 1)) / samples).sqrt()
            missed = drop.clamp(min=0)
        else:  # features share a missed outcome among pairs, so every pair is given one
            unseen = drop.square_().mul_(WORST_SAMPLES).add_(pooled).mul_(self._width.square())
            variance, missed = torch.addcdiv(unseen, residuals, samples), problem.zeros()
            error = unseen.add_(predicted(self.model, residuals).clamp_(min=0)).sqrt_()
            error.mul_(self._width)
        if self._curse is None:
            rivals = rows.counts > 0 if self.tight else problem.available
            curse = winners_curse(rows.counts, rivals).nan_to_num(0, 0, 0)
            self._curse = actions_first(curse)[:, None]
        bias = error.mul_(self._curse).clamp_(max=q.sub_(floor).clamp_(min=0))
        return _Noise(variance, bias, missed)


def winners_curse(counts: Tensor, rivals: Tensor) -> Tensor:
    """[D, S, A] in standard errors, the greatest mean bias of an action picked among `rivals`.

    It is the mean of the top p of a Gaussian, with p the chance given to picking the action before
    any reward is seen: nothing for a sure pick, and about sqrt(2 log 1/p) for an unlikely one.
    Cautious learners favor what was often logged, so p goes with the square of the count.
    """
    odds = (counts + 1 / rivals.sum(-1, keepdim=True)).square()
    share = odds / (odds * rivals).sum(-1, keepdim=True)
    quantile: Tensor = torch.special.ndtri(share.clamp(max=1))
    return torch.exp(-quantile.square() / 2) / (math.sqrt(2 * math.pi) * share)
