"""Value iteration on the counted transitions, for the tabular form of a baseline."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torch_offrl.algorithms.acceleration import accelerator
from torch_offrl.algorithms.pevi import PEVI
from torch_offrl.data.dataset import Dataset
from torch_offrl.problem import evenly
from torch_offrl.tensors import at_step


class TableIteration(PEVI):
    """A pair that was never logged, or fewer than `min_count` times, has the worst possible value.

    Args:
        policy: From Q, the counts and the logger, each [D, 1, S, A]. By default it is greedy.
        estimate: Q from the sums of targets and the counts. By default it is their ratio.

    Attributes:
        logger: [D, T, S, A] the behavior policy, as far as the learner knows it.
    """

    def __init__(
        self,
        data: Dataset,
        policy: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
        estimate: Callable[[Tensor, Tensor], Tensor] = torch.div,
        min_count: float = 0,
    ) -> None:
        super().__init__(data, data.problem.stationary, clip=True)
        self._policy, self._estimate, self._min_count = policy, estimate, min_count
        self.logger = logger_table(data)

    def solve(self) -> tuple[Tensor, Tensor]:
        """[D, T, S, A] Q and the policy."""
        problem = self.problem
        estimates = self.iterate(
            problem.zeros(len(self.data.seeds), 1, problem.states),
            1e-10 * problem.reward_scale,
            math.ceil(25 * problem.steps_left()),
            accelerator(problem.discount, is_table=True),
        )
        latest = {found.step: (found.regression, found.policy) for found in estimates}
        q, policy = zip(*reversed(latest.values()), strict=True)
        return torch.cat(q, 1), torch.cat(policy, 1)

    def observe(self, rows: Dataset) -> None:
        self._counts = counts = rows.counts[:, None]
        self._is_known = (counts > 0) & (counts >= self._min_count)

    def regress(self, step: int, rows: Dataset, next_values: Tensor) -> tuple[Tensor, Tensor]:
        q = self._estimate(rows.target_sums(next_values), self._counts)
        return q.where(self._is_known, self.problem.possible_values(step)[0]), self.problem.zeros()

    def improve(self, step: int, q: Tensor) -> Tensor:
        if self._policy is None:
            return self.problem.greedy(q)
        logger = at_step(self.logger.transpose(0, 1), step)[:, None]
        return self._policy(q, self._counts, logger)


def logger_table(data: Dataset) -> Tensor:
    """[D, T, S, A] the behavior policy if the learner is told it, and else its logged shares."""
    if data.behavior_policy is not None:
        return data.behavior_policy.expand(len(data.seeds), -1, -1, -1)
    steps = range(data.problem.horizon or 1)
    parts = [data] if data.problem.stationary else map(data.at_step, steps)
    return logged_policy(torch.stack([rows.counts for rows in parts], 1), data.problem.available)


def logged_policy(counts: Tensor, available: Tensor) -> Tensor:
    """[..., S, A] each action's share of its state's `counts`; uniform in a state without any."""
    return evenly(counts.where(counts.sum(-1, keepdim=True) > 0, available))
