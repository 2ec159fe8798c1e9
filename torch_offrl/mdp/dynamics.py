"""Transitions and mean rewards as operators, in tabular and in low-rank form."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from torch_offrl.randomness import Floats, Ints, categorical
from torch_offrl.tensors import at_step, pair_values, product, sparse_matrix


class Outcomes(NamedTuple):
    """The K things that can follow each of N pairs. Every field is [N, K]."""

    probability: Floats
    next_state: Ints
    mean_reward: Floats


class Dynamics(Protocol):
    """What dynamic programming and sampling need. Sampling is done on the CPU."""

    @property
    def outcome_count(self) -> int:
        """K, the width of `outcomes`."""

    def mean_rewards(self, step: int) -> Tensor:
        """[S, A]"""

    def expect(self, step: int, values: Tensor) -> Tensor:
        """[..., S, A] the mean of `values` [..., S] over next states."""

    def backup(self, step: int, values: Tensor) -> Tensor:
        """[..., S, A] `mean_rewards` plus `expect`."""

    def push(self, step: int, occupancy: Tensor) -> Tensor:
        """[S] where the mass `occupancy` [S, A] is one step later."""

    def outcomes(self, step: int, pairs: Ints) -> Outcomes:
        """Everything that can follow `pairs` [N]."""

    def sample(self, step: int, pairs: Ints, uniforms: Floats) -> tuple[Ints, Floats]:
        """A next state and its mean reward for each of `pairs` [N], from `uniforms` [2, N]."""


@dataclass(frozen=True, eq=False)
class TabularDynamics:
    """A list of outcomes for each pair. Every field is [T, S, A, K].

    Two outcomes may share a next state and differ in reward, as in Gymnasium's tables.
    """

    probability: Tensor
    next_state: Tensor
    reward: Tensor

    @classmethod
    def of(cls, moves: Iterable[Outcomes]) -> "TabularDynamics":
        """From each action's outcomes in all states, which hold at every step."""
        return cls(*(torch.from_numpy(np.stack(x, 1)[None]) for x in zip(*moves, strict=True)))

    @property
    def outcome_count(self) -> int:
        return self.probability.shape[-1]

    def mean_rewards(self, step: int) -> Tensor:
        return at_step(self._mean_rewards, step)

    def expect(self, step: int, values: Tensor) -> Tensor:
        matrix = self._matrices[step if len(self._matrices) > 1 else 0]
        states = values.shape[-1]
        flat = values.reshape(-1, states)
        means = product(matrix, flat.T).T if matrix.is_sparse_csr else flat @ matrix.T
        return means.reshape(*values.shape[:-1], states, -1)

    def backup(self, step: int, values: Tensor) -> Tensor:
        return self.expect(step, values).add_(self.mean_rewards(step))

    def push(self, step: int, occupancy: Tensor) -> Tensor:
        flow = occupancy[..., None] * at_step(self.probability, step)
        arrivals = at_step(self.next_state, step).flatten()
        return occupancy.new_zeros(len(occupancy)).index_add_(0, arrivals, flow.flatten())

    def outcomes(self, step: int, pairs: Ints) -> Outcomes:
        probability, next_state, reward = self._tables(step)
        return Outcomes(probability[pairs], next_state[pairs], reward[pairs])

    def sample(self, step: int, pairs: Ints, uniforms: Floats) -> tuple[Ints, Floats]:
        probability, next_state, reward = self._tables(step)
        outcome = categorical(probability, pairs, uniforms[0])
        return next_state[pairs, outcome], reward[pairs, outcome]

    def _tables(self, step: int) -> Outcomes:
        return self._arrays[step if len(self._arrays) > 1 else 0]

    @cached_property
    def _arrays(self) -> list[Outcomes]:
        fields = (self.probability, self.next_state, self.reward)
        tables = (field.flatten(1, 2).numpy() for field in fields)
        return [Outcomes(*step) for step in zip(*tables, strict=True)]

    @cached_property
    def _mean_rewards(self) -> Tensor:
        return (self.probability * self.reward).sum(-1)

    @cached_property
    def _matrices(self) -> list[Tensor]:
        """One [S * A, S] matrix per step."""
        _, states, actions, outcomes = self.probability.shape
        rows, shape = np.arange(states * actions).repeat(outcomes), (states * actions, states)
        tables = (x.flatten(1).numpy(force=True) for x in (self.next_state, self.probability))
        matrices = [
            sparse_matrix(rows, next_state, probability, shape, self.probability.device)
            for next_state, probability in zip(*tables, strict=True)
        ]
        # A dense product wins until most entries are zero.
        return [m.to_dense() for m in matrices] if states <= 32 * outcomes else matrices


