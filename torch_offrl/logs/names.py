"""What the parts of a log are usually called, and how a name matches a table's columns."""

import re
from collections.abc import Sequence

from torch_offrl.errors import InputError
from torch_offrl.logs.cells import natural_order, normalized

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


def next_names(column: str) -> tuple[str, ...]:
    word = normalized(column)
    return f"next_{word}", f"{word}_next", f"next_state_{word}"
