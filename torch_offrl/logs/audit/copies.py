"""Whether rows are in a log several times, so that they would pass for fresh evidence.

Rows of a small table rightly come back. What does not is their luck: the same outcomes, where the
state and the action leave the outcome open, in the same order or the same number of times.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.logs.audit.questions import Finding
from torch_offrl.logs.log import Log
from torch_offrl.randomness import Ints

ENOUGH = 40  # so many outcomes of at most even odds do not repeat by chance
WINDOW = 20  # rows of a run, which must go on for ten more
_SAMPLE = 200_000


def repeated_rows(log: Log) -> Iterator[Finding]:
    # All rows of some states, since a sample of rows would part the copies.
    stride = max(1, min(len(log.state) // _SAMPLE, len(log.states) // 10))
    rows = np.flatnonzero(log.state % stride == 0)
    pair = _hashed(log.state[rows], log.action[rows])
    row = _hashed(pair, log.reward[rows] + 0.0, log.next_state[rows])
    count = _counts(row)
    # Measurements are luck themselves, wherever a table could not list them.
    has_measurements = (
        log.has_vectors
        and len(log.states) > 100
        and np.nanmax(log.states[:1000] % 1, initial=0) > 0
    )
    is_lucky = (count <= 0.6 * _counts(pair)) | (has_measurements and np.median(count) < 10)
    timed_count, timed_pairs = (_counts(_hashed(part, log.step[rows])) for part in (row, pair))
    is_lucky &= (timed_count < timed_pairs) | (timed_pairs < 10)  # or else the step decides it
    copies = int(np.gcd.reduce(count))
    if (
        copies > 1
        and is_lucky.sum() >= ENOUGH * copies
        and len(pd.unique(row[is_lucky])) >= ENOUGH // 2
    ):
        cause = f"every row is repeated, as if the log were made of {copies} copies"
        yield Finding("repeats", cause, f"set columns.copies={copies} to keep one")

    # Among independent rows, the numbers that occur k - 1, k and k + 1 times are log-convex, as in
    # any mixture of Poisson laws. Copies make a peak. States that also come back with another
    # action or outcome show that they come back honestly.
    differs = count < np.bincount(log.state)[log.state[rows]]
    is_honest = has_measurements and differs.mean() > 0.05 * (count > 1).mean()
    usual, lucky = (np.bincount(c[c < 12], minlength=12)[1:] for c in (count, count[is_lucky]))
    times = np.arange(1, 12)
    beside = (usual / times) ** 0.5 + 2  # with room for chance
    is_peak = (lucky / times)[1:-1] > np.maximum(2.5 * beside[:-2] * beside[2:], ENOUGH)
    if is_peak.any() and not is_honest:
        marked = is_lucky & (count == times[1 + is_peak.argmax()])
        first = log.places.place(rows[marked.argmax()])
        cause = f"far more rows are repeated exactly than chance explains, such as {first}"
        yield Finding("repeats", cause, "delete the copies")

    # Otherwise, look for a run of lucky rows that comes again, more than its own length later.
    places = np.flatnonzero(is_lucky)[: 10 * _SAMPLE]
    if len(places) < 2 * WINDOW:
        return
    rows, row = rows[places], _hashed(row[places], np.diff(places, prepend=0))
    runs = np.convolve(row, pd.util.hash_array(np.arange(WINDOW)), "valid")
    surprise = np.convolve(np.log(len(row) / _counts(row)), np.ones(WINDOW), "valid")
    before = pd.Series(np.arange(len(runs))).groupby(runs).shift().to_numpy()
    again = np.flatnonzero((np.arange(len(runs)) - before >= WINDOW) & (surprise > 1.5 * WINDOW))
    if len(pd.unique(runs[again])) < 10:
        return
    first, second = (log.places.place(rows[int(place)]) for place in (before[again[0]], again[0]))
    cause = f"the rows from {second} on repeat those from {first} on"
    yield Finding("repeats", cause, "delete the copies")


def _hashed(*columns: NDArray[np.generic]) -> NDArray[np.uint64]:
    found = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        found = pd.util.hash_array(found + pd.util.hash_array(column))
    return found


def _counts(values: NDArray[np.uint64]) -> Ints:
    """[N] how often each value occurs."""
    codes = pd.factorize(values)[0]
    return np.bincount(codes)[codes]
