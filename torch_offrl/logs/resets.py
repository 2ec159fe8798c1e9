"""What loggers write around the end of an episode, and is no step of the environment.

Each pattern has a key that settles it. Without the key, its rows are left out if the log shows it
clearly, and if the log only hints at it, they are kept with a warning.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd

from torch_offrl.errors import Caution
from torch_offrl.logs import regression
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.episodes import OrderedRows, Timeline
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.states import States
from torch_offrl.randomness import Floats, Ints

NEARLY_ALL = 0.9
SURE = 3.3  # standard errors
BY_CHANCE = 0.01
_HEAD, _MOST_STREAMS = 50_000, 1024


def only_steps(
    rows: OrderedRows,
    states_of: Callable[[OrderedRows], States],
    roles: Roles,
    columns: Columns,
    notes: list[str],
) -> tuple[OrderedRows, States]:
    """The rows without padding and resets, and their states."""
    states = states_of(rows)
    if roles.found["next_state"] and (count := _streams_in_turn(rows, states)) > 1:
        stream = np.arange(len(rows.raw)) % count
        order = stream.argsort(kind="stable")
        apart = dataclasses.replace(rows, stream=stream).select(order), states.select(order)
        if _reset_rows(*apart, roles, columns, []).any():  # else each row is whole anyway
            notes.append(f"the rows were read as those of {count} environments in turn")
            rows, states = apart
    if (marked := _padding_rows(rows, states, columns, notes)).any():
        states = states_of(rows := rows.select(~marked))
    if (marked := _reset_rows(rows, states, roles, columns, notes)).any():
        if rows.times and rows.times.are_counts:  # a reset may be counted as a first step
            begins = np.append(True, np.diff(rows.times.values) <= 0)
            counts = rows.times.values - marked[begins][begins.cumsum() - 1]
            rows = dataclasses.replace(rows, times=rows.times._replace(values=counts))
        states = states_of(rows := rows.select(~marked))
    return rows, states


class Moves:
    """The first rows' moves from `state` to `successor` [N], which is -1 if it is not known."""

    def __init__(self, states: States, successor: Ints) -> None:
        self.state, self.successor = states.state[:_HEAD], successor[:_HEAD]
        both = np.append(self.state, self.successor)
        self.are_labels = not states.has_vectors or len(np.unique(both)) < len(self.state) / 10
        if self.are_labels:
            points = regression.indicators(both)
        else:
            points = regression.coordinates(states.table[both], states.schema.state)
        self.before, self.after = np.split(points, 2)

    def surprise(self, fitted: Flags) -> tuple[Floats, Floats]:
        """[n] the errors of successors as told from their states, and their ranks from 0 to 1."""
        inputs = self.state if self.are_labels else regression.features(self.before)
        errors = regression.errors(self.after, [inputs], fitted).round(9)
        usual = np.sort(errors[fitted])
        ranks = usual.searchsorted(errors) + usual.searchsorted(errors, "right")
        return errors, ranks / (2 * len(usual))

    def restart(self, marked: Flags, inside: Flags, is_first: Flags) -> bool | None:
        """Whether first states explain where the `marked` rows lead better than their own do.

        The rows `inside` episodes show how states move. None if they cannot show it for these.
        """
        is_known = self.successor >= 0
        marked, inside = marked[:_HEAD] & is_known, inside[:_HEAD] & ~marked[:_HEAD] & is_known
        if self.are_labels:
            marked &= np.isin(self.state, self.state[inside])
        if not marked.any() or inside.sum() < 10:
            return None
        errors, ranks = self.surprise(inside)
        # Where few first states are known, the supposed ones make up the number.
        supposed, known = self.after[marked], self.before[is_first[:_HEAD]]
        start = (known.sum(0) + 5 * supposed.mean(0)) / (len(known) + 5)
        if np.square(supposed - start).sum() >= 0.9 * errors[marked].sum():
            return False
        return True if (ranks[marked] - 0.5).mean() * (12 * marked.sum()) ** 0.5 > SURE else None


