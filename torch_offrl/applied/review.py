"""What a policy would have done in each of its log's decisions, beside what was done."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torch_offrl.applied.deciding import Decisions
from torch_offrl.applied.policy import Policy
from torch_offrl.applied.tree import grow
from torch_offrl.estimators.groups import distinct, totals
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.reading import Log
from torch_offrl.randomness import Floats, Ints, stream

LISTED_STATES, TREE_ROWS, BANDS = 24, 5000, 5
MOST_CELLS = 5_000_000  # of the states in `departures`
NEAR = 0.1  # a continuous action is unchanged within this share of its logged range


class Group(NamedTuple):
    """Some of the logged decisions. All are counted, and a row counts as its weight says.

    Attributes:
        today, policy: [A] how many get each action, or [m] the sums of continuous actions.
        kept: How many got the policy's action, and so are the evidence for it.
    """

    where: str
    decisions: float
    today: Floats
    policy: Floats
    kept: float


class Mix(NamedTuple):
    """How many decisions get each of the `labels` in the column `name`."""

    name: str
    labels: list[str]
    today: Floats
    policy: Floats


@dataclass(frozen=True)
class Review:
    """All of the decisions, and then in groups.

    Attributes:
        mixes: Of all decisions. Continuous actions have one for each column, in bands.
        groups: The states one by one if they are few, and else the leaves of a tree.
        is_whole: Whether every group is one state, so that they show the whole policy.
        departures: The states where the policy leaves the usual action, the most visited first.
        unlisted: How many more of those there are.
    """

    overall: Group
    mixes: list[Mix]
    groups: list[Group]
    is_whole: bool
    departures: pd.DataFrame
    unlisted: int


def review(policy: Policy, log: Log) -> Review:
    """For the log that `policy` was fitted to. With a horizon, the step is part of the state."""
    horizon = policy.description.horizon or 1
    cell = log.state * horizon + np.minimum(log.step - log.step.min(), horizon - 1)
    cells, first, cell = distinct(cell)
    (state, step), each = np.divmod(cells, horizon), np.arange(len(cells))
    weight = np.ones(len(cell)) if log.weight is None else log.weight
    visits, states = totals(cell, weight), _as_logged(log, state)
    allowed = None if log.available is None else log.available[state]
    found = policy.decide(log.states[state] if log.has_vectors else state, step, allowed, False)
    sides = (_amounts if log.is_continuous else _labels)(policy, found, log, cell, weight)
    planned = visits[:, None] * sides.planned

    def group(where: str, members: Flags | slice) -> Group:
        return Group(
            where, *(x[members].sum(0) for x in (visits, sides.today, planned, sides.kept))
        )

    timed = _beside(states, {"step": step + log.schema.clock.first_step}) if horizon > 1 else states
    is_whole = len(cells) <= LISTED_STATES
    if len(np.unique(state)) <= LISTED_STATES or (not log.has_vectors and states.shape[1] == 1):
        parts = _listed(timed, each, visits) if is_whole else _listed(states, state, visits)
    else:
        some = cell[stream("tree").permutation(len(cell))[:TREE_ROWS]]
        scale = np.ptp(log.action_range, axis=0) if log.is_continuous else 1
        parts = _leaves(timed, some, sides.planned / scale)
    groups = [group(*part) for part in parts]

    rows = np.flatnonzero(sides.departs)
    rows = rows[np.argsort(-visits[rows], kind="stable")]
    rows, unlisted = np.split(rows, [MOST_CELLS // timed.shape[1]])
    table: dict[str, Any] = {
        f"first_{log.places.unit}": log.places.table.index[first],
        "visits": visits,
    }
    table = {name: column[rows] for name, column in (table | sides.columns).items()}
    beliefs = {name: np.float32 for name in table if name.endswith(("_q", "_uncertainty"))}
    departures = _beside(timed.iloc[rows], table).astype(beliefs)  # fewer digits to read
    if not (weight % 1).any():
        departures = departures.astype({n: int for n in table if n.endswith(("visits", "samples"))})
    overall = group("all", slice(None))
    if log.is_continuous:
        mixes = _in_bands(log, sides.planned[cell], weight)
    else:
        mixes = [Mix(" + ".join(log.schema.action), [*log.actions], overall.today, overall.policy)]
    return Review(overall, mixes, groups, is_whole, departures, len(unlisted))


class _Sides(NamedTuple):
    """Today's practice and the policy in each of n distinct states.

    Attributes:
        today, kept: As in a `Group`.
        planned: [n, A] the policy's chances, or [n, m] its amounts.
        departs, columns: [n] whether `departures` lists the state, and what it says of it.
    """

    today: Floats
    planned: Floats
    kept: Floats
    departs: Flags
    columns: dict[str, Any]


def _labels(policy: Policy, found: Decisions, log: Log, cell: Ints, weight: Floats) -> _Sides:
    each, actions = np.arange(len(found.q)), len(log.actions)
    today = totals(cell * actions + log.action, weight, found.q.size).reshape(-1, actions)
    kept = np.minimum(today, today.sum(1, keepdims=True) * found.probability).sum(1)
    chosen, columns = policy.preferred(found._replace(samples=today)), dict[str, Any]()
    for side, action in (("policy", chosen), ("usual", today.argmax(1))):
        columns |= {f"{side}_action": log.actions[action], f"{side}_samples": today[each, action]}
        columns |= {f"{side}_{n}": getattr(found, n)[each, action] for n in ("q", "uncertainty")}
    return _Sides(today, found.probability, kept, today[each, chosen] < today.max(1), columns)


def _amounts(policy: Policy, found: Decisions, log: Log, cell: Ints, weight: Floats) -> _Sides:
    assert found.action is not None
    logged, near = log.actions[log.action], NEAR * np.ptp(log.action_range, axis=0)
    today = np.stack([totals(cell, weight * column) for column in logged.T], 1)
    kept = totals(cell, weight * (abs(logged - found.action[cell]) <= near).all(1))
    usual, columns = today / totals(cell, weight)[:, None], dict[str, Any]()
    for name, *both in zip(log.roles.found["action"], found.action.T, usual.T, strict=True):
        columns |= dict(
            zip((f"policy_{name}", f"usual_{name}"), np.array(both, np.float32), strict=True)
        )
    columns |= {"policy_samples": kept, "policy_q": found.q[:, 0]}
    return _Sides(today, found.action, kept, (abs(usual - found.action) > near).any(1), columns)


def _in_bands(log: Log, planned: Floats, weight: Floats) -> list[Mix]:
    """Equal parts of each column's logged range, for the policy's `planned` [N, m] in each row."""
    mixes, columns = [], (log.actions[log.action].T, planned.T)
    for name, *sides in zip(log.roles.found["action"], *columns, strict=True):
        cuts = np.linspace(sides[0].min(), sides[0].max(), BANDS + 1)[1:-1]
        cuts = cuts.round(1 - int(np.floor(np.log10(cuts[1] - cuts[0]))))
        ends = [f"{cut:z,.12g}" for cut in cuts]
        labels = [f"up to {ends[0]}", *map(" to ".join, pairwise(ends)), f"over {ends[-1]}"]
        counts = (totals(cuts.searchsorted(side), weight, BANDS) for side in sides)
        mixes.append(Mix(name, labels, *counts))
    return mixes


def _beside(states: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    return states.rename(columns={name: f"{name} (state)" for name in columns}).assign(**columns)


def _as_logged(log: Log, states: Ints) -> pd.DataFrame:
    """With numbers and flags as they would be typed."""
    table = log.state_table(states)
    for column in log.schema.state if log.has_vectors else ():
        values = table[column.name]
        if column.kind == "flag":
            table[column.name] = values.astype("boolean")
        elif column.kind == "number" and not (values % 1).any() and values.abs().max() < 2**53:
            table[column.name] = values.astype("Int64")
        elif column.is_float32:
            table[column.name] = values.astype(np.float32)
    return table


def _listed(states: pd.DataFrame, number: Ints, visits: Floats) -> list[tuple[str, Flags]]:
    """The most visited of the states, each of which has a `number`, and then the rest together."""
    order = np.argsort(-np.bincount(number, visits), kind="stable")
    order, parts = order[np.isin(order, number)], []
    for members in (number == own for own in order[:LISTED_STATES]):
        values = states.iloc[[members.argmax()]].astype("str").fillna("missing").iloc[0]
        parts.append((" and ".join(f"{n} is {value}" for n, value in values.items()), members))
    if len(rest := order[LISTED_STATES:]):
        parts.append((f"the other {len(rest):,} states", np.isin(number, rest)))
    return parts


def _leaves(states: pd.DataFrame, sample: Ints, target: Floats) -> list[tuple[str, Flags]]:
    """The tree is grown on a `sample` of the `states`, and sorts all of them."""
    parts = []
    for conditions in grow(states.iloc[sample], target[sample]):
        met = {words: test(states).to_numpy() == answer for test, answer, words in conditions}
        members = np.all([np.ones(len(states), dtype=bool), *met.values()], 0)
        for words in list(met)[:-1]:  # a later condition may imply this one
            if np.array_equal(members, np.all([m for w, m in met.items() if w != words], 0)):
                del met[words]
        parts.append((" and ".join(met) or "everywhere", members))
    return parts
