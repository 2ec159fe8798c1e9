"""Which of a table's columns play which part in a log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import listed, normalized
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.names import (
    ENDINGS,
    OTHERS,
    SPELLINGS,
    field_name,
    matching,
    next_names,
    resembled,
)
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.schema import Schema

_SEVERAL = ("state", "next_state", "action", "episode")
_HINTS = {
    "state": f"Set columns.state=NAME, columns.state=[A,B] or columns.state={OTHERS}",
    "action": "Name one with columns.action=NAME",
    "reward": "Name it with columns.reward=NAME, or to minimize it, columns.cost=NAME",
}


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


def _partners(names: list[str], state: list[str], given: Sequence[str], source: str) -> list[str]:
    """The next state's columns, if there is one for each column of the state."""
    for stems in (state, given):
        partners = [
            next(filter(None, (matching(names, word, source) for word in next_names(stem))), [])
            for stem in stems
        ]
        if stems and all(partners):
            return [name for partner in partners for name in partner]
    return []
