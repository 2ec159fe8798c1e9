"""Fitted Q-evaluation row by row, with what an interval needs: residuals, visits and influence.

The regressions are linear in their targets, so a backup is a linear map. With a discount its fixed
point is solved for, and its transpose carries visits forward and each row's error to the start.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torch_offrl.estimators.base import Value
from torch_offrl.estimators.groups import Rows, totals
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.estimators.propensities import given_a_policy, of_logged
from torch_offrl.estimators.regressions import Maps, Regression
from torch_offrl.randomness import Floats

_KRYLOV_STEPS = 300
_MANY_STATES = 10_000  # then the last digits cost seconds, and lie far below the noise
_Map = Callable[[Floats], Floats]


class StepFit(NamedTuple):
    """The regression of one step, over the n `rows` that inform it.

    Attributes:
        policy, q: [S, A] the policy, and its fitted values.
        residual, left_out: [n] r + g V(s') - Q(s, a), with each row in the fit and without it.
    """

    rows: Rows
    regression: Regression
    policy: Floats
    q: Floats
    residual: Floats
    left_out: Floats


class QEvaluation:
    """Of a policy `table` [T or 1, S, A] over the states of a log's `model`.

    With a discount, a table's fixed points are solved less closely if the value `is_rough`.
    """

    def __init__(self, model: LogModel, table: Floats, is_rough: bool = False) -> None:
        self.model, self.table = model, table
        self._tolerance = (1e-9 if len(model.states) < _MANY_STATES else 1e-6) * 1e3**is_rough
        self.states, self.discount = len(model.states), model.problem.discount

    @classmethod
    def of_logger(cls, model: LogModel) -> "QEvaluation":
        """The logger's own values, which need no model of its choices."""
        return cls(model.without_actions, np.ones((1, len(model.states), 1)))

    def policy(self, step: int) -> Floats:
        chances: Floats = self.table[min(step, len(self.table) - 1)]
        return chances

    @cached_property
    def chance(self) -> Floats:
        """[N] the policy's chance of each logged action, at the row's own step."""
        rows, (steps, *pairs) = self.model.rows, self.table.shape
        earlier = rows.step.clip(max=steps - 1) * math.prod(pairs) if steps > 1 else None
        return self.table.take(rows.pair if earlier is None else earlier + rows.pair)

    @cached_property
    def propensity(self) -> Floats:
        """[N] the logger's chance of each logged action."""
        model = self.model
        if model.rows.propensity is not None or model.features is None:
            return model.propensity
        policy = self.table[model.rows.step.clip(max=len(self.table) - 1), model.state]
        chances = given_a_policy(model.fitted_chances, policy, model.action, model.rows.samples)
        return of_logged(chances, model.action)

    @cached_property
    def values(self) -> Floats:
        """[T + 1, S + 1] V of each step and of the next; with a discount, the same V twice."""
        model, values = self.model, np.zeros((self.model.steps + 1, self.states + 1))
        if model.problem.horizon:
            for step in reversed(range(model.steps)):
                values[step, :-1] = self._back_up(step, values[step + 1])
            return values
        # Starting from a typical value keeps the tolerance apart from any offset in rewards.
        goes_on = 1 - model.rows.terminated.mean()
        values[:, :-1] = model.reward.mean() / (1 - self.discount * goes_on)
        now, later = np.einsum("sa,sa->s", self.policy(0), model.mean_rewards), values[1, :-1]
        values[:, :-1] += self._solve(
            self._chain.values,
            now + self.discount * self._chain.values(later) - later,
            self._preconditioners.values if self._preconditioners else None,
        )
        return values

    def _back_up(self, step: int, next_values: Floats) -> Floats:
        rows, regression = self._design(step)
        later = self.discount * next_values[self.model.rows.next_state[rows]]
        return regression.values(self.policy(step), self.model.reward[rows] + later)

    def at(self, step: int, design: tuple[Rows, Regression] | None = None) -> StepFit:
        """On all rows that inform `step`, or on a `design` of only some."""
        (rows, regression), model = design or self.model.at(step), self.model
        targets = (self.discount * self.values[step + 1]).take(model.rows.next_state[rows])
        targets += model.reward[rows]
        q = regression.fit(targets)
        return StepFit(rows, regression, self.policy(step), q, *regression.residuals(targets, q))

    @cached_property
    def _narrowed(self) -> tuple[Rows, Regression] | None:
        """Where steps are pooled, the rows that the policy relies on at any of them."""
        return self.model.at(0)[1].narrowed(self.table.max(0)) if self.model.pooled else None

    def _design(self, step: int) -> tuple[Rows, Regression]:
        return self._narrowed or self.model.at(step)

    def visits_after(self, arrivals: Floats) -> Floats:
        """[T, S] the discounted visits of the policy to each state, after `arrivals` [T, S]."""
        if not self.model.problem.horizon:
            guess = self._preconditioners.visits if self._preconditioners else None
            return self._solve(self._chain.visits, arrivals[0], guess)[None]
        visits = arrivals.copy()
        for step in range(self.model.steps - 1):
            visits[step + 1] += self._advance(step, visits[step])
        return visits

    def _advance(self, step: int, states: Floats) -> Floats:
        rows, regression = self._design(step)
        weights = self.discount * regression.weights(states[:, None] * self.policy(step))
        return totals(self.model.rows.next_state[rows], weights, self.states + 1)[:-1]

    @cached_property
    def visits(self) -> Floats:
        """[T, S] from where the log's episodes start."""
        model, arrivals = self.model, np.zeros((self.model.steps, self.states))
        first = model.first_rows
        arrivals[0] = totals(model.state[first], model.starts[model.episode[first]], self.states)
        return self.visits_after(arrivals)

    def state_weights(self, step: int) -> Floats:
        """[n] the policy's visits at `step`, as weights on the states of that step's rows."""
        states, (_, by_state) = self.visits[step], self.model.without_actions.at(step)
        weights = by_state.weights(states[:, None]).clip(min=0)
        scaled: Floats = weights * max(states.sum(), 0) / (weights.sum() or 1)
        return scaled

    def influence(self, visits: Floats) -> tuple[Floats, Floats]:
        """Each episode's influence [E] on the value of `visits` [T, S], and each row's weight."""
        model = self.model
        errors, weights = np.zeros(len(model.starts)), np.zeros(len(model.state))
        for step in np.flatnonzero(visits.any(1)).tolist():
            fit = self.at(step, self._design(step))
            weight = fit.regression.weights(visits[step, :, None] * fit.policy)
            errors += model.by_episode(weight * fit.left_out, fit.rows)
            weights[fit.rows] += weight
        return errors, weights

    def from_starts(self, values: Floats) -> Value:
        """The mean of the first rows' `values`, as if only the starting states were a sample."""
        model, each = self.model, np.zeros(len(self.model.starts))
        each[model.episode[model.first_rows]] = values
        mean = float(model.starts @ each)
        return Value(mean, model.starts * (each - mean), np.broadcast_to(0.0, len(model.state)))

    def direct(self) -> Value:
        """The fitted value of the starting states."""
        start = self.from_starts(self.values[0, self.model.state[self.model.first_rows]])
        influence, weights = self.influence(self.visits)
        return Value(start.estimate, start.influence + influence, weights)

    @cached_property
    def _chain(self) -> Maps:
        rows, regression = self._design(0)
        return regression.chain(self.policy(0), self.model.rows.next_state[rows])

    @cached_property
    def _preconditioners(self) -> Maps | None:
        _, regression = self.model.at(0)
        return regression.preconditioners(self.policy(0), self.model.rows.next_state, self.discount)

    def _solve(self, onward: _Map, now: Floats, guess: _Map | None) -> Floats:
        """The x with x = `now` + g `onward`(x), or NaN. A `guess` from `now` to x speeds it up."""
        from scipy.sparse.linalg import LinearOperator, bicgstab, gmres

        shape, start = (len(now), len(now)), None
        system = LinearOperator(shape, lambda x: x - self.discount * onward(x), dtype=float)
        is_table = self.model.features is None  # a kernel works in float32
        tolerance, rounds = (self._tolerance, 10) if is_table else (2e-3, 3 if guess else 1)
        if is_table:  # GMRES is sure, but its k-th step costs k vectors, far more than the product
            with np.errstate(all="ignore"):
                quick, _ = bicgstab(system, now, rtol=tolerance / 2, maxiter=_KRYLOV_STEPS)
                misfit = np.linalg.norm(system @ quick - now)
            if misfit <= tolerance * np.linalg.norm(now):
                return np.asarray(quick)
            start = quick if misfit < np.linalg.norm(now) else None
        inverse = LinearOperator(shape, guess, dtype=float) if guess else None
        found, _ = gmres(
            system, now, start, rtol=tolerance, restart=_KRYLOV_STEPS, maxiter=rounds, M=inverse
        )
        is_solved = np.linalg.norm(system @ found - now) <= 0.01 * np.linalg.norm(now)
        return found + (0 if is_solved else np.nan)