def _among(states: Ints, some: Ints) -> Flags:
    """`np.isin` for the numbers of states, which may be -1, in a fraction of its time."""
    is_listed = np.zeros(max(states.max(initial=0), some.max(initial=0)) + 2, dtype=bool)
    is_listed[some] = True
    return is_listed[states]


def _below(marked: Flags) -> Flags:
    return np.append(False, marked[:-1])


def _settled(
    rows: OrderedRows, marked: Flags, found: bool | None, what: str, keys: str, notes: list[str]
) -> Flags:
    """Say what became of the `marked` rows. `keys` is empty if the user has set one."""
    if (found is None or found) and marked.any():
        what = rows.raw.counted(marked, what) + (" were left out" if found else " were kept")
        notes.append(Caution(f"{what}; {keys}") if keys else what)
    return marked & bool(found)


def _padding_rows(rows: OrderedRows, states: States, columns: Columns, notes: list[str]) -> Flags:
    """Rows after the end of an episode, on which the terminal flag stays on."""
    after_end = _below(rows.terminated & ~rows.truncated & rows.joins)
    marked, times, state = after_end & rows.terminated, rows.times, states.state
    if columns.after_terminal == "episodes" or not marked.any():
        return marked & False
    found: bool | None = True
    keys = "" if columns.after_terminal else "set columns.after_terminal=padding or episodes"
    if rows.episode is not None:
        # A step that comes twice is a fault, and no padding.
        marked &= _below(rows.goes_on) & (times is None or np.diff(times.values, prepend=0) != 0)
        keys = ""
    elif times and times.are_counts and (times.values == times.values.min()).sum() > 1:
        marked, keys = marked & (np.diff(times.values, prepend=0) == 1), ""
    elif not ((marked == after_end).all() and (rows.terminated & rows.truncated).sum() > 1):
        # Unless the flag always stays on up to a time limit, these may be episodes of one step.
        stays = states.agree(np.roll(states.next_state, 1), state) | (np.roll(state, 1) == state)
        begins = (after_end & ~marked) | _below(rows.truncated) | ~_below(rows.joins)
        is_start = _among(state, state[begins])
        if keys:
            runs, share = (rows.terminated & ~marked).sum(), marked.sum() / rows.terminated.sum()
            is_regular = (marked & ~_below(marked)).sum() == runs and share**runs < 0.01
            only_they_stay = stays[marked].mean() > NEARLY_ALL and not stays[begins].all()
            is_apart = is_start[marked].mean() < 0.5
            found = None if is_regular else False
            if is_apart and ((only_they_stay and marked.sum() > 2) or is_regular):
                found = True
            found = found if (~rows.ended).any() else False
        has_next = (states.next_state >= 0).any() and stays[marked].mean() > 0.5
        marked &= stays if has_next else stays | ~is_start | (not keys)
    what = "rows like padding, on which the terminal flag stays on,"
    return _settled(rows, marked, found, what, keys, notes)


