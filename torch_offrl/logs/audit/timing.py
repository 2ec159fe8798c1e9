"""Whether a row's reward, action and state are its own. Findings come with a rank, lowest first."""

import itertools
from collections.abc import Iterator

import numpy as np

from torch_offrl.logs import regression
from torch_offrl.logs.audit.questions import (
    LEAST_ROWS,
    MOST_LAG,
    NEARLY_SURE,
    SURE,
    Finding,
    Sample,
    where,
)
from torch_offrl.logs.regression import errors, evidence, predictions

_LAGS = [lag for rows in range(1, MOST_LAG + 1) for lag in (rows, -rows)]
# For each value of `columns.cumulative`, the row that a total builds on.
_TOTALS = {
    "episode": (-1, "over the episode, which must start from 0"),
    "log": (-1, "over the log"),
    "to_go": (1, "of what is still to come"),
}


def _lagging(sample: Sample, role: str, lag: int, cause: str) -> Finding:
    lag += getattr(sample.columns, f"{role}_lag") or 0
    how = f"{abs(lag)} row{'s' * (abs(lag) > 1)} {'late' if lag > 0 else 'early'}"
    repair = f"set columns.{role}_lag={lag} to move it"
    return Finding("timing", f"{cause}, as if the {role} were logged {how}", repair)


def lags(sample: Sample) -> Iterator[tuple[float, Finding]]:
    """Columns that are written some rows late or early.

    Where the row's own action adds much to the rival, the logger has a memory or the effect
    lingers, but no column is out of place.
    """
    log, state, action = sample.log, sample.state(), sample.action()
    reward, successor = sample.reward, sample.successor
    # The logger's next action betrays the successor. So for a later action the question is turned
    # round: does the move explain that action better than the state in which it was taken?
    choice = sample.choice
    # Among vectors, that action may also describe the successor more sharply than a fit can. It
    # can if it follows from its own state, which a late one does not.
    later, own_choice = sample.has(-1), np.square(choice.misses).sum(1)
    by_previous = errors(choice.target, [sample.state(-1)], later)
    betrays = log.kind == "episodes" and not sample.are_labels
    betrays &= by_previous[later].sum() > 1.05 * own_choice[later].sum()
    pays_on_arrival = min(reward.errors[2:4]) < 0.9 * min(reward.errors[:2])
    is_a_rule = own_choice.mean() < choice.target.var(0).sum() / 2

    def finding(role: str, lag: int, outcome: str, by: str) -> Finding:
        cause = f"a row's {outcome} is better explained by {by} than by its own row"
        return _lagging(sample, role, lag, cause)

    for lag in _LAGS:
        sure = NEARLY_SURE if abs(lag) == 1 else SURE
        rivals = [sample.outcome(-lag), [sample.state(-lag), sample.action(-lag)]]
        rivals = rivals[:1] if lag == -1 and betrays and (pays_on_arrival or is_a_rule) else rivals
        # A late reward may spill into the next episode, which is where a final one would be.
        spills = [False, True][: 1 + (lag > 0 and log.kind == "episodes")]
        for rival, rows in itertools.product(rivals, [sample.has(-lag, s) for s in spills]):
            share = reward.advantage(rival, rows, sure=sure)
            if share and reward.saves(action, [*rival, state], rows) < share / 3:
                # One row's successor is the next one's state. Of those two, the first earned it.
                rank = -share - 0.05 * (rival is rivals[0])
                yield rank, finding("reward", lag, "reward", where(-lag))

        rival, rows = [state, sample.action(lag)], sample.has(lag)
        if (rival[1] == action)[rows].all():  # a logger that keeps to one action
            continue
        outcome = "reward"
        share = 0 if betrays and lag > 0 else reward.advantage(rival, rows, sure=sure)
        if not share and log.kind == "episodes":
            outcome = "successor"
            share = (
                choice.advantage(sample.move(-lag), sample.has(-lag), 0.1)
                if lag > 0
                else successor.advantage(rival, rows, sure=sure)
            )
        if share and all(q.saves(action, rival, rows) < share / 3 for q in (reward, successor)):
            yield -share, finding("action", lag, outcome, f"the action of {where(lag)}")

    rival, rows = [sample.state(-1), action], sample.has(-1)
    if (share := reward.advantage(rival, rows)) and reward.saves(state, rival, rows) < share / 3:
        yield -share, finding("state", -1, "reward", "the state of the previous row")


