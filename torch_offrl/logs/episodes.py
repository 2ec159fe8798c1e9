"""How a table's rows form episodes, by the columns that say so."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from torch_offrl.errors import Caution
from torch_offrl.logs.cells import TEXT, Flags, normalized
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.names import ENDINGS, NEGATED
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.schema import Clock
from torch_offrl.logs.states import States, read_labels
from torch_offrl.logs.steps import Times, count_steps, read_times
from torch_offrl.randomness import Ints


@dataclass(frozen=True, eq=False)
class OrderedRows:
    """A table's rows in the order in which they happened: by stream, episode, and then time.

    Attributes:
        source_rows: [N] their places in the table as it was given.
        stream: [N] the environment or unit that wrote the row. Streams may take turns in a file.
        episode: [N] ids, if the log has them.
        marks_endings: Whether a column or a key says where episodes end.
    """

    raw: RawTable
    source_rows: Ints
    stream: Ints
    episode: Ints | None
    times: Times | None
    terminated: Flags
    truncated: Flags
    marks_endings: bool

    def select(self, rows: Flags | Ints) -> "OrderedRows":
        return OrderedRows(
            self.raw.select(rows),
            self.source_rows[rows],
            self.stream[rows],
            None if self.episode is None else self.episode[rows],
            self.times and self.times._replace(values=self.times.values[rows]),
            self.terminated[rows],
            self.truncated[rows],
            self.marks_endings,
        )

    @property
    def is_sequential(self) -> bool:
        """Whether anything says that a row leads on to another."""
        return bool(self.episode is not None or self.times or self.marks_endings)

    @property
    def ended(self) -> Flags:
        return self.terminated | self.truncated

    @cached_property
    def joins(self) -> Flags:
        """[N] whether the row below is of the same stream."""
        return np.append(self.stream[1:] == self.stream[:-1], False)

    @cached_property
    def goes_on(self) -> Flags:
        """[N] whether the row below is of the same episode."""
        if self.episode is not None:
            return np.append(self.episode[1:] == self.episode[:-1], False)
        is_later = np.append(np.diff(self.times.values) > 0, False) if self.times else True
        return self.joins & ~self.ended & is_later & self.is_sequential

    @cached_property
    def run(self) -> Ints:
        """[N] the episodes, numbered in this order."""
        return np.append(0, ~self.goes_on[:-1]).cumsum()

    @property
    def position(self) -> Ints:
        """[N] how many rows of the episode come before."""
        firsts = np.flatnonzero(np.append(True, ~self.goes_on[:-1]))
        return np.arange(len(self.run)) - firsts[self.run]


@dataclass(frozen=True, eq=False)
class Timeline:
    """Every array is [N].

    Attributes:
        kind: "episodes", "transitions" if rows stand alone, or "bandit".
        episode: Numbered from 0. A row that stands alone is an episode of its own.
        leads_on: Whether the row below is the episode's very next step.
    """

    kind: str
    episode: Ints
    step: Ints
    leads_on: Flags
    is_first: Flags
    is_last: Flags
    clock: Clock


def episode_ids(raw: RawTable, roles: Roles) -> Ints | None:
    """Numbered in order of id. Each environment and each unit may count its own episodes."""
    if not roles.found["episode"]:
        return None
    for column in roles.found["episode"]:
        raw.refuse(raw.blank(column), column, "is missing")
    names = dict.fromkeys(roles.found["episode"] + roles.found["environment"] + roles.found["unit"])
    codes, labels = read_labels(raw, list(names))
    text = pd.Series(labels, dtype=TEXT)
    order = pd.DataFrame({"length": text.str.len(), "text": text}).sort_values(["length", "text"])
    ids: Ints = order.index.to_numpy().argsort()[codes]
    return ids


def ordered_rows(raw: RawTable, roles: Roles, columns: Columns, notes: list[str]) -> OrderedRows:
    terminated, truncated = _endings(raw, roles, notes)
    times = read_times(raw, column) if (column := roles.one("step")) else None
    episode, places = episode_ids(raw, roles), np.arange(len(raw))
    is_marked = bool(columns.terminal_states or columns.time_limit or any(map(roles.one, ENDINGS)))
    # A unit tells whose episode a row continues. It makes no episodes where there are none.
    parts_episodes = episode is None and bool(times or is_marked) and not terminated.all()
    owners = roles.found["environment"] + roles.found["unit"] * parts_episodes
    stream = read_labels(raw, owners, needed=False).codes if owners else 0 * places
    if columns.environment and not roles.one("environment"):
        stream = places % max(1, int(columns.environment))
    rows = OrderedRows(raw, places, stream, episode, times, terminated, truncated, is_marked)

    keys = [stream]
    if episode is not None:
        # The order of episodes in the file is better evidence than that of random ids.
        keys.append(rows.run if rows.run[-1] == episode.max() else episode)
    if times and (episode is not None or (roles.one("unit") and _are_distinct(stream, times))):
        keys.append(times.values)
    return rows if _are_sorted(keys) else rows.select(np.lexsort(keys[::-1]))


def _are_distinct(stream: Ints, times: Times) -> bool:
    return not pd.DataFrame({"stream": stream, "time": times.values}).duplicated().any()


def _are_sorted(keys: list[Ints]) -> bool:
    """Most logs are in order already, and long ones are slow to sort."""
    is_tied = np.ones(len(keys[0]) - 1, dtype=bool)
    for key in keys:
        if (is_tied & (key[1:] < key[:-1])).any():
            return False
        is_tied &= key[1:] == key[:-1]
    return True


def _endings(raw: RawTable, roles: Roles, notes: list[str]) -> tuple[Flags, Flags]:
    """Which rows are terminated, and which are truncated."""
    terminated, truncated, done = (
        raw.flags(column) ^ (normalized(column) in NEGATED)
        if (column := roles.one(role))
        else np.zeros(len(raw), dtype=bool)
        for role in ENDINGS
    )
    if roles.one("episode") == "mdp_id" and not any(map(roles.one, ENDINGS)):
        for mark in ["next_action"] * roles.ignored.count("next_action") + roles.found["available"]:
            if (is_blank := raw.blank(mark)).any() and not is_blank.all():
                notes.append(f"a row with no {mark} was read as terminated, as ReAgent means it")
                return is_blank, truncated
    name = roles.one("done")
    if name and roles.one("terminated"):
        return terminated, truncated | (done & ~terminated)
    if name and roles.one("truncated"):
        notes.append(f"{name} was read as terminated, except on truncated rows")
    elif name:
        notes.append(
            f"{name} was read as terminated: nothing follows such a row. If it marks time limits "
            f"instead, set columns.truncated={name}"
        )
    return terminated | (done & ~truncated), truncated


def read_timeline(rows: OrderedRows, roles: Roles, states: States, notes: list[str]) -> Timeline:
    raw, times, goes_on = rows.raw, rows.times, rows.goes_on
    has_next = bool(roles.found["next_state"])
    broken = goes_on & has_next & ~states.agree(states.next_state, np.roll(states.state, -1))
    is_first = np.append(True, ~goes_on[:-1])
    if rows.episode is None:
        if has_next and times and times.are_counts:  # shuffled rows fall back to any step
            is_late = np.roll(times.values, -1) > max(1, times.values.min())
            falls = is_late & (np.diff(times.values, append=times.values.max() + 1) < 0)
            broken |= falls & rows.joins & (falls.sum() > 0.1 * is_first.sum())
        if broken.any():
            place = raw.place(int(broken.argmax()))
            notes.append(f"the rows do not form episodes: {place} does not lead to the one below")
        if broken.any() or not rows.is_sequential:
            return _separate_rows(rows, "transitions" if has_next else "bandit")

    step, clock = count_steps(times, is_first, is_chained=broken.sum() <= 0.1 * goes_on.sum())
    if column := roles.one("step"):
        raw.refuse(step < 0, column, "is negative")
        if clock.is_time:
            notes.append(f"{column} holds times: it orders an episode's rows, and each is one step")
        notes += [f"{column} counts from 1, and will in predict too"] * clock.first_step
    elif not raw.has_row_order and goes_on.any():
        notes.append(
            Caution("the partitions split episodes, so their order is lost; set columns.step")
        )
    episode = rows.run
    if rows.episode is not None:
        _check_ids(rows, roles, step, notes)
        episode = rows.episode[is_first].argsort().argsort()[rows.run]
    leads_on = goes_on & np.append(np.diff(step) == 1, False) & ~rows.truncated
    is_bandit = not (goes_on.any() or has_next or rows.truncated.any())
    kind = "bandit" if is_bandit else "episodes"
    return Timeline(kind, episode, step, leads_on, is_first, ~goes_on, clock)


def _separate_rows(rows: OrderedRows, kind: str) -> Timeline:
    places, times = np.arange(len(rows.raw)), rows.times
    step, clock = np.zeros_like(places), Clock()
    if times and times.are_counts and times.values.min() >= 0:
        counted, read = count_steps(times, places >= 0, is_chained=False)
        step, clock = (step, clock) if read.is_time else (counted, read)
    return Timeline(kind, places, step, places < 0, step == step.min(), places >= 0, clock)


def _check_ids(rows: OrderedRows, roles: Roles, step: Ints, notes: list[str]) -> None:
    raw, names = rows.raw, roles.found["episode"]
    repeats = np.append(np.diff(rows.times.values) == 0, False) if rows.times else False
    for wrong, fault in (
        (rows.goes_on & repeats, "has step {} twice"),
        (rows.goes_on & rows.terminated, "goes on to step {} after it terminated"),
    ):
        if wrong.any():
            row = int(min(np.flatnonzero(wrong) + 1, key=rows.source_rows.__getitem__))
            name = " | ".join(str(raw.table[column].iloc[row]) for column in names)
            shown = raw.table[roles.found["step"][0]].iloc[row] if rows.times else step[row]
            raw.fail(
                row,
                f"episode {name} {fault.format(shown)}; delete any duplicate rows, or "
                f"if several agents share the episode, name their column with columns.unit",
            )
    # Any text is an id, so a damaged cell among numbered episodes would silently split one.
    for column in names:
        codes, text = raw.distinct(column)
        is_text = ~text.str.fullmatch(r"-?[0-9]+(\.0)?").to_numpy(bool)[codes]
        if 0 < is_text.mean() < 0.1:
            what = f"rows have text among the numbers in {column}, which was read as another id"
            notes.append(Caution(raw.counted(is_text, what)))
