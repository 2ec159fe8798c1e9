"""A column that says who a row is about is no feature, and a saved policy must not list it."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from torch_offrl.errors import Caution, InputError
from torch_offrl.logs.cells import listed
from torch_offrl.logs.names import field_name
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.roles import Roles
from torch_offrl.randomness import Ints

MANY = 20  # a column with fewer values may well be a category, whatever it is called
OWNERS = "user|customer|cust|client|patient|subject|person|employee|student|account|member|session"
_SURE_NAME = rf"(\w+_)?(({OWNERS})_?(id|uuid|key)|ssn)"
_LIKELY_NAME = (
    rf"(\w+_)?(({OWNERS})(_?(no|num|number|name|code))?|uuid|guid|e_?mail|phone(_number)?)"
    r"|id|(first_|last_|full_|sur)?name|(ip_)?address|ip"
)
_SURE_CELL = r"[^\s@]+@[^\s@]+\.[A-Za-z]{2,}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_HEAD = 200_000


def without_identifiers(
    raw: RawTable, roles: Roles, episode: Ints, stated: Collection[str], notes: list[str]
) -> tuple[Roles, tuple[str, ...]]:
    """The roles with no identifier in the state, unless its kind is `stated`; and what was cut."""
    state, later = roles.found["state"], roles.found["next_state"]
    found = [n for n in state if n not in stated and _identifies(raw, n, roles, episode)]
    if not found:
        return roles, ()
    names = listed(found)
    key = f"if they are categories that the policy may list, set columns.categorical=[{names}]"
    if len(found) == len(state):
        raise InputError(
            f"{raw.source}: the state is only identifiers ({names}), which tell nothing about a "
            f"new case; name features with columns.state, or {key}"
        )
    notes.append(Caution(f"identifiers were left out of the state ({names}); {key}"))
    cut = (*found, *(after for name, after in zip(state, later, strict=False) if name in found))
    kept = {
        role: [n for n in roles.found[role] if n not in cut] for role in ("state", "next_state")
    }
    return Roles(roles.found | kept, roles.ignored), cut


def _identifies(raw: RawTable, name: str, roles: Roles, episode: Ints) -> bool:
    word = field_name(name)
    if re.fullmatch(_SURE_NAME, word) or name in roles.found["unit"] + roles.found["episode"]:
        return True
    is_named = bool(re.fullmatch(_LIKELY_NAME, word))
    may_be_a_code = is_named or word.endswith("_id")
    if raw.is_binary(name) and not may_be_a_code:
        return False
    head = raw.select(slice(_HEAD)) if len(raw) > _HEAD else raw
    values = head.values(name, strict=False)
    if np.isfinite(values).mean() > 0.5:
        # Numbers: codes with leading zeros are text, and others go by their name alone.
        is_code = np.nanmax(values % 1) == 0
        if not (is_code and (may_be_a_code or head.distinct(name)[1].str.match("0[0-9]").any())):
            return False
    elif raw.distinct(name)[1].str.contains(_SURE_CELL).any():
        return True
    codes, text = head.distinct(name)
    if len(text) < MANY or is_named:
        return len(text) >= MANY
    # Most episodes have a value of their own, and keep it.
    pairs = pd.DataFrame({"code": codes, "episode": episode[:_HEAD]}).drop_duplicates()
    is_kept = len(pairs) < 1.1 * pairs["episode"].nunique()
    # Or nearly every row has, and the state is more than this label.
    is_serial = len(text) > 0.9 * len(codes) and len(roles.found["state"]) > 1
    return ((is_kept and len(text) > len(pairs) / 2) or is_serial) and not head.date_format(name)
