"""What a policy that is passed on tells of its log."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_offrl.errors import Caution
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.log import Log
from torch_offrl.logs.schema import Schema
from torch_offrl.randomness import Ints

MOST_WITHHELD = 0.1  # of the rows; a log with more such rows is too small to learn without them
_NAMED = 8  # columns in one list


def without_lone_rows(log: Log) -> tuple[Log, list[str]]:
    """For a model that keeps the covariance of vector states under each action.

    That gives away the rows of an action that under three units or episodes took, and those of the
    only one with its action and a category, a flag, a gap, or an unusual value in a column.
    With continuous actions it has higher moments too, which give away as many rows as features.
    """
    owner, kept = log.episode if log.unit is None else log.unit, log.usable
    owners, action = int(owner.max()) + 1, log.action * (not log.is_continuous)

    def rarer_than(fewest: int, group: Ints) -> Flags:
        groups = np.unique(group[kept] * owners + owner[kept]) // owners
        return np.bincount(groups, minlength=group.max() + 1)[group] < fewest

    size = log.features.shape[1] + log.actions.shape[1] if log.is_continuous else 0
    fewest_rows, classes = (size + 1) * (size + 2) // 2, []
    for values, column in zip(log.states.T, log.schema.state, strict=True):
        values = np.nan_to_num(values, nan=np.inf)
        if column.kind != "category":
            is_usual = values == np.quantile(values, 0.5, method="lower")
            values = is_usual * (is_usual.mean() >= 0.25) + 2 * np.isinf(values)
        if (values != values[0]).any():
            classes.append(np.unique(values, return_inverse=True)[1])
    lone = kept
    while lone.any() and kept.any():  # leaving out one row may leave another alone
        lone = rarer_than(3, action)
        for of_state in classes:
            group = of_state[log.state] * (action.max() + 1) + action
            lone |= rarer_than(2, group) | (np.bincount(group, kept)[group] < fewest_rows)
        lone, kept = lone & kept, kept & ~lone
    if not (lone := log.usable & ~kept).any():
        return log, []
    what = log.places.counted(lone, "rows could be worked out from the policy's covariances")
    if lone.mean() > MOST_WITHHELD:
        return log, [Caution(f"{what}; the default learner and penalty keep none")]
    next_state, terminated = np.where(lone, -1, log.next_state), log.terminated & ~lone
    log = dataclasses.replace(log, next_state=next_state, terminated=terminated)
    return log, [f"{what}, so it is not learned from them"]


def held_values(schema: Schema, arrays: Mapping[str, NDArray[Any]]) -> list[str]:
    """Lines for people, on which columns' values a policy with these `arrays` holds."""
    labelled = [c.name for c in schema.state if c.kind == "category" or not schema.has_vectors]
    numbers = [c.name for c in schema.state if c.name not in labelled]
    dates = [c.name for c in schema.state if c.span and schema.has_vectors]
    lines = []
    if labelled:
        are_joined = len(labelled) > 1 and not schema.has_vectors
        lines.append(f"every {'combination' if are_joined else 'value'} of {_listed(labelled)}")
    what = "the range and histograms" if schema.action_kind == "continuous" else "every value"
    lines.append(f"{what} of {_listed(schema.action or ['the action'])}")
    if numbers:
        lines.append(f"averages over several rows of {_listed(numbers)}")
    if dates:
        lines.append(f"the first and last date of {_listed(dates)}")
    if schema.clock.spans:
        lines.append("the first and last time of each step")
    lines.append("the range of the rewards")
    if "counts" in arrays and (once := int((arrays["counts"] == 1).sum())):
        lines.append(
            f"q for each state and action, of which {once:,} were logged once: "
            "there it shows how that row turned out"
        )
    if "binned_counts" in arrays:
        rows = arrays["binned_counts"].sum(1) // len(schema.action)
        if once := int((rows == 1).sum()):
            lines.append(f"about the action and the outcome of {once:,} states logged only once")
    if any("whitening" in name for name in arrays):
        are_amounts = schema.action_kind == "continuous"
        by_action = "the states' covariance under each action"
        lines.append("joint moments of the states and the actions" if are_amounts else by_action)
    return lines


def _listed(names: Sequence[str]) -> str:
    """All of them, but for the middle of a long run such as state_0, state_1 and so on."""
    stems = {name.rstrip("0123456789") for name in names}
    return (
        f"{names[0]} to {names[-1]}"
        if len(names) > _NAMED and len(stems) == 1
        else ", ".join(names)
    )
