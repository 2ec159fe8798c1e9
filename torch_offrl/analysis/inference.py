"""Measurements with standard errors, and the comparisons that verdicts are made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import bdtr, bdtrc, stdtrit

from torch_offrl.analysis.evidence import NotMeasuredError
from torch_offrl.randomness import Floats, stream

# The chance that one true claim fails by luck, on each side: 3.7 standard errors with many seeds.
LEVEL = 1e-4


@dataclass(frozen=True)
class Mean:
    """A measurement and its standard error. Every comparison with a NaN is false."""

    value: float
    error: float
    freedom: float = math.inf

    @classmethod
    def of(cls, samples: ArrayLike) -> "Mean":
        values = np.asarray(samples, dtype=float)
        if len(values) < 2:
            raise NotMeasuredError("a standard error needs at least two seeds")
        return cls(values.mean(), values.std(ddof=1) / math.sqrt(len(values)), len(values) - 1)

    @property
    def tolerance(self) -> float:
        return float(self.error * stdtrit(self.freedom, 1 - LEVEL))

    def above(self, bound: float) -> bool:
        return self.value - self.tolerance > bound

    def below(self, bound: float) -> bool:
        return self.value + self.tolerance < bound

    def near(self, predicted: float) -> bool:
        return abs(self.value - predicted) <= self.tolerance

    def __truediv__(self, divisor: float) -> "Mean":
        return Mean(self.value / divisor, self.error / abs(divisor), self.freedom)

    def __str__(self) -> str:
        """With its 95% interval."""
        return f"{self.value:.3g} ± {self.error * stdtrit(self.freedom, 0.975):.2g}"


def paired(first: pd.DataFrame, second: pd.DataFrame, column: str = "suboptimality") -> Mean:
    """`first` minus `second`, seed by seed."""
    both = first.merge(second, on="seed")
    return Mean.of(both[f"{column}_x"] - both[f"{column}_y"])


def fitted_slope(x: ArrayLike, log_y: ArrayLike, log_errors: ArrayLike) -> Mean:
    """The least-squares slope through independent points with known standard errors."""
    points = np.asarray(x, dtype=float)
    if len(np.unique(points)) < 2:
        raise NotMeasuredError("a slope needs at least two points")
    centered = points - points.mean()
    weights = centered / (centered @ centered)
    error = np.linalg.norm(weights * np.asarray(log_errors))
    return Mean(float(weights @ np.asarray(log_y)), float(error))


def log_slope(x: ArrayLike, means: list[Mean]) -> Mean:
    """The slope of log(mean) against `x`."""
    values = np.array([mean.value if mean.value > 0 else np.nan for mean in means])
    return fitted_slope(x, np.log(values), [mean.error for mean in means] / values)


def too_few(events: "pd.Series[bool]", chance: float) -> bool:
    """Whether `events` are too rare to have this chance, by an exact binomial test."""
    return bool(bdtr(int(events.sum()), len(events), chance) < LEVEL)


def too_many(events: "pd.Series[bool]", chance: float) -> bool:
    return bool(bdtrc(int(events.sum()) - 1, len(events), chance) < LEVEL)


def size_needed(table: pd.DataFrame, shortfall: Callable[[Floats], Floats]) -> Mean:
    """The log of the size from which `shortfall` stays at or below 0; NaN if it never does.

    `table` has rows in order of size and a column per seed, and `shortfall` turns it into one
    number per size. The standard error comes from resampling the seeds.
    """
    log_sizes = np.log(table.index.unique("size").to_numpy(float))
    values, rng = table.to_numpy(float), stream("bootstrap")

    def crossing(sample: Floats) -> float:
        gaps = shortfall(sample)
        last = int(max(np.flatnonzero(~(gaps <= 0)), default=-1))
        if last in (-1, len(gaps) - 1):
            return float(log_sizes[0]) if last == -1 else math.nan
        return float(np.interp(0, gaps[[last + 1, last]], log_sizes[[last + 1, last]]))

    resampled = [crossing(rng.choice(values, values.shape[1], axis=1)) for _ in range(200)]
    return Mean(crossing(values), float(np.std(resampled, ddof=1)))
