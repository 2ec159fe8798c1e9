"""Any policy that a user can name, as a table over the states of one log."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from torch_offrl.applied.policy import Policy
from torch_offrl.errors import InputError, users_code
from torch_offrl.logs.cells import as_text, listed, normalized, one_spelling, places_in
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats import TableSource, open_table
from torch_offrl.logs.queries import read_query
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.reading import Log
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints

COLUMN, UNIFORM = "column:", "uniform"
AnyPolicy: TypeAlias = (
    Policy | str | float | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any] | Callable[..., Any]
)


def is_table(rule: AnyPolicy | None) -> bool:
    """Whether it lists states one by one, so that they must be read as labels."""
    if isinstance(rule, str):
        return rule != UNIFORM and Path(rule).expanduser().exists()
    return isinstance(rule, os.PathLike | pd.DataFrame | Mapping)


class RuleReader:
    """For a `log` that was read from `source` with these `columns`."""

    def __init__(self, log: Log, source: TableSource, columns: Columns, problem: Problem) -> None:
        self.log, self.source, self.columns, self.horizon = log, source, columns, problem.horizon
        self.available = problem.available.numpy()
        self._readings: dict[Policy, Log] = {}

    def table(self, rule: AnyPolicy) -> Floats:
        """[T, S, A] the rule's chance of each action in each of the log's states.

        Where actions are continuous, [1, S, m] those that it takes.
        """
        if isinstance(rule, Policy) and rule.is_continuous != self.log.is_continuous:
            kinds = ("discrete", "continuous")[:: 1 if self.log.is_continuous else -1]
            raise InputError(f"the policy's actions are {kinds[0]}, and the log's {kinds[1]}")
        if self.log.is_continuous:
            return self._amounts(rule)[None]
        if isinstance(rule, Policy):
            table = self._saved(rule)
        elif callable(rule):
            table = self._called(rule)
        elif isinstance(rule, str) and rule.startswith(COLUMN):
            table = self._column(rule.removeprefix(COLUMN))
        elif isinstance(rule, str) and rule == UNIFORM:
            table = (self.available / self.available.sum(1, keepdims=True))[None]
        elif is_table(rule):
            table = self._listed(rule)
        elif isinstance(rule, str | int | float | np.number):
            table = self._always(str(rule))
        else:
            raise InputError(f"a policy cannot be {type(rule).__name__}; see docs/logs.md")
        totals, is_logged = table.sum(-1), np.bincount(self.log.state, minlength=table.shape[1]) > 0
        self._refuse((totals == 0).all(0) & is_logged, "has no action for")
        is_wrong = ((totals != 0) & ~(abs(totals - 1) < 1e-3)) | (table < 0).any(-1)
        self._refuse(is_wrong.any(0), "has probabilities that are no distribution in")
        self._refuse((table * ~self.available).any((0, 2)), "takes an unavailable action in")
        if len(table) > 1:
            is_needed = np.zeros(totals.shape, dtype=bool)
            is_needed[self._steps, self.log.state] = True
            self._refuse((is_needed & (totals == 0)).any(0), "lacks one of the logged steps for")
        # A step that is not given is like the others; a state that is only reached can be anything.
        usual = np.where(totals.any(0)[:, None], table.sum(0), self.available)
        table = np.where(totals[..., None] > 0, table, usual)
        shares: Floats = table / table.sum(-1, keepdims=True)
        return shares

    def _amounts(self, rule: AnyPolicy) -> Floats:
        """[S, m] for one decision."""
        log, shape = self.log, (len(self.available), self.log.actions.shape[1])
        found: Any = rule.strip("[]").split(",") if isinstance(rule, str) else rule
        if isinstance(rule, Policy):
            inputs = self._inputs(rule)
            found = rule.decide(inputs, np.zeros(len(inputs), int), evidence=False).action
        elif callable(rule):
            with users_code("the policy"):
                found = [rule(state) for state in self._plain_states()]
        elif isinstance(rule, str) and rule.startswith(COLUMN):
            names, found = rule.removeprefix(COLUMN).split(","), np.zeros(shape)
            columns = [raw.numbers(name) for raw, name in map(self._own_column, names)]
            if len(columns) != shape[1]:
                raise InputError(f"name {shape[1]} columns, one for each number of an action")
            found[log.state] = np.column_stack(columns)
            if not np.array_equal(found[log.state].T, columns):
                raise InputError(f"{rule} gives different actions in one state")
        else:
            found = [found] * shape[0]
        with suppress(ValueError, TypeError):
            if np.isfinite(actions := np.array(found, dtype=float).reshape(shape)).all():
                return actions
        raise InputError(
            f"an action of {log.source} is {shape[1]} number{'s' * (shape[1] > 1)}; give one, a "
            "folder made by offrl fit, FILE.py:FUNCTION that returns one, or column:NAME"
        )

    def _inputs(self, policy: Policy) -> Any:
        states = self._states_of(self.read_by(policy))
        return states if policy.has_vectors else policy.state_numbers(states)

    def _always(self, action: str) -> Floats:
        try:
            chances = np.arange(len(self.log.actions)) == self._actions([action])
        except InputError:
            raise InputError(
                f"{action} holds no policy.npz and is no action of the log "
                f"({listed(self.log.actions)}); give one of those, a folder made by offrl fit, a "
                "table of states and actions, FILE.py:FUNCTION, column:NAME or uniform"
            ) from None
        return np.tile(chances * 1.0, (1, len(self.available), 1))

    def _saved(self, policy: Policy) -> Floats:
        about, log = policy.description, self.log
        if self.horizon != about.horizon and (about.horizon or 1) > 1:
            raise InputError(f"the policy was learned for horizon={about.horizon}, and only that")
        inputs, actions = self._inputs(policy), self._actions(about.actions)
        allowed = None if log.available is None else log.available[:, actions]
        if allowed is not None and not allowed.any(1).all():
            raise InputError(
                f"{log.source} has a state where none of the policy's actions is available"
            )
        table = np.zeros((about.horizon or 1, *self.available.shape))
        for step, chances in enumerate(table):
            steps = np.full(len(inputs), step)
            chances[:, actions] = policy.decide(inputs, steps, allowed, evidence=False).probability
        return table

    def read_by(self, policy: Policy) -> Log:
        """The log in a policy's own terms, which may code categories differently."""
        if policy.schema == self.log.schema or not (policy.has_vectors or self.log.has_vectors):
            return self.log
        if policy not in self._readings:
            own = policy.read_log(self.source, self.columns.model_dump(exclude_none=True))
            if not np.array_equal(own.episode, self.log.episode):
                raise InputError(f"the two policies read different rows of {own.source}")
            self._readings[policy] = own
        return self._readings[policy]

    def _states_of(self, own: Log) -> Any:
        """Each of the log's states, as it appears in another reading."""
        if own is self.log:
            return own.states
        place, has_next = np.zeros(len(self.log.states), dtype=np.int64), self.log.next_state >= 0
        place[self.log.next_state[has_next]] = own.next_state[has_next]
        place[self.log.state] = own.state
        return own.states[place]

    def _called(self, function: Callable[..., Any]) -> Floats:
        takes_step = (
            inspect.isfunction(function) and "step" in inspect.signature(function).parameters
        )
        keys = [{"step": h} for h in range(self.horizon or 1)] if takes_step else [{}]
        states = self._plain_states()
        with users_code("the policy"):
            answers = [function(state, **given) for given in keys for state in states]
        place, action, chance = _spread_out(answers)
        return self._filled(len(keys), *np.divmod(place, len(states)), action, chance)

    def _plain_states(self) -> list[Any]:
        """Each state as a value, or as a dict of them if it has several columns."""
        table = self.log.state_table(np.arange(len(self.log.states))).astype(object)
        for column in self.log.schema.state:
            if column.kind == "category":
                table[column.name] = table[column.name].where(table[column.name].notna(), None)
        return list(table.to_dict("records") if table.shape[1] > 1 else table.iloc[:, 0])

    def _own_column(self, name: str) -> tuple[RawTable, str]:
        """The log's rows as they were written, and that column's name there."""
        log, raw = self.log, open_table(self.source, self.columns, self.log.schema)
        found = [str(own) for own in raw.table if normalized(own) == normalized(name)]
        if not found:
            raise InputError(f"{log.source} has no column {name!r}")
        return raw.select(log.source_rows), found[0]

    def _column(self, name: str) -> Floats:
        log, (raw, name) = self.log, self._own_column(name)
        codes, labels = raw.labels(name)
        steps = 1 if log.has_vectors else self.horizon or 1
        table = self._filled(
            steps, self._steps % steps, log.state, labels[codes], np.ones(len(codes))
        )
        is_seen = table[0].any(1)
        if log.has_vectors and not is_seen.all():
            from scipy.spatial import KDTree

            # A last next state is like the nearest logged one.
            features = log.features
            nearest = KDTree(features[is_seen]).query(features[~is_seen], eps=1)[1]
            table[0, ~is_seen] = table[0, is_seen][nearest]
        shares: Floats = table / table.sum(-1, keepdims=True).clip(min=1)
        return shares

    def _listed(self, rule: Any) -> Floats:
        log = self.log
        if log.has_vectors:
            raise InputError("a table of states needs labels, and the other policy takes vectors")
        if isinstance(rule, Mapping):
            place, action, chance = _spread_out(list(rule.values()))
            keys = [key if isinstance(key, tuple) else (key,) for key in rule]
            if {len(key) for key in keys} != {len(log.state_columns)}:
                raise InputError(f"the policy's keys must each give {', '.join(log.state_columns)}")
            states = pd.DataFrame(keys, columns=list(log.state_columns)).iloc[place]
            rule = states.assign(action=action, probability=chance).reset_index(drop=True)
        query = read_query(rule, self.columns, log.schema, self.horizon, None, keep_gaps=False)
        raw, named = query.raw, {normalized(name): str(name) for name in query.raw.table}
        column = named.get("action") or named.get(normalized(log.roles.found["action"][0]))
        if not column:
            raise InputError(f"{raw.source} needs a column 'action' to be a policy")
        (codes, labels), (taken, actions) = query.labels(), raw.labels(column)
        state = places_in(log.states, labels)[codes]
        chance = raw.numbers(named["probability"]) if "probability" in named else np.ones(len(raw))
        kept, steps = (state >= 0) & (chance != 0), (self.horizon or 1) if query.steps.any() else 1
        return self._filled(
            steps, query.steps[kept], state[kept], actions[taken][kept], chance[kept]
        )

    def _filled(self, steps: int, step: Ints, state: Ints, action: Any, chance: Floats) -> Floats:
        table = np.zeros((steps, *self.available.shape))
        np.add.at(table, (step, state, self._actions(action)), chance)
        return table

    def _actions(self, labels: Any) -> Ints:
        codes, names = pd.factorize(np.asarray(labels, dtype=object), use_na_sentinel=False)
        text = as_text(list(map(str, names)))
        exact, respelled = (places_in(self.log.actions, t) for t in (text, one_spelling(text)))
        numbers = np.where(exact >= 0, exact, respelled)
        if (numbers < 0).any():
            raise InputError(
                f"the policy takes the action {str(names[numbers.argmin()])!r}, which "
                f"{self.log.source} never tried, so the log cannot say what it is worth"
            )
        found: Ints = numbers[codes]
        return found

    @property
    def _steps(self) -> Ints:
        return np.minimum(self.log.step - int(self.log.step.min()), (self.horizon or 1) - 1)

    def _refuse(self, is_wrong: Any, fault: str) -> None:
        if is_wrong.any():
            raise InputError(
                f"the policy {fault} the state {self._plain_states()[is_wrong.argmax()]!r}"
            )


def _spread_out(answers: list[Any]) -> tuple[Ints, list[Any], Floats]:
    """Each answer is an action, or a dict of actions' chances. Gives a row for each action."""
    rows = [
        (place, action, chance)
        for place, answer in enumerate(answers)
        for action, chance in (answer.items() if isinstance(answer, Mapping) else [(answer, 1)])
        if chance != 0
    ]
    try:
        place, action, chance = zip(*rows, strict=True)
        return np.array(place), list(map(str, action)), np.array(chance, dtype=float)
    except (ValueError, TypeError):
        raise InputError("the policy must give an action, or a dict of actions' chances") from None
