"""`learner=shrunk_linear`: Q(x, a) = b_a + x (w + w_a), for one decision between vectors.

The slopes w and w_a have Gaussian priors, with a variance for each column that is fitted to the
marginal likelihood. So the log says which columns matter, and how much the actions differ in them.
"""

import math

import torch
from torch import Tensor

from torch_offrl.algorithms.base import Algorithm
from torch_offrl.algorithms.rules import Preference, Rule
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.episodes import Episodes
from torch_offrl.errors import InputError
from torch_offrl.problem import Problem

ROUNDS, FIRST_RIDGE, RIDGES = 20, 10.0, (1e-3, 1e9)  # a ridge is the noise over a prior variance


class ShrunkLinear(Algorithm):
    """It has no keys. An action is charged for the error of its level, as in the paper's bound."""

    name = "shrunk_linear"

    @staticmethod
    def suits(problem: Problem) -> bool:
        has_vectors = problem.observations is not None
        return has_vectors and problem.horizon == 1 and not problem.is_continuous

    def learn(self, data: Dataset) -> Rule:
        problem = data.problem
        if not self.suits(problem):
            raise InputError("learner=shrunk_linear is for one step, and states that are vectors")
        fits = [_regression(problem, rows) for rows in data.rows().by_dataset(len(data.seeds))]
        return LinearRule(*map(torch.stack, zip(*fits, strict=True)))

    def working_numbers(self, problem: Problem, fits: int) -> int:
        dim = problem.inputs.shape[-1]
        return 4 * problem.actions * dim**2 + 3 * problem.states * dim


class LinearRule(Rule):
    """Greedy in `level` [D, A] + x `slopes` [D, k, A], less a multiple of `error` [D, A]."""

    level: Tensor
    slopes: Tensor
    error: Tensor

    def __init__(self, level: Tensor, slopes: Tensor, error: Tensor) -> None:
        super().__init__()
        for name, tensor in {"level": level, "slopes": slopes, "error": error}.items():
            self.register_buffer(name, tensor)

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        # The greatest of A errors is at most about sqrt(2 log A) of them.
        penalty = math.sqrt(2 * math.log(self.error.shape[-1])) * self.error
        q = (self.level - penalty)[:, None] + states @ self.slopes
        return Preference(q, q, self.error[:, None].expand_as(q))


def _regression(problem: Problem, rows: Episodes) -> tuple[Tensor, Tensor, Tensor]:
    """The levels [A], the slopes [k, A], and the standard errors [A] of the actions' means."""
    pair, weight, total = (
        torch.tensor(x, device=problem.device) for x in (rows.pair, rows.samples, rows.reward_sum)
    )
    counts, means, moments = problem.zeros(problem.actions), [], []
    for action in range(problem.actions):  # the moments of [x, r] about the action's means
        own = pair % problem.actions == action
        reward = (total[own] / weight[own])[:, None]
        points = torch.cat([problem.inputs[pair[own] // problem.actions], reward], 1)
        counts[action] = weight[own].sum()
        means.append(weight[own] @ points / counts[action].clamp(min=1e-300))
        moments.append((points - means[-1]).T * weight[own] @ (points - means[-1]))
    mean, moment = torch.stack(means), torch.stack(moments)
    merged = rows.select(rows.samples > 1)
    within_rows = (merged.reward_square_sum - merged.reward_sum**2 / merged.samples).sum()
    squares = moment[:, -1, -1].sum() + max(float(within_rows), 0)
    freedom = (counts - 1).clamp(min=0).sum().clamp(min=1)
    slopes, noise = _slopes(moment[:, :-1, :-1], moment[:, :-1, -1:], squares, freedom)
    level = mean[:, -1] - (mean[:, :-1] * slopes).sum(1)
    # An untried action is worth the least possible, wherever it is.
    level, slopes = level.where(counts > 0, problem.reward_range[0]), slopes * (counts > 0)[:, None]
    error = (noise / counts).sqrt().where(counts > 0, 1e3 * problem.reward_scale)
    return level, slopes.T.contiguous(), error


def _slopes(gram: Tensor, cross: Tensor, squares: Tensor, freedom: Tensor) -> tuple[Tensor, Tensor]:
    """w + w_a [A, k] and the noise's variance, from X'X [A, k, k], X'r [A, k, 1] and r'r."""
    own_ridge = shared_ridge = torch.full_like(gram[0, 0], FIRST_RIDGE)
    for _ in range(ROUNDS):
        inverse = torch.linalg.inv(gram + own_ridge.diag())
        absorbed = inverse @ gram
        # With each w_a integrated out, w has an ordinary ridge regression.
        covariance = torch.linalg.inv(own_ridge[:, None] * absorbed.sum(0) + shared_ridge.diag())
        shared = covariance @ (own_ridge[:, None] * (inverse @ cross).sum(0))
        own = inverse @ (cross - gram @ shared)
        noise = (squares - (cross * (shared + own)).sum()).maximum(1e-9 * squares) / freedom
        variances = inverse.diagonal(0, 1, 2) + (absorbed @ covariance * absorbed).sum(-1)
        own_ridge = _ridges(own[..., 0], 1 - own_ridge * variances, noise)
        shared_ridge = _ridges(shared.T, 1 - shared_ridge * covariance.diag()[None], noise)
    return (shared + own)[..., 0], noise


def _ridges(slopes: Tensor, determined: Tensor, noise: Tensor) -> Tensor:
    """[k] MacKay's update, from `slopes` [n, k] and how far the rows have `determined` each.

    A column has few slopes to go by, so it borrows one of the typical size.
    """
    squares, count = slopes.square().sum(0), determined.clamp(min=1e-12).sum(0)
    variance = (squares + squares.sum() / count.sum()) / (count + 1)
    return (noise / variance).nan_to_num(FIRST_RIDGE).clamp(*RIDGES)
