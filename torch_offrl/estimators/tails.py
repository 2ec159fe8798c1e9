"""How extreme an outcome may be that a log has missed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torch_offrl.randomness import Floats

TAIL_ROWS, HEAVIEST_TAIL = 30, 0.8


@dataclass(frozen=True, eq=False)
class Tail:
    """One side of the rewards' noise.

    Attributes:
        shortfalls: [N] the mean of the largest residual, of the largest two, and so on.
        beyond: How many times the largest a residual is that passes it.
        declared: How far the user says that a reward can lie, if the log never went so far.
    """

    shortfalls: Floats
    beyond: float
    declared: float

    @classmethod
    def of(cls, residuals: Floats, declared: float) -> "Tail":
        """`beyond` is that of a Pareto's tail.

        Its index is Hill's, but with the median for the mean, so that a gap or a tie is no tail.
        """
        ordered = np.sort(residuals)[::-1]
        top, index = ordered[ordered > 0][: 2 + min(TAIL_ROWS, len(ordered) // 20)], 0.0
        if len(top) >= 4:
            spacings = np.arange(1, len(top)) * np.log(top[:-1] / top[1:])
            index = min(np.median(spacings) / np.log(2), HEAVIEST_TAIL)
        return cls(ordered.cumsum() / np.arange(1, len(ordered) + 1), 1 / (1 - index), declared)

    def missed(self, weights: Floats) -> float:
        """What one more row could add, among those whose positive `weights` make the variance.

        If there are n of those, its residual is from the top 1 / n of all, or as declared.
        """
        squares = weights[weights > 0] ** 2
        if not (total := squares.sum()):
            return 0.0
        rows = 1 / np.square(squares / total).sum()
        shortfall = self.shortfalls[max(int(len(self.shortfalls) / rows) - 1, 0)]
        return float(squares @ np.sqrt(squares) / total * max(shortfall, self.declared))


Tails = Sequence[Tail]  # below and above
