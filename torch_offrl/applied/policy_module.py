"""A learner's rule as one module that takes a user's states at any step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from torch_offrl.algorithms.rules import Preference, Rule, Table
from torch_offrl.applied.module_format import TREE, pack, unpack
from torch_offrl.errors import InputError, users_code
from torch_offrl.problem import Problem
from torch_offrl.tensors import row_at

_CHECKED_STATES = 7


class PolicyModule(nn.Module):
    """From states, a step and `available` [N, A], to probability, q and uncertainty [N, A].

    The last two are NaN where the rule has none. `encode` makes the rule's inputs from states.
    """

    def __init__(self, encode: nn.Module, rule: nn.Module, reward_scale: float) -> None:
        super().__init__()
        self.encode, self.rule, self.reward_scale = encode, rule, reward_scale

    def forward(self, states: Tensor, step: Tensor, available: Tensor) -> tuple[Tensor, ...]:
        found = _only(self.rule(self.encode(states), step))
        probability = found.policy(available, self.reward_scale)
        return probability, *_beliefs(found, probability)


class ActionModule(nn.Module):
    """From states and a step to continuous actions [N, m], and their q and uncertainty [N]."""

    action_range: Tensor

    def __init__(self, encode: nn.Module, rule: nn.Module, action_range: Tensor) -> None:
        super().__init__()
        self.encode, self.rule = encode, rule
        self.register_buffer("action_range", action_range)

    def forward(self, states: Tensor, step: Tensor) -> tuple[Tensor, ...]:
        found = _only(self.rule(self.encode(states), step))
        assert found.action is not None
        action = found.action.double().clamp(self.action_range[0], self.action_range[1])
        return action, *(table[:, 0] for table in _beliefs(found, action[:, :1]))


def _beliefs(found: Preference, like: Tensor) -> list[Tensor]:
    # 0 / 0, because torch 2.8 cannot export a program that holds a literal NaN.
    tables = found.q, found.uncertainty
    return [torch.zeros_like(like) / 0 if table is None else table.double() for table in tables]


class Stepwise(Rule):
    """A rule whose tensors change from step to step, from what `pack` made of it at each."""

    def __init__(self, steps: Sequence[dict[str, NDArray[Any]]]) -> None:
        super().__init__()
        self.rule, self.names = unpack(steps[0]), list[str]()
        for name, first in steps[0].items():
            if name != TREE and not all(np.array_equal(first, later[name]) for later in steps):
                stack = torch.from_numpy(np.stack([arrays[name] for arrays in steps]))
                self.register_buffer(f"stack_{len(self.names)}", stack)
                self.names.append(name.removeprefix(f"{TREE}/"))

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        now = {n: row_at(self.get_buffer(f"stack_{i}"), step) for i, n in enumerate(self.names)}
        found: Preference = torch.func.functional_call(self.rule, now, (states, step))
        return found


class SingleAction(Rule):
    """One `action` wherever it is available. If that is discrete, q is a learned `rule`'s."""

    def __init__(self, rule: Rule, action: int | tuple[float, ...]) -> None:
        super().__init__()
        self.rule, self.action = rule, action

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        found: Preference = self.rule(states, step)
        if not isinstance(action := self.action, int):
            assert found.action is not None
            amounts = found.action.double().new_tensor(action)
            return Preference.of_action(amounts.expand_as(found.action))
        is_it = torch.arange(found.score.shape[-1], device=states.device).eq(action)
        return found._replace(score=is_it.double().expand_as(found.score), is_greedy=False)


class Recording:
    """Keeps a fit's rule at each step, last step first, in a form that can be saved.

    Labelled states are few, so their preferences are tabulated, and need no class of a user's.
    """

    def __init__(self, problem: Problem, owner: str) -> None:
        self.problem, self.owner = problem, owner
        self._tables: list[Preference] = []
        self._modules: list[dict[str, NDArray[Any]]] = []

    @torch.no_grad()
    def add(self, rule: Rule, step: int) -> None:
        inputs, now = rule.inputs(self.problem), torch.tensor(step, device=self.problem.device)
        if self.problem.observations is None:
            self._tables.insert(0, _only(rule(inputs, now)))
            return
        if inputs.ndim == 1:
            raise InputError(f"{self.owner} gives a table, so it needs states that are labels")
        with users_code(f"{self.owner} cannot be applied to new states"):
            trained = _answer(rule(inputs[:_CHECKED_STATES], now)).cpu()
        self._modules.insert(0, pack(rule))
        if len(self._modules) == 1:
            lost = f"{self.owner} cannot be saved; keep each tensor as a buffer or a parameter"
            with users_code(lost):
                saved = _answer(unpack(self._modules[0])(inputs[:_CHECKED_STATES].cpu(), now.cpu()))
            if not torch.allclose(saved, trained, 1e-2, 1e-2 * self.problem.reward_scale):
                raise InputError(lost)

    def rule(self) -> Rule:
        if self._modules:
            return Stepwise(self._modules)
        *fields, are_greedy, actions, _ = zip(*self._tables, strict=True)
        score, q, uncertainty, action = (
            None if f[0] is None else torch.stack(f)[None] for f in (*fields, actions)
        )
        assert score is not None
        return Table(score, q, uncertainty, are_greedy[0], action)


def _answer(found: Preference) -> Tensor:
    return found.score if found.action is None else found.action


def _only(found: Preference) -> Preference:
    """[N, A] the preference of the one dataset and the one beta."""
    return Preference._make(t[(0,) * (t.ndim - 2)] if isinstance(t, Tensor) else t for t in found)
