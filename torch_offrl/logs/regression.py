"""How well some columns predict others, on rows that were held out. The audit rests on this.

An input is codes [n] or numbers [n, d], and a target is numbers [n, m]. Every error is
leave-one-out, so an input that tells nothing earns nothing, however many values it has.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.logs.cells import Flags
from torch_offrl.logs.schema import StateColumn
from torch_offrl.randomness import Floats, Ints, stream

Input = NDArray[Any]
_PRIOR_ROWS = (0.1, 2, 40, 1e9)  # how firmly a cell's mean is held to that of a coarser cell
_RIDGES = (1e-4, 1, 100)
_CODES, _COLUMNS, _WAVES, _CELLS = 16, 48, 32, 12


def indicators(codes: Ints) -> Floats:
    """[n, m] as a target: one-hot, or for many codes, random signs that are as far apart."""
    codes, distinct = pd.factorize(codes)
    if len(distinct) <= _CODES:
        return np.eye(len(distinct))[codes]
    signs: Floats = stream("signs").choice([-1, 1], (len(distinct), _CODES)) / _CODES**0.5
    return signs[codes]


def coordinates(vectors: Floats, columns: Sequence[StateColumn]) -> Floats:
    """[n, d] raw vectors, standardized, with indicators for categories and 0 for a gap."""
    parts = [
        values[:, None] == np.arange(min(len(column.categories), _CODES) or 1)
        if column.kind == "category"
        else values[:, None]
        for values, column in zip(vectors.T, columns, strict=True)
    ]
    points = np.hstack(parts).astype(float)
    points = points[:, np.fmax.reduce(points) > np.fmin.reduce(points)]
    if not points.size:
        return np.zeros((len(vectors), 1))
    points = np.nan_to_num((points - np.nanmean(points, 0)) / np.nanstd(points, 0))
    if (width := points.shape[1]) > _COLUMNS:  # an image, say
        points = points @ stream("projection").normal(size=(width, _COLUMNS)) / width**0.5
    return np.asarray(points, dtype=float)


def features(points: Floats) -> Floats:
    """The points with random Fourier features, so that a linear model of them can bend."""
    rng, width = stream("waves"), points.shape[1]
    frequencies = rng.normal(size=(width, _WAVES)) * np.geomspace(0.5, 3, _WAVES) / width**0.5
    return np.hstack([points, 0.3 * np.cos(points @ frequencies + rng.uniform(0, 7, _WAVES))])


def predictions(target: Floats, inputs: Sequence[Input], fitted: Flags) -> Floats:
    """[n, m] each row's target, as predicted from the other rows that are `fitted`.

    Each input of codes splits the cells further, and a cell's own fit counts as far as it helps.
    """
    codes = [column for column in inputs if column.ndim == 1]
    numbers = [columns for columns in inputs if columns.ndim == 2]
    others = np.maximum(fitted.sum() - fitted, 1)[:, None]
    mean, found = (fitted @ target - target * fitted[:, None]) / others, []
    for order in [codes] if numbers or len(codes) < 2 else [codes, codes[::-1]]:
        guess = mean
        for cell in _cells(order, len(target), whole_first=bool(numbers)):
            if numbers:
                own = _ridge_by_cell(target, np.hstack(numbers), cell, fitted, guess)
                blends = [guess + share * (own - guess) for share in (0, 0.3, 0.7, 1)]
                guess = _closest(target, blends, fitted)
            else:
                guess = _mean_by_cell(target, cell, fitted, guess)
        found.append(guess)
    return _closest(target, found, fitted)


def errors(target: Floats, inputs: Sequence[Input], fitted: Flags) -> Floats:
    """[n] squared errors."""
    misses = target - predictions(target, inputs, fitted)
    return _dot(misses, misses)


def evidence(errors: Floats, lower: Floats, episode: Ints | None = None) -> float:
    """By how many standard errors the `lower` errors are below the others, row for row.

    Rows of one `episode` may gain together, and then count for less.
    """
    if len(gain := errors - lower) < 10:
        return 0
    luck = gain - gain.mean()
    together = luck if episode is None else np.bincount(episode, luck)
    return float(gain.sum() / (max(luck @ luck, together @ together) ** 0.5 + 1e-9))


def association(residuals: Floats, inputs: Sequence[Input]) -> float:
    """By how many standard errors rows with like inputs have like residuals [n, m].

    This is a kernel score test. It fits nothing, so it is a quick way to rule inputs out.
    """
    codes = [column for column in inputs if column.ndim == 1]
    numbers = [columns for columns in inputs if columns.ndim == 2]
    sizes, scores = _dot(residuals, residuals), [0.0]
    gram = residuals.T @ residuals
    share = np.square(gram).sum() / (gram.trace() ** 2 + 1e-300)  # one over the free columns
    for cell in _cells(codes[::-1], len(residuals), whole_first=bool(numbers)):
        if numbers:
            x = np.hstack([np.ones((len(cell), 1)), *numbers])
            groups = [np.flatnonzero(cell == c) for c in np.argsort(-np.bincount(cell))[:_CELLS]]
            own = np.concatenate([sizes[rows] * _dot(x[rows], x[rows]) for rows in groups])
            total = sum(np.square(x[rows].T @ residuals[rows]).sum() for rows in groups)
            spread = sum(np.square(x[rows].T * sizes[rows] @ x[rows]).sum() for rows in groups)
        else:
            own, spread = sizes, np.square(np.bincount(cell, sizes)).sum()
            total = sum(np.square(np.bincount(cell, y)).sum() for y in residuals.T)
        scores.append((total - own.sum()) / (2 * share * abs(spread - own @ own) + 1e-300) ** 0.5)
    return max(scores)


def _dot(first: Floats, second: Floats) -> Floats:
    products: Floats = np.einsum("ij,ij->i", first, second)
    return products


def _cells(codes: list[Ints], rows: int, whole_first: bool) -> Iterator[Ints]:
    """Ever finer groups of the rows."""
    cell = np.zeros(rows, dtype=np.int64)
    if whole_first:
        yield cell
    for column in codes:
        yield (cell := pd.factorize(cell * (int(column.max()) + 2) + column)[0])


def _closest(target: Floats, guesses: list[Floats], fitted: Flags) -> Floats:
    return min(guesses, key=lambda guess: float(_dot(target - guess, target - guess) @ fitted))


def _mean_by_cell(target: Floats, cell: Ints, fitted: Flags, prior: Floats) -> Floats:
    """The mean of the cell's other rows and of some rows' worth of the `prior`."""
    own, count = target * fitted[:, None], np.bincount(cell, fitted)[cell] - fitted
    sums = np.stack([np.bincount(cell, y) for y in own.T], 1)[cell] - own
    pull = sums - count[:, None] * prior
    gain, cost = 2 * _dot(target - prior, pull), _dot(pull, pull)
    shares = (1 / (count + rows) for rows in _PRIOR_ROWS)
    share = max(shares, key=lambda share: float((share * (gain - share * cost)) @ fitted))
    found: Floats = prior + share[:, None] * pull
    return found


def _ridge_by_cell(
    target: Floats, numbers: Floats, cell: Ints, fitted: Flags, otherwise: Floats
) -> Floats:
    """A ridge regression in each of the largest cells."""
    found, sizes = otherwise.copy(), np.bincount(cell, fitted)
    for number in np.argsort(-sizes)[: min(_CELLS, (sizes > 4).sum())]:
        rows = cell == number
        own, level = fitted[rows], target[rows & fitted].mean(0)
        x, y = numbers[rows] - numbers[rows & fitted].mean(0), target[rows] - level
        spectrum, axes = np.linalg.eigh(x[own].T @ x[own])
        x = x @ axes
        moments, squares, guesses = x[own].T @ y[own], x**2, []
        for ridge in _RIDGES:
            inverse = 1 / (spectrum.clip(min=0) + ridge)
            leverage = (squares @ inverse + 1 / sizes[number]) * own
            misses = y - x @ (inverse[:, None] * moments)
            guesses.append(y - misses / (1 - leverage).clip(min=1e-9)[:, None])
        found[rows] = level + _closest(y, guesses, own)
    return found
