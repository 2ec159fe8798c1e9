"""A policy learned from a log: its decisions, and the evidence for them."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import nn

from torch_offrl.applied.fingerprints import recognized
from torch_offrl.applied.hashes import digest, format_2_digest
from torch_offrl.applied.module_format import unpack
from torch_offrl.applied.policy_module import SingleAction
from torch_offrl.applied.privacy import held_values
from torch_offrl.applied.saving import (
    POLICY_FILE,
    VERDICT_FILE,
    policy_bytes,
    read_policy,
    write_folder,
    write_program,
)
from torch_offrl.applied.stored_states import POINTS, StoredStates
from torch_offrl.applied.support import MAX_SAMPLES, Clusters, samples_near
from torch_offrl.applied.verdict import Verdict
from torch_offrl.data.dataset import action_columns
from torch_offrl.errors import InputError
from torch_offrl.logs.cells import TEXT, Flags, are_integers, as_text, one_spelling
from torch_offrl.logs.columns import LABEL_JOINER, Columns
from torch_offrl.logs.encoder import StateEncoder
from torch_offrl.logs.formats import TableSource
from torch_offrl.logs.queries import read_query, unfamiliar, vector_notes
from torch_offrl.logs.reading import Log, read_log
from torch_offrl.logs.schema import ACTION_JOINER, Schema, StateColumn
from torch_offrl.randomness import Floats, Ints
from torch_offrl.settings import Discount, Horizon, NonNegative, Number, Settings

_PIECE = 4096


class Description(Settings):
    """All of a policy that is not an array.

    Attributes:
        actions: The labels. Continuous actions have none, but an `action_range` [2, m].
        states: The labels, or None if states are vectors.
        columns: The `columns` that the log was read with.
        layout: What was learned about the log's columns. Format 1 did not keep it.
        settings: The learner and the penalty, by dotted key.
        facts: What was measured on the log.
        notes: What was understood and assumed. They may quote the log, so they are not saved.
        log_digest: Identifies the log that it was learned from.
    """

    actions: list[str]
    states: list[str] | None
    state_columns: list[str]
    columns: Columns
    horizon: Horizon | None
    discount: Discount | None
    reward_range: tuple[Number, Number]
    can_terminate: bool
    clip: bool
    beta: NonNegative
    needs_available: bool
    settings: dict[str, Any]
    facts: dict[str, float | None]
    notes: list[str] = Field(default=[], exclude=True)
    layout: Schema | None = None
    log_digest: str | None = None
    verdict: Verdict | None = None
    action_range: tuple[list[Number], list[Number]] | None = None


class Decisions(NamedTuple):
    """For N states, each [N, A]. `samples` counts the logged rows at or near the state.

    Where actions are continuous, A is 1, and stands for the policy's own `action` [N, m].
    """

    probability: Floats
    q: Floats
    uncertainty: Floats
    samples: Floats
    action: Floats | None = None


@dataclass(frozen=True, eq=False)
class Policy:
    """A policy that was learned from a log. It is made by `fit` or `load_policy`.

    Attributes:
        arrays: The packed `PolicyModule`, and the evidence: `action_counts` [A]; for labels,
            `counts` [T, S, A] and `available` [S, A]; for vectors, those of `Clusters`
            under `clusters/`. The log's fingerprints are under `seen/`. Continuous actions have
            an `ActionModule`, `logged_range` [2, m], `mean_action` [m], and counts in bins.
    """

    description: Description
    arrays: dict[str, NDArray[Any]]

    @property
    def estimate(self) -> float:
        """What the learner believes the policy is worth, after the penalty. NaN if it has no Q."""
        believed = self.description.facts["estimate"]
        return math.nan if believed is None else believed

    @property
    def beta(self) -> float:
        """The weight of the penalty, as given or as chosen from the log."""
        return self.description.beta

    @property
    def value_lower_bound(self) -> float:
        """A 95% lower confidence bound on its true value; docs/methods.md has the assumptions."""
        return float(self.description.facts["value_lower_bound"] or 0)

    @property
    def verdict(self) -> Verdict | None:
        """Whether it is better than the logger. None if it was fitted with `verdict=False`."""
        return self.description.verdict

    @property
    def has_vectors(self) -> bool:
        return self.description.states is None

    @property
    def is_continuous(self) -> bool:
        return self.description.action_range is not None

    def predict(self, states: TableSource | Any, step: int | None = None) -> pd.DataFrame:
        """A row for each of `states`: a file, a DataFrame, a list of labels, or an array [N, k].

        Columns:
            state: The label, if states are labels.
            action: The likeliest action; among ties, the most logged. A continuous one also has
                the log's own columns.
            probability: Its share of the policy, which is below 1 in a tie or a near one.
            q: Its value after the penalty. It is empty for a label that the log never had.
            uncertainty: The penalty's doubt about the action, before beta. For `support` it has no
                unit, and is 0 for the logger's usual action.
            supported, samples: Whether, and how often, the log took that action in that state. For
                vectors they count up to 30 rows in nearby clusters, which is lenient in many
                dimensions. A continuous action counts within two of 16 bins.
            note: For vectors, each gap and whether it was carried over from the same episode, each
                new category, and each date outside the log's.
        """
        about, schema = self.description, self.schema
        query = read_query(states, about.columns, schema, about.horizon, step)
        allowed = None if self.is_continuous else query.allowed(about.actions)
        if allowed is None and about.needs_available:
            raise InputError(
                f"{query.raw.source} needs a column of available actions, as the log had"
            )
        if not self.has_vectors:
            codes, names = query.labels()
            decisions = self.decide(self.state_numbers(names)[codes], query.steps, allowed)
            return pd.DataFrame({"state": _typed(names)[codes]} | self._choices(decisions))
        vectors = query.carried(given := query.vectors(allows_gaps=about.layout is not None))
        table = pd.DataFrame(self._choices(self.decide(vectors, query.steps, allowed)))
        notes = {"note": vector_notes(given, vectors, schema.state)} if about.layout else {}
        return table.assign(**notes)

    def read_log(self, log: TableSource, columns: Mapping[str, Any] | None = None) -> Log:
        """Another log, with its states and actions read as those of the policy's own were."""
        about = self.description
        named = about.columns.updated(columns or {})
        read = read_log(log, named, actions=about.actions, schema=self.schema)
        if self.has_vectors and not about.layout and np.isnan(read.states).any():
            raise InputError(
                f"{read.source} has gaps in its states; fit the policy again for those"
            )
        return read

    def was_fitted_on(self, log: Log) -> bool:
        """Whether `log` is the very one, so that the verdict's figures are about it.

        Format 2 did not keep enough to tell its log from one with other next states.
        """
        return self.description.log_digest == digest(log)

    def has_seen(self, log: Log) -> Flags:
        """[episodes] those of `log` that the policy may have been learned from.

        A log that shares none with the policy's own gets no flag. In one that does, some new
        episodes may be flagged too, whatever their rewards; docs/logs.md has the limits.
        """
        if not (stored := self._under("seen/")):
            return np.full(log.episodes, self.description.log_digest == format_2_digest(log))
        return recognized(stored, log) | self.was_fitted_on(log)

    def preferred(self, decisions: Decisions) -> Ints:
        """[N] each state's likeliest action: among ties, the most logged there, then overall."""
        counts = self.arrays.get("action_counts", np.ones(1))
        overall = counts / (counts.sum() + 1)
        is_likeliest = decisions.probability == decisions.probability.max(1, keepdims=True)
        best: Ints = np.where(is_likeliest, decisions.samples + overall, -1).argmax(1)
        return best

    def _choices(self, decisions: Decisions) -> dict[str, Any]:
        action = self.preferred(decisions)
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
        names, labels = self.schema.action, self.description.actions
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

    def state_numbers(self, labels: NDArray[np.object_]) -> Ints:
        """-1 for a label that the log did not have."""
        numbers = self._state_index.get_indexer(pd.Index(labels, dtype=object))
        if (numbers < 0).any() and not any(column.as_typed for column in self.schema.state):
            known = pd.Series(range(len(self._state_index)), _loosely(self._state_index))
            known = known[~known.index.duplicated(keep=False)]
            numbers[numbers < 0] = known.reindex(_loosely(labels[numbers < 0]), fill_value=-1)
        return numbers

    def decide(
        self, states: NDArray[Any], steps: Ints, allowed: Flags | None = None, evidence: bool = True
    ) -> Decisions:
        """For vectors [N, k] or state numbers [N]. Vectors get no `samples` without `evidence`."""
        if self.is_continuous:
            return self._steer(states, steps, evidence)
        shape = (len(states), len(self.description.actions))
        if allowed is None:
            allowed = np.ones(shape, dtype=bool)
            if not self.has_vectors:
                allowed[states >= 0] = self.arrays["available"][states[states >= 0]]
        found = Decisions(*np.zeros((4, *shape)))
        self._answer(found[:3], steps, states, allowed)
        if not self.has_vectors:
            counts = self.arrays["counts"]
            found.samples[:] = counts[steps.clip(max=len(counts) - 1), states]
            unknown = states < 0
            if not isinstance(self.module.rule, SingleAction):
                found.probability[unknown] = allowed[unknown] / allowed[unknown].sum(1)[:, None]
            found.q[unknown], found.uncertainty[unknown], found.samples[unknown] = np.nan, np.inf, 0
        elif evidence:
            found.samples[:] = self._support.samples(self._standardized(states))
            found.samples[unfamiliar(states, self.schema)] = 0
        return found

    def _steer(self, states: NDArray[Any], steps: Ints, evidence: bool) -> Decisions:
        """A label that the log did not have gets the mean of the logged actions."""
        logged, (q, uncertainty, samples) = self.arrays["logged_range"], np.zeros((3, len(states)))
        action = np.zeros((len(states), logged.shape[1]))
        self._answer((action, q, uncertainty), steps, states)
        if not self.has_vectors:
            new = states < 0
            q[new], uncertainty[new] = np.nan, np.inf
            if not isinstance(self.module.rule, SingleAction):
                action[new] = self.arrays["mean_action"]
            samples = samples_near(self.arrays["binned_counts"][states], action, logged) * ~new
        elif evidence:
            counts = self._support.samples(self._standardized(states))
            samples = samples_near(counts, action, logged).clip(max=MAX_SAMPLES)
            samples[unfamiliar(states, self.schema)] = 0
        return Decisions(
            np.ones((len(q), 1)), q[:, None], uncertainty[:, None], samples[:, None], action
        )

    def _answer(self, tables: Sequence[Floats], steps: Ints, *inputs: NDArray[Any]) -> None:
        """Fill the `tables` with the module's outputs, a few rows of one step at a time."""
        for step in np.unique(steps):
            at_step = np.flatnonzero(steps == step)
            for rows in np.split(at_step, range(_PIECE, len(at_step), _PIECE)):
                states, *allowed = (torch.from_numpy(table[rows]) for table in inputs)
                found = self.module(states, torch.tensor(step), *allowed)
                for whole, table in zip(tables, found, strict=True):
                    whole[rows] = table.numpy()

    @cached_property
    def module(self) -> nn.Module:
        """The policy as an `nn.Module`; docs/formats.md describes its inputs."""
        return unpack(self.arrays)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the policy into `folder`, for `load_policy` and the commands."""
        write_folder(Path(folder), self.files(), overwrite)

    def files(self) -> dict[str, bytes]:
        """What `save` writes, by name."""
        arrays = self.arrays
        if POINTS in arrays:
            arrays = StoredStates(arrays).replaced_by_clusters()
        files = {POLICY_FILE: policy_bytes(self.description.model_dump_json(), arrays)}
        if self.verdict:
            files[VERDICT_FILE] = f"{self.verdict.model_dump_json(indent=1)}\n".encode()
        return files

    def held_values(self) -> list[str]:
        """Which columns' values the saved or exported policy holds, as lines for people."""
        return held_values(self.schema, self.arrays)

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a `torch.export` program, which runs without this package."""
        if POINTS in self.arrays:
            StoredStates(self.arrays).refuse_states_as_cells()
        about = self.description
        states = torch.zeros(2, dtype=torch.int64)
        if self.has_vectors:
            states = torch.zeros(2, len(about.state_columns))
        example = states, torch.tensor(0), torch.ones(2, len(about.actions), dtype=torch.bool)
        labels = about.model_dump(include={"actions", "states", "state_columns"})
        if self.is_continuous:
            labels |= {"action_columns": self.schema.action, "action_range": about.action_range}
        kept = {"name", "kind", "categories"}
        labels["columns"] = [
            column.model_dump(include=kept) | {"carried": column.carried if is_carried else None}
            for column, is_carried in zip(self.schema.state, self.schema.carried, strict=True)
        ]
        write_program(Path(path), self.module, example[: 3 - self.is_continuous], labels, overwrite)

    @cached_property
    def schema(self) -> Schema:
        """The kinds of the state's columns, and how the log counted its steps."""
        kind: Literal["number", "category"] = "number" if self.has_vectors else "category"
        names = self.description.state_columns
        state = tuple(StateColumn(name=name, kind=kind, is_float32=True) for name in names)
        return self.description.layout or Schema(has_vectors=self.has_vectors, state=state)

    @cached_property
    def _state_index(self) -> pd.Index:
        return pd.Index(self.description.states or [], dtype=object)

    @cached_property
    def _support(self) -> Clusters | StoredStates:
        if POINTS in self.arrays:
            return StoredStates(self.arrays)
        return Clusters(**self._under("clusters/"))

    def _standardized(self, states: Floats) -> Floats:
        if isinstance(encoder := self.module.get_submodule("encode"), StateEncoder):
            return encoder.encode(states)
        as_in_format_1: Floats = (states - self.arrays["near/center"]) / self.arrays["near/spread"]
        return as_in_format_1

    def _under(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {n.removeprefix(prefix): a for n, a in self.arrays.items() if n.startswith(prefix)}


def load_policy(folder: str | os.PathLike[str]) -> Policy:
    """Reads numbers and JSON only, so no code from the file can run."""
    with read_policy(Path(folder)) as (description, arrays):
        policy = Policy(Description(**description), arrays)
        # Parts that do not fit together fail here, where the file gets the blame.
        about = policy.description
        states = np.zeros((2, len(about.state_columns)))
        states = states if about.states is None else np.array([0, len(about.states) - 1])
        policy._choices(policy.decide(states, np.array([0, (about.horizon or 1) - 1])))
        return policy


def _loosely(labels: Any) -> list[str]:
    """Without what two programs may spell differently: 3.0, TRUE, and spaces in a tuple."""
    parts = as_text(list(labels)).str.split(LABEL_JOINER, regex=False).explode().astype(TEXT)
    parts = one_spelling(parts)
    parts = parts.mask(parts.str.fullmatch(r"[(\[].*[)\]]"), parts.str.replace(" ", ""))
    parts = parts.mask(parts.str.lower().isin(["true", "false"]), parts.str.lower())
    return list(
        parts.groupby(level=0).agg(LABEL_JOINER.join) if parts.index.has_duplicates else parts
    )


def _typed(labels: Any) -> NDArray[Any]:
    """Integers as integers, where all the labels are."""
    fits = are_integers(labels) and max(map(len, labels)) < 19
    return np.array([int(label) for label in labels]) if fits else np.array(labels, dtype=object)
