"""Which of a table's columns play which part in a log."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import listed, natural_order, normalized
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.schema import Schema
from torch_offrl.settings import Count, Integer, OneOrMore, Settings

LABEL_JOINER = " | "
_STATE = ("state", "states", "observation", "observations", "obs", "state_features")
_NEXT = (*(f"next_{word}" for word in _STATE), "new_obs", "obs_next")
NEGATED = ("not_terminal", "not_done")
ENDINGS = ("terminated", "truncated", "done")
OTHERS = "others"  # as `columns.state`, every column that plays no other part
# In each list, the first spelling that a table has is the one that is read.
SPELLINGS = {
    "episode": (
        *("episode", "episodes", "episode_id", "trajectory", "trajectory_id"),
        *("eps_id", "mdp_id"),
    ),
    "step": ("step", "steps", "timestep", "time_step", "t", "sequence_number"),
    "environment": ("env_id", "env_index", "env_idx"),
    "state": _STATE,
    "action": ("action", "actions", "act"),
    "reward": ("reward", "rewards", "rew"),
    "cost": ("cost", "costs"),
    "next_state": _NEXT,
    "terminated": (
        *("terminated", "terminal", "terminals", "termination", "terminations"),
        *("terminateds", *NEGATED, "next_terminated"),
    ),
    "truncated": (
        *("truncated", "timeout", "timeouts", "truncation", "truncations", "truncateds"),
        *(f"{group}time_limit_truncated" for group in ("", "info_", "infos_")),
        "next_truncated",
    ),
    "done": ("done", "dones", "episode_terminals"),
    "available": (
        *("available", "available_actions", "possible_actions", "possible_actions_mask"),
        *(f"{group}action_mask" for group in ("", "info_", "infos_")),
    ),
    # A plain `probability` or `weight` could be anything, so it must be named.
    "propensity": (
        *("propensity", "propensities", "propensity_score"),
        *("action_prob", "action_probability", "action_logp"),
    ),
    "weight": ("sample_weight", "sample_weights", "sampling_weight", "row_weight"),
    "unit": ("unit_id", "customer_id", "user_id", "patient_id", "subject_id"),
    "time": (),  # unused.py finds dates that are not named
}
_NUMBERED = "(_?(id|no|num|number|index|idx|name))?"
# Names that may stand for a part, but need not. unused.py asks about such columns.
RESEMBLING = {
    "terminated": r"(\w+_)?(dones?|termina(ls?|teds?|tions?)|absorbing)(_flag|_float|_state)?"
    r"|(is_|ep_|episode_|game_)*(last|final|finished|end|ended|over|term)(_flag|_step)?",
    "truncated": r"(\w+_)?(trunc\w*|timed?_?outs?|time_limit|censored)(_flag|_reached)?",
    "weight": r"((infos?|survey|case|obs|freq\w*|importance|design|sampl\w+|row|ipw?)_)?"
    r"(weights?|wg?ts?|w)|(row_)?counts?|n|(n|num)_(rows|obs|samples)|freq|frequency|multiplicity",
    "propensity": r"(\w+_)?(prob(s|a|ability)?|propensit\w+|log_?p(robs?)?|pscore|ps)(_\w+)?",
    "unit": rf"(\w+_)?(agent|player|actor|robot|unit)s?{_NUMBERED}",
    "environment": rf"(env|environment|worker){_NUMBERED}",
}
_SEVERAL = ("state", "next_state", "action", "episode")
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
        words["next_state"] |= {word for name in self.given("state") for word in _next_names(name)}
        return words


@dataclass(frozen=True)
class Roles:
    """For each part, the table's columns that play it: none, one, or for some parts, several.

    `ignored` are the columns that play none, other than those that the user set aside.
    """

    found: dict[str, list[str]]
    ignored: list[str]

    def one(self, role: str) -> str | None:
        return next(iter(self.found[role]), None)

    @property
    def objective(self) -> str:
        return (self.found["reward"] or self.found["cost"])[0]


def resembled(name: object) -> str | None:
    """The part that a column's name suggests."""
    word = normalized(name)
    return next((role for role, like in RESEMBLING.items() if re.fullmatch(like, word)), None)


