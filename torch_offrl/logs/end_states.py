"""States that end an episode, in a log that has no flag for them."""

import dataclasses

import numpy as np

from torch_offrl.errors import Caution, InputError
from torch_offrl.logs.cells import Flags, as_text, one_spelling
from torch_offrl.logs.episodes import OrderedRows
from torch_offrl.logs.roles import Roles
from torch_offrl.logs.schema import LABEL_JOINER
from torch_offrl.logs.states import States, read_labels
from torch_offrl.randomness import Ints


def ended_at(
    rows: OrderedRows, roles: Roles, ends: tuple[str, ...], must_occur: bool, notes: list[str]
) -> OrderedRows:
    """A row that leads to one of the `ends` is terminated, and one that starts there is no step."""
    raw, later = rows.raw, roles.found["next_state"]
    wanted = {_spelled(label, len(roles.found["state"])): label for label in ends}
    own = read_labels(raw, roles.found["state"], needed=False)
    after = read_labels(raw, later, needed=False) if later else own
    if must_occur and (unseen := sorted(wanted.keys() - {*own.names, *after.names})):
        raise InputError(
            f"terminal_states names {wanted[unseen[0]]!r}, which is not in {raw.source}"
        )
    inside, arrives = (
        np.array([n in wanted for n in names])[codes] for codes, names in (own, after)
    )
    if not later:
        arrives = np.roll(inside, -1) & rows.goes_on & ~rows.truncated
    rows = dataclasses.replace(rows, terminated=rows.terminated | arrives)
    if not inside.any():
        return rows
    what = raw.counted(inside, "rows start in one of the terminal_states, and were left out")
    if inside.all():
        raise InputError(f"{raw.source} has no rows left: {what}")
    if np.nan_to_num(raw.values(roles.objective))[inside].any():
        what += ", with their rewards; put a final reward on the row that leads there"
    notes.append(what)
    return rows.select(~inside)


def _spelled(label: str, columns: int) -> str:
    """A state of several columns may be written as 3|4, (3, 4) or [3, 4]."""
    parts = [label] * columns  # a blank state is blank in every column
    if columns > 1 and label:
        parts = label.split("|") if "|" in label else label.strip("[]()").split(",")
    return LABEL_JOINER.join(one_spelling(as_text(parts)).str.normalize("NFC"))


def unmarked_ends(
    states: States, next_state: Ints, terminated: Flags, truncated: Flags
) -> list[str]:
    """Warn of states that episodes reach and never leave."""
    size, state = len(states.table), states.state
    moves = ~terminated & (next_state >= 0) & (next_state != state)
    visits = np.bincount(state, minlength=size)
    exits = visits - np.bincount(state[~(moves | terminated)], minlength=size)
    loops = np.bincount(state[next_state == state], minlength=size)
    # A state in which an episode was cut off is often seen nowhere else, by chance or by design.
    arrivals = np.bincount(next_state[moves & ~truncated], minlength=size)
    # In a sparse log many states are met once or twice, and only repeats tell.
    is_sparse = states.has_vectors or (visits == 1).sum() > 0.05 * max(len(state), 100)
    enough = 3 if is_sparse or terminated.any() else 1
    findings = {
        "appear only as next states": (visits == 0) & (arrivals >= enough),
        "only lead back to themselves": (exits == 0) & (loops >= enough) & (arrivals >= enough),
    }
    notes: list[str] = []
    for what, found in findings.items():
        if count := int(found.sum()):
            commonest = np.flatnonzero(found)[np.argsort(-arrivals[found], kind="stable")[:5]]
            names = [
                "|".join(f"{x:g}" for x in entry) if states.has_vectors else entry
                for entry in states.table[commonest]
            ]
            notes.append(
                Caution(
                    f"{count:,} states {what}, with no flag, so episodes were read as going on "
                    f"there; if they end there, set terminal_states="
                    f"[{','.join(names)}{',...' * (count > 5)}]"
                )
            )
    return notes