def _reset_rows(
    rows: OrderedRows, states: States, roles: Roles, columns: Columns, notes: list[str]
) -> Flags:
    """The extra row from an episode's last state to the next one's first.

    Gymnasium's vector environments spend a step on the reset, and ignore its action.
    """
    marked, state = _below(rows.ended & rows.joins), states.state
    what = "rows like a vector environment's resets, which follow the end of an episode,"
    if columns.autoreset or not marked.any():
        return _settled(rows, marked, columns.autoreset == "next_step", what, "", notes)
    has_next, fits = bool(roles.found["next_state"]), marked & ~rows.ended
    successor = states.next_state if has_next else np.where(rows.ended, -1, np.roll(state, -1))
    if has_next:
        finals = np.roll(successor, 1)
        fits &= _among(state, successor[rows.ended]) | states.agree(finals, state)
    is_unpaid = np.nan_to_num(rows.raw.values(roles.objective)) == 0
    # Without a column for the environment, each one's first episode is an exception.
    enough = 0.75 * marked.sum()
    is_free = (fits & is_unpaid).sum() >= enough
    if fits.sum() < enough or not (is_free or has_next):
        return marked & False
    marked, opens = fits & is_unpaid if is_free else fits, ~_below(rows.joins)
    # A final state comes back often, and no real step is ever taken from it.
    is_after_goal = _below(rows.terminated) | (not rows.terminated.any())
    final = pd.Series(state[marked & is_after_goal])
    is_final = (
        final.duplicated(keep=False).mean() > 0.5
        and not _among(state, final.to_numpy())[~marked].any()
    )
    if is_final and np.isin(state[opens], successor[marked]).all():
        is_clear = is_hinted = True
    elif np.isin(state[opens], state[marked]).all():  # so these are first steps like any other
        is_clear = is_hinted = False
    else:
        restarts = bool(Moves(states, successor).restart(marked, ~rows.ended, opens))
        is_clear, is_hinted = restarts and has_next, restarts or (is_final and has_next)
    # Rows that pay are kept, though a wrapper may have changed their reward.
    found = True if is_clear and is_free else None if is_hinted else False
    return _settled(rows, marked, found, what, "set columns.autoreset=next_step or disabled", notes)


def _streams_in_turn(rows: OrderedRows, states: States) -> int:
    """How many environments take turns, if a fixed number explains every next state; else 1."""
    if rows.episode is None and not rows.stream.any() and (ended := rows.ended).any():
        for count in range(1, min(_MOST_STREAMS, len(rows.raw) // 4) + 1):
            inside = np.flatnonzero(~ended[:-count][:2000])
            agrees = states.agree(states.next_state[inside], states.state[inside + count])
            if len(inside) and agrees.all():
                return count
    return 1


def reset_successors(
    rows: OrderedRows, states: States, timeline: Timeline, columns: Columns, notes: list[str]
) -> Flags:
    """Which rows cut an episode off, and hold the next episode's first state as their next."""
    successor, is_whole = states.next_state, timeline.kind == "episodes"
    inside = ~rows.terminated & (successor >= 0)
    cut = inside & (rows.truncated | (timeline.is_last & is_whole))
    what = "rows that cut an episode off, and lead to a first state as after a reset,"
    if columns.autoreset or not cut.any():
        return _settled(rows, cut, columns.autoreset == "same_step", what, "", notes)
    inside &= ~cut
    is_first = timeline.is_first if is_whole else _below(rows.ended)
    leads_to_start = _among(successor, states.state[is_first])
    # Where environments take turns, the next episode in the file is not the one that followed.
    is_telling = inside.any() and leads_to_start[inside].mean() < 0.5
    fits = leads_to_start if is_telling else states.agree(successor, np.roll(states.state, -1))
    if not inside.any() or (fitting := int(fits[cut].sum())) < max(2, 0.75 * cut.sum()):
        return cut & False
    found = Moves(states, successor).restart(cut, inside, is_first)
    if found is None:  # if they are ordinary moves, how often do their states lead to first ones?
        from scipy.special import bdtrc  # slow to load, and few logs need it

        firsts = np.bincount(states.state[is_first], minlength=len(states.table)) / is_first.sum()
        hits = (firsts > 0 if is_telling else firsts)[successor]
        shares = pd.Series(hits).where(inside | cut).groupby(states.state).transform("mean")
        is_shown = _among(states.state[cut], states.state[inside])
        chance = np.where(is_shown, shares[cut], hits[inside].mean()).mean()
        found = None if bdtrc(fitting - 1, cut.sum(), chance) < BY_CHANCE else False
    return _settled(rows, cut, found, what, "set columns.autoreset=same_step or disabled", notes)
