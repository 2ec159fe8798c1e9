"""What `learner=` can be. Every command gets its policies through `Learner.begin_fit`."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, Self

import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Fit, Learned
from torch_offrl.algorithms.rules import Rule
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import UnsuitedError, users_code
from torch_offrl.penalties.auto import Auto
from torch_offrl.penalties.base import Penalty
from torch_offrl.penalties.elliptical import Elliptical
from torch_offrl.penalties.none import NoPenalty
from torch_offrl.problem import Problem
from torch_offrl.settings import Choice


class Learner(Choice, ABC):
    """A way from a dataset to a policy. Only `begin_fit` has no default."""

    display_name: ClassVar[str | None] = None  # what the tables for a paper call it
    takes_penalty: ClassVar[bool] = False
    is_table: ClassVar[bool] = False  # so it sees labels, whatever else states have
    offline: ClassVar[bool] = True
    needs_episodes: ClassVar[bool] = False  # played out one by one, never drawn as counts
    # Goes up when the same settings come to give other results, so that no folder mixes the two.
    revision: ClassVar[int] = 1

    @abstractmethod
    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        """With a `target` policy [T, S, A], the fit evaluates that instead of improving."""

    def blamed(self) -> AbstractContextManager[None]:
        """An error in a user's code gets one line that names its place."""
        return nullcontext() if self.is_built_in() else users_code(f"learner={self.name}")

    def tasks(self) -> tuple[str, ...]:
        return ("control", "evaluation") if self.takes_penalty else ("control",)

    def usual_penalty(self, asked: Auto) -> Penalty:
        """What `penalty=auto` stands for."""
        return asked.become(Elliptical)

    def penalty_for(self, asked: Penalty | None, evaluates: bool = False) -> Penalty:
        """The penalty that a fit uses when it is `asked` for this one, or for none by name."""
        if not self.takes_penalty:
            return NoPenalty()
        if not isinstance(asked := asked or Auto(), Auto):
            return asked
        is_open = asked.betas == ("auto",) and not evaluates
        return self.usual_penalty(asked) if is_open else asked.become(Elliptical)

    def check_penalty(self, penalty: Penalty) -> None:
        """Refuse one that this learner cannot work with."""

    def takes(self, problem: Problem) -> bool:
        """Whether it can work with the problem's kind of action."""
        return not problem.is_continuous

    def check_actions(self, problem: Problem) -> None:
        if not self.takes(problem):
            kinds = ("discrete", "continuous")[:: 1 if problem.is_continuous else -1]
            raise UnsuitedError(
                f"learner={self.name} takes {kinds[0]} actions, and these are {kinds[1]}; "
                "learner=neural takes both"
            )

    def pools(self, problem: Problem) -> bool:
        """Whether the rows of all steps are taken together."""
        return problem.stationary

    def for_log(self, problem: Problem, penalty: Penalty) -> tuple[Self, Penalty]:
        """Itself and its penalty, with any defaults that suit a user's log filled in."""
        return self, penalty

    def for_halves(self, data: Dataset, penalty: Penalty) -> Self:
        """What does on the two halves of one log, side by side, as this does on all its `data`."""
        return self

    def wants_labels(self) -> bool:
        """Whether a log's states are to be read as labels, even if they look like numbers."""
        return self.is_table

    def uses_networks(self, problem: Problem) -> bool:
        return False

    def fit_count(self, problem: Problem, penalty: Penalty) -> int:
        """How many models are fitted side by side for each dataset."""
        return 1

    def working_numbers(self, problem: Problem, fits: int) -> int:
        """About how many float64s `fits` models of one dataset need, besides their Q tables."""
        return 0


class Algorithm(Learner, ABC):
    """Subclass this and write `learn`. Annotated attributes become the keys `learner.*`."""

    @abstractmethod
    def learn(self, data: Dataset) -> Rule:
        """One policy for each of the D datasets in `data`."""

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        with self.blamed():
            return Learned(data, self.learn(data))


def fit_policy(data: Dataset, learner: Learner, penalty: Penalty | None = None) -> Tensor:
    """[D, B, T, S, A] the policy learned from each dataset with each beta.

    A fit that did not converge is all NaN.
    """
    latest = {
        estimate.step: (estimate.policy, estimate.converged)
        for estimate in learner.begin_fit(data, learner.penalty_for(penalty))
    }
    policies, converged = zip(*(latest[step] for step in sorted(latest)), strict=True)
    sound = torch.stack(converged).all(0)
    return torch.stack(policies, 2).where(sound[..., None, None, None], torch.nan)
