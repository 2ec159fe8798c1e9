"""How a log was read, and what in it looks wrong, as lines for people."""

import numpy as np
import pandas as pd

from torch_offrl.logs.audit.questions import Sample
from torch_offrl.logs.cells import listed
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.log import Log
from torch_offrl.logs.regression import coordinates
from torch_offrl.logs.schema import StateColumn
from torch_offrl.randomness import Floats, Ints, stream

NEIGHBORS = 30
_POINTS = 5000
_LISTED = 30


def summary(log: Log) -> str:
    sections = {
        "Columns": _columns(log),
        "State": _state(log),
        "Episodes": _episodes(log),
        "Reward": [_spread(log.reward) + f", mean {log.reward.mean():.4g}"],
        "Actions": _actions(log),
        "Overlap": _overlap(log),
        "Notes": [note for note in log.notes if note not in log.warnings],
        "Suspicious": [*log.warnings, *_oddities(log)] or ["nothing found"],
    }
    blocks = [
        f"{log.source}: {log.describe()[0].removeprefix('rows: ').replace(', ', ' rows, ', 1)}"
    ]
    blocks += ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join(blocks)


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    shown = [(name[:40], text) for name, text in rows[:_LISTED]]
    width = max(len(name) for name, _ in shown)
    more = [f"and {len(rows) - _LISTED:,} more"] * (len(rows) > _LISTED)
    return [f"{name:{width}}  {text}" for name, text in shown] + more


def _spread(values: Floats | Ints) -> str:
    return f"from {values.min():.7g} to {values.max():.7g}, median {np.median(values):.7g}"


def _columns(log: Log) -> list[str]:
    return _aligned([(role, listed(names)) for role, names in log.roles.found.items() if names])


def _state(log: Log) -> list[str]:
    visits = np.bincount(log.state, minlength=len(log.states))
    if not log.has_vectors:
        commonest = log.states[np.argsort(-visits, kind="stable")[:9]]
        return [
            f"{np.count_nonzero(visits):,} labels, the commonest first: {listed(commonest, 8)}",
            "columns.numeric=[NAME] reads a column as a number, and the state as a vector",
        ]
    seen = visits > 0
    kinds = [
        (column.name, _kind(column, log.states[seen, place], visits[seen]))
        for place, column in enumerate(log.schema.state[:_LISTED])
    ]
    return [
        f"{seen.sum():,} distinct vectors",
        *_aligned(kinds + [("", "")] * (len(log.schema.state) - len(kinds))),
        "columns.categorical=[NAME] and columns.numeric=[NAME] overrule a kind",
    ]


def _kind(column: StateColumn, values: Floats, visits: Ints) -> str:
    is_gap = np.isnan(values)
    gaps = f"; {visits[is_gap].sum() / visits.sum():.1%} missing" * bool(is_gap.any())
    if is_gap.all():
        return "empty"
    if column.kind == "category":
        return f"category, {len(column.categories):,} values: {listed(column.categories, 8)}{gaps}"
    low, high = np.nanmin(values), np.nanmax(values)
    if column.kind == "date":
        first, last = (pd.Timestamp(int(time), unit="s").date() for time in (low, high))
        return f"date, from {first} to {last}{gaps}"
    if column.kind == "flag":
        return f"flag, {np.average(values[~is_gap], weights=visits[~is_gap]):.0%} true{gaps}"
    return f"number, from {low:.10g} to {high:.10g}{gaps}"


def _episodes(log: Log) -> list[str]:
    if log.kind != "episodes":
        return []
    lengths, ended = np.bincount(log.episode), int(log.terminated.sum())
    return [
        f"steps: {_spread(lengths)}",
        f"undiscounted returns: {_spread(np.bincount(log.episode, log.reward))}",
        f"{ended:,} terminated, so nothing follows; {log.episodes - ended:,} were cut off",
    ]


