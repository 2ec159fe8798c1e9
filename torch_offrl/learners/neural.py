"""`learner=neural`: fit the log's coverage, choose the penalty's weight, and fit the values."""

from typing import Self

import torch
from torch import Tensor

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.coverage import MOST_ROWS, TABULATED_STATES, CoverageAt, NetworkCoverage
from torch_offrl.algorithms.fits import Fit
from torch_offrl.algorithms.network_iteration import NetworkIteration, improvement
from torch_offrl.algorithms.trainer import Trainer, Training
from torch_offrl.algorithms.training_fit import TrainingFit
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.models.q_function import pools
from torch_offrl.models.scaling import Scaling
from torch_offrl.penalties.auto import Auto
from torch_offrl.penalties.base import Penalty
from torch_offrl.penalties.support import Support
from torch_offrl.problem import Problem
from torch_offrl.selection.held_out import held_out_beta
from torch_offrl.settings import Count, NonNegative

COVERAGE_SHARE = 0.5  # of the gradient steps
BANDIT_SHARE = 0.4  # only the last network needs a bandit's many steps
PILOT_ROWS, LONGEST_PILOT = 20_000, 16
SHARPEST, CLONED_ROWS = 1.5, 10_000
SIDE_NETWORKS = 10  # about what fitting the coverage and choosing beta hold at once


class Neural(Training, Learner):
    """Fitted value iteration with a network.

    Attributes:
        ridge: That of the elliptical penalty. The features have a norm of about 1.
        pool_steps: Train each step on the rows of all. By default, wherever steps share their
            transitions and rewards.
        max_iterations: How many backups there are, if `gradient_steps` does not end them sooner.
        sharpness: The logger is cloned from rows weighted by exp(`sharpness` times their advantage,
            in deviations). By default 0 for one step, and else 1.5 for continuous actions. For
            `support` with discrete ones it is the root of log(rows / 10,000), from 0 to 1.5.
    """

    name = "neural"
    revision = 4
    takes_penalty = True
    ridge: NonNegative = 1.0
    pool_steps: bool | None = None
    max_iterations: Count | None = None
    sharpness: NonNegative | None = None

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        problem, replay = data.problem, data.replay(self.pools(data.problem), "learning")
        scaling = Scaling(replay, self.clip)
        rough = self._training(problem).cheaper(
            problem, BANDIT_SHARE if problem.horizon == 1 else 1
        )
        coverage = NetworkCoverage(
            replay.of(replay.logs, "measuring coverage"),
            scaling,
            rough.cheaper(problem, COVERAGE_SHARE),
            penalty,
            self.ridge,
            self._pilot_growth(data) if penalty.ensemble(problem) else 1,
            self._sharpness(replay, penalty),
        )

        def untrained(betas: Tensor, is_auto: list[bool]) -> NetworkIteration:
            return improvement(replay, scaling, coverage, penalty, betas, is_auto, self, "start")

        weights = problem.zeros().new_tensor(
            penalty.weights(data, self.hidden[-1] * problem.actions)
        )
        auto = problem.zeros(len(data.seeds), 1)
        if penalty.is_open and target is None:  # an evaluation picks no actions
            auto = held_out_beta(data, replay, untrained(auto, [True]).rule, rough)[:, None]
        is_auto = [beta == "auto" for beta in penalty.betas]
        iteration = untrained(auto.where(weights.isnan(), weights), is_auto)
        rule = iteration.rule

        def next_policy(_: Batch, at: CoverageAt) -> Tensor:
            assert target is not None
            assert at.number is not None
            return target[at.step % len(target), at.number][:, None]

        if target is not None:
            iteration = NetworkIteration(rule, next_policy)
        trainer = Trainer(iteration, replay, scaling, self._training(problem))
        return TrainingFit(data, rule, trainer, rule.betas, target)

    def for_halves(self, data: Dataset, penalty: Penalty) -> Self:
        """They get the whole log's beta, which suits only a clone that is as sharp."""
        sharpness = self._sharpness(data.replay(self.pools(data.problem), "learning"), penalty)
        return super().for_halves(data, penalty).model_copy(update={"sharpness": float(sharpness)})

    def _sharpness(self, replay: Replay, penalty: Penalty) -> Tensor:
        """[D] weights of sharpness s leave about exp(-s^2) of the rows, and a clone needs many."""
        spare = (replay.samples / CLONED_ROWS).log().clamp(min=0).sqrt().clamp(max=SHARPEST)
        if self.sharpness is not None:
            return torch.full_like(spare, self.sharpness)
        if replay.problem.horizon == 1:  # Q alone finds the best
            return 0 * spare
        if replay.problem.is_continuous:  # an actor searches only near what the clone does
            return torch.full_like(spare, SHARPEST)
        return 0 * spare if penalty.reads_width else spare  # a width counts the rows as they are

    def _pilot_growth(self, data: Dataset) -> float:
        """A long log gets a longer pilot, or the members would go on differing over its misfit."""
        if self.gradient_steps or self.max_iterations:
            return 1
        return min(max(data.size * data.problem.steps_left() / PILOT_ROWS, 1), LONGEST_PILOT)

    def _training(self, problem: Problem) -> Training:
        if self.max_iterations is None:
            return self
        most = self.max_iterations * self.steps_per_backup
        return self.model_copy(update={"gradient_steps": min(most, self.gradient_steps or most)})

    def usual_penalty(self, asked: Auto) -> Penalty:
        return asked.become(Support)

    def check_penalty(self, penalty: Penalty) -> None:
        penalty.check(self)

    def takes(self, problem: Problem) -> bool:
        return True

    def pools(self, problem: Problem) -> bool:
        return pools(problem, self.pool_steps)

    def uses_networks(self, problem: Problem) -> bool:
        return True

    def fit_count(self, problem: Problem, penalty: Penalty) -> int:
        members = penalty.ensemble(problem)
        return len(penalty.betas) + (members.count if members else 0)

    def working_numbers(self, problem: Problem, fits: int) -> int:
        by_pair = problem.observations is None and problem.features is not None
        own = problem.features.shape[-1] if problem.features is not None and by_pair else 0
        features = self.hidden[-1] + problem.actions + own
        sampled = MOST_ROWS * features * (problem.actions if by_pair else 1)
        tabulated = min(problem.states * (problem.horizon or 1), TABULATED_STATES)
        coverage = (
            3 * (problem.actions * features**2 + sampled) + tabulated * problem.actions * fits
        )
        return self.training_numbers(problem, fits + SIDE_NETWORKS) + coverage
