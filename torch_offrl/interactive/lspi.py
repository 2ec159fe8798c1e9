"""Policy iteration on fresh rollouts. It needs the simulator, so it is not offline."""

import numpy as np
import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Estimate, Fit
from torch_offrl.algorithms.value_iteration import ValueIteration
from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.learners.fitted import Linear
from torch_offrl.mdp.model import MDP
from torch_offrl.penalties.base import Penalty
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints, categorical, stream
from torch_offrl.sampling.draws import draw_outcomes


class LSPI(Linear):
    """The linear learner, regressing on the returns of rollouts instead of on its own values.

    Every logged sample starts one rollout, so `data.size` is also the rollouts per step.
    """

    name = "lspi"
    offline = False

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        raise InputError(f"learner={self.name} needs the simulator, not only the data")

    def begin_rollouts(
        self, data: Dataset, penalty: Penalty, target: Tensor | None, mdp: MDP
    ) -> Fit:
        auto = self.choose_beta(data, penalty, target)
        return RolloutIteration(data, self, penalty, target, auto, mdp)

    def pools(self, problem: Problem) -> bool:
        if problem.horizon is None or self.pool_steps:
            raise InputError("learner=lspi needs a horizon, and cannot pool steps")
        return super().pools(problem)


class RolloutIteration(ValueIteration):
    """Going backward, each step's targets are rollouts of the policy chosen for later steps."""

    def __init__(
        self,
        data: Dataset,
        learner: LSPI,
        penalty: Penalty,
        target: Tensor | None,
        auto: Tensor | None,
        mdp: MDP,
    ) -> None:
        super().__init__(data, learner, penalty, target, auto)
        self._simulator, self.pooled = mdp, False
        self._later: list[Floats] = []  # the policies [D, B, S, A] of the steps after this one

    def target_sums(self, step: int, rows: Dataset, next_values: Tensor) -> Tensor:
        counts = rows.counts
        sums = np.zeros((*self.betas.shape, counts[0].numel()))
        for dataset, beta in np.ndindex(sums.shape[:2]):
            starts = np.arange(sums.shape[-1]).repeat(counts[dataset].flatten().long().cpu())
            rng = stream("rollouts", self.data.seeds[dataset], self.data.size, step)
            returns = self._returns(step, starts, [p[dataset, beta] for p in self._later], rng)
            sums[dataset, beta] = np.bincount(starts, returns, sums.shape[-1])
        return torch.from_numpy(sums).to(counts).view(*sums.shape[:2], 1, *counts.shape[1:])

    def next_values(self, estimate: Estimate) -> Tensor:
        self._later.insert(0, estimate.policy.cpu().numpy())
        return estimate.values

    def _returns(
        self, step: int, pairs: Ints, later: list[Floats], rng: np.random.Generator
    ) -> Floats:
        mdp, terminal = self._simulator, self._simulator.terminal.numpy()
        state, returns = draw_outcomes(mdp, step, pairs, rng.random((3, len(pairs))))
        alive = ~terminal[state]
        for later_step, policy in enumerate(later, step + 1):
            uniforms = rng.random((4, len(pairs)))
            pairs = state * mdp.problem.actions + categorical(policy, state, uniforms[0])
            state, reward = draw_outcomes(mdp, later_step, pairs, uniforms[1:])
            returns = returns + alive * reward
            alive &= ~terminal[state]
        return returns
