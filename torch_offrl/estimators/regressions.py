"""Regressions on (state, action) that are linear in their targets.

That gives two things in closed form: the weight of each row in any average of Q, and what each
row's prediction would be without it.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from torch_offrl.estimators.groups import Flags, Rows, crossed, rows_by, totals
from torch_offrl.estimators.kernel import Features
from torch_offrl.randomness import Floats, Ints

RIDGES = 0.15, 0.4  # on the part that is common to all actions, and on each one's own
UNIT_FOLDS = 5
_MAX_RANK = 1200
_SORTING_PRODUCTS = 100  # with a sparse matrix, which cost somewhat more than sorting it


class Maps(NamedTuple):
    """A linear map of values [S], and its transpose, which is one of visits [S]."""

    values: Callable[[Floats], Floats]
    visits: Callable[[Floats], Floats]


class Regression(ABC):
    """Weighted least squares on N rows, for Q of `shape` [S, A].

    Args:
        state, pair, weight: [N] of each row. A pair is a place in Q.
        unit: [N] who each row belongs to, if rows of one unit may be alike.
    """

    def __init__(
        self, state: Ints, pair: Ints, weight: Floats, shape: tuple[int, int], unit: Ints | None
    ) -> None:
        self.state, self.pair, self.weight, self.shape, self.unit = state, pair, weight, shape, unit
        self._total_weight = float(weight.sum()) or 1.0

    @abstractmethod
    def fit(self, targets: Floats) -> Floats:
        """Q [S, A] from `targets` [N]."""

    @abstractmethod
    def weights(self, visits: Floats) -> Floats:
        """[N] such that weights @ targets is the sum of `visits` [S, A] times Q."""

    @abstractmethod
    def left_out(self, targets: Floats, residuals: Floats) -> Floats:
        """[N] each row's residual in a fit without it or its unit, given those of the whole fit."""

    def residuals(self, targets: Floats, q: Floats | None = None) -> tuple[Floats, Floats]:
        """[N] with each row in the fit `q` of these `targets`, and without it."""
        residuals = targets - (self.fit(targets) if q is None else q).take(self.pair)
        return residuals, self.left_out(targets, residuals)

    def values(self, policy: Floats, targets: Floats) -> Floats:
        """[S] the mean of the fitted Q under a `policy` [S, A]."""
        found: Floats = np.einsum("sa,sa->s", policy, self.fit(targets))
        return found

    def narrowed(self, policy: Floats) -> tuple[Rows, "Regression"]:
        """The rows that a `policy` [S, A] relies on, and a regression that agrees on those."""
        return slice(None), self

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

    @cached_property
    def mass(self) -> Floats:
        """[S, A] the rows' weight."""
        return self.counts.astype(float) if self._is_even else self._pair_sums(np.ones(1))

    @cached_property
    def _is_even(self) -> bool:
        return bool((self.weight == 1).all())

    def _weighted(self, per_row: Floats) -> Floats:
        return per_row if self._is_even else self.weight * per_row

    def _pair_sums(self, per_row: Floats) -> Floats:
        """[S, A] weighted."""
        return totals(self.pair, self._weighted(per_row), math.prod(self.shape)).reshape(self.shape)

    @cached_property
    def _shares(self) -> tuple[Floats, Floats]:
        """What a unit of weight counts for in its pair [S, A] and its state [S]; 0 if empty."""
        of_pair, of_state = ((m > 0) / (m + (m == 0)) for m in (self.mass, self.mass.sum(1)))
        return of_pair, of_state

    def fit(self, targets: Floats) -> Floats:
        sums, (of_pair, of_state) = self._pair_sums(targets), self._shares
        by_state = np.einsum("sa->s", sums)
        usual = np.where(of_state > 0, by_state * of_state, by_state.sum() / self._total_weight)
        return np.where(of_pair > 0, sums * of_pair, usual[:, None])

    def weights(self, visits: Floats) -> Floats:
        own, unseen = self._parts(visits)
        return self._weighted((own + unseen.sum()).take(self.pair))

    def _parts(self, visits: Floats) -> tuple[Floats, Floats]:
        """What a unit of weight gets in each pair [S, A], and everywhere from unseen states [S]."""
        of_pair, of_state = self._shares
        untried = np.einsum("sa,sa->s", visits, of_pair == 0)
        own = visits * of_pair + (untried * of_state)[:, None]
        return own, untried * (of_state == 0) / self._total_weight

    def chain(self, policy: Floats, next_state: Ints) -> Maps:
        """A sparse matrix of the rows that the policy relies on, and one row for unseen states."""
        (own, unseen), states = self._parts(policy), len(policy)
        shares = self._weighted(own.take(self.pair))
        used = slice(None) if shares.all() else np.flatnonzero(shares)
        places = self.state[used].astype(np.int32), next_state[used].astype(np.int32)
        moves: Any = coo_array((shares[used], places), (states, states + 1))
        products = itertools.count()
        anywhere = totals(next_state, self.weight, states + 1)[:-1] if unseen.any() else unseen

        def matrix() -> Any:
            nonlocal moves
            if next(products) == _SORTING_PRODUCTS:  # which adds up the entries of like rows
                moves = moves.tocsr()
            return moves

        return Maps(
            lambda later: matrix() @ np.append(later, 0) + unseen * (anywhere @ later),
            lambda now: (matrix().T @ now)[:-1] + anywhere * (unseen @ now),
        )

    def narrowed(self, policy: Floats) -> tuple[Rows, Regression]:
        """A pair with under two rows relies on its state's rows, and such a state on all."""
        if self.unit is not None or self._least_visits < 2:
            return super().narrowed(policy)
        is_used = policy > 0
        return self.of_pairs(is_used | np.einsum("sa,sa->s", is_used, self.counts < 2)[:, None])

    @cached_property
    def _least_visits(self) -> int:
        return int(self.counts.sum(1).min())

    def of_pairs(self, is_kept: Flags) -> tuple[Rows, Regression]:
        """The places of the rows of some pairs [S, A], and the table of those alone."""
        if is_kept.all():
            return slice(None), self
        rows = np.flatnonzero(is_kept.take(self.pair))
        pair, unit = self.pair[rows], None if self.unit is None else self.unit[rows]
        return rows, Averages(pair // self.shape[1], pair, self.weight[rows], self.shape, unit)

    def left_out(self, targets: Floats, residuals: Floats) -> Floats:
        """A pair's mean without a unit moves by that unit's residuals over the rest's weight."""
        own, others = self._parted_pairs
        found = residuals + self._own_sums(own, residuals) / others
        for group, own, places, others in self._fallbacks:
            rest = totals(group, self._weighted(targets))[group[places]]
            rest -= self._own_sums(own, targets)[places]
            found[places] = targets[places] - rest / others
        return found

    def _own_sums(self, own: Ints | None, per_row: Floats) -> Floats:
        """[N] weighted, over each row's `own` part of a group, which without units is itself."""
        return self._weighted(per_row) if own is None else totals(own, self._weighted(per_row))[own]

    @cached_property
    def _parted_pairs(self) -> tuple[Ints | None, Floats]:
        return self._parting(self.pair, self.mass.ravel())

    def _parting(self, group: Ints, mass: Floats) -> tuple[Ints | None, Floats]:
        """[N] each row's unit's part of its `group`, and the rest's weight, or inf for none."""
        if self.unit is None and self._is_even:  # counts, which half the memory holds as well
            rest: Any = np.where(mass > 1, mass - 1, np.inf).astype(np.float32)
            return None, rest.take(group)
        own, whole = None if self.unit is None else crossed(group, self.unit), mass.take(group)
        others = whole - (self.weight if own is None else totals(own, self.weight)[own])
        return own, np.where(others > 1e-12 * whole, others, np.inf)

    @cached_property
    def _fallbacks(self) -> list[tuple[Ints, Ints | None, Ints, Floats]]:
        """A unit that has a pair to itself is predicted by the rest of its state, or of the log.

        For each of these that is needed: every row's group [N], its unit's part of that group [N],
        the n rows that it predicts, and the weight [n] of the rest of their groups.
        """
        found, mass = [], self.mass
        places = np.flatnonzero(self._parted_pairs[1] == np.inf)
        for is_by_state in (True, False):
            if not len(places):
                break
            group = self.state if is_by_state else 0 * self.state
            own, others = self._parting(group, mass.sum(1) if is_by_state else mass.sum()[None])
            is_open = (others := others[places]) == np.inf
            found.append((group, own, places[~is_open], others[~is_open]))
            places = places[is_open]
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
        super().__init__(state, state * actions + action, weight, (len(features), actions), unit)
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

    def left_out(self, targets: Floats, residuals: Floats) -> Floats:
        if self.unit is None:
            return residuals / self._kept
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
            design = self.state[others], self.pair[others] % self.shape[1], self.weight[others]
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
