"""From a user's file to a `Log`: bytes to a table, the table to episodes, and then the audit.

docs/logs.md states the rules.
"""

import dataclasses
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow

from torch_offrl.errors import Caution, InputError
from torch_offrl.logs import gaps, resets
from torch_offrl.logs.actions import action_kind, read_actions, read_available
from torch_offrl.logs.audit import audit
from torch_offrl.logs.cells import Flags, fits_float32, listed, normalized
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.end_states import ended_at, unmarked_ends
from torch_offrl.logs.episodes import OrderedRows, Timeline, ordered_rows, read_timeline
from torch_offrl.logs.formats import TableSource, open_table
from torch_offrl.logs.identifiers import without_identifiers
from torch_offrl.logs.kinds import declared, infer_schema
from torch_offrl.logs.log import Log as Log
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.repairs import repaired
from torch_offrl.logs.roles import Roles, find_roles
from torch_offrl.logs.schema import Schema
from torch_offrl.logs.states import States, irregular, number_states
from torch_offrl.logs.unused import check_unused, groupings, times
from torch_offrl.randomness import Floats, Ints


def read_log(
    source: TableSource,
    columns: Columns,
    vectors: bool | None = None,
    actions: Sequence[str] = (),
    schema: Schema | None = None,
) -> Log:
    """Read a file, a Minari dataset, a DataFrame, or a dict of arrays.

    Args:
        vectors: Whether states are vectors or labels. By default the log decides.
        actions: Labels that get the first action numbers, whether or not the log has them.
        schema: A policy's, if the states are to be read as those of its own log were.
    """
    try:
        raw = open_table(source, columns, schema)
        pyarrow.default_memory_pool().release_unused()  # the text was several times the numbers
        log, header = _from_table(raw, columns, vectors, actions, schema), list(raw.table.columns)
        del raw
        pyarrow.default_memory_pool().release_unused()
        audit(log, columns, header)
    except MemoryError:
        name = source if isinstance(source, str) else "the log"
        raise InputError(f"reading {name} needs more memory than is allowed here") from None
    return log


def _from_table(
    raw: RawTable,
    columns: Columns,
    vectors: bool | None,
    known_actions: Sequence[str],
    learned: Schema | None,
) -> Log:
    # Which columns count, and in which order the rows happened.
    notes: list[str] = []
    roles = find_roles(raw, columns, ("state", "action", "reward"), schema=learned)
    stated = {} if learned else declared(raw, columns, roles)
    rows, identifiers = ordered_rows(raw, roles, columns, notes), tuple[str, ...]()
    if not learned:
        roles, identifiers = without_identifiers(rows.raw, roles, rows.run, stated, notes)
    if columns.terminal_states:
        rows = ended_at(rows, roles, columns.terminal_states, not learned, notes)
    rows = repaired(rows, roles, columns, notes)

    # States are read afresh after rows are left out, so that those leave no trace in them.
    def states_of(rows: OrderedRows) -> States:
        goes_on = ~rows.terminated
        schema = learned or infer_schema(rows.raw, roles, stated, vectors, goes_on, notes)
        return number_states(rows.raw, roles, schema, goes_on)

    rows, states = resets.only_steps(rows, states_of, roles, columns, notes)
    raw, notes = rows.raw, notes + check_unused(rows, roles, columns)
    reward = _rounded(raw.numbers(roles.objective), states)
    timeline = read_timeline(rows, roles, states, notes)
    terminated = _terminated(rows, timeline, states, roles, notes)
    next_state = _successors(rows, timeline, states, terminated, roles, notes)
    ends = unmarked_ends(states, next_state, terminated, rows.truncated)
    next_state[resets.reset_successors(rows, states, timeline, columns, notes)] = -1
    if not (terminated | (next_state >= 0)).any():
        raise InputError(f"{raw.source}: no row is terminated or has a successor")
    states = dataclasses.replace(states, next_state=next_state)

    kind = (
        learned.action_kind if learned else action_kind(raw, roles.found["action"], stated, notes)
    )
    actions, action = read_actions(raw, roles, kind, known_actions)
    is_continuous = kind == "continuous"
    if learned and is_continuous and actions.shape[1] != len(learned.action):
        raise InputError(
            f"{raw.source} has {actions.shape[1]} action columns, and the policy's actions have "
            f"{len(learned.action)} ({listed(learned.action)})"
        )
    labels = [] if is_continuous else list(actions)
    if states.has_vectors and np.isnan(states.table).any():
        may_carry = columns.carry_forward is not False
        outcomes = np.stack([reward, terminated, np.roll(reward, -1) * timeline.leads_on], 1)
        if not learned:
            choice = action * 4 // len(actions) if is_continuous else action  # its quartile
            states = gaps.treated(states, choice, outcomes, timeline.leads_on, may_carry)
        states = gaps.filled(states, timeline.episode, notes) if may_carry else states
    notes += [*ends, *_remarks(raw, states, labels)]
    known: dict[str, object] = {"clock": timeline.clock, "action_kind": kind}
    known |= {} if learned else {"identifiers": identifiers}
    return Log(
        source=raw.source,
        kind=timeline.kind,
        roles=roles,
        schema=states.schema.model_copy(update=known),
        states=states.table,
        actions=actions,
        episode=timeline.episode,
        step=timeline.step,
        is_first=timeline.is_first,
        state=states.state,
        action=action,
        reward=0.0 - reward if roles.one("cost") else reward,
        next_state=states.next_state,
        terminated=terminated,
        available=read_available(raw, roles, labels, action, states),
        propensity=_propensities(raw, roles, columns, states, is_continuous),
        weight=_weights(raw, column) if (column := roles.one("weight")) else None,
        unit=raw.labels(column, needed=False).codes if (column := roles.one("unit")) else None,
        places=RawTable(pd.DataFrame(index=raw.table.index), raw.source, raw.unit),
        source_rows=rows.source_rows,
        notes=tuple(dict.fromkeys(notes)),
        times=times(rows, roles),
        groupings=groupings(raw, roles),
    )


