"""Random batches of transitions, drawn at a cost that does not grow with the log."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_offrl.data.episodes import Episodes
from torch_offrl.problem import Problem
from torch_offrl.randomness import Ints, stream

GOLDEN_RATIO = (1 + 5**0.5) / 2
# A number for each action in N states: a table [D, ..., N, A], or a function of a continuous one.
PerAction = Tensor | Callable[[Tensor], Tensor]


class Batch(NamedTuple):
    """N transitions of each of D datasets. Every field begins [D, N].

    Attributes:
        step: Its number, from 0.
        action: Its number, or [D, N, m] a continuous action.
        next_action: The one that was logged after it, or the same again after an episode's last.
        noise: [D, N, m] standard normal draws, for an algorithm that samples continuous actions.
        state, next_state: Observations [D, N, k], or state numbers where there are none.
        reward: The mean reward of the row that was drawn.
        discount: What the next state's value counts for, which is 0 where the episode ends.
        available, next_available: [D, N, A].
        number, next_number: The two states' numbers, even where they have observations.
        row: Its number within its dataset.
        continues: Whether the batch also holds the transition that was logged after this one.
    """

    step: Tensor
    state: Tensor
    action: Tensor
    reward: Tensor
    next_state: Tensor
    discount: Tensor
    available: Tensor
    next_available: Tensor
    number: Tensor
    next_number: Tensor
    row: Tensor
    continues: Tensor
    next_action: Tensor
    noise: Tensor

    def taken(self, per_action: PerAction) -> Tensor:
        """[D, ..., N] the entries of `per_action` [D, ..., N, A] at the logged actions."""
        return at_action(per_action, self.action)

    def split(self, size: int) -> Iterator["Batch"]:
        """Batches of `size` transitions each."""
        return map(Batch._make, zip(*(torch.split(field, size, 1) for field in self), strict=True))


def at_action(per_action: PerAction, action: Tensor) -> Tensor:
    """[D, ..., N] the entries at `action`. In a table, a continuous action is the first column."""
    if not isinstance(per_action, Tensor):
        return per_action(action)
    if action.is_floating_point():
        return per_action[..., 0]
    index = action.view(len(action), *[1] * (per_action.ndim - 3), -1, 1)
    return per_action.gather(-1, index.expand(*per_action.shape[:-1], 1))[..., 0]


class Replay:
    """Draws from G `logs` side by side. Each of the D `seeds` owns G / D of them, such as folds.

    Args:
        pooled: Whether all steps share their dynamics, so that a row can stand for any step.
        purpose: Keeps these draws independent of those of other replays.
    """

    def __init__(
        self,
        problem: Problem,
        seeds: Sequence[int],
        logs: Sequence[Episodes],
        pooled: bool,
        purpose: str,
    ) -> None:
        self.problem, self.seeds, self.logs = problem, seeds, logs
        self.pooled, self.purpose = pooled, purpose
        self._totals = [rows.samples.cumsum() for rows in logs]

    @property
    def keys(self) -> list[tuple[int, int]]:
        """Each log's seed, and its place among the logs of that seed."""
        each = len(self.logs) // len(self.seeds)
        return [(seed, place) for seed in self.seeds for place in range(each)]

    @property
    def samples(self) -> Tensor:
        """[G] how many transitions each log holds."""
        return self.problem.zeros().new_tensor([total[-1] for total in self._totals])

    def of(self, logs: Sequence[Episodes], purpose: str) -> "Replay":
        """The like for other `logs`."""
        return Replay(self.problem, self.seeds, logs, self.pooled, purpose)

    def by_row(self, column: Callable[[Episodes, int], np.ndarray]) -> Tensor:
        """[G, rows, ...] a `column` of each log and its seed, to look up by `Batch.row`."""
        pairs = zip(self.logs, self.keys, strict=True)
        columns = [torch.from_numpy(column(rows, seed)) for rows, (seed, _) in pairs]
        return torch.nn.utils.rnn.pad_sequence(columns, batch_first=True).to(self.problem.device)

    def draw(self, number: int, runs: int, length: int = 1) -> Batch:
        """The batch with this `number`: `runs` runs of `length` consecutive transitions.

        The first transition of every run comes first, then the second, and so on.
        """
        rngs = [stream(self.purpose, *key, number) for key in self.keys]
        offsets, horizon = np.arange(length)[:, None], self.problem.horizon or 1
        columns = []
        for rows, total, rng in zip(self.logs, self._totals, rngs, strict=True):
            # Equal strides along the running total draw each row in proportion to its samples. Runs
            # start a golden ratio apart, so any few of them cover it more evenly than random ones.
            places = (rng.random() + GOLDEN_RATIO * np.arange(runs) + offsets / len(total)) % 1
            drawn: Ints = total.searchsorted(places * total[-1])
            step = rows.step[drawn]
            if self.pooled:
                step = (rng.integers(horizon, size=runs) + offsets) % horizon
            noise = rng.standard_normal((length, runs, self.problem.action_dim), np.float32)
            columns.append((*self._columns(rows, drawn, step), noise))
        return self._batch(columns)

    def in_order(self, size: int) -> Iterator[Batch]:
        """All rows at their own steps, `size` at a time. A shorter log repeats its last row."""
        longest, last_step = max(map(len, self._totals)), (self.problem.horizon or 1) - 1
        for first in range(0, longest, size):
            numbers = np.arange(first, min(first + size, longest))[None]
            columns = []
            for rows in self.logs:
                drawn = numbers.clip(max=len(rows.pair) - 1)
                step, noise = rows.step[drawn].clip(max=last_step), np.empty((*drawn.shape, 0))
                columns.append((*self._columns(rows, drawn, step), noise))
            yield self._batch(columns)

    def _batch(self, columns: Sequence[Sequence[np.ndarray]]) -> Batch:
        step, state, action, reward, later, discount, *rest = (
            torch.from_numpy(np.stack(column)).flatten(1, 2).to(self.problem.device)
            for column in zip(*columns, strict=True)
        )
        inputs, available = self.problem.inputs, self.problem.available
        seen = step, inputs[state], action, reward, inputs[later], discount
        return Batch(*seen, available[state], available[later], state, later, *rest)

    def _columns(self, rows: Episodes, drawn: Ints, step: Ints) -> tuple[np.ndarray, ...]:
        """Each [length, runs, ...], like the numbers of the `drawn` rows."""
        problem = self.problem
        following = drawn + has_next(rows, problem, drawn)
        state, later = rows.pair[drawn] // problem.actions, rows.next_state[drawn]
        action, next_action = (
            rows.pair[row] % problem.actions if rows.action is None else rows.action[row]
            for row in (drawn, following)
        )
        ends = rows.terminated[drawn] | (step + 1 == problem.horizon)
        continues = np.zeros_like(ends)
        continues[:-1] = (drawn[1:] == following[:-1]) & (drawn[1:] > drawn[:-1])
        reward, discount = rows.reward_sum[drawn] / rows.samples[drawn], problem.discount * ~ends
        return step, state, action, reward, later, discount, drawn, continues, next_action


def has_next(rows: Episodes, problem: Problem, which: Ints) -> np.ndarray:
    """For `which` of the rows, whether the row after it is the next transition of its episode."""
    if rows.episode is None:
        return np.zeros(which.shape, bool)
    after = np.minimum(which + 1, len(rows.pair) - 1)
    joins = rows.next_state[which] == rows.pair[after] // problem.actions
    found: np.ndarray = (after > which) & (rows.episode[after] == rows.episode[which]) & joins
    return found
