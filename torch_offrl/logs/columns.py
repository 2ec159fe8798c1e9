"""The keys that say how to read a log."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import normalized
from torch_offrl.logs.names import (
    OTHERS,
    SPELLINGS,
    next_names,
)
from torch_offrl.logs.schema import LABEL_JOINER
from torch_offrl.settings import Count, Integer, OneOrMore, Settings

Trusted = Literal["timing", "total", "next_state", "order", "repeats", "stages", "state"]


def _as_label(state: Any) -> str:
    parts = state if isinstance(state, list | tuple) else [state]
    return LABEL_JOINER.join(map(str, parts))


_Names = Annotated[tuple[str, ...] | str, Field(min_length=1), OneOrMore]
_States = Annotated[tuple[Annotated[str, BeforeValidator(_as_label)], ...], OneOrMore]


class Columns(Settings):
    """How to read a log, where it differs from the usual. docs/logs.md explains the rules.

    Attributes:
        episode: Its ids may be of any type, and a list joins several columns. Without it, episodes
            follow from the order of the rows, if they join up.
        step: Counts from 0 or from 1, or dates or times that order an episode's rows. By default,
            the order of the rows.
        environment: Which of several copies a row is from, or a number N if N take strict turns.
        state: One column or a list. By default it is also every `state_NAME`. `others` takes every
            column that plays no other part.
        action: One column, or several that make a joint action. There may be 1,000 discrete ones.
        reward: What is maximized.
        cost: What is minimized instead. Rewards and values are then its negative.
        next_state: By default also `next_` before each state column's name, or else the state of
            the episode's next step.
        terminated: Nothing follows the row. A name that begins `not_` is read as the opposite.
        truncated: The episode was cut off after the row.
        done: Read as `terminated`.
        available: A row's actions, as `walk|rest`, a list or a mask. The state must determine them.
        propensity: The logger's probability of the logged action.
        weight: How many rows one stands for.
        unit: The customer, patient or agent that a row belongs to.
        time: When a row happened. By default any unused column of dates, and the order of the rows.
        categorical, numeric: Lists of columns whose inferred kind is overruled.
        carry_forward: False fills no gap from an episode's other rows.
        header: The names of the columns, for a file that has none.
        terminal_states: States that end an episode without a flag. The key has no `columns.` in
            front.
        autoreset: `same_step` if a truncated row's next state is the next episode's first,
            `next_step` if an extra row leads there, or `disabled`.
        after_terminal: Whether further terminal rows are `padding` or `episodes`.
        ignore: Columns that play no part.
        decimal: Whether the decimal mark is a `point` or a `comma`.
        reward_lag, action_lag, state_lag: How many rows late that column was logged; -1 is one
            early. Each episode loses the rows that then have no value.
        cumulative: The reward is a running total: by `episode`, over the whole `log`, or `to_go`.
        time_limit: Episodes start afresh after so many steps, with nothing to mark it.
        copies: Every row is there so many times.
        trust: Findings of the audit to overrule: `timing`, `total`, `next_state`, `order`,
            `repeats`, `stages` or `state`.
    """

    episode: str | _Names | None = None
    step: str | None = None
    environment: str | None = None
    state: _Names | None = None
    action: str | _Names | None = None
    reward: str | None = None
    cost: str | None = None
    next_state: _Names | None = None
    terminated: str | None = None
    truncated: str | None = None
    done: str | None = None
    available: str | None = None
    propensity: str | None = None
    weight: str | None = None
    unit: str | None = None
    time: str | None = None
    categorical: Annotated[tuple[str, ...], OneOrMore] | None = None
    numeric: Annotated[tuple[str, ...], OneOrMore] | None = None
    carry_forward: bool | None = None
    header: _Names | None = None
    terminal_states: _States | None = None
    autoreset: Literal["same_step", "next_step", "disabled"] | None = None
    after_terminal: Literal["padding", "episodes"] | None = None
    ignore: Annotated[tuple[str, ...], OneOrMore] | None = None
    decimal: Literal["point", "comma"] | None = None
    reward_lag: Integer | None = None
    action_lag: Integer | None = None
    state_lag: Integer | None = None
    cumulative: Literal["episode", "log", "to_go"] | None = None
    time_limit: Count | None = None
    copies: Count | None = None
    trust: Annotated[tuple[Trusted, ...], OneOrMore] | None = None

    @model_validator(mode="after")
    def _one_objective(self) -> Self:
        if self.reward and self.cost:
            raise InputError("give either columns.reward or columns.cost, not both")
        return self

    @classmethod
    def of(cls, keys: Mapping[str, Any] | None, terminal_states: Any = None) -> "Columns":
        ends = {} if terminal_states is None else {"terminal_states": terminal_states}
        return cls.model_validate({**(keys or {}), **ends})

    def given(self, role: str) -> tuple[str, ...]:
        names = getattr(self, role) or ()
        return (names,) if isinstance(names, str) else tuple(names)

    def updated(self, changes: Mapping[str, Any]) -> "Columns":
        """For a second log, which has no part in the first's copies, and may name a cost."""
        dropped = {"reward", "cost"} if {"reward", "cost"} & changes.keys() else set()
        return Columns(**{**self.model_dump(exclude={*dropped, "copies"}), **changes})

    def roles_of(self, name: object) -> set[str]:
        """The parts that a column of this name could play, whatever other columns there are."""
        text = normalized(name)
        stems = {text, re.sub(r"_?\d+$", "", text), normalized(re.split(r"[./]", str(name))[0])}
        if stems & set(map(normalized, self.given("ignore"))):
            return set()
        words = self._words
        roles = {role for role in SPELLINGS if stems & words[role]}
        for role in ("state", "next_state"):
            roles |= {role} if any(text.startswith(f"{word}_") for word in words[role]) else set()
        return roles or ({"state"} if self.given("state") == (OTHERS,) else set())

    @cached_property
    def _words(self) -> dict[str, set[str]]:
        words = {role: {*map(normalized, self.given(role)), *SPELLINGS[role]} for role in SPELLINGS}
        words["next_state"] |= {word for name in self.given("state") for word in next_names(name)}
        return words