def _actions(log: Log) -> list[str]:
    if log.is_continuous:
        columns = zip(log.roles.found["action"], log.actions[log.action].T, strict=True)
        return _aligned([(name, f"continuous, {_spread(values)}") for name, values in columns])
    counts = np.bincount(log.action, minlength=len(log.actions))
    means = np.bincount(log.action, log.reward, len(counts)) / counts.clip(min=1)
    return _aligned(
        [
            (log.actions[a], f"{counts[a] / counts.sum():6.1%} of rows, mean reward {means[a]:.4g}")
            if counts[a]
            else (log.actions[a], "available, and never taken")
            for a in np.argsort(-counts, kind="stable")
        ]
    )


def _overlap(log: Log) -> list[str]:
    """A policy can only be compared with the logger where the log tried something else too."""
    lines = _freedom(log) if log.is_continuous else _tried(log)
    if log.propensity is not None:
        lines.append(f"propensities: {_spread(log.propensity)}")
    return lines


def _freedom(log: Log) -> list[str]:
    choice = Sample(log, Columns()).choice
    share = np.square(choice.misses).mean() / (choice.target.var(0).mean() or 1)
    return [f"the state leaves {min(share, 1):.0%} of the actions' variance unexplained"]


def _tried(log: Log) -> list[str]:
    if log.has_vectors:
        rows = stream("overlap").permutation(len(log.state))[:_POINTS]
        points = coordinates(log.states[log.state[rows]], log.schema.state)
        count = min(NEIGHBORS, len(rows))
        distances = np.square(points).sum(1) - 2 * points[:1000] @ points.T  # less a constant
        near = distances.argpartition(count - 1)[:, :count]
        taken = np.sort(log.action[rows][near], axis=1)
        tried = 1 + (np.diff(taken) > 0).sum(1)
        where = f"among the {count} nearest of {len(rows):,} sampled rows"
    else:
        pairs = pd.unique(log.state * len(log.actions) + log.action)
        tried, where = np.bincount(pairs // len(log.actions))[log.state], "in the same state"
    return [
        f"for {(tried > 1).mean():.0%} of rows, another action was also taken {where}",
        f"on average {tried.mean():.1f} of the {len(log.actions):,} actions were taken there",
    ]


def _oddities(log: Log) -> list[str]:
    """Things that are allowed, and so are not warned of in a fit, but are often mistakes."""
    found = []
    if np.ptp(log.reward) == 0:
        found.append("every reward is the same, so only the length of an episode can matter")
    low, high = np.quantile(log.reward, [0.05, 0.95])
    if high > low and (far := np.abs(log.reward - low) > 100 * (high - low)).any():
        code = f"rewards are far from the rest, such as {log.reward[far][0]:g}"
        found.append(f"{log.places.counted(far, code)}; is that a code for a missing value?")
    if np.ptp(log.action) == 0:
        found.append("only one action was ever taken, so there is nothing to compare it with")
    elif not log.has_vectors:
        visits = np.bincount(log.state)
        if (visits[log.state] == 1).mean() > 0.5:
            found.append(
                "most rows have a state that occurs once, so a table learns little; if the state "
                "is a quantity, set columns.numeric, and if it is an id, columns.state"
            )
        elif len(pd.unique(log.state * len(log.actions) + log.action)) == np.count_nonzero(visits):
            found.append("each state has one logged action, so no other can be judged")
    if log.propensity is not None and len(log.propensity) >= 100 and not log.is_continuous:
        # The mean of 1 / propensity estimates how many actions the logger could take.
        implied = 1 / log.propensity
        if implied.mean() - 4 * implied.std() / len(implied) ** 0.5 > 1.01 * len(log.actions):
            found.append(
                f"the propensities imply {implied.mean():.3g} actions, and the log has "
                f"{len(log.actions)}; are they the chances of the logged actions?"
            )
    return found + (_odd_columns(log) if log.has_vectors else [])


def _odd_columns(log: Log) -> list[str]:
    rows = np.arange(0, len(log.state), 1 + len(log.state) // 100_000)
    findings: dict[str, list[str]] = {"never change": [], "equal the reward": []}
    for place, column in enumerate(log.schema.state):
        values = log.states[log.state[rows], place]
        if len(pd.unique(values)) == 1:
            findings["never change"].append(column.name)
        elif np.array_equal(values, log.reward[rows]):
            findings["equal the reward"].append(column.name)
    return [
        f"state columns that {what}: {listed(names)}" for what, names in findings.items() if names
    ]
