"""PEVI with a learner's Q-model and a penalty."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from torch_offrl.algorithms.acceleration import SLOW_DISCOUNT, accelerator
from torch_offrl.algorithms.fits import Estimate, Fit
from torch_offrl.algorithms.penalized_q import PenalizedQ
from torch_offrl.algorithms.pevi import PEVI
from torch_offrl.data.dataset import Dataset
from torch_offrl.models.q_function import QFunction
from torch_offrl.penalties.base import Penalty
from torch_offrl.penalties.none import NoPenalty
from torch_offrl.problem import policy_average
from torch_offrl.tensors import at_step


class ValueIteration(PEVI, Fit):
    """Values pass from one backup to the next as [D, B, M or 1, S].

    Args:
        target: [T, S, A] the policy to evaluate. Without one, the policy is greedy.
        auto: [D, B or 1] what those of the penalty's betas that are `auto` came to.
    """

    rule_class = PenalizedQ
    is_costly = False  # whether each backup takes long

    def __init__(
        self,
        data: Dataset,
        learner: QFunction,
        penalty: Penalty,
        target: Tensor | None = None,
        auto: Tensor | None = None,
    ) -> None:
        problem = data.problem
        super().__init__(data, learner.pools(problem), learner.clip)
        self.learner, self.penalty, self.target = learner, penalty, target
        usual = ["floor" if b == "auto" and target is None else "zero" for b in penalty.betas]
        to_floor = [(learner.ridge_toward or pull) == "floor" for pull in usual]
        self._to_floor = problem.zeros().new_tensor(to_floor)
        self._shrinks = any(to_floor) and problem.reward_range[0] < 0
        # With one step no target depends on beta, so one regression serves them all.
        self._fits = 1 if problem.horizon == 1 and not self._shrinks else len(penalty.betas)
        self.model = penalty.model(learner, data, self._fits)
        # Then a state without data is worth minus infinity, which is its honest value. It spoils a
        # fit only through a target, which the regression shows, so it is kept out of other sums.
        self._is_unbounded = self.model.ridge == 0 and not self.clip

        weights = problem.zeros().new_tensor(penalty.weights(data, self.model.dim))
        weights = weights.expand(len(data.seeds), -1)
        self.betas = weights if auto is None else auto.where(weights.isnan(), weights)
        limits = problem.limits(self.clip)
        self.q = self.rule_class(self.model, penalty.reported(), self.betas, limits)
        self.length = problem.horizon or learner.iterations(problem)

    def rule(self) -> PenalizedQ:
        return self.q

    def __iter__(self) -> Iterator[Estimate]:
        problem, learner, (low, high) = self.problem, self.learner, self.problem.possible_values()
        # With features, extrapolation could land near another fixed point, so it is risked only
        # where waiting takes very long. One who sets the number of iterations gets just those.
        is_worth_it = learner.is_table or self.is_costly or problem.discount > SLOW_DISCOUNT
        accelerates = is_worth_it and learner.max_iterations is None
        estimates = self.iterate(
            problem.zeros(len(self.betas), self._fits, 1, problem.states),
            learner.tolerance * ((high - low) or problem.reward_scale),
            self.length,
            accelerator(problem.discount, learner.is_table) if accelerates else None,
        )
        return estimates if problem.horizon else accumulate(estimates, _keep_converged)

    def observe(self, rows: Dataset) -> None:
        self.model.observe(rows.counts)

    def target_sums(self, step: int, rows: Dataset, next_values: Tensor) -> Tensor:
        self.model.observe_targets(rows, next_values)
        return rows.target_sums(next_values)

    def regress(self, step: int, rows: Dataset, next_values: Tensor) -> tuple[Tensor, Tensor]:
        model = self.model
        model.regress(self.target_sums(step, rows, next_values))
        if self._shrinks and (floor := self.problem.possible_values(step)[0]) < 0:
            model.shrink_toward(floor * self._to_floor)
        self._member_q = model(model.inputs)
        uncertainty = self.penalty.uncertainty(model, self._member_q)
        self._width = None if isinstance(self.penalty, NoPenalty) else uncertainty
        self.q.allowed = self.penalty.allowed(uncertainty, model.counts)
        return self.q.terms(self._member_q, uncertainty)

    def improve(self, step: int, q: Tensor) -> Tensor:
        if self.target is None:
            return self.problem.greedy(q)
        return at_step(self.target, step).expand_as(q)

    def backup(self, step: int, next_values: Tensor) -> Estimate:
        found = super().backup(step, next_values)
        is_sound = (
            found.regression.sum((2, 3)).isfinite() if self._is_unbounded else found.converged
        )
        return dataclasses.replace(found, converged=is_sound, width=self._width)

    def next_values(self, estimate: Estimate) -> Tensor:
        if self.penalty.separate_targets:
            member_q = self._member_q.clamp(*self.q.limits[estimate.step])
            return policy_average(estimate.policy[:, :, None], member_q)
        values = estimate.values
        return (values.where(self._is_reached, 0) if self._is_unbounded else values)[:, :, None]

    @cached_property
    def _is_reached(self) -> Tensor:
        """[D, 1, S] the states whose values some target uses."""
        return self.data.arrivals(torch.ones_like(self.data.counts))[:, None] > 0


def _keep_converged(old: Estimate, new: Estimate) -> Estimate:
    """`new`, except for fits that had converged, so that none depends on the rest of its batch."""
    if not old.converged.any():
        return new
    is_kept = old.converged
    kept = {
        name: value.where(is_kept.view(*is_kept.shape, *[1] * (value.ndim - 2)), getattr(new, name))
        for name, value in vars(old).items()
        if isinstance(value, Tensor)
    }
    return dataclasses.replace(new, **kept)  # type: ignore[arg-type]
