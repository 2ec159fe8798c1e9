"""The motion of vector states, fitted to a log, in which a policy can be played."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from torch_offrl.estimators.base import Value
from torch_offrl.estimators.groups import totals
from torch_offrl.estimators.kernel import Kernel, spread_centers, standardized
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.estimators.methods.importance_sampling import on_policy
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.estimators.regressions import KernelRidge
from torch_offrl.randomness import Floats, Ints, stream

if TYPE_CHECKING:
    from scipy.spatial import KDTree

BANDWIDTH, RIDGES = 0.3, (0.01, 1.0)  # motion is far smoother than values are
MAX_UNEXPLAINED = 0.02  # of any column's variance
STEERED = 0.05  # the share of a column's changes that the action explains, if it moves it
RUNS, MAX_STEPS, NEIGHBORS = 200, 1000, 4
EFFECTIVE_HORIZONS = 4
FAR = 1.0  # from every logged state, in standard deviations


class Simulator:
    """Regresses the reward and each column's change on the state and the action.

    Attributes:
        is_faithful: Whether the next state nearly follows from them, as in a physical system.
        creeps: Whether actions move some column, in steps too small for fitted values to show.
    """

    def __init__(self, model: LogModel) -> None:
        problem, rows = model.problem, model.rows
        assert problem.observations is not None
        self._problem, self._seed = problem, model.seed
        self._logged = model.state, model.action, model.reward
        self._points = points = standardized(problem.observations.numpy()[model.states])
        centers = spread_centers(points, model.actions, stream("motion", model.seed))
        kernel = Kernel(centers, BANDWIDTH)
        self._goes_on = goes_on = ~rows.terminated
        state, action, weight = model.state[goes_on], model.action[goes_on], rows.samples[goes_on]
        features = kernel(points)
        regression = KernelRidge(state, action, weight, model.actions, features, ridges=RIDGES)
        change = points[rows.next_state[goes_on]] - points[state]
        outcomes = np.column_stack([change, model.reward[goes_on]])
        self._means = weight @ outcomes / (weight.sum() or 1)
        outcomes -= self._means
        slopes = np.stack([regression.coefficients(column) for column in outcomes.T], -1)
        self._predict = kernel.predictor(np.concatenate(list(slopes), 1))  # for all actions
        errors = outcomes.copy()
        for own, own_slopes in enumerate(slopes):
            errors[action == own] -= features[state[action == own]] @ own_slopes
        self._noise = errors[:, :-1]
        has_rows = len(state) > 2 * features.shape[1]
        self.is_faithful = has_rows and bool(self._noise.var(0).max() < MAX_UNEXPLAINED)
        apart = np.stack([totals(action, weight * column) for column in outcomes.T[:-1]], 1)
        by_action = (apart**2).T @ (1 / totals(action, weight).clip(min=1e-9)) / (weight.sum() or 1)
        steps = np.square(outcomes[:, :-1]).mean(0) if has_rows else 0 * by_action
        self.creeps = bool(((steps < MAX_UNEXPLAINED) & (by_action > STEERED * steps)).any())
        self.creeps &= has_rows
        self._misfit = self._error_on_logger(model) if self.is_faithful else math.nan

    @cached_property
    def _tree(self) -> "KDTree":
        from scipy.spatial import KDTree

        return KDTree(self._points[self._logged[0]], balanced_tree=False)

    def _error_on_logger(self, model: LogModel) -> float:
        """By how much more than noise it misses the one value that the log shows."""
        logged = np.zeros((len(model.states), model.actions))
        np.add.at(logged, (model.state, model.action), 1)
        logged /= logged.sum(1, keepdims=True).clip(min=1)
        fqe, starts = QEvaluation.of_logger(model), model.state[model.first_rows]
        gap = fqe.from_starts(self.returns(lambda _: logged, starts)[0]) - on_policy(fqe)
        return max(abs(gap.estimate) - 2 * gap.error, 0)

    def value(self, fqe: QEvaluation) -> Value:
        """With the error of the starts, and room for its own misfit and for leaving the log."""
        returns, strayed = self.returns(fqe.policy, fqe.model.state[fqe.model.first_rows])
        start, (floor, _) = fqe.from_starts(returns), self._problem.possible_values()
        down = self._misfit + strayed * max(start.estimate - floor, 0)
        return replace(start, untried=strayed, down=down, up=self._misfit)

    def returns(self, policy: Callable[[int], Floats], starts: Ints) -> tuple[Floats, float]:
        """[n] the mean return from each of `starts` [n], of a `policy` [S, A] for each step.

        The policy acts, and episodes end, as in the nearest logged rows. Also the discounted share
        of its steps that are far from all of those.
        """
        problem, rng = self._problem, stream("runs", self._seed)
        logged_state, logged_action, logged_reward = self._logged
        places = np.tile(self._points[starts], (max(RUNS // len(starts), 1), 1))
        total, live = np.zeros(len(places)), np.arange(len(places))
        lowest, highest, visits = self._points.min(0), self._points.max(0), np.zeros(2)
        steps = problem.horizon or min(round(EFFECTIVE_HORIZONS * problem.steps_left()), MAX_STEPS)
        for step in range(steps):
            ranks, each = range(1, min(NEIGHBORS, len(logged_state)) + 1), np.arange(len(live))
            distance, near = map(np.asarray, self._tree.query(places, ranks, eps=0.3))
            visits += problem.discount**step * np.array([(distance[:, 0] > FAR).sum(), len(live)])
            chances = policy(step)[logged_state[near[:, 0]]]
            action = (chances.cumsum(1)[:, :-1] < rng.random((len(live), 1))).sum(1)
            # Past the edge of the log, the row at the edge says whether episodes end there.
            is_outside = ((places < lowest) | (places > highest)).any(1, keepdims=True)
            is_like = (logged_action[near] == action[:, None]) | is_outside
            row = near[each, is_like.argmax(1)]
            outcome = self._predict(places).reshape(len(live), problem.actions, -1)[each, action]
            outcome += self._means
            goes_on = self._goes_on[row]
            reward = np.where(
                goes_on, outcome[:, -1].clip(*problem.reward_range), logged_reward[row]
            )
            # The last reward is taken to go on for ever, where no horizon ends it.
            lasts = np.where(goes_on & (step + 1 == steps), problem.steps_left(step), 1)
            total[live] += problem.discount**step * reward * lasts
            if not len(live := live[goes_on]):
                break
            noise = self._noise[rng.integers(len(self._noise), size=len(live))]
            places = ((places + outcome[:, :-1])[goes_on] + noise).clip(lowest - FAR, highest + FAR)
        means: Floats = total.reshape(-1, len(starts)).mean(0)
        return means, float(visits[0] / visits[1])


_SIMULATORS: WeakKeyDictionary[LogModel, Simulator] = WeakKeyDictionary()


def simulator_of(model: LogModel) -> Simulator | None:
    """One, if the log's states are vectors that move. It is fitted once."""
    if model.features is None or not model.pooled or model.problem.horizon == 1:
        return None
    if model not in _SIMULATORS:
        _SIMULATORS[model] = Simulator(model)
    return _SIMULATORS[model]