def _terminated(
    rows: OrderedRows, timeline: Timeline, states: States, roles: Roles, notes: list[str]
) -> Flags:
    """Where nothing marks endings, an episode that shows no next state has ended."""
    if timeline.kind != "episodes" or rows.marks_endings or rows.terminated.any():
        return rows.terminated | (timeline.kind == "bandit")
    reading = "truncated if it has a next state, else as " * bool(roles.one("next_state"))
    notes.append(f"no column marks endings: an episode's last row was read as {reading}terminated")
    return timeline.is_last & (states.next_state < 0)


def _successors(
    rows: OrderedRows,
    timeline: Timeline,
    states: States,
    terminated: Flags,
    roles: Roles,
    notes: list[str],
) -> Ints:
    """Each row's next state as logged, or else the state of its next step, or else -1."""
    next_state, below = np.where(terminated, -1, states.next_state), np.roll(states.state, -1)
    raw, is_logged, leads_on = rows.raw, next_state >= 0, timeline.leads_on
    if roles.one("next_state"):
        differs = is_logged & leads_on & ~states.agree(next_state, below)
        odd = {
            "rows have a next state that is not the state of the next step": differs,
            "rows had no next state, and got the state of the next step": ~is_logged & leads_on,
        }
        notes += [raw.counted(marked, what) for what, marked in odd.items() if marked.any()]
    np.copyto(next_state, below, where=leads_on & ~is_logged)
    lost, fate = ~terminated & (next_state < 0), "had no successor and were left out"
    uncut = lost & ~rows.truncated
    kinds = {f"truncated rows {fate}": lost & rows.truncated}
    if timeline.kind == "transitions":
        kinds[f"rows {fate}; if a blank one ends an episode, set terminal_states=['']"] = uncut
    else:
        kinds[f"rows at the end of an episode {fate}"] = uncut & timeline.is_last
        kinds[f"rows before a gap in the steps {fate}"] = uncut & ~timeline.is_last
    notes += [Caution(raw.counted(mask, what)) for what, mask in kinds.items() if mask.any()]
    return next_state


def _rounded(values: Floats, states: States) -> Floats:
    """With vectors, numbers are rounded as the states are, so that every format agrees."""
    rounds = states.has_vectors and fits_float32(values)
    return values.astype(np.float32).astype(float) if rounds else values


def _weights(raw: RawTable, column: str) -> Floats:
    weights = raw.numbers(column)
    raw.refuse(weights <= 0, column, "is not a positive weight")
    return weights


def _propensities(
    raw: RawTable, roles: Roles, columns: Columns, states: States, are_densities: bool
) -> Floats | None:
    column = roles.one("propensity")
    if column is None or (not columns.propensity and np.isnan(raw.values(column)).all()):
        return None
    # ReAgent writes null where the logger had no choice.
    logged = np.nan_to_num(raw.numbers(column, gaps=roles.one("episode") == "mdp_id"), nan=1)
    chances, most = _rounded(logged, states), np.inf if are_densities else 1
    reason = "is not a positive density" if are_densities else "is not a probability in (0, 1]"
    if normalized(column) == "action_logp":
        chances, reason = np.exp(chances.clip(max=500)), "is not the logarithm of a probability"
    raw.refuse((chances <= 0) | (chances > most + 1e-6), column, reason)
    return chances.clip(max=most)


def _remarks(raw: RawTable, states: States, actions: list[str]) -> list[str]:
    """On cells that a model gets the average for, and on labels that look alike."""
    columns, notes = states.schema.state, list[str]()
    for what, cells in irregular(states.table, columns).items() if states.has_vectors else ():
        if "dates" not in what and (rows := np.asarray(cells.any(1))[states.state]).any():
            names = listed(columns[place].name for place in np.flatnonzero(cells.any(0)))
            fate = f"rows have a value in {names} that {what}, and is filled with the average"
            notes.append(Caution(raw.counted(rows, fate)))
    groups = {"actions": actions, "states": [] if states.has_vectors else list(states.table)}
    for kind, labels in (groups | {f"values of {c.name}": c.categories for c in columns}).items():
        seen: dict[str, str] = {}
        for label in labels:
            plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if (first := seen.setdefault(plain, label)) != label:
                notes.append(f"the {kind} {first!r} and {label!r} look alike, and were kept apart")
                break
    return notes