@dataclass(frozen=True, eq=False)
class LowRankDynamics:
    """P(s' | s, a) = <phi(s, a), mu(s')> and r(s, a) = <phi(s, a), theta>, kept in factors.

    Attributes:
        features: [S, A, d] phi, each on the simplex.
        measures: [T, d, S] mu, each row a distribution.
        reward_weights: [T, d] theta.
    """

    features: Tensor
    measures: Tensor
    reward_weights: Tensor

    @property
    def outcome_count(self) -> int:
        return len(self.features)

    def mean_rewards(self, step: int) -> Tensor:
        return pair_values(at_step(self.reward_weights, step), self.features)

    def expect(self, step: int, values: Tensor) -> Tensor:
        return pair_values(values @ at_step(self.measures, step).T, self.features)

    def backup(self, step: int, values: Tensor) -> Tensor:
        weights = at_step(self.reward_weights, step) + values @ at_step(self.measures, step).T
        return pair_values(weights, self.features)

    def push(self, step: int, occupancy: Tensor) -> Tensor:
        return occupancy.flatten() @ self.features.flatten(0, 1) @ at_step(self.measures, step)

    def outcomes(self, step: int, pairs: Ints) -> Outcomes:
        features = self.features.flatten(0, 1)[pairs]
        probability = (features @ at_step(self.measures, step)).numpy()
        rewards = (features @ at_step(self.reward_weights, step)).numpy()
        return Outcomes(
            probability,
            np.broadcast_to(np.arange(self.outcome_count), probability.shape),
            np.broadcast_to(rewards[:, None], probability.shape),
        )

    def sample(self, step: int, pairs: Ints, uniforms: Floats) -> tuple[Ints, Floats]:
        # A feature vector is a distribution over the rows of mu: draw a row, then a state.
        features = self.features.flatten(0, 1)
        latent = categorical(features.numpy(), pairs, uniforms[0])
        next_state = categorical(at_step(self.measures, step).numpy(), latent, uniforms[1])
        reward_weights = at_step(self.reward_weights, step)
        if len(pairs) < len(features):
            return next_state, (features[pairs] @ reward_weights).numpy()
        return next_state, (features @ reward_weights).numpy()[pairs]


@dataclass(frozen=True, eq=False)
class HiddenDynamics:
    """A hidden state moves by `hidden`, and then shows one of its `looks`, drawn afresh.

    State `h * looks + i` is look i of hidden state h.
    """

    hidden: TabularDynamics
    looks: int

    @property
    def outcome_count(self) -> int:
        return self.hidden.outcome_count * self.looks

    def over_looks(self, table: Tensor, dim: int) -> Tensor:
        """The mean of `table` over each hidden state's looks; `dim` < 0 indexes the states."""
        return torch.unflatten(table, dim, (-1, self.looks)).mean(dim)

    def mean_rewards(self, step: int) -> Tensor:
        return self.hidden.mean_rewards(step).repeat_interleave(self.looks, -2)

    def expect(self, step: int, values: Tensor) -> Tensor:
        means = self.hidden.expect(step, self.over_looks(values, -1))
        return means.repeat_interleave(self.looks, -2)

    def backup(self, step: int, values: Tensor) -> Tensor:
        means = self.hidden.backup(step, self.over_looks(values, -1))
        return means.repeat_interleave(self.looks, -2)

    def push(self, step: int, occupancy: Tensor) -> Tensor:
        return self.hidden.push(step, self.over_looks(occupancy, -2)).repeat_interleave(self.looks)

    def outcomes(self, step: int, pairs: Ints) -> Outcomes:
        chance, hidden, reward = self.hidden.outcomes(step, self._hidden_pairs(pairs))
        next_state = hidden[..., None] * self.looks + np.arange(self.looks)
        return Outcomes(
            chance.repeat(self.looks, 1) / self.looks,
            next_state.reshape(len(pairs), self.outcome_count),
            reward.repeat(self.looks, 1),
        )

    def sample(self, step: int, pairs: Ints, uniforms: Floats) -> tuple[Ints, Floats]:
        hidden, reward = self.hidden.sample(step, self._hidden_pairs(pairs), uniforms)
        return hidden * self.looks + (uniforms[1] * self.looks).astype(np.int64), reward

    def _hidden_pairs(self, pairs: Ints) -> Ints:
        actions = self.hidden.probability.shape[2]
        state, action = np.divmod(pairs, actions)
        hidden_pairs: Ints = state // self.looks * actions + action
        return hidden_pairs