def field_name(column: str) -> str:
    """`plan`, for each of `plan`, `state.plan`, `obs_plan` and `next_state.plan`."""
    prefixes = "|".join(sorted((*_STATE, *_NEXT), key=len, reverse=True))
    return re.sub(rf"^({prefixes})(_|(?=\d)|$)", "", normalized(column))


def matching(names: Sequence[str], word: str, source: str, loosely: bool = False) -> list[str]:
    """The column called `word`, or else its fields `word.a`, or else `word_0`, `word_1`, ...

    `loosely`, if there is none of those, `word_a` will do.
    """
    named = {name: normalized(name) for name in names if normalized(name).startswith(word)}
    exact = [name for name in names if named.get(name) == word]
    fields = [n for n in named if normalized(re.split(r"[./]", n)[0]) == word and n not in exact]
    numbers = {n: m for n in named if (m := re.fullmatch(r"_?(\d+)", named[n][len(word) :]))}
    numbered = sorted((n for n in names if n in numbers), key=lambda name: int(numbers[name][1]))
    prefixed = [name for name in named if loosely and named[name].startswith(f"{word}_")]
    found = exact or sorted(fields, key=natural_order) or numbered
    found = found or sorted(prefixed, key=natural_order)
    keys = {int(numbers[name][1]) if name in numbers else named[name] for name in found}
    if len(keys) < sum(name in set(found) for name in names if name in named):
        raise InputError(f"{source} has more than one column named {word}")
    return found


def find_roles(
    raw: RawTable,
    columns: Columns,
    required: Sequence[str],
    names_are_optional: bool = False,
    schema: Schema | None = None,
) -> Roles:
    """Find each part's columns: those that `columns` names, and then those with a usual name.

    Args:
        names_are_optional: Whether a column that `columns` names may have its usual name instead.
        schema: A policy's. The state's columns must then be its own, and come in its order.
    """
    every, source = [name for name in raw.table.columns if name.strip()], raw.source

    def named(word: str, is_optional: bool) -> list[str]:
        if not (matches := matching(every, normalized(word), source)) and not is_optional:
            raise InputError(f"{source} has no column {word!r}; it has {listed(every, 20)}")
        return matches

    aside = {name for word in columns.given("ignore") for name in named(word, bool(schema))}
    names = [name for name in every if name not in aside]
    given = {role: columns.given(role) for role in SPELLINGS}
    takes_others = given["state"] == (OTHERS,) and not named(OTHERS, True)
    if takes_others:
        given["state"] = tuple(column.name for column in schema.state) if schema else ()
    if columns.environment and columns.environment.isdecimal():  # a count, not a name
        given["environment"] = ()
    unwanted = set(map(normalized, schema.identifiers if schema else ()))
    found: dict[str, list[str]] = {}
    for role, words in given.items():
        wanted = [w for w in words if "state" not in role or normalized(w) not in unwanted]
        matches = [named(word, names_are_optional) for word in wanted]
        found[role] = [name for match in matches for name in match if all(matches)]
    if schema and not found["state"] and len(schema.state) + len(unwanted) > 1:
        found["state"] = _by_field(names, schema)

    taken = {name for chosen in found.values() for name in chosen}
    for role, spellings in SPELLINGS.items():
        if role in ("reward", "cost") and found["reward"] + found["cost"]:
            continue
        if role == "next_state" and not found[role] and taken & set(found["state"]):
            found[role] = _partners(names, found["state"], given["state"], source)
        usual = (
            matching(names, word, source, loosely)
            for loosely in (False, "state" in role)
            for word in spellings
        )
        free = (match for match in usual if match and (role == "unit" or not taken & set(match)))
        found[role] = found[role] or next(free, [])
        if len(found[role]) > 1 and role not in _SEVERAL:
            raise InputError(
                f"{source} has several {role} columns ({listed(found[role], 3)}), where a row can "
                f"have one value; set columns.{role}"
            )
    if takes_others and not schema:
        found["state"], found["next_state"] = _others(names, found, source)
    for role in ("state", "next_state"):
        found[role] = [n for n in found[role] if normalized(n) not in unwanted and n not in aside]

    if schema and not found["state"] and len(schema.state) > 1:
        has = set(map(field_name, names))
        lacks = listed(c.name for c in schema.state if field_name(c.name) not in has)
        raise InputError(f"{source} has no state columns {lacks}; it has {listed(every, 20)}")
    for role in required:
        if not found[role] and not (role == "reward" and found["cost"]):
            hint = _HINTS[role]
            raise InputError(f"{source} has no {role} column; it has {listed(every, 20)}. {hint}")
    if schema:
        found["state"] = as_learned(found["state"], schema, source)
    state, later = found["state"], found["next_state"]
    if len(later) not in (0, len(state)):
        counts = f"{len(state)} state columns but {len(later)} next_state columns"
        raise InputError(f"{source} has {counts}")
    found["next_state"] = _matched(later, state) or later
    used = {name for chosen in found.values() for name in chosen}
    return Roles(found, [n for n in names if n not in used and normalized(n) not in unwanted])


