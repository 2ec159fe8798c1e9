"""Independent random streams, and exact draws from tables of probabilities."""

import zlib
from functools import cached_property
from typing import Any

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
    return _search(_cumulative(probabilities), rows, uniforms)


def _cumulative(probabilities: Floats) -> Floats:
    cumulative = probabilities.cumsum(1)
    cumulative /= cumulative[:, -1:].copy()
    return cumulative


def _search(cumulative: Floats, rows: Ints, uniforms: Floats) -> Ints:
    """A binary search in all rows at once, for the first column whose sum passes the uniform."""
    columns = cumulative.shape[1]
    flat, first = cumulative.ravel(), rows * columns
    position: Ints = first.copy()
    while columns > 1:
        half = columns // 2
        position += half * (flat[half - 1 :].take(position) <= uniforms)
        columns -= half
    position -= first
    return position


class Multinomials:
    """Repeated multinomial draws from the rows of `probabilities` [R, K]."""

    # One binomial draw costs about as much as this many single samples.
    SAMPLES_PER_BINOMIAL = 5
    SLICES = 1024

    def __init__(self, probabilities: Floats) -> None:
        self.probabilities = probabilities

    def draw(self, rng: np.random.Generator, totals: Ints) -> Ints:
        """[R, K] counts, whose rows add up to `totals` [R]."""
        rows, columns = self.probabilities.shape
        if totals.sum() > self.SAMPLES_PER_BINOMIAL * rows * columns:
            return multinomial(rng, totals, self.probabilities)
        cumulative, guide = self._tables
        # Narrow types keep the samples in the cache, and `wrap` only skips a check of the bounds.
        piece = rng.integers(self.SLICES, size=totals.sum(), dtype=np.uint16)
        firsts = np.arange(0, len(guide), self.SLICES, dtype=np.min_scalar_type(len(guide)))
        place = firsts.repeat(totals) + piece
        column = guide.take(place, mode="wrap")
        unsure = np.flatnonzero(column == columns)
        row, piece = (place.take(unsure) // self.SLICES).astype(np.int64), piece.take(unsure)
        uniforms = np.minimum((piece + rng.random(len(row))) / self.SLICES, np.nextafter(1, 0))
        column[unsure] = _search(cumulative, row, uniforms)
        cell = np.arange(0, rows * columns, columns).repeat(totals)
        cell += column
        return np.bincount(cell, minlength=rows * columns).reshape(rows, columns)

    @cached_property
    def _tables(self) -> tuple[Floats, NDArray[Any]]:
        """The guide cuts [0, 1) into slices, and names the column that holds each, or else K."""
        cumulative = _cumulative(self.probabilities)
        edges = (cumulative * self.SLICES).astype(np.int64)
        (rows, columns), lengths = edges.shape, np.diff(edges, prepend=0).ravel()
        guide = np.tile(np.arange(columns, dtype=np.min_scalar_type(columns)), rows).repeat(lengths)
        row, column = np.nonzero(edges < self.SLICES)
        guide[row * self.SLICES + edges[row, column]] = columns
        return cumulative, guide
