"""Regressions on (state, action) that are linear in their targets.

That gives two things in closed form: the weight of each row in any average of Q, and what each
row's prediction would be without it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from torch_offrl.estimators.groups import crossed, rows_by, totals
from torch_offrl.estimators.kernel import Features
from torch_offrl.randomness import Floats, Ints

RIDGES = 0.15, 0.4  # on the part that is common to all actions, and on each one's own
UNIT_FOLDS = 5
_MAX_RANK = 1200


class Maps(NamedTuple):
    """A linear map of values [S], and its transpose, which is one of visits [S]."""

    values: Callable[[Floats], Floats]
    visits: Callable[[Floats], Floats]


class Regression(ABC):
    """Weighted least squares on N rows, for Q of `shape` [S, A].

    Args:
        state, action, weight: [N] of each row.
        unit: [N] who each row belongs to, if rows of one unit may be alike.
    """

    def __init__(
        self, state: Ints, action: Ints, weight: Floats, shape: tuple[int, int], unit: Ints | None
    ) -> None:
        self.state, self.action, self.weight, self.unit = state, action, weight, unit
        self.shape, self.pair = shape, state * shape[1] + action
        self._total_weight = float(weight.sum()) or 1.0

    @abstractmethod
    def fit(self, targets: Floats) -> Floats:
        """Q [S, A] from `targets` [N]."""

    @abstractmethod
    def weights(self, visits: Floats) -> Floats:
        """[N] such that weights @ targets is the sum of `visits` [S, A] times Q."""

    @abstractmethod
    def left_out(self, targets: Floats, fitted: Floats) -> Floats:
        """[N] each row's residual in a fit without it or its unit, given its `fitted` Q."""

    def values(self, policy: Floats, targets: Floats) -> Floats:
        """[S] the mean of the fitted Q under a `policy` [S, A]."""
        found: Floats = np.einsum("sa,sa->s", policy, self.fit(targets))
        return found

    def chain(self, policy: Floats, next_state: Ints) -> Maps:
        """One step of a `policy` [S, A]. The rows' `next_state` [N] is S after an ending."""

        def visits(now: Floats) -> Floats:
            return totals(next_state, self.weights(now[:, None] * policy), len(now) + 1)[:-1]

        return Maps(lambda later: self.values(policy, np.append(later, 0)[next_state]), visits)

    def preconditioners(self, policy: Floats, next_state: Ints, discount: float) -> Maps | None:
        """Roughly, the discounted sums over all steps of that `chain`."""
        return None


