"""What fitted value iteration asks of a Q-function."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from torch_offrl.data.dataset import Dataset
from torch_offrl.problem import Problem
from torch_offrl.randomness import stream


@dataclass(frozen=True)
class Members:
    """How the members of an ensemble are kept apart where there is little data.

    A pair logged n times has target noise of deviation `noise / sqrt(n + pseudo_count)`.

    Attributes:
        count: M, the number of members.
        noise, pseudo_count: As above.
        is_noise_given: If not, a network estimates the noise in each state instead.
    """

    count: int
    noise: float
    pseudo_count: float
    is_noise_given: bool = False

    def normals(self, seeds: Sequence[int], shape: Sequence[int], device: torch.device) -> Tensor:
        """[D, M, *shape] Gaussians of deviation `noise`, centred so as not to move the mean."""
        draws = [stream("members", seed).standard_normal((self.count, *shape)) for seed in seeds]
        normals = torch.from_numpy(np.stack(draws)).to(device)
        return self.noise * (normals - normals.mean(1, keepdim=True))


class Coverage(Protocol):
    """What a penalty can ask of a model, about the N states in hand. Both are [D, B or 1, N, A]."""

    def width(self) -> Tensor: ...

    def rarity(self) -> Tensor: ...


class QModel(nn.Module, ABC):
    """One Q-function for each dataset, beta and member.

    A saved policy keeps a model's buffers, parameters, submodules and plain numbers.

    Attributes:
        inputs: The model's view of all the problem's states, as `forward` takes it.
        counts: [D, S, A] of the rows that the regression runs over.
        dim: How many features the elliptical penalty sees.
    """

    def __init__(self, problem: Problem, ridge: float, members: Members | None = None) -> None:
        super().__init__()
        self.problem, self.ridge, self.members = problem, ridge, members
        self.inputs, self.dim = problem.inputs, problem.available.numel()

    @abstractmethod
    def regress(self, target_sums: Tensor) -> None:
        """Fit each pair's sum of targets, [D, B, M, S, A] or with one M for all members."""

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """[D, B, M, N, A] the values of N states."""

    @abstractmethod
    def width(self) -> Tensor:
        """[D, B or 1, N, A] sqrt(phi' Lambda^-1 phi) at `self.inputs`."""

    def rarity(self) -> Tensor:
        """[D, B or 1, N, A] about 1 / sqrt(mu(a | s)), times any factor for each state."""
        return self.width()

    def at(self, observations: Tensor) -> Self:
        """The same fit, with `observations` [N, k] in place of the problem's states."""
        view = copy.copy(self)
        view.inputs = observations
        return view

    def observe(self, counts: Tensor) -> None:
        """Be told how often each pair [D, S, A] appears in the coming regressions."""
        self.counts = counts

    def observe_targets(self, rows: Dataset, next_values: Tensor) -> None:
        """See the coming regression's targets, for a model that needs more than their sums."""

    def shrink_toward(self, level: Tensor) -> None:
        """Move the last fit to where a ridge that pulls toward `level` [B], not 0, puts it."""

    def for_reweighting(self) -> "QModel | None":
        """A fresh model of the same form, if weighting its samples would change the fit."""
        return None
