"""A policy learned from a log, as users ask it, save it and load it."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torch_offrl.applied.deciding import Decider
from torch_offrl.applied.description import Description
from torch_offrl.applied.fingerprints import recognized
from torch_offrl.applied.hashes import digest, format_2_digest
from torch_offrl.applied.predictions import choices, predictions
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
from torch_offrl.applied.verdict import Verdict
from torch_offrl.errors import InputError
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.formats import TableSource
from torch_offrl.logs.reading import Log, read_log


class Policy(Decider):
    """A policy that was learned from a log. It is made by `fit` or `load_policy`."""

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
        return predictions(self, states, step)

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


def load_policy(folder: str | os.PathLike[str]) -> Policy:
    """Reads numbers and JSON only, so no code from the file can run."""
    with read_policy(Path(folder)) as (description, arrays):
        policy = Policy(Description(**description), arrays)
        # Parts that do not fit together fail here, where the file gets the blame.
        about = policy.description
        states = np.zeros((2, len(about.state_columns)))
        states = states if about.states is None else np.array([0, len(about.states) - 1])
        choices(policy, policy.decide(states, np.array([0, (about.horizon or 1) - 1])))
        return policy
