"""An estimate, and its confidence limits by a bootstrap over units."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from torch_offrl.estimators.tails import Exposure, Tails
from torch_offrl.randomness import Floats

# Where noise alone picks the action, each half's noise is in the other's estimate too. The two
# then correlate by this much for two actions, and by less for more.
HALVES_CORRELATION = 2 / math.pi
_EXACT_UNITS = 500  # the rest, each of which is small, add up to a Gaussian


@dataclass(frozen=True, eq=False)
class Value:
    """An estimate, and where its error comes from. Subtracting two from one log pairs them.

    Attributes:
        influence: [U] what each unit adds to the error.
        weights: [N] how much each row's reward counts.
        tails: Of the rewards' noise, once they are known.
        untried: The share of the policy's decisions that the log has not tried.
        down, up: How far the truth may lie from the estimate, for reasons other than noise.
        scatter: The variance of the separate errors of untried actions.
        unsteady: Where two halves judged each other's policy, the variance that comes from the
            policy's own dependence on these rows.
    """

    estimate: float
    influence: Floats
    weights: NDArray[np.floating[Any]]
    tails: Tails = ()
    untried: float = 0.0
    down: float = 0.0
    up: float = 0.0
    scatter: float = 0.0
    unsteady: float | None = None

    def __sub__(self, other: "Value") -> "Value":
        known = [each.unsteady for each in (self, other) if each.unsteady is not None]
        return Value(
            self.estimate - other.estimate,
            self.influence - other.influence,
            self.weights - other.weights,
            self.tails,
            max(self.untried, other.untried),
            self.down + other.up,
            self.up + other.down,
            self.scatter + other.scatter,
            sum(known) if known else None,
        )

    @classmethod
    def joined(cls, parts: Sequence["Value"], shares: Floats) -> "Value":
        """The mean of estimates from separate logs, which have these `shares` of the whole."""
        each = list(zip(shares.tolist(), parts, strict=True))
        return cls(
            influence=np.concatenate([share * part.influence for share, part in each]),
            weights=np.concatenate([share * part.weights for share, part in each]),
            tails=parts[0].tails,
            scatter=sum(share**2 * part.scatter for share, part in each),
            **{
                name: float(shares @ [getattr(part, name) for part in parts])
                for name in ("estimate", "untried", "down", "up")
            },
        )

    def widened(self, shift: float) -> "Value":
        """With room for the truth to lie `shift` away."""
        down, up = self.down + max(-shift, 0), self.up + max(shift, 0)
        return dataclasses.replace(self, down=down, up=up)

    @property
    def error(self) -> float:
        """A standard error, in which `down` and `up` count as two."""
        return math.sqrt(self._variance) + (self.down + self.up) / 4

    @property
    def _variance(self) -> float:
        own = float(self.influence @ self.influence)
        return own + HALVES_CORRELATION * min(own, self.unsteady or 0) + self.scatter

    @cached_property
    def _exposures(self) -> list[Exposure]:
        return [Exposure.of(self.weights, side) for side in (1, -1)]

    def interval(self, among: int = 1) -> tuple[float, float]:
        """At 95%. If it was picked as the best `among` several, its lower end allows for that."""
        return self.limit(-1, 0.025 / among), self.limit(+1, 0.025)

    def limit(self, side: int, tail: float) -> float:
        """The lower (-1) or upper (+1) limit, which the truth passes with the chance `tail`.

        It is a quantile of the Bayesian bootstrap, with half a unit more for what the log missed,
        as in Jeffreys' interval for a click rate. That unit lies beyond all others, and is as
        extreme as one heavy row could be.
        """
        influence, (below, above) = side * self.influence, self.tails
        if len(influence) < 2 or not math.isfinite(self._variance):
            return side * math.inf
        beyond = (above if side > 0 else below).beyond
        along, against = self._exposures[::side]
        missed = max(beyond * influence.max(), above.missed(along), below.missed(against))
        if len(influence) > _EXACT_UNITS:
            influence = influence[np.argpartition(-abs(influence), _EXACT_UNITS)[:_EXACT_UNITS]]
        rest = max(self._variance - float(influence @ influence), 0.0)
        score = float(stdtrit(len(self.influence) - 1, 1 - tail))
        shapes = np.append(np.ones(len(influence)), 0.5)
        margin = missed / 2 + _quantile(np.append(influence, missed), shapes, rest, score)
        return self.estimate + side * float(margin + (self.up if side > 0 else self.down))


def effective_size(weights: NDArray[np.floating[Any]]) -> float:
    """How many equal weights these are worth (Kish)."""
    squares = np.einsum("n,n->", weights, weights, dtype=float)
    return float(weights.sum(dtype=float) ** 2 / (squares or 1))


def _quantile(sizes: Floats, shapes: Floats, variance: float, score: float) -> float:
    """Of a Gaussian plus `sizes` times centered Gamma(`shapes`), at the level of a normal `score`.

    The saddlepoint approximation (Barndorff-Nielsen's r*) stands in for drawing the weights.
    """
    if not (scale := math.sqrt(sizes @ sizes + variance)):
        return 0.0
    sizes, variance = sizes / scale, variance / scale**2
    low, high, point = 0.0, 1 / max(sizes.max(), 0.01), 0.0
    for _ in range(24):
        tilt = (low + high) / 2
        tilted = sizes / (1 - tilt * sizes)
        point = float(shapes @ (tilted - sizes)) + variance * tilt
        cumulant = variance * tilt**2 / 2 - shapes @ (np.log1p(-tilt * sizes) + tilt * sizes)
        root = math.sqrt(2 * (tilt * point - cumulant))
        reached = root + math.log(tilt * math.sqrt(shapes @ tilted**2 + variance) / root) / root
        low, high = (tilt, high) if reached < score else (low, tilt)
    return scale * point
