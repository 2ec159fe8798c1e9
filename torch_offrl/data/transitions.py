"""A log as it was played: observations themselves, before any table numbers them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torch_offrl.data.episodes import Episodes
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.errors import InputError
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints


class Transitions(NamedTuple):
    """The columns [N] of one log. Episodes are numbered from 0.

    Attributes:
        state, next_state: Observations [N, k], or state numbers.
        action: Numbers, or [N, m] where actions are continuous.
        truncated: Whether the episode was cut off here, although it would have gone on.
        mask, next_mask: [N, A] the actions on offer in the two states, if the environment says.
            A row that offers none says nothing.
    """

    episode: Ints
    step: Ints
    state: NDArray[Any]
    action: NDArray[Any]
    reward: Floats
    next_state: NDArray[Any]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    mask: NDArray[np.bool_] | None = None
    next_mask: NDArray[np.bool_] | None = None

    @classmethod
    def join(cls, parts: Iterable["Transitions"]) -> "Transitions":
        """All their rows, episode after episode."""
        columns = zip(*parts, strict=True)
        log = cls._make(None if c[0] is None else np.concatenate(c) for c in columns)
        return log.select(np.lexsort((log.step, log.episode)))

    def select(self, which: NDArray[Any] | slice) -> "Transitions":
        return Transitions._make(None if column is None else column[which] for column in self)

    def returns(self, discount: float = 1.0) -> Floats:
        """[episodes]"""
        return np.bincount(self.episode, self.reward * discount**self.step).astype(float)

    def available(self, states: int, actions: int) -> NDArray[np.bool_]:
        """[S, A] from the masks of numbered states. One without a mask offers every action."""
        table = np.ones((states, actions), bool)
        if self.mask is None or self.next_mask is None:
            return table
        masks = np.concatenate([self.mask, self.next_mask[~self.terminated]])
        state = np.concatenate([self.state, self.next_state[~self.terminated]])
        state, masks = state[masks.any(1)], masks[masks.any(1)]
        table[state] = masks
        if (table[state] != masks).any():
            raise InputError(
                "the action_mask differs between two equal observations, which must determine it; "
                "add it to the observation, or set instance.masks=false"
            )
        return table


def as_dataset(
    problem: Problem, logs: Sequence[Transitions], seeds: Sequence[int], size: int
) -> SparseCounts:
    """One dataset from each of the `logs`.

    If the `problem` has observations, they are replaced by those of the logs. No two logs share a
    state then, so that each dataset's states keep their order whatever the others hold.
    """
    parts, seen, offered = [], list[Floats](), []
    for number, log in enumerate(logs):
        state, later = log.state, log.next_state
        if problem.observations is not None:
            distinct, places = _distinct(np.concatenate([state, later]))
            state, later = np.split(places, 2)
            numbered = log._replace(state=state, next_state=later)
            offered.append(numbered.available(len(distinct), problem.actions))
            state, later = np.split(places + sum(map(len, seen)), 2)
            seen.append(distinct)
        rows = Episodes(
            dataset=np.full(len(state), number),
            step=log.step,
            pair=state if problem.is_continuous else state * problem.actions + log.action,
            next_state=later,
            terminated=log.terminated,
            samples=np.ones(len(state)),
            reward_sum=log.reward,
            reward_square_sum=log.reward**2,
            episode=log.episode,
            action=log.action if problem.is_continuous else None,
        )
        parts.append(rows)
    if seen:
        table, available = (torch.from_numpy(np.concatenate(x)) for x in (seen, offered))
        problem = replace(problem, observations=table, available=available)
    return SparseCounts.of(problem, seeds, size, parts)


def _distinct(rows: NDArray[Any]) -> tuple[Floats, Ints]:
    """The distinct `rows` [N, k], and each one's place among them."""
    rows = np.ascontiguousarray(rows, float) + 0.0  # which makes -0 the same bytes as 0
    as_bytes = rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]  # far faster to sort
    _, first, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    return rows[first], places
