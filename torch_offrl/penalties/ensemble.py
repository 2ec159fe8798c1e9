"""The disagreement of an ensemble."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from torch_offrl.models.base import Coverage, Members
from torch_offrl.penalties.base import WeightedPenalty
from torch_offrl.problem import Problem
from torch_offrl.settings import Count, NonNegative, Positive


class Ensemble(WeightedPenalty):
    """beta times the standard deviation of Q-functions that are fitted to perturbed targets.

    Attributes:
        members: How many Q-functions there are.
        noise: The deviation of the perturbation of one sample, in widths of the reward range.
            By default 1, and for networks the targets' own deviation in each state.
        pseudo_count: The weight of the made-up sample that every action gets. Networks have
            random priors instead.
        shared_targets: Whether all members regress on the same next values, or each on its own.
    """

    name = "ensemble"
    members: Annotated[Count, Field(ge=2)] = 10
    noise: NonNegative | None = None
    pseudo_count: Positive = 1e-3
    shared_targets: bool = True

    def uncertainty(self, model: Coverage, member_q: Tensor) -> Tensor:
        return self.reference_width(model, member_q)

    def reference_width(self, model: Coverage, member_q: Tensor) -> Tensor:
        deviations = member_q - member_q.mean(2, keepdim=True)
        return deviations.square().sum(2).div_(member_q.shape[2] - 1).sqrt_()

    def one_deviation(self, deviation: Tensor, problem: Problem) -> Tensor:
        return deviation / (self.noise or 1) / problem.reward_scale

    def ensemble(self, problem: Problem) -> Members | None:
        noise = problem.reward_scale * (1.0 if self.noise is None else self.noise)
        return Members(self.members, noise, self.pseudo_count, self.noise is not None)

    @property
    def separate_targets(self) -> bool:
        return not self.shared_targets
