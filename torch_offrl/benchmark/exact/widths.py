"""How well a learner's width tracks the exact Bellman error, in the states that were logged."""

import math

import numpy as np
import torch
from torch import Tensor

from torch_offrl.mdp.model import MDP
from torch_offrl.randomness import Floats, stream

MOST_STATES = 1024  # over all steps of one fit


class WidthSample:
    """The widths and errors of all available actions in logged states, gathered step by step.

    Only the first `datasets` are looked at, and the rest get NaN.
    """

    def __init__(self, mdp: MDP, datasets: int) -> None:
        self.mdp, self.datasets = mdp, datasets
        self._widths: list[Tensor] = []
        self._errors: list[Tensor] = []

    def add(self, step: int, counts: Tensor, width: Tensor, error: Tensor) -> None:
        """`counts` is [D, 1, S, A], `width` [D, B or 1, S, A] and `error` [D, B, S, A]."""
        self._shape = error.shape[:2]
        counts, width, error = (x[: self.datasets] for x in (counts, width, error))
        counted = (counts.sum(-1, keepdim=True) > 0) & self.mdp.decisions(step)
        states, most = counted.shape[2], math.ceil(MOST_STATES / len(self.mdp.steps))
        if states > most:  # take the first logged states in a fixed random order
            order = counts.new_tensor(stream("width states", step).permutation(states) + 1)
            chosen = (counted.any(-1) * order).topk(most).indices[..., None]
            counted, width, error = (x.take_along_dim(chosen, 2) for x in (counted, width, error))
        self._widths.append(width.where(counted, torch.nan).flatten(2))
        self._errors.append(error.where(counted, torch.nan).flatten(2))

    def columns(self) -> dict[str, Tensor]:
        """Each [D, B]; analysis/results.py defines them."""
        if not self._widths:
            return {}
        # NumPy sorts several times faster than torch does on a CPU.
        width, error = (torch.cat(x, -1).cpu().numpy() for x in (self._widths, self._errors))
        pairs = (~np.isnan(width)).sum(-1)
        (width_rank, width_median), (error_rank, error_median) = map(_ranked, (width, error))
        spreads = np.vecdot(width_rank, width_rank) * np.vecdot(error_rank, error_rank)
        rounding = 1e-12 * self.mdp.problem.reward_scale
        with np.errstate(divide="ignore", invalid="ignore"):
            found = {
                "width_rank": np.vecdot(width_rank, error_rank) / np.sqrt(spreads),
                "width_coverage": (error <= width + rounding).sum(-1) / pairs,
                "width_ratio": width_median / error_median,
            }
        columns = self._errors[0].new_full((len(found), *self._shape), torch.nan)
        columns[:, : self.datasets] = columns.new_tensor(np.stack(list(found.values())))
        return dict(zip(found, columns, strict=True))


def _ranked(values: Floats) -> tuple[Floats, Floats]:
    """The centered ranks of `values` [..., N], and their median. Ties share their mean rank.

    A NaN is left out, and gets 0.
    """
    is_missing = np.isnan(values)
    last = values.shape[-1] - 1 - is_missing.sum(-1, keepdims=True)
    keys = np.where(is_missing, np.inf, values.clip(max=np.finfo(float).max))
    order = keys.argsort(-1)
    ordered = np.take_along_axis(values, order, -1)
    starts = np.ones(values.shape, bool)
    starts[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    first = np.flatnonzero(starts)
    tied = np.diff(first, append=values.size)
    ranks = np.empty(values.shape)
    shared = np.repeat(first % values.shape[-1] + (tied - 1) / 2, tied).reshape(values.shape)
    np.put_along_axis(ranks, order, shared - last / 2, -1)
    middle = np.take_along_axis(ordered, np.concatenate([last // 2, (last + 1) // 2], -1), -1)
    return np.where(is_missing, 0, ranks), middle.mean(-1)
