"""What all estimators fit to a log before they see a policy: its nuisance models."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torch_offrl.data.episodes import Episodes
from torch_offrl.errors import InputError
from torch_offrl.estimators.groups import Flags, renumbered, rows_by, totals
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


def pairs_repeat(pair: Ints) -> bool:
    """Whether a table can model rows with these state-action pairs [N], even of vectors."""
    return bool((np.bincount(pair) == 1).sum() <= MAX_SINGLETONS * len(pair))


@dataclass(frozen=True, eq=False)
class LogModel:
    """The regression for Q and the logger's propensities, on one log of E episodes and N rows.

    Attributes:
        rows: In order of episode and step, over the S `states` that they mention. An episode is
            known from its start if it has a step 0. After an ending, `next_state` is S, so that
            values [S + 1] end in a 0. `samples` are sampling weights, whose mean is 1.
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
        order = np.lexsort((rows.step, rows.episode))
        episode, rows = renumbered(rows.episode[order]), rows.select(order)
        state, action = np.divmod(rows.pair, problem.actions)
        is_used = np.zeros(problem.states, dtype=bool)
        is_used[state] = is_used[rows.next_state[~rows.terminated]] = True
        states, number, scale = np.flatnonzero(is_used), is_used.cumsum() - 1, rows.samples.mean()
        rows = rows._replace(
            episode=episode,
            pair=number[state] * problem.actions + action,
            next_state=np.where(rows.terminated, len(states), number[rows.next_state]),
            samples=rows.samples / scale,
            reward_sum=rows.reward_sum / scale,
            reward_square_sum=rows.reward_square_sum / scale,
        )
        features = None
        if problem.observations is not None and not pairs_repeat(rows.pair):
            points = standardized(problem.observations.numpy()[states])
            if problem.horizon != 1:
                after = np.vstack([points, 0 * points[:1]])[rows.next_state]
                outcomes = np.column_stack([after, rows.reward_sum / rows.samples, rows.terminated])
                points = by_relevance(points, number[state], action, outcomes)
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
        return self.rows.pair // self.actions

    @cached_property
    def action(self) -> Ints:
        return self.rows.pair % self.actions

    @cached_property
    def reward(self) -> Floats:
        reward: Floats = self.rows.reward_sum / self.rows.samples
        return reward

    @property
    def episode(self) -> Ints:
        assert self.rows.episode is not None
        return self.rows.episode

    @cached_property
    def _earliest_rows(self) -> Ints:
        """Of each episode that has rows."""
        return np.flatnonzero(np.diff(self.episode, prepend=-1))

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
    def is_on_path(self) -> Flags:
        """[N] whether the log has every step from the episode's start to this row."""
        place = np.arange(len(self.episode)) - self._earliest_rows[self.episode]
        found: Flags = (place == self.rows.step) & (place < (self.problem.horizon or np.inf))
        return found

    @cached_property
    def paths(self) -> list[Ints]:
        """For each step, the places of its rows that are on a path."""
        on_path = np.flatnonzero(self.is_on_path)
        step = self.rows.step[on_path]
        return [on_path[places] for places in rows_by(step, step.max(initial=-1) + 1)]

    @cached_property
    def is_cut_off(self) -> Flags:
        """[N] the last row of each path, if the world went on after it."""
        step = self.rows.step
        goes_on = np.append(self.is_on_path[1:] & (step[1:] > 0), False)
        has_future = ~self.rows.terminated & (step + 1 != self.problem.horizon)
        cut: Flags = self.is_on_path & ~goes_on & has_future
        return cut

    def by_episode(self, per_row: Floats) -> Floats:
        """[E] the sums of `per_row` [N]."""
        return totals(self.episode, per_row, len(self.starts))

    def by_unit(self, per_episode: Floats) -> Floats:
        """[U] the sums of `per_episode` [E]. Without units, each episode is one."""
        if self.unit is None:
            return per_episode
        return totals(self.unit[self._earliest_rows], per_episode)

    def at(self, step: int) -> tuple[Ints, Regression]:
        """The places of the rows that inform `step`, and their regression."""
        return self._regressions[0 if self.pooled else step]

    @cached_property
    def _regressions(self) -> list[tuple[Ints, Regression]]:
        everything = [np.arange(len(self.state))]
        groups = everything if self.pooled else rows_by(self.rows.step, self.steps)
        return [(places, self._regression(places)) for places in groups]

    def _regression(self, places: Ints) -> Regression:
        design = self.state[places], self.action[places], self.rows.samples[places]
        unit = None if self.unit is None else self.unit[places]
        if self.features is None:
            return Averages(*design, (len(self.states), self.actions), unit)
        return KernelRidge(*design, self.actions, self.features, unit)

    @cached_property
    def without_actions(self) -> "LogModel":
        """As if there were one action, "whatever the logger does"."""
        rows = self.rows._replace(pair=self.state, propensity=None)
        return dataclasses.replace(self, rows=rows, actions=1)

    @cached_property
    def mean_rewards(self) -> Floats:
        """[S, A] as fitted for the first step."""
        places, regression = self.at(0)
        return regression.fit(self.reward[places])

    @cached_property
    def reward_residuals(self) -> Floats:
        """Each from a fit without the row or its unit, in no order."""
        parts = []
        for places, regression in self._regressions:
            reward = self.reward[places]
            fitted = regression.fit(reward).ravel()[regression.pair]
            parts.append(regression.left_out(reward, fitted))
        return np.concatenate(parts)

    @cached_property
    def fitted_chances(self) -> Floats:
        """[N, A] what the logger does in each row's state, if states are vectors."""
        available = self.problem.available.numpy()[self.states][self.state]
        chances: Floats = np.asarray(available / available.sum(1, keepdims=True), dtype=float)
        for places, by_state in self.without_actions._regressions:
            if isinstance(by_state, KernelRidge) and len(places):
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
