"""What all estimators fit to a log before they see a policy: its nuisance models."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torch_offrl.data.episodes import Episodes
from torch_offrl.errors import InputError
from torch_offrl.estimators.groups import Flags, Rows, renumbered, rows_by, totals
from torch_offrl.estimators.kernel import (
    Features,
    Kernel,
    by_relevance,
    standardized,
    typical_centers,
)
from torch_offrl.estimators.propensities import RARE, fitted_chances, of_logged
from torch_offrl.estimators.regressions import Averages, KernelRidge, Regression
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints, stream

MAX_SINGLETONS = 0.05  # vectors get a table too, if no more of the rows have a pair to themselves
BANDWIDTH = 0.07
_ALL: Rows = slice(None)


def pairs_repeat(pair: Ints) -> bool:
    """Whether a table can model rows with these state-action pairs [N], even of vectors."""
    return bool((np.bincount(pair) == 1).sum() <= MAX_SINGLETONS * len(pair))


@dataclass(frozen=True, eq=False)
class LogModel:
    """The regression for Q and the logger's propensities, on one log of E episodes and N rows.

    Attributes:
        rows: In order of episode and step, over the S `states` that they mention. An episode is
            known from its start if it has a step 0. After an ending, `next_state` is S, so that
            values [S + 1] end in a 0. `samples` are sampling weights, whose mean is 1, and
            `reward_sum` is one sample's reward.
        states: [S] the problem's number for each state.
        pooled: Whether all steps share their dynamics, so that every row informs every step.
        features: [S, d] for a kernel regression, or None for a table.
        unit: [N] who each row belongs to, where episodes of one unit may be alike.
        empty_episodes: How many began in a terminal state, and so have no rows.
    """

    problem: Problem
    rows: Episodes
    states: Ints
    actions: int
    pooled: bool
    features: Features | None
    unit: Ints | None
    empty_episodes: int
    seed: int

    @classmethod
    def of(
        cls,
        problem: Problem,
        rows: Episodes,
        pooled: bool,
        seed: int = 0,
        unit: Ints | None = None,
        empty_episodes: int = 0,
    ) -> "LogModel":
        """For the `rows` of one dataset, in any order."""
        if rows.episode is None:
            raise InputError("this data was counted, not played out, so it has no whole episodes")
        order, gaps = _ALL, np.diff(rows.episode)
        if gaps.min(initial=0) < 0 or (rows.step[1:] < rows.step[:-1])[gaps == 0].any():
            order = np.lexsort((rows.step, rows.episode))
        episode, rows = renumbered(rows.episode[order]), rows.select(order)
        state, pair, next_state = rows.pair // problem.actions, rows.pair, rows.next_state
        is_used = np.zeros(problem.states, dtype=bool)
        is_used[state] = is_used[next_state[~rows.terminated]] = True
        states, number = np.flatnonzero(is_used), is_used.cumsum() - 1
        if not is_used.all():
            pair, next_state = pair + (number[state] - state) * problem.actions, number[next_state]
        # The columns of a long log are large, so those that say nothing are given no memory.
        ones, scale = np.broadcast_to(1.0, len(pair)), rows.samples.mean()
        rows = rows._replace(
            dataset=np.broadcast_to(0, len(pair)),
            episode=episode,
            pair=pair,
            next_state=np.where(rows.terminated, len(states), next_state),
            samples=ones if (rows.samples == scale).all() else rows.samples / scale,
            reward_sum=rows.reward_sum / rows.samples,
            reward_square_sum=np.broadcast_to(np.nan, len(pair)),
        )
        features = None
        if problem.observations is not None and not pairs_repeat(rows.pair):
            points = standardized(problem.observations.numpy()[states])
            if problem.horizon != 1:
                after = np.vstack([points, 0 * points[:1]])[rows.next_state]
                outcomes = np.column_stack([after, rows.reward_sum, rows.terminated])
                points = by_relevance(points, number[state], pair % problem.actions, outcomes)
            centers = typical_centers(points, problem.actions, stream("kernel", seed))
            features = Kernel(centers, BANDWIDTH)(points)
        unit = None if unit is None else renumbered(unit[order])
        pooled = pooled or not problem.horizon
        return cls(
            problem, rows, states, problem.actions, pooled, features, unit, empty_episodes, seed
        )

    @property
    def steps(self) -> int:
        """T, which is 1 with a discount."""
        return self.problem.horizon or 1

    @cached_property
    def state(self) -> Ints:
        return self.rows.pair if self.actions == 1 else self.rows.pair // self.actions

    @cached_property
    def action(self) -> Ints:
        return self.rows.pair % self.actions

    @property
    def reward(self) -> Floats:
        return self.rows.reward_sum

    @property
    def episode(self) -> Ints:
        assert self.rows.episode is not None
        return self.rows.episode

    @cached_property
    def _earliest_rows(self) -> Ints:
        """Of each episode that has rows."""
        return np.flatnonzero(np.append(True, self.episode[1:] != self.episode[:-1]))

    @cached_property
    def first_rows(self) -> Ints:
        """Of the episodes that are known from their start."""
        return np.flatnonzero(self.rows.step == 0)

    @cached_property
    def episode_weights(self) -> Floats:
        """[E] an episode counts as its first row does."""
        return np.append(self.rows.samples[self._earliest_rows], np.ones(self.empty_episodes))

    @cached_property
    def starts(self) -> Floats:
        """[E] each episode's share of the start distribution; 0 if its start is not known."""
        weights = self.episode_weights.copy()
        weights[np.flatnonzero(self.rows.step[self._earliest_rows])] = 0
        shares: Floats = weights / weights.sum()
        return shares

    @cached_property
    def _path_lengths(self) -> Ints:
        """For each episode that has rows, how many steps from its start the log has with no gap."""
        starts_at = np.arange(len(self.episode)) - self.rows.step
        is_on_path = starts_at == self._earliest_rows[self.episode]
        lengths: Ints = np.add.reduceat(is_on_path, self._earliest_rows, dtype=np.int64)
        return lengths.clip(max=self.problem.horizon) if self.problem.horizon else lengths

    def paths(self) -> Iterator[tuple[Ints, Ints]]:
        """For each step, the episodes that are known that far, and the places of their rows."""
        episodes = np.arange(len(lengths := self._path_lengths))
        for step in range(lengths.max()):
            episodes = episodes[lengths[episodes] > step]
            yield episodes, self._earliest_rows[episodes] + step

    @cached_property
    def cut_off(self) -> Ints:
        """The last row of each path, if the world went on after it."""
        lengths = self._path_lengths
        last = (self._earliest_rows + lengths - 1)[
            (lengths > 0) & (lengths != self.problem.horizon)
        ]
        cut: Ints = last[~self.rows.terminated[last]]
        return cut

    def by_episode(self, per_row: Floats, rows: Rows = _ALL) -> Floats:
        """[E] the sums of `per_row` [n], for all `rows` or some, in their order."""
        if len(per_row) < len(self.episode):
            return totals(self.episode[rows], per_row, len(self.starts))
        return np.pad(np.add.reduceat(per_row, self._earliest_rows), (0, self.empty_episodes))

    def by_unit(self, per_episode: Floats) -> Floats:
        """[U] the sums of `per_episode` [E]. Without units, each episode is one."""
        if self.unit is None:
            return per_episode
        return totals(self.unit[self._earliest_rows], per_episode)

    def at(self, step: int) -> tuple[Rows, Regression]:
        """The places of the rows that inform `step`, and their regression."""
        return self._regressions[0 if self.pooled else step]

    @cached_property
    def _regressions(self) -> list[tuple[Rows, Regression]]:
        groups: Sequence[Rows] = [_ALL] if self.pooled else rows_by(self.rows.step, self.steps)
        return [(places, self._regression(places)) for places in groups]

    def _regression(self, places: Rows) -> Regression:
        state, weight = self.state[places], self.rows.samples[places]
        unit = None if self.unit is None else self.unit[places]
        if self.features is None:
            shape = len(self.states), self.actions
            return Averages(state, self.rows.pair[places], weight, shape, unit)
        return KernelRidge(state, self.action[places], weight, self.actions, self.features, unit)

    @cached_property
    def without_actions(self) -> "LogModel":
        """As if there were one action, "whatever the logger does"."""
        rows = self.rows._replace(pair=self.state, propensity=None)
        return dataclasses.replace(self, rows=rows, actions=1)

    @cached_property
    def counts(self) -> Ints:
        """[S, A] of the rows of all steps."""
        if self.pooled and isinstance(table := self.at(0)[1], Averages):
            return table.counts
        pairs = len(self.states) * self.actions
        return np.bincount(self.rows.pair, minlength=pairs).reshape(-1, self.actions)

    @cached_property
    def mean_rewards(self) -> Floats:
        """[S, A] as fitted for the first step."""
        places, regression = self.at(0)
        return regression.fit(self.reward[places])

    def reward_residuals(self) -> Floats:
        """Each from a fit without the row or its unit, in no order."""
        return np.concatenate([fit.residuals(self.reward[at])[1] for at, fit in self._regressions])

    @cached_property
    def fitted_chances(self) -> Floats:
        """[N, A] what the logger does in each row's state, if states are vectors."""
        available = self.problem.available.numpy()[self.states][self.state]
        chances: Floats = np.asarray(available / available.sum(1, keepdims=True), dtype=float)
        for places, by_state in self.without_actions._regressions:
            if isinstance(by_state, KernelRidge) and len(by_state.pair):
                chances[places] = fitted_chances(by_state, self.action[places], available[places])
        return chances

    @cached_property
    def is_rare(self) -> Flags:
        """[N, A] the actions that count as untried near each row's vector."""
        return self.fitted_chances < RARE / self.actions

    @cached_property
    def propensity(self) -> Floats:
        """[N] the chance of the logged action: as logged, or else as fitted."""
        if self.rows.propensity is not None:
            return self.rows.propensity
        if self.features is not None:
            return of_logged(self.fitted_chances, self.action)
        shares = np.ones(len(self.action))
        for places, table in self._regressions:
            same_state = totals(table.state, table.weight)[table.state]
            shares[places] = totals(table.pair, table.weight)[table.pair] / same_state
        return shares
