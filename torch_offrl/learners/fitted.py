"""The learners that run PEVI on a Q-model, and the two whose regression has a closed form."""

from abc import ABC
from typing import Self

from torch import Tensor, nn

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.centered import centered
from torch_offrl.algorithms.fits import Fit
from torch_offrl.algorithms.quadratic_iteration import QuadraticIteration
from torch_offrl.algorithms.value_iteration import ValueIteration
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.models.base import Members, QModel
from torch_offrl.models.features import (
    FourierFeatures,
    WithConstant,
    linear_inputs,
    observation_dim,
    raw_inputs,
)
from torch_offrl.models.linear import LinearQ
from torch_offrl.models.q_function import QFunction
from torch_offrl.models.quadratic import QuadraticQ, monomial_count
from torch_offrl.models.tabular import TabularQ
from torch_offrl.penalties.auto import Auto
from torch_offrl.penalties.base import Penalty
from torch_offrl.penalties.elliptical import Elliptical
from torch_offrl.penalties.none import NoPenalty
from torch_offrl.penalties.shrinkage import Shrinkage
from torch_offrl.problem import Problem
from torch_offrl.selection.closed_form import closed_form_beta, quadratic_beta
from torch_offrl.settings import Count, Positive

NEWTON_TOLERANCE = 1e-7  # each further digit costs several maximizations


class ValueLearner(QFunction, Learner, ABC):
    """Fitted value iteration with a penalty. Subclass this and write `model`."""

    takes_penalty = True

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        def begin(rows: Dataset) -> Fit:
            return ValueIteration(
                rows, self, penalty, target, self.choose_beta(rows, penalty, target)
            )

        return centered(data, begin)

    def choose_beta(self, data: Dataset, penalty: Penalty, target: Tensor | None) -> Tensor | None:
        """[D, 1] what `auto` comes to, if the penalty asks for it."""
        if not penalty.is_open:
            return None
        if target is not None:  # an evaluation picks no actions, so it has no bias to guard against
            return data.problem.zeros(len(data.seeds), 1)
        return closed_form_beta(data, self, penalty)[:, None]

    def check_penalty(self, penalty: Penalty) -> None:
        penalty.check(self)

    def fit_count(self, problem: Problem, penalty: Penalty) -> int:
        members = penalty.ensemble(problem)
        return len(penalty.betas) * (members.count if members else 1)


class Tabular(ValueLearner):
    """One value for each state and action."""

    name = "tabular"
    revision = 2
    is_table = True

    def model(self, data: Dataset, betas: int, members: Members | None) -> QModel:
        return TabularQ(data.problem, data.seeds, self.ridge, members)

    def usual_penalty(self, asked: Auto) -> Penalty:
        # Shrinkage brings its own table, which would pass over a subclass's.
        return asked.become(Shrinkage if type(self).model is Tabular.model else Elliptical)

    def for_log(self, problem: Problem, penalty: Penalty) -> tuple[Self, Penalty]:
        # An action that was never tried then has an infinite penalty, at any reward scale.
        return self.with_defaults(ridge=0.0), penalty


class Linear(ValueLearner):
    """Ridge regression on the instance's features, or on its observations and a constant.

    With continuous actions, the features are the monomials of state and action up to degree two.

    Attributes:
        fourier_features: Use this many random Fourier features instead, which approximates
            kernel regression with a Gaussian kernel of width `bandwidth`.
    """

    name = "linear"
    revision = 2
    fourier_features: Count | None = None
    bandwidth: Positive = 0.25

    def takes(self, problem: Problem) -> bool:
        is_quadratic = problem.observations is not None and not self.fourier_features
        return not problem.is_continuous or (is_quadratic and self.offline)

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        if not data.problem.is_continuous:
            return super().begin_fit(data, penalty, target)
        if type(penalty) is not NoPenalty and not (
            type(penalty) is Elliptical and not (penalty.allowance or penalty.relative)
        ):
            raise InputError(
                "with continuous actions, learner=linear takes penalty=none or elliptical, "
                "and neither penalty.allowance nor penalty.relative"
            )

        def begin(rows: Dataset) -> Fit:
            auto = quadratic_beta(rows, self)[:, None] if penalty.is_open else None
            return QuadraticIteration(
                rows, self.with_defaults(tolerance=NEWTON_TOLERANCE), penalty, auto=auto
            )

        return centered(data, begin)

    def model(self, data: Dataset, betas: int, members: Members | None) -> QModel:
        problem = data.problem
        if problem.is_continuous:
            return QuadraticQ(problem, self.ridge)
        featurize: nn.Module
        if self.fourier_features is None:
            featurize, inputs = WithConstant(), linear_inputs(problem)
        else:
            raw = raw_inputs(problem)
            featurize = FourierFeatures(raw.shape[-1], self.fourier_features, self.bandwidth)
            inputs = featurize.to(problem.device)(raw)
        return LinearQ(problem, data.seeds, self.ridge, members, inputs, featurize)

    def working_numbers(self, problem: Problem, fits: int) -> int:
        if problem.is_continuous:
            dim = monomial_count(problem)
            return 6 * dim**2 + 3 * dim * (problem.states + fits * problem.action_dim * 4096)
        if problem.features is None:
            dim, heads = observation_dim(problem) + 1, problem.actions
        else:
            dim, heads = problem.features.shape[-1], 1
        dim = self.fourier_features or dim
        inputs = problem.states * dim * (1 if heads > 1 else problem.actions)
        is_given = problem.features is not None and self.fourier_features is None
        return 6 * heads * dim**2 + (0 if is_given else (2 + heads) * inputs)
