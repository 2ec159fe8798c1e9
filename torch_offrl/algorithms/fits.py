"""A learner at work on a dataset, and what it reports on the way."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_offrl.algorithms.rules import Rule
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.problem import policy_average
from torch_offrl.tensors import at_step

_STATES_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Estimate:
    """What the learner believes of one step, in all of the problem's states.

    Attributes:
        step: The step it is about; always 0 with a discount.
        regression: [D, B, S, A] Qbar.
        penalty: [D, B, S, A] Gamma.
        q: [D, B, S, A] Qhat, which is Qbar - Gamma after clipping.
        policy: [D, B, S, A].
        values: [D, B, S] Vhat.
        converged: [D, B] whether all values are finite and, with a discount, have settled.
        has_values: False for a learner that has only a policy. Its values are then all 0.
        width: [D, B or 1, S, A] the rule's uncertainty, from a learner that has a penalty.
        covering_width: The same at the scale that should cover the errors, if the learner sets one.
        action: [D, B, S, m] the policy's actions, where they are continuous.
    """

    step: int
    regression: Tensor
    penalty: Tensor
    q: Tensor
    policy: Tensor
    values: Tensor
    converged: Tensor
    has_values: bool = True
    width: Tensor | None = None
    covering_width: Tensor | None = None
    action: Tensor | None = None

    @property
    def error_bar(self) -> Tensor | None:
        """What the Bellman error is compared with."""
        return self.width if self.covering_width is None else self.covering_width


class Fit(ABC):
    """Iterating yields an `Estimate` for each step, last step first.

    With a discount it yields one or more for step 0, of which the last counts. Nothing is kept
    from step to step, so memory does not grow with the horizon.

    Attributes:
        betas: [D, B] the weights of the penalty; NaN for a learner that has none.
        length: At most how many estimates there will be.
    """

    betas: Tensor
    length: int

    @abstractmethod
    def __iter__(self) -> Iterator[Estimate]: ...

    @abstractmethod
    def rule(self) -> Rule:
        """The module behind the latest estimate. It holds for that estimate's step."""

    def drafts(self) -> Iterator["Learned"]:
        """A network's policy at points of its training, which goes on when the next is asked for.

        They come before the estimates, and need not be asked for.
        """
        return iter(())

    def columns(self) -> dict[str, Tensor]:
        """[D, B] results that the estimates do not show."""
        return {}


class Learned(Fit):
    """A rule that is already trained. Its estimates are its answers in each of the states.

    Args:
        betas: [D, B] if the rule's preferences are [D, B, N, A], with a policy for each weight.
        target: [T, S, A] the policy whose values the rule holds, if that is not its own.
    """

    def __init__(
        self, data: Dataset, rule: Rule, betas: Tensor | None = None, target: Tensor | None = None
    ) -> None:
        self.problem, self._rule, self._target = data.problem, rule.eval(), target
        self.betas = self.problem.zeros(len(data.seeds), 1) + torch.nan if betas is None else betas
        self._stack = [len(data.seeds)] if betas is None else list(betas.shape)
        self.length = self.problem.horizon or 1

    def rule(self) -> Rule:
        return self._rule

    def __iter__(self) -> Iterator[Estimate]:
        return map(self.estimate, reversed(range(self.problem.horizon or 1)))

    @torch.no_grad()
    def estimate(self, step: int) -> Estimate:
        problem, now = self.problem, torch.tensor(step, device=self.problem.device)
        inputs, tables = self._rule.inputs(problem), dict[str, Tensor]()
        for start in range(0, len(inputs), _STATES_AT_ONCE):
            part = slice(start, start + _STATES_AT_ONCE)
            for name, found in self._answers(inputs[part], now, problem.available[part]).items():
                columns = found.shape[-1] if name == "action" else problem.actions
                if not start:  # joining parts afterward would riddle the heap with small blocks
                    tables[name] = problem.zeros(*self.betas.shape, columns, problem.states).mT
                tables[name][:, :, part] = found.reshape(*self.betas.shape, -1, columns)
        policy, nothing = tables["policy"], problem.zeros().expand_as(tables["policy"])
        if self._target is not None:
            policy = at_step(self._target, step).expand_as(policy)
        q = tables.get("q", nothing)
        terms = tables.get("regression", q), tables.get("penalty", nothing)
        values = policy_average(policy, q.where(policy > 0, 0))
        optional = map(tables.get, ("width", "covering_width", "action"))
        sound = values.sum(-1).isfinite()
        return Estimate(step, *terms, q, policy, values, sound, "q" in tables, *optional)

    def _answers(self, states: Tensor, step: Tensor, available: Tensor) -> dict[str, Tensor]:
        (found, terms), wanted = (
            self._rule.explained(states, step),
            [*self._stack, *available.shape],
        )
        if (shape := list(found.score.shape)) != wanted:
            raise InputError(f"a rule's score must be [D, N, A], here {wanted}, and not {shape}")
        if not found.is_greedy and (found.score < 0).any():
            raise InputError("a rule that is not greedy must give probabilities, not logits")
        policy = found.policy(available, self.problem.reward_scale)
        if "penalty" in terms and found.uncertainty is not None:
            terms = terms | {"width": found.uncertainty.expand_as(found.score)}
        optional = {"q": found.q, "action": found.action}
        return {"policy": policy} | terms | {k: x for k, x in optional.items() if x is not None}
