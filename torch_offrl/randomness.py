"""Independent random streams, and exact draws from tables of probabilities."""

import zlib

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def stream(purpose: str, *keys: int) -> np.random.Generator:
    """A generator that depends on its purpose and keys, and on nothing drawn elsewhere."""
    # SeedSequence cuts integers into 32-bit words; a fixed width keeps keys from colliding.
    words = np.array([zlib.crc32(purpose.encode()), *keys], dtype=np.uint64).view(np.uint32)
    return np.random.default_rng(words)


def multinomial(rng: np.random.Generator, totals: Ints, probabilities: Floats) -> Ints:
    """Split `totals` [N] over the columns of `probabilities` [N, K]. Returns counts [N, K]."""
    counts = rng.multinomial(totals, probabilities)
    # NumPy gives the last column whatever rounding leaves over. Near 10^12 draws that can be
    # a whole sample, which must not land on an impossible outcome.
    stray = counts[:, -1] * (probabilities[:, -1] == 0)
    if stray.any():
        counts[:, -1] -= stray
        counts[np.arange(len(counts)), probabilities.argmax(1)] += stray
    return counts


def categorical(probabilities: Floats, rows: Ints, uniforms: Floats) -> Ints:
    """Draw a column from each of the `rows` [N] of `probabilities` [R, K], by inversion."""
    if len(rows) < len(probabilities):
        probabilities, rows = probabilities[rows], np.arange(len(rows))
    cumulative = probabilities.cumsum(1)
    cumulative /= cumulative[:, -1:]
    # A binary search in all rows at once, for the first column whose sum passes the uniform.
    columns = probabilities.shape[1]
    flat, first = cumulative.ravel(), rows * columns
    position: Ints = first.copy()
    while columns > 1:
        half = columns // 2
        position += half * (flat[half - 1 :].take(position) <= uniforms)
        columns -= half
    position -= first
    return position
