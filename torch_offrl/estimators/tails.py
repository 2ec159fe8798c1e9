"""How extreme an outcome may be that a log has missed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_offrl.randomness import Floats

TAIL_ROWS, HEAVIEST_TAIL = 30, 0.8
_PIECE = 2**15  # weights at a time, so that they stay in the cache
_KEPT = 2**18  # of the largest residuals. The mean of more would only be less


@dataclass(frozen=True, eq=False)
class Tail:
    """One side of the rewards' noise.

    Attributes:
        shortfalls: The mean of the largest residual, of the largest two, and so on.
        rows: How many residuals there are.
        beyond: How many times the largest a residual is that passes it.
        declared: How far the user says that a reward can lie, if the log never went so far.
    """

    shortfalls: Floats
    rows: int
    beyond: float
    declared: float

    @classmethod
    def of(cls, residuals: Floats, declared: float) -> "Tail":
        """`beyond` is that of a Pareto's tail.

        Its index is Hill's, but with the median for the mean, so that a gap or a tie is no tail.
        """
        rows, least = len(residuals), max(len(residuals) - _KEPT, 0)
        ordered = np.sort(np.partition(residuals, least)[least:])[::-1]
        top, index = ordered[ordered > 0][: 2 + min(TAIL_ROWS, rows // 20)], 0.0
        if len(top) >= 4:
            spacings = np.arange(1, len(top)) * np.log(top[:-1] / top[1:])
            index = min(np.median(spacings) / np.log(2), HEAVIEST_TAIL)
        shortfalls = ordered.cumsum() / np.arange(1, len(ordered) + 1)
        return cls(shortfalls, rows, 1 / (1 - index), declared)

    def missed(self, exposure: "Exposure") -> float:
        """What one more row could add, among the n whose weights make the variance.

        Its residual is from the top 1 / n of all, or as declared.
        """
        top = np.clip(int(self.rows / exposure.rows), 1, len(self.shortfalls))
        return exposure.weight * max(float(self.shortfalls[top - 1]), self.declared)


class Exposure(NamedTuple):
    """How many `rows` make the variance of a weighted sum, and their typical `weight`."""

    rows: float
    weight: float

    @classmethod
    def of(cls, weights: NDArray[np.floating[Any]], side: int) -> "Exposure":
        """Among the `weights` [N] that have the sign of `side`."""
        powers = np.zeros(3)
        for piece in np.split(weights, range(_PIECE, len(weights), _PIECE)):
            squares = np.square(sizes := np.maximum(side * piece, 0, dtype=float))
            powers += squares.sum(), squares @ sizes, squares @ squares
        second, third, fourth = powers.tolist()
        return cls(second**2 / fourth, third / second) if fourth else cls(1, 0)


Tails = Sequence[Tail]  # below and above
