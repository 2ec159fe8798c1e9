"""A policy's decisions for a user's rows, as the table that `predict` returns."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.applied.deciding import Decider, Decisions
from torch_offrl.data.dataset import action_columns
from torch_offrl.errors import InputError
from torch_offrl.logs.cells import are_integers
from torch_offrl.logs.queries import read_query, vector_notes
from torch_offrl.logs.schema import ACTION_JOINER


def predictions(policy: Decider, states: Any, step: int | None) -> pd.DataFrame:
    about, schema = policy.description, policy.schema
    query = read_query(states, about.columns, schema, about.horizon, step)
    allowed = None if policy.is_continuous else query.allowed(about.actions)
    if allowed is None and about.needs_available:
        raise InputError(f"{query.raw.source} needs a column of available actions, as the log had")
    if not policy.has_vectors:
        codes, names = query.labels()
        decisions = policy.decide(policy.state_numbers(names)[codes], query.steps, allowed)
        return pd.DataFrame({"state": _typed(names)[codes]} | choices(policy, decisions))
    vectors = query.carried(given := query.vectors(allows_gaps=about.layout is not None))
    table = pd.DataFrame(choices(policy, policy.decide(vectors, query.steps, allowed)))
    notes = {"note": vector_notes(given, vectors, schema.state)} if about.layout else {}
    return table.assign(**notes)


def choices(policy: Decider, decisions: Decisions) -> dict[str, Any]:
    action = policy.preferred(decisions)
    probability, q, uncertainty, samples = (
        table[np.arange(len(action)), action] for table in decisions[:4]
    )
    found = {
        "probability": probability,
        "q": q,
        "uncertainty": uncertainty,
        "supported": samples > 0,
        "samples": samples.astype(np.int64),
    }
    names, labels = policy.schema.action, policy.description.actions
    if decisions.action is not None:
        own = [f"action.{n}" if n in (*found, "state", "note") else n for n in names]
        amounts = dict(zip(own, decisions.action.T, strict=True))
        if all(re.fullmatch(r"act(ions?)?(_\d+)?", name) for name in names):
            return action_columns(decisions.action) | found  # arrays have no names of their own
        return ({"action": decisions.action[:, 0]} if len(own) == 1 else {}) | amounts | found
    parts = zip(*(label.split(ACTION_JOINER, len(names) - 1) for label in labels), strict=False)
    each = zip(names, parts, strict=False) if len(names) > 1 else ()
    found = {"action": _typed(labels)[action]} | found
    return found | {f"action.{n}" if n in found else n: _typed(p)[action] for n, p in each}


def _typed(labels: Any) -> NDArray[Any]:
    """Integers as integers, where all the labels are."""
    fits = are_integers(labels) and max(map(len, labels)) < 19
    return np.array([int(label) for label in labels]) if fits else np.array(labels, dtype=object)