def _others(
    names: list[str], found: dict[str, list[str]], source: str
) -> tuple[list[str], list[str]]:
    """The state and the next state. What tells of the future, or numbers the rows, is neither."""
    used = {name for role, chosen in found.items() if role != "state" for name in chosen}
    state = [
        name
        for name in names
        if name not in used
        and resembled(name) not in ENDINGS
        and not re.match(r"next_|\w+_next$|unnamed_\d+$", normalized(name))
    ]
    later = found["next_state"] if len(found["next_state"]) == len(state) else []
    return state, _partners(names, state, (), source) or later


_HINTS = {
    "state": f"Set columns.state=NAME, columns.state=[A,B] or columns.state={OTHERS}",
    "action": "Name one with columns.action=NAME",
    "reward": "Name it with columns.reward=NAME, or to minimize it, columns.cost=NAME",
}


def _by_field(names: list[str], schema: Schema) -> list[str]:
    """Columns such as `plan` and `age`, for a state that had the fields `plan` and `age`."""
    spelled = {normalized(name): name for name in names}
    fields = [field_name(column.name) for column in schema.state]
    has_own = all(normalized(column.name) in spelled for column in schema.state)
    is_named = all(field in spelled and not field.isdecimal() for field in fields)
    return [spelled[field] for field in fields] if is_named and not has_own else []


def _matched(names: list[str], wanted: list[str]) -> list[str] | None:
    """`names` in the order of `wanted`, if they are the same fields."""
    by_field, fields = {field_name(n): n for n in names}, list(map(field_name, wanted))
    are_same = len(by_field) == len(names) and sorted(by_field) == sorted(fields)
    return [by_field[field] for field in fields] if are_same else None


def as_learned(found: list[str], schema: Schema, source: str, is_named: bool = True) -> list[str]:
    """A table's state columns, in the order of a policy's.

    Columns with other names go by their order. That is refused where it is plainly wrong.
    """
    learned = [column.name for column in schema.state]
    if matched := _matched(found, learned):
        return matched
    now, then = ([field_name(name) for name in names] for names in (found, learned))
    is_moved = any(field in then and field != old for field, old in zip(now, then, strict=False))
    are_fields = all(re.search("[./]", name) for name in (*found, *learned))
    if len(now) != len(then) or (is_named and len(now) > 1 and (is_moved or are_fields)):
        raise InputError(
            f"{source} has {len(found)} state columns ({listed(found)}), and the "
            f"policy was learned with {len(learned)} ({listed(learned)})"
        )
    return found


def _next_names(column: str) -> tuple[str, ...]:
    word = normalized(column)
    return f"next_{word}", f"{word}_next", f"next_state_{word}"


def _partners(names: list[str], state: list[str], given: Sequence[str], source: str) -> list[str]:
    """The next state's columns, if there is one for each column of the state."""
    for stems in (state, given):
        partners = [
            next(filter(None, (matching(names, word, source) for word in _next_names(stem))), [])
            for stem in stems
        ]
        if stems and all(partners):
            return [name for partner in partners for name in partner]
    return []