def filler_rewards(sample: Sample) -> Iterator[Finding]:
    """A reward for arriving in a state, logged a row late, passes for one for being there.

    Only an episode's first reward then shows it: a filler of 0.
    """
    reward, own, later = sample.reward, [sample.state(), sample.action()], sample.has(-1)
    is_first, inside = sample.log.is_first[sample.rows] & sample.has(1), later & sample.has(1)
    firsts = reward.target[is_first, 0]
    if min(len(firsts), (inside & sample.has(-3)).sum()) < LEAST_ROWS / 2:
        return
    if (firsts == 0).mean() < 0.9:
        return
    # First rows are like no others, while among the others neither step nor action matters.
    before = [sample.state(-1), sample.action(-1), sample.state()]
    if (
        reward.saves(1 * is_first, own, inside | is_first)
        > 0.02
        > max(reward.saves(sample.step, own, inside), reward.saves(sample.action(), before, later))
    ):
        cause = "first rewards are unlike later ones, which follow from the previous row"
        yield _lagging(sample, "reward", 1, cause)


def running_totals(sample: Sample) -> Iterator[tuple[float, Finding]]:
    """Whether the reward is a neighboring row's plus a fresh one.

    A reward that rightly grows is explained by the state or the step. One with a hidden level
    falls back after it rose. One that drifts begins anywhere, and not with a single step's spread.
    """
    log, asked, every = sample.log, sample.reward, sample.every
    reward, (plain, timed, *_) = asked.target, asked.own
    unaided = reward - predictions(reward, plain, every)
    if (unexplained := np.square(unaided).mean()) <= 0.01 * reward.var() or not np.ptp(reward):
        return
    for scope in _TOTALS if log.kind == "episodes" else ["log"]:
        offset, what = _TOTALS[scope]
        before, earlier = (log.reward[sample.at(offset * rows), None] for rows in (1, 2))
        follows, is_third = (sample.has(offset * rows, scope == "log") for rows in (1, 2))
        if regression.association(unaided * follows[:, None], [before / reward.std()]) < 3:
            continue
        gain = reward - before * follows[:, None]
        misses = (gain - predictions(gain, timed, every))[:, 0]
        # A count of the steps is explained by the step, and is a total all the same.
        is_count = gain.var() <= 1e-6 * np.square(gain).mean()
        forms = [plain] if is_count else [*asked.own, [log.step[sample.rows]]]
        usual = min((errors(reward, form, every) for form in forms), key=np.sum)
        floor = 1e-3 * reward.var()  # a fit that is exact but for this cannot be bettered
        is_closer = np.square(misses).mean() + floor < 0.8 * usual.mean()
        if not is_closer or evidence(usual**0.5, abs(misses)) < SURE:
            continue
        now, last = misses[is_third], (before - earlier)[is_third, 0]
        falls_back = len(now) > 2 and np.cov(now, last)[0, 1] < -0.25 * now.std() * last.std()
        if scope == "log":  # Dickey and Fuller: a level that comes back to its mean is no total
            slope = np.cov(gain[follows, 0], before[follows, 0])[0, 1] / before[follows].var()
            falls_back |= slope * len(log.reward) < -30
            opens = follows & ~sample.has(-1)  # nor is one that jumps between episodes
            if opens.sum() >= 5 and not opens[follows].all():
                falls_back |= gain[opens].var() > 5 * np.square(gain[follows & ~opens]).mean()
        noise, firsts = errors(gain, plain, every), gain[~follows]
        starts_small = len(firsts) >= 5 and firsts.var() < 4 * np.square(gain[follows]).mean()
        is_earned = noise.mean() * reward.var() < (unexplained - 0.05 * reward.var()) * gain.var()
        starts_small &= offset < 0  # many tasks end near a goal, where rewards are small
        if is_count or (not falls_back and (starts_small or is_earned)):
            cause = (
                f"a row's {log.roles.objective} is better explained by {where(offset)}'s than by "
                f"its own state and action, as if it were a running total {what}"
            )
            repair = f"set columns.cumulative={scope} to take differences"
            yield float(misses @ misses), Finding("total", cause, repair)
