"""A stored policy's decisions in numbered states, and the evidence for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from torch_offrl.applied.description import Description
from torch_offrl.applied.module_format import unpack
from torch_offrl.applied.policy_module import SingleAction
from torch_offrl.applied.stored_states import POINTS, StoredStates
from torch_offrl.applied.support import MAX_SAMPLES, Clusters, samples_near
from torch_offrl.logs.cells import TEXT, Flags, as_text, one_spelling
from torch_offrl.logs.encoder import StateEncoder
from torch_offrl.logs.queries import unfamiliar
from torch_offrl.logs.schema import LABEL_JOINER, Schema, StateColumn
from torch_offrl.randomness import Floats, Ints

_PIECE = 4096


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
class Decider:
    """The part of a `Policy` that decides.

    Attributes:
        arrays: The packed `PolicyModule`, and the evidence: `action_counts` [A]; for labels,
            `counts` [T, S, A] and `available` [S, A]; for vectors, those of `Clusters`
            under `clusters/`. The log's fingerprints are under `seen/`. Continuous actions have
            an `ActionModule`, `logged_range` [2, m], `mean_action` [m], and counts in bins.
    """

    description: Description
    arrays: dict[str, NDArray[Any]]

    @property
    def has_vectors(self) -> bool:
        return self.description.states is None

    @property
    def is_continuous(self) -> bool:
        return self.description.action_range is not None

    def preferred(self, decisions: Decisions) -> Ints:
        """[N] each state's likeliest action: among ties, the most logged there, then overall."""
        counts = self.arrays.get("action_counts", np.ones(1))
        overall = counts / (counts.sum() + 1)
        is_likeliest = decisions.probability == decisions.probability.max(1, keepdims=True)
        best: Ints = np.where(is_likeliest, decisions.samples + overall, -1).argmax(1)
        return best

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


def _loosely(labels: Any) -> list[str]:
    """Without what two programs may spell differently: 3.0, TRUE, and spaces in a tuple."""
    parts = as_text(list(labels)).str.split(LABEL_JOINER, regex=False).explode().astype(TEXT)
    parts = one_spelling(parts)
    parts = parts.mask(parts.str.fullmatch(r"[(\[].*[)\]]"), parts.str.replace(" ", ""))
    parts = parts.mask(parts.str.lower().isin(["true", "false"]), parts.str.lower())
    return list(
        parts.groupby(level=0).agg(LABEL_JOINER.join) if parts.index.has_duplicates else parts
    )
