"""The verdict's estimators as entrants of the benchmark, where the true value is known."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.fits import Learned
from torch_offrl.algorithms.rules import Table
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.estimators.catalog import USUAL_ESTIMATOR, EstimatorName, estimate, reward_tails
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.penalties.base import Penalty
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats
from torch_offrl.tensors import moved


class Estimator(Learner):
    """Estimates the value of a target policy by `method`, with an approximate 95% interval."""

    name = "estimator"
    revision = 2
    needs_episodes = True
    method: EstimatorName = USUAL_ESTIMATOR

    def tasks(self) -> tuple[str, ...]:
        return ("evaluation",)

    def for_log(self, problem: Problem, penalty: Penalty) -> tuple["Estimator", Penalty]:
        raise InputError("learner=estimator learns no policy; use offrl evaluate")

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Learned:
        if target is None:
            raise InputError("learner=estimator learns no policy; use task=evaluation")
        table = target.cpu().numpy()
        figures = [self._figures(model, table) for model in self._models(data)]
        return _Estimated(data, target, target.new_tensor(figures)[:, None])

    def _models(self, data: Dataset) -> Iterator[LogModel]:
        """Of each dataset, with propensities if the learner is told the behavior."""
        rows, problem = data.rows_with_propensities(), moved(data.problem, torch.device("cpu"))
        for number, seed in enumerate(data.seeds):
            own = rows.select(rows.dataset == number)
            empty = data.size - int((own.step == 0).sum())
            yield LogModel.of(problem, own, self.pools(problem), seed, empty_episodes=max(empty, 0))

    def _figures(self, model: LogModel, target: Floats) -> tuple[float, float, float]:
        """The estimate and the ends of its interval."""
        fqe = QEvaluation(model, target[:, model.states])
        value = estimate(self.method, fqe, reward_tails([model]))
        low, high = np.clip(value.interval(), *model.problem.possible_values())
        return value.estimate, low, high


class _Estimated(Learned):
    """The target, and `figures` [D, 1, 3] about its value at the start, not in each state."""

    def __init__(self, data: Dataset, target: Tensor, figures: Tensor) -> None:
        super().__init__(data, Table(target.expand(len(data.seeds), -1, -1, -1), is_greedy=False))
        self._figures = figures

    def columns(self) -> dict[str, Tensor]:
        value, low, high = self._figures.unbind(-1)
        interval = {"estimate_low": low, "estimate_high": high}
        return {"estimate": value, "converged": value.isfinite()} | interval
