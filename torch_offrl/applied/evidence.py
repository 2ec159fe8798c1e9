"""What a log's rows are evidence of: which of them belong together, and what time confounds.

The learner, the verdict and the bound all get the log that this makes.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import chdtrc

from torch_offrl.applied.weighting import as_sampled
from torch_offrl.estimators.groups import crossed, distinct, renumbered, totals
from torch_offrl.logs.reading import Log
from torch_offrl.randomness import Floats, Ints, stream

FEW_UNITS, STRETCHES = 20, 30
# Levels of the tests. A needless finding costs little, unless it leaves few units.
LIKELY, SURE = 0.02, 0.001
RUNS_PER_PERIOD = 10
_FITTED_ROWS = 20_000


def as_evidence(log: Log) -> tuple[Log, list[str]]:
    """The log with the units and the propensities that its rows show, and notes on them."""
    log, notes = as_sampled(log)
    if log.episodes < FEW_UNITS:
        return log, notes
    rows = _Residuals(_high_or_low(log) if log.is_continuous else log)
    unit, propensity, has_trend = log.unit, log.propensity, False
    if unit is None and (name := rows.clustering_column()):
        unit = renumbered(log.groupings[name][rows.first])[log.episode]
        notes.append(
            f"rows with the same {name} are alike, so they count as one unit; if it is "
            f"an outcome or a detail of the action, set columns.ignore=[{name}]"
        )
    for name, time in log.times.items():
        order = np.argsort(time[rows.first], kind="stable")
        rewards_drift, actions_drift = rows.drifts(order, is_time=bool(name))
        along = name or "the order of the rows"
        if not (rewards_drift or actions_drift):
            continue
        if unit is None:
            unit = _stretches(rows.log.action[rows.first], order)[log.episode]
            notes.append(
                f"rows that are close in {along} are alike, so the log counts as "
                f"{unit.max() + 1} stretches; if you know whose rows they are, set columns.unit"
            )
        if log.is_continuous:
            if rewards_drift and actions_drift and propensity is None:
                unit = 0 * unit
                notes.append(f"amounts and rewards both drift with {along}, so it is all one unit")
            break
        # Where episodes have several steps, a logger that merely changes is no harm.
        if (rewards_drift and actions_drift) or log.kind == "bandit":
            has_trend = True
            if propensity is None and (propensity := rows.chances_by_period(time)) is not None:
                notes.append(f"actions are compared within periods of {along}")
            break
    balance = None
    can_confound = has_trend or log.kind == "bandit" or not log.has_vectors
    if propensity is not None and can_confound and not log.is_continuous:
        balance = rows.balance(propensity)
    return dataclasses.replace(log, unit=unit, propensity=propensity, balance=balance), notes


def balanced(log: Log) -> Log:
    """For a learner: reweighted as if the logger had gone by the state alone."""
    if log.balance is None:
        return log
    weight = log.balance if log.weight is None else log.balance * log.weight
    return dataclasses.replace(log, weight=weight, balance=None)


def _high_or_low(log: Log) -> Log:
    """With an action for each side of the medians of the first few continuous ones."""
    amounts = log.actions[log.action, :3]
    action = renumbered((amounts > np.median(amounts, 0)) @ 2 ** np.arange(amounts.shape[1]))
    return dataclasses.replace(log, action=action, actions=np.arange(action.max() + 1))


class _Residuals:
    """What the state leaves unexplained of actions, and what both leave of rewards.

    Attributes:
        first: [E] each episode's first row.
        reward, choice: [E] the sums of those residuals. Each action stands for a random number.
    """

    def __init__(self, log: Log) -> None:
        self.log, self.first = log, distinct(log.episode)[1]
        self.pair = crossed(0 * log.state if log.has_vectors else log.state, log.action)
        self._features = log.features if log.has_vectors else None
        self._by_state = self._regression(0 * log.state if log.has_vectors else log.state)
        self._by_pair = self._regression(self.pair)
        self._reward = _rest(log.reward, self._by_pair)
        traits = stream("actions").normal(size=len(log.actions))[log.action]
        self.reward = totals(log.episode, self._reward)
        self.choice = totals(log.episode, _rest(traits, self._by_state))

    def _regression(self, cell: Ints) -> Callable[[Floats], Floats]:
        """From targets [N] to their fit: the mean of each `cell`, and a slope in vectors."""
        features, state = self._features, self.log.state

        def means(values: Floats) -> Floats:
            found: Floats = (totals(cell, values) / np.bincount(cell).clip(min=1))[cell]
            return found

        if features is None:
            return means
        some = slice(None, None, 1 + len(cell) // _FITTED_ROWS)
        inputs, own = features[state[some]], renumbered(cell[some])
        inputs -= (np.stack([totals(own, x) for x in inputs.T]) / np.bincount(own)).T[own]
        inverse = np.linalg.inv(inputs.T @ inputs + np.eye(inputs.shape[1]))

        def fit(targets: Floats) -> Floats:
            linear: Floats = (features @ (inverse @ (targets[some] @ inputs)))[state]
            return linear + means(targets - linear)

        return fit

    def _rewards_cluster(self, group: Ints) -> float:
        """A p-value. A unit may have a level of its own, or an effect of its own."""
        by_action = crossed(group, self.log.action[self.first])
        return 2 * min(_by_chance(self.reward, group), _by_chance(self.reward, by_action))

    def clustering_column(self) -> str | None:
        """The unused column within which rows are the most surely alike, if there is one."""
        found = {}
        for name, column in self.log.groupings.items():
            group = column[self.first]
            # Many dates are better cut into stretches, since a day may be like the next.
            is_calendar = name in self.log.times and column.max() > 2 * STRETCHES
            if is_calendar or (group[self.log.episode] != column).any():
                continue
            sizes = np.bincount(group).astype(float)
            rewards, actions = self._rewards_cluster(group), _by_chance(self.choice, group)
            between = totals(group, self.choice) ** 2 @ (1 / sizes.clip(min=1))
            if sizes.sum() ** 2 / (sizes @ sizes) >= FEW_UNITS:
                if min(rewards, actions) < LIKELY:
                    found[name] = np.log([rewards + 1e-12, actions + 1e-12]).sum(), len(sizes)
            # A few groups may be a trait or an outcome. They are units if they settle the action.
            elif max(rewards, actions) < SURE and between > self.choice @ self.choice / 2:
                found[name] = -np.inf, len(sizes)
        return min(found, key=found.__getitem__, default=None)

    def drifts(self, order: Ints, is_time: bool) -> tuple[bool, bool]:
        """Whether rewards, and whether actions, are alike in episodes near in this `order` [E]."""
        pair, reward = self.pair[self.first[order]], self.log.reward[self.first[order]]
        by_pair = pair.argsort(kind="stable")
        changes = np.diff(reward[by_pair])[np.diff(pair[by_pair]) == 0]
        # A file may have been sorted by its rewards or by its actions, which is no order in time.
        if not is_time and min((changes > 0).sum(), (changes < 0).sum()) == 0:
            return False, False
        is_sorted = not is_time and np.count_nonzero(np.diff(pair)) <= pair.max()
        scales = list(_neighborhoods(order))
        return (
            min(map(self._rewards_cluster, scales)) < SURE,
            not is_sorted and min(_by_chance(self.choice, near) for near in scales) < SURE,
        )

    def chances_by_period(self, time: Ints) -> Floats | None:
        """[N] each action's chance in its state, times how much commoner it was in its period.

        A period is long enough for several runs of the action. None if one period is all there is.
        """
        log, order = self.log, time.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(log.action[order], prepend=-1))
        periods = np.bincount(log.action[order[starts]]) // RUNS_PER_PERIOD
        if periods.max() < 2:
            return None
        elapsed = np.searchsorted(time[order], time) / len(time)  # equal times stay together
        weight = np.ones(len(time)) if log.weight is None else log.weight
        chances = np.ones(len(time))
        for action, count in enumerate(periods):
            period, is_taken = (elapsed * count).astype(np.int64), log.action == action
            usual = self._by_state(is_taken * 1.0).clip(is_taken.mean() / 20 * log.has_vectors, 1)
            seen, expected = (
                totals(period, weight * x)[period[is_taken]] for x in (is_taken, usual)
            )
            chances[is_taken] = usual[is_taken] * seen / expected
        return chances

    def balance(self, propensity: Floats) -> Floats | None:
        """[N] the inverse of the part of `propensity` that the state does not explain.

        None if that would not change what any action seems to earn.
        """
        action, factor = self.log.action, np.exp(-_rest(np.log(propensity), self._by_pair))
        # Each pair then counts for its effective sample size.
        factor *= (totals(self.pair, factor) / totals(self.pair, factor**2))[self.pair]
        shifts = _rest(factor, self._by_pair) * self._reward
        return factor if _by_chance(shifts, action) < LIKELY else None


def _rest(values: Floats, fit: Callable[[Floats], Floats]) -> Floats:
    residual = values - fit(values)
    rounding = 1e-9 * max(values.max(), -values.min())
    residual[(-rounding <= residual) & (residual <= rounding)] = 0
    return residual


def _by_chance(values: Floats, group: Ints) -> float:
    """The chance that independent `values` with mean 0 have such large sums in each `group`.

    The sum of those sums' squares is taken to be a scaled chi-square (Satterthwaite).
    """
    values = values / (abs(values).max() or 1)
    squares = totals(group, own := values**2)
    variance = squares @ squares - own @ own
    if variance <= 1e-9:
        return 1.0
    scale = squares.sum() / variance
    return float(chdtrc(scale * squares.sum(), scale * (totals(group, values) ** 2).sum()))


def _neighborhoods(order: Ints) -> Iterator[Ints]:
    """[E] cuts of the `order` into 4 equal parts, 16, 64 and so on, down to a few episodes each."""
    place, parts = order.argsort(), 4
    while parts < min(len(order) / 1.5, 10**5):
        yield place * parts // len(order)
        parts *= 4


def _stretches(action: Ints, order: Ints) -> Ints:
    """[E] about equal parts of the `order`. A run of one `action` may be one decision."""
    place = np.arange(len(order))
    run_start = np.maximum.accumulate(place * (np.diff(action[order], prepend=-1) != 0))
    return renumbered(run_start * STRETCHES // len(order))[order.argsort()]