class Averages(Regression):
    """A table. An untried action gets its state's average, and an unseen state that of all rows."""

    @cached_property
    def counts(self) -> Ints:
        """[S, A] of rows, whatever their weight."""
        return np.bincount(self.pair, minlength=math.prod(self.shape)).reshape(self.shape)

    def _pair_sums(self, per_row: Floats) -> Floats:
        """[S, A] weighted."""
        return totals(self.pair, self.weight * per_row, math.prod(self.shape)).reshape(self.shape)

    @cached_property
    def _shares(self) -> tuple[Floats, Floats]:
        """What a unit of weight counts for in its pair [S, A] and its state [S]; 0 if empty."""
        mass = self._pair_sums(np.ones(len(self.pair)))
        of_pair, of_state = ((m > 0) / (m + (m == 0)) for m in (mass, mass.sum(1)))
        return of_pair, of_state

    def fit(self, targets: Floats) -> Floats:
        sums, (of_pair, of_state) = self._pair_sums(targets), self._shares
        by_state = np.einsum("sa->s", sums)
        usual = np.where(of_state > 0, by_state * of_state, by_state.sum() / self._total_weight)
        q: Floats = sums * of_pair + usual[:, None] * (of_pair == 0)
        return q

    def weights(self, visits: Floats) -> Floats:
        own, unseen = self._parts(visits)
        found: Floats = own + self.weight * unseen.sum()
        return found

    def _parts(self, visits: Floats) -> tuple[Floats, Floats]:
        """Each row's weight [N] for its own state, and what unseen states [S] put on all rows."""
        of_pair, of_state = self._shares
        untried = np.einsum("sa,sa->s", visits, of_pair == 0)
        each = visits * of_pair + (untried * of_state)[:, None]
        return self.weight * each.ravel()[self.pair], untried * (of_state == 0) / self._total_weight

    def chain(self, policy: Floats, next_state: Ints) -> Maps:
        """A sparse matrix of the rows that the policy relies on, and one row for unseen states."""
        (own, unseen), states = self._parts(policy), len(policy)
        used = np.flatnonzero((own != 0) & (next_state < states))
        places = self.state[used].astype(np.int32), next_state[used].astype(np.int32)
        moves = csr_array((own[used], places), (states, states))
        back, anywhere = moves.T, totals(next_state, self.weight, states + 1)[:-1]
        return Maps(
            lambda later: moves @ later + unseen * (anywhere @ later),
            lambda now: back @ now + anywhere * (unseen @ now),
        )

    def left_out(self, targets: Floats, fitted: Floats) -> Floats:
        weighted, predicted = self.weight * targets, fitted.copy()
        for group, own, places, others in self._fallbacks:
            own_sums = weighted[places] if own is None else totals(own, weighted)[own[places]]
            predicted[places] = (totals(group, weighted)[group[places]] - own_sums) / others
        return targets - predicted

    @cached_property
    def _fallbacks(self) -> list[tuple[Ints, Ints | None, Ints, Floats]]:
        """Without its unit, a row is predicted by the rest of its pair, its state or the log.

        For each of these that is needed: every row's group [N], its unit's part of that group [N],
        the n rows that it predicts, and the weight [n] of the rest of their groups.
        """
        found, is_open = [], np.ones(len(self.pair), dtype=bool)
        for group in (self.pair, self.state, 0 * self.state):
            if not is_open.any():
                break
            own = None if self.unit is None else crossed(group, self.unit)
            whole = totals(group, self.weight)[group]
            others = whole - (self.weight if own is None else totals(own, self.weight)[own])
            if len(places := np.flatnonzero(is_open & (others > 1e-12 * whole))):
                found.append((group, own, places, others[places]))
            is_open[places] = False
        return found


