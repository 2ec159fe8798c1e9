"""Whether each row leads to the state that it is read as leading to."""

import re
from collections.abc import Iterator

import numpy as np

from torch_offrl.logs.audit.questions import MOST_LAG, SURE, Finding, Sample, where
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.log import Log
from torch_offrl.logs.resets import Moves
from torch_offrl.logs.states import States

MOST_STREAMS = 16


def misplaced_next_states(sample: Sample) -> Iterator[Finding]:
    """Whether the next state, or a column of it, is the state of another row than the next."""
    log, names = sample.log, sample.log.roles.found["next_state"]
    repair = f"set columns.ignore=[{_stem(names)}] to take it from the next row"
    if not names or sample.moves.sum() < 10:
        return

    logged = sample.cells(sample.next_state)

    def differs(offset: int) -> Flags:
        other = sample.cells(log.state[sample.at(offset)])
        found: Flags = (other != logged) & (other == other) & (logged == logged)  # NaN is a gap
        return found

    is_asked = sample.moves & sample.has(1)
    wrong, moved = differs(1)[is_asked], differs(0)[is_asked]
    copied: dict[int, Flags] = {}
    if log.kind == "episodes" and wrong.any():
        for offset in (0, -1, *range(2, MOST_LAG + 1)):
            rows = is_asked & sample.has(offset)
            misses = wrong[rows[is_asked]].sum(0)
            copied[offset] = (misses >= 3) & (differs(offset)[rows].sum(0) < 0.2 * misses)
    elif wrong.any():
        # The row below may be anyone's, unless some column that changes shows the rows in order.
        is_ordered = ((moved.mean(0) > 0.5) & (wrong.mean(0) < 0.2)).any()
        is_still = (log.next_state == log.state)[log.next_state >= 0].all()
        copied[0] = ~moved.any(0) & (wrong.mean(0) > 0.5 if is_ordered else is_still)
    for offset, columns in copied.items():
        if columns.any():
            whose = f"the state of {where(offset)}" if offset else "the row's own state"
            cause = f"{names[columns.argmax()]} is a copy of {whose}, and is no next_state"
            yield Finding("next_state", cause, repair)


def _stem(names: list[str]) -> str:
    """`next_state` for `next_state_0`, `next_state_1`, ..."""
    return ",".join(dict.fromkeys(re.sub(r"_\d+$", "", name) for name in names))


def turns(sample: Sample) -> Iterator[Finding]:
    """Whether the row below follows from some earlier row, as when environments take turns."""
    for count in range(2, MOST_STREAMS + 1):
        rival = [sample.state(1 - count), sample.action(1 - count)]
        if sample.successor.advantage(rival, sample.has(1 - count, True), 0.1):
            yield Finding(
                "order",
                f"a row's state is better explained by {where(-count)} than by the previous "
                f"row, as if {count} environments or agents took turns",
                f"set columns.environment={count}, or name their column with columns.unit",
            )


def hidden_time_limit(log: Log) -> Iterator[Finding]:
    """Whether episodes start afresh every so many steps, as in D4RL's files without `timeouts`."""
    moves = Moves(States(log.schema, log.states, log.state, log.next_state), log.next_state)
    known, step = moves.successor >= 0, log.step[: len(moves.state)]
    if known.sum() < 20:
        return
    ranks = moves.surprise(known)[1][known] - 0.5
    sums, counts = np.bincount(step[known], ranks), np.bincount(step[known])
    scores = {
        limit: sums[limit - 1 :: limit].sum() * (12 / counts[limit - 1 :: limit].sum()) ** 0.5
        for limit in range(2, min(len(sums), len(ranks) // 3) + 1)
    }
    limit = max(scores, key=scores.__getitem__, default=0)
    if scores.get(limit, 0) > SURE and moves.restart(
        step % limit == limit - 1, known, log.is_first
    ):
        yield Finding(
            "order",
            f"every {limit:,} steps the state starts afresh, as after a reset, and no column "
            f"such as timeouts marks it",
            f"set columns.time_limit={limit} to cut the episodes there",
        )
