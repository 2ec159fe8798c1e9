"""A learned policy as an `nn.Module`: what is scored, saved and exported."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torch_offrl.problem import Problem, evenly, greedy
from torch_offrl.tensors import row_at

_TABLES = "score", "q", "uncertainty", "action"


class Preference(NamedTuple):
    """What a rule thinks of the actions in N states. Each tensor is [D, N, A].

    Attributes:
        score: The policy takes the best available action, and splits evenly among ties.
        q: The values that the rule believes in, after any penalty, if it has values.
        uncertainty: How much it doubts each action, if it can say. It is only reported.
        is_greedy: If false, the policy takes available actions in proportion to `score`, which
            must not be negative.
        action: [D, N, m] what the policy does, where actions are continuous. A is then 1, and the
            other fields are about that action.
        resolution: [D, N, 1] scores this close cannot be told apart for sure. A greedy policy then
            gives each action a weight that falls from the best one's to 0 over this gap.
    """

    score: Tensor
    q: Tensor | None = None
    uncertainty: Tensor | None = None
    is_greedy: bool = True
    action: Tensor | None = None
    resolution: Tensor | None = None

    @classmethod
    def of_action(
        cls, action: Tensor, q: Tensor | None = None, uncertainty: Tensor | None = None
    ) -> "Preference":
        """For a continuous `action` [D, N, m], whose `q` and `uncertainty` are [D, N]."""
        q, uncertainty = (None if x is None else x[..., None] for x in (q, uncertainty))
        # The score is 0, unless the action is no number, which must show as a failed fit.
        return cls(0 * action.sum(-1, keepdim=True), q, uncertainty, action=action)

    def policy(self, available: Tensor, reward_scale: float) -> Tensor:
        """[D, N, A] in float64, given which actions are `available` [N, A]."""
        weights = self.score
        if self.is_greedy:
            if self.resolution is None:
                return greedy(self.score.double(), available, reward_scale)
            best = self.score.masked_fill(~available, -torch.inf).amax(-1, keepdim=True)
            weights = (self.score - best + self.resolution).clamp(min=0)
        weights = weights * available
        return evenly(weights.where(weights.sum(-1, keepdim=True) != 0, available))


class Rule(nn.Module, ABC):
    """One policy for each of D datasets.

    A saved policy keeps a rule's buffers, parameters, submodules and plain numbers.
    """

    @abstractmethod
    def forward(self, states: Tensor, step: Tensor) -> Preference:
        """For N `states`, in the form of `Problem.inputs`, at one `step`."""

    def among(self, states: Tensor, step: Tensor, available: Tensor | None) -> Preference:
        """The same, unless what it prefers depends on which actions are `available` [N, A]."""
        found: Preference = self(states, step)
        return found

    def explained(self, states: Tensor, step: Tensor) -> tuple[Preference, dict[str, Tensor]]:
        """Also the `regression` and the `penalty`, if q is their difference after clipping."""
        return self(states, step), {}

    def inputs(self, problem: Problem) -> Tensor:
        """All of the problem's states, as `forward` takes them."""
        return problem.inputs


class Table(Rule):
    """The fields of a `Preference` for every step and state number, each [D, T, S, A]."""

    score: Tensor
    q: Tensor | None
    uncertainty: Tensor | None

    def __init__(
        self,
        score: Tensor,
        q: Tensor | None = None,
        uncertainty: Tensor | None = None,
        is_greedy: bool = True,
        action: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.is_greedy = is_greedy
        for name, table in zip(_TABLES, (score, q, uncertainty, action), strict=True):
            self.register_buffer(name, table)

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        score, q, uncertainty, action = (
            None if table is None else row_at(table, step, 1)[:, states]
            for table in (getattr(self, name, None) for name in _TABLES)
        )
        assert score is not None
        return Preference(score, q, uncertainty, self.is_greedy, action)

    def inputs(self, problem: Problem) -> Tensor:
        return torch.arange(problem.states, device=problem.device)
