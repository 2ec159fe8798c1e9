"""Value iteration with continuous actions: PEVI's loop, with Newton's method as the maximizer."""

import dataclasses
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from torch_offrl.algorithms.acceleration import Accelerate
from torch_offrl.algorithms.fits import Estimate
from torch_offrl.algorithms.penalized_q import PenalizedQ
from torch_offrl.algorithms.rules import Preference
from torch_offrl.algorithms.value_iteration import ValueIteration
from torch_offrl.data.dataset import Dataset
from torch_offrl.models.q_function import QFunction
from torch_offrl.models.quadratic import QuadraticQ
from torch_offrl.penalties.none import NoPenalty
from torch_offrl.tensors import picked, pieces, row_at

NEWTON_STEPS = 8
LENGTHS = 1, 0, 3, 1 / 4  # of a step, of which the best is taken
SETTLED = 1e-4  # a step so short, as a share of half the actions' range, is the last
FLAT = 1e-9  # a curvature that is added, as a share of the slope
CYCLE = 100  # tolerances, by which no single backup of a settled fit changes V
STATES_AT_ONCE = 1024
HELD_SHARE = 0.1  # of 1 / (1 - g) backups; actions that stay for longer make fits oscillate


class PenalizedQuadratic(PenalizedQ):
    """Takes the action that maximizes Qbar - Gamma, by climbing from the logger's usual one.

    Besides `states` [N, k] for all of its policies, it takes [B, N, k] for each.
    """

    model: QuadraticQ

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        action = self.climb(states, self.model.usual(states), NEWTON_STEPS)
        features, penalty, width = self.at(states, action)
        q = (self.model(features) - penalty).clamp(*row_at(self.limits, step))
        return Preference.of_action(self.model.unscaled(action), q, width)

    def at(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """phi [D, B, N, d], then Gamma and the width, at the scaled `actions`."""
        features = self.model.features(self.model.points(states, actions))
        width = self.model.covariance.width(features)
        return features, self._penalty(width), width

    def _penalty(self, width: Tensor) -> Tensor:
        return (self.betas[..., None] * width).nan_to_num(0, torch.inf)  # beta 0 means none at all

    def climb(self, states: Tensor, actions: Tensor, steps: int) -> Tensor:
        """[D, B, N, m] where that many `steps` lead. None goes downhill, or out of the range."""
        model, is_exported = self.model, torch.compiler.is_compiling()
        actions = actions.expand(*self.betas.shape, -1, -1)
        penalizes = is_exported or bool(self.betas.any())  # the width is most of the work
        for _ in range(steps):
            direction = self._direction(states, actions, penalizes)
            tried = torch.stack([actions + length * direction for length in LENGTHS]).clamp(-1, 1)
            merit = model(features := model.features(model.points(states, tried)))
            merit = merit - self._penalty(model.covariance.width(features)) if penalizes else merit
            best = merit.nan_to_num(-torch.inf).max(0, True).indices
            before, actions = actions, picked(tried, best[..., None], 0)[0]
            if not is_exported and (actions - before).abs().max() < SETTLED:
                break
        return actions

    def _direction(self, states: Tensor, actions: Tensor, penalizes: bool) -> Tensor:
        """Newton's for Qbar, and Gauss-Newton's for the width |W phi|, where W'W is Lambda^-1."""
        model, m = self.model, actions.shape[-1]
        points, whitening = model.points(states, actions), model.covariance.whitening

        def times_points(rows: Tensor) -> Tensor:
            """[D, B, N, r] from [D, B, r * n, N or 1]"""
            return (torch.unflatten(rows, 2, (-1, points.shape[2])) * points[:, :, None]).sum(3).mT

        hessian = torch.einsum("ijf,dbf->dbij", model.slopes[:, -m:], model.weights)
        # A narrow log may make Q convex. Its curvature is then turned over, so steps go uphill.
        bends, axes = torch.linalg.eigh(hessian.nan_to_num(0, 0, 0))
        curvature = (axes * bends.abs()[..., None, :] @ axes.mT)[:, :, None]
        along_phi = model.weights[..., None]
        if penalizes:
            white = whitening @ model.features(points).mT
            weight = self.betas[..., None, None] / white.square().sum(2, keepdim=True).sqrt()
            along_phi = along_phi - weight * (whitening.mT @ white)
            white_slopes = model.slopes @ whitening.mT
            crossed = torch.einsum("dinf,djof->dijno", white_slopes, white_slopes).flatten(1, 3)
            bend = weight.mT * times_points(crossed[:, None] @ points)
            curvature = curvature + torch.unflatten(bend, 3, (m, m))
        slope = times_points(model.slopes.flatten(0, 1) @ along_phi)

        # A number that presses against its bound stays there, and the others move without it.
        is_free = (actions.abs() < 1) | (actions * slope < 0)
        extra = (FLAT * slope.abs().amax(-1, keepdim=True) + 1e-300).where(is_free, 1)
        curvature = curvature * is_free[..., None] * is_free[..., None, :] + extra.diag_embed()
        found: Tensor = torch.linalg.solve_ex(curvature, (slope * is_free)[..., None])[0]
        return found[..., 0].nan_to_num(0, 0, 0)


class QuadraticIteration(ValueIteration):
    """Each table has one column, which stands for the action that is taken in that state.

    Maximizing costs many times what regressing does. So with a discount, the actions take one
    Newton step and then stay for several backups, which leads to the same fixed point.
    """

    model: QuadraticQ
    q: PenalizedQuadratic
    rule_class, is_costly = PenalizedQuadratic, True
    _actions: Tensor | None = None
    _is_held, _held_backups = False, 0

    def __iter__(self) -> Iterator[Estimate]:
        if not self.problem.horizon and not self.learner.max_iterations:
            self._held_backups = round(HELD_SHARE * self.problem.steps_left())
            self.length //= 1 + self._held_backups
        return super().__iter__()

    def iterate(
        self, values: Tensor, tolerance: float, limit: int, accelerate: Accelerate | None
    ) -> Iterator[Estimate]:
        """A fit that cycles may come back to where it was after each run of backups."""
        for found in super().iterate(values, tolerance, limit, accelerate):
            moved = (found.values - self._before[:, :, 0]).abs().amax(-1)
            cycles = (moved > CYCLE * tolerance) & (self.problem.horizon is None)
            yield dataclasses.replace(found, converged=found.converged & ~cycles)

    def observe(self, rows: Dataset) -> None:
        self.model.observe_rows(rows)

    def regress(self, step: int, rows: Dataset, next_values: Tensor) -> tuple[Tensor, Tensor]:
        model = self.model
        model.regress(model.moments(next_values[:, :, 0]))
        if self._shrinks and (floor := self.problem.possible_values(step)[0]) < 0:
            model.shrink_toward(floor * self._to_floor)
        if not self._is_held:
            self._actions = self.maximize()
            self._features, self._penalty, width = self.q.at(model.inputs, self._actions)
            self._width = None if isinstance(self.penalty, NoPenalty) else width[..., None]
        return model(self._features)[..., None], self._penalty[..., None]

    def maximize(self) -> Tensor:
        """[D, B, S, m] scaled."""
        states, starts = self.model.inputs, self._actions
        if starts is None or self.problem.horizon:
            starts = self.model.usual(states)
        steps = NEWTON_STEPS if self.problem.horizon else 1
        parts = zip(pieces(states, STATES_AT_ONCE), pieces(starts, STATES_AT_ONCE, 2), strict=True)
        return torch.cat([self.q.climb(*part, steps) for part in parts], 2)

    def backup(self, step: int, next_values: Tensor) -> Estimate:
        found, self._before = super().backup(step, next_values), next_values
        assert self._actions is not None
        return dataclasses.replace(found, action=self.model.unscaled(self._actions))

    def next_values(self, estimate: Estimate) -> Tensor:
        self._is_held = True
        for _ in range(self._held_backups):
            estimate = super().backup(0, super().next_values(estimate))
        self._is_held = False
        return super().next_values(estimate)


class _LoggerEvaluation(QuadraticIteration):
    def maximize(self) -> Tensor:
        return self.model.usual(self.model.inputs)


def target_deviation(data: Dataset, learner: QFunction) -> Tensor:
    """[D] the deviation of a target about its regression, in a short evaluation of the logger."""
    short = learner.model_copy(update={"max_iterations": max(2, round(data.problem.steps_left()))})
    fit = _LoggerEvaluation(data, short, NoPenalty())
    *earlier, last = deque(fit, maxlen=2)
    later, rows = earlier[0].values if earlier else torch.zeros_like(last.values), fit.rows(0)
    explained = (fit.model.moments(later) * fit.model.weights).sum((1, 2))
    residual = rows.target_square_sums(later).sum((1, 2, 3)) - explained
    return (residual.clamp(min=0) / (rows.counts.sum((1, 2)) - fit.model.dim).clamp(min=1)).sqrt()