class KernelRidge(Regression):
    """Ridge regression on `features` [S, d], with each action pulled toward a common part.

    Where an action was not tried, it is therefore worth about what the others are.
    """

    def __init__(
        self,
        state: Ints,
        action: Ints,
        weight: Floats,
        actions: int,
        features: Features,
        unit: Ints | None = None,
        ridges: tuple[float, float] = RIDGES,
    ) -> None:
        super().__init__(state, action, weight, (len(features), actions), unit)
        self.features, self._ridges, self._groups = features, ridges, rows_by(action, actions)
        parts = (features[state[rows]] * np.sqrt(weight[rows, None]) for rows in self._groups)
        grams, eye = np.stack([part.T @ part for part in parts]), np.eye(features.shape[1])
        shared_ridge, ridge = ridges
        self._own = np.linalg.inv(grams + ridge * eye)
        # The Schur complement: what the rows say of the common part, once each action has its own.
        common = ridge * (eye - ridge * self._own).sum(0)
        self._shared = ridge**2 * np.linalg.inv(common + shared_ridge * eye)

    def fit(self, targets: Floats, actions: Ints | slice = slice(None)) -> Floats:
        level = self.weight @ targets / self._total_weight  # taken out, since the rest is float32
        slopes = self.coefficients(targets - level)[actions]
        q: Floats = (self.features @ slopes.T).astype(float) + level
        return q

    def values(self, policy: Floats, targets: Floats) -> Floats:
        """Only the policy's own actions are predicted, since there is a policy for each action."""
        used = np.flatnonzero(np.einsum("sa->a", policy))
        found: Floats = np.einsum("sa,sa->s", policy[:, used], self.fit(targets, used))
        return found

    def weights(self, visits: Floats) -> Floats:
        return self.balancing(visits.T.astype(np.float32) @ self.features, float(visits.sum()))

    def balancing(self, moments: Features, total: float) -> Floats:
        """[N] weights that add up to `total`, and give each action's features these sums [A, d]."""
        # The map from the pairs' sums to their predictions is symmetric.
        slopes = self._from_moments(moments[..., None])[..., 0]
        each: Floats = (self.features @ slopes.T).ravel()[self.pair].astype(float)
        return self.weight * (each + (total - self.weight @ each) / self._total_weight)

    def coefficients(self, targets: Floats) -> Features:
        """[A, d] for `targets` [N] whose mean is 0."""
        rows, starts = self._by_action
        sums = (self.weight * targets)[rows].astype(np.float32), self.state[rows], starts
        moments = csr_array(sums, self.shape[::-1]) @ self.features
        return self._from_moments(moments[..., None])[..., 0]

    @cached_property
    def _by_action(self) -> tuple[Ints, Ints]:
        """The rows [N] in order of action, and where each action's begin [A + 1]."""
        return np.concatenate(self._groups), np.cumsum([0, *map(len, self._groups)])

    def _from_moments(self, moments: Features) -> Features:
        """[A, d, m] the coefficients for m sets of targets."""
        own = self._own @ moments
        both: Floats = own + self._own @ (self._shared @ own.sum(0))
        return both.astype(np.float32)

    def preconditioners(self, policy: Floats, next_state: Ints, discount: float) -> Maps | None:
        """One backup has rank A d, so Woodbury's identity inverts it, up to the mean's handling."""
        (states, actions), rank = self.shape, self.shape[1] * self.features.shape[1]
        if rank > _MAX_RANK:
            return None
        basis = np.zeros((states + 1, rank), np.float32)  # the last state has ended
        basis[:-1] = (policy[..., None].astype(np.float32) * self.features[:, None]).reshape(
            -1, rank
        )
        weight = self.weight.astype(np.float32)
        moments = [
            (weight[rows] * self.features[self.state[rows]].T) @ basis[next_state[rows]]
            for rows in self._groups
        ]
        backup = discount * self._from_moments(np.stack(moments)).reshape(rank, rank)
        inverse = discount * np.linalg.inv(np.eye(rank, dtype=np.float32) - backup)

        def values(now: Floats) -> Floats:
            first = self.coefficients(np.append(now, 0)[next_state]).ravel()
            found: Floats = now + basis[:-1] @ (inverse @ first)
            return found

        def visits(now: Floats) -> Floats:
            sums = np.dot(np.dot(now.astype(np.float32), basis[:-1]), inverse)
            coefficients = self._from_moments(sums.reshape(actions, -1, 1).astype(np.float32))
            weights = np.dot(self.features, coefficients[..., 0].T).ravel()[self.pair]
            return now + totals(next_state, self.weight * weights, states + 1)[:-1]

        return Maps(values, visits)

    def left_out(self, targets: Floats, fitted: Floats) -> Floats:
        if self.unit is None:
            return (targets - fitted) / self._kept
        residuals = targets.copy()
        for held, others, regression in self._folds:
            residuals[held] -= regression.fit(targets[others]).ravel()[self.pair[held]]
        return residuals

    @cached_property
    def _folds(self) -> list[tuple[Ints, Ints, "KernelRidge"]]:
        """Leaving out a unit has no cheap closed form, so a fold of them is left out together."""
        assert self.unit is not None
        folds, fold = [], self.unit % UNIT_FOLDS
        for number, held in enumerate(rows_by(fold, UNIT_FOLDS)):
            others = np.flatnonzero(fold != number)
            design = self.state[others], self.action[others], self.weight[others]
            regression = KernelRidge(*design, self.shape[1], self.features, ridges=self._ridges)
            folds.append((held, others, regression))
        return folds

    @cached_property
    def _kept(self) -> Floats:
        """[N] one less the weight of each row in its own prediction."""
        kept = np.ones(len(self.pair))
        for action, rows in enumerate(self._groups):
            kept[rows] -= self.weight[rows] * self.leverage(self.features[self.state[rows]], action)
        return kept.clip(min=0.02)

    def leverage(self, inputs: Features, action: int) -> Features:
        """[n] the weight that a row with these `inputs` [n, d] has in its own prediction."""
        own = self._own[action]
        hat = (own + own @ self._shared @ own).astype(np.float32)
        found: Features = np.einsum("ij,ij->i", inputs @ hat, inputs)
        return found
