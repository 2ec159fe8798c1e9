"""A shallow regression tree, which says in a few rules what a policy does."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from torch_offrl.logs.cells import Flags
from torch_offrl.randomness import Floats

DEPTH, CUTS = 3, 32
LEAST_LEAF, LEAST_GAIN = 0.02, 0.02  # of the rows, and of the variance
Test = Callable[[pd.DataFrame], "pd.Series[bool]"]
Conditions = tuple[tuple[Test, bool, str], ...]  # each a test, its answer, and the words for that


def grow(states: pd.DataFrame, target: Floats) -> list[Conditions]:
    """The leaves, for n `states` and a `target` [n, m]. For one-hot actions this is Gini's rule."""
    tests = [test for name in states for test in _tests(states[name], name)]
    passes = np.array([test(states) for test, *_ in tests], bool).reshape(len(tests), len(states))
    target = (target - target.mean(0)).astype(np.float32)
    least = LEAST_GAIN * np.square(target).sum()

    def branch(members: Flags, conditions: Conditions) -> tuple[list[Conditions], float]:
        """Also the squares that are explained. A split may earn its keep by those below it."""
        size, yes = members.sum(), passes[:, members].sum(1)
        is_allowed = np.minimum(yes, size - yes) >= max(LEAST_LEAF * len(states), 1)
        if len(conditions) == DEPTH or not is_allowed.any():
            return [conditions], 0
        sums = passes[:, members] @ (target[members] - target[members].mean(0))
        gains = np.square(sums).sum(1) * size / (yes * (size - yes)).clip(min=1) * is_allowed
        (test, met, unmet), is_met = tests[gains.argmax()], passes[gains.argmax()]
        first, more = branch(members & is_met, (*conditions, (test, True, met)))
        second, most = branch(members & ~is_met, (*conditions, (test, False, unmet)))
        gain = gains.max() + more + most
        return (first + second, gain) if gain > least + 1e-6 else ([conditions], 0)

    return branch(np.ones(len(states), dtype=bool), ())[0]


def _tests(values: pd.Series, name: Any) -> Iterator[tuple[Test, str, str]]:
    """Ways to split on one column, and the words for either side."""

    def test(operator: str, *value: Any) -> Test:
        return lambda states: getattr(states[name], operator)(*value).fillna(False).astype(bool)

    if values.hasnans:
        yield test("isna"), f"{name} is missing", f"{name} is given"
    if len(labels := values.value_counts().index) == 2 and not values.hasnans:
        yield test("eq", labels[0]), f"{name} is {labels[0]}", f"{name} is {labels[1]}"
    elif values.dtype.kind not in "fiM":
        for label in labels[:CUTS]:
            yield test("eq", label), f"{name} is {label}", f"{name} is not {label}"
    elif len(labels):
        for cut in values.quantile(np.arange(1, CUTS) / CUTS, interpolation="lower").unique():
            shown = str(cut).removesuffix(" 00:00:00")
            if values.dtype.kind == "f":  # rounded to a hundredth of the column's spread
                cut = round(float(cut), 2 - int(np.floor(np.log10(np.ptp(labels) or 1))))
                shown = f"{cut:z.12g}"
            gaps = " or missing" * values.hasnans
            yield test("le", cut), f"{name} ≤ {shown}", f"{name} > {shown}{gaps}"
