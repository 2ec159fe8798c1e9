"""Measurements with standard errors, and the comparisons that verdicts are made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import bdtr, stdtrit

from torch_offrl.analysis.claims import Condition
from torch_offrl.analysis.evidence import NotMeasuredError
from torch_offrl.analysis.statistics import margin_95
from torch_offrl.randomness import Floats, stream

# The chance that one true claim fails by chance, on each side: 3.7 standard errors with many seeds.
LEVEL = 1e-4
ROUNDING = 1e-9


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

    def above(self, bound: float) -> Condition:
        return Condition(self.value, "above", bound, self.tolerance)

    def below(self, bound: float) -> Condition:
        return Condition(self.value, "below", bound, self.tolerance)

    def near(self, predicted: float) -> Condition:
        return Condition(self.value, "near", predicted, self.tolerance)

    def at_least(self, bound: float) -> Condition:
        """Unlike `above`, this is met by a mean that sits exactly on the bound."""
        return Condition(self.value, "at least", bound, self.tolerance)

    def at_most(self, bound: float) -> Condition:
        return Condition(self.value, "at most", bound, self.tolerance)

    def __truediv__(self, divisor: float) -> "Mean":
        return Mean(self.value / divisor, self.error / abs(divisor), self.freedom)

    def __str__(self) -> str:
        """With its 95% interval."""
        return f"{self.value:.3g} ± {margin_95(self.error, self.freedom):.2g}"


def exactly(value: float, expected: float, tolerance: float = ROUNDING) -> Condition:
    return Condition(float(value), "near", expected, tolerance)


def exceeds(value: float, bound: float) -> Condition:
    """For a quantity that is computed, and so has no standard error."""
    return Condition(float(value), "above", bound, 0)


def never(events: ArrayLike) -> Condition:
    return exactly(int(np.count_nonzero(events)), 0, 0)


def worst_by(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    """The rows at that value of `key` which has the highest mean suboptimality."""
    return max(
        (part for _, part in rows.groupby(key)), key=lambda part: part["suboptimality"].mean()
    )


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


def _share_quantile(level: float, trials: int, chance: float) -> float:
    """The least share of events whose binomial distribution function reaches `level`."""
    return int(np.searchsorted(bdtr(np.arange(trials + 1), trials, chance), level)) / trials


def as_often_as(events: "pd.Series[bool]", chance: float) -> Condition:
    """By an exact binomial test, on the side to which the share strays."""
    share = events.mean()
    limit = _share_quantile(1 - LEVEL if share > chance else LEVEL, len(events), chance)
    return Condition(share, "near", chance, abs(limit - chance))


def rarer_than(events: "pd.Series[bool]", chance: float) -> Condition:
    limit = _share_quantile(LEVEL, len(events), chance)
    return Condition(events.mean(), "below", chance, chance - limit + 0.5 / len(events))


def not_rarer_than(events: "pd.Series[bool]", chance: float) -> Condition:
    least = _share_quantile(LEVEL, len(events), chance)
    return Condition(float(events.mean()), "at least", chance, chance - least + ROUNDING)


def more_often_than(events: "pd.Series[bool]", chance: float) -> Condition:
    """The data must show it, with 95% confidence: for a chance of 0.95, 99 events in 100."""
    limit = _share_quantile(0.95, len(events), chance)
    if limit == 1:
        needed = math.ceil(math.log(0.05) / math.log(chance))
        raise NotMeasuredError(f"showing a share of {chance:.0%} takes at least {needed} seeds")
    return Condition(events.mean(), "above", chance, limit + 0.5 / len(events) - chance)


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
