"""Exact scores of a fit, accumulated step by step as the learner works backward."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Estimate
from torch_offrl.benchmark.exact.widths import WidthSample
from torch_offrl.data.dataset import Dataset
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.solver import (
    Values,
    occupancy,
    optimal_actions,
    optimal_values,
    start_values,
    values_of,
)
from torch_offrl.problem import evenly, policy_average


@dataclass(frozen=True, eq=False)
class Truth:
    """An MDP with the parts of its solution that all fits share.

    Attributes:
        target: [T, S, A] the policy under evaluation, or None for control.
    """

    mdp: MDP
    target: Tensor | None = None

    @cached_property
    def optimal(self) -> Values:
        return optimal_values(self.mdp)

    @cached_property
    def reference(self) -> Values:
        """The values that the learner is trying to find."""
        return self.optimal if self.target is None else values_of(self.mdp, self.target)

    def optimal_mean(self, step: int, per_pair: Tensor) -> Tensor:
        """[...] the term at `step` of E_pi*[`per_pair`], for `per_pair` [..., S, A]."""
        (states, actions), weights = self._optimal_visits[step]
        return per_pair.movedim((-2, -1), (0, 1))[states, actions].movedim(0, -1) @ weights

    @cached_property
    def _optimal_visits(self) -> list[tuple[Tensor, Tensor]]:
        # Visited pairs only: they are few, and an infinite penalty elsewhere must not count.
        tables = occupancy(self.mdp, optimal_actions(self.mdp))
        return [(table.nonzero().T, table[table > 0]) for table in tables]


def score(
    truths: Sequence[Truth], data: Dataset, estimates: Iterable[Estimate], compared: int = 0
) -> dict[str, Tensor]:
    """The result columns, each [D, B]. A fit that did not converge gets NaN instead of scores.

    There is one of the `truths` for each dataset, or a single one for all. The width is
    `compared` with the Bellman error on that many of the first datasets.
    """
    width = len(data.seeds) // len(truths)
    tallies = [
        _Tally(truth, data, slice(i * width, (i + 1) * width), max(0, compared - i * width))
        for i, truth in enumerate(truths)
    ]
    # With a discount, only the last estimate counts.
    for estimate in estimates if data.problem.horizon else deque(estimates, maxlen=1):
        for tally in tallies:
            tally.add(estimate)
    parts = [tally.columns() for tally in tallies]
    shape = (width, estimate.values.shape[1])
    missing = data.problem.zeros() + torch.nan
    return {
        name: torch.cat([part.get(name, missing).expand(shape) for part in parts])
        for name in parts[0]
    }


class _Tally:
    """The scores of those datasets that come from one MDP, which are the `own` slice of D."""

    def __init__(self, truth: Truth, data: Dataset, own: slice, compared: int) -> None:
        self.truth, self.mdp, self.data, self.own = truth, truth.mdp, data, own
        zero = self.mdp.problem.zeros()
        self.capped = self.logged = self.intrinsic = self.optimization = self.penalty = zero
        self.widths, self.optimal_width = WidthSample(self.mdp, compared), zero
        self.paid = zero
        self.converged = self.valid = zero == 0
        self.believed_next = self.true_next = self.mdp.problem.zeros(self.mdp.problem.states)

    def add(self, estimate: Estimate) -> None:
        self.latest = estimate = self._own_part(estimate)
        mdp, step = self.mdp, estimate.step
        if mdp.problem.horizon is None:
            self.believed_next, counts = estimate.values, self.data.batch_counts
        else:
            counts = self.data.at_step(step).batch_counts
        self.converged = self.converged & estimate.converged
        self._count_capped(estimate, counts[self.own])
        is_control = self.truth.target is None
        width = estimate.error_bar if self.widths.datasets else None
        if estimate.has_values and (is_control or width is not None):
            backup = mdp.backup(step, self.believed_next)
            error = (estimate.regression - backup).abs_()
            if width is not None:
                self.widths.add(step, counts[self.own], width, error)
                self._count_paid(estimate, counts[self.own].sum(-1))
            if is_control:
                self._decompose(estimate, backup, error)
        if is_control and mdp.problem.horizon is not None:
            self.true_next = policy_average(estimate.policy, mdp.backup(step, self.true_next))
        self.believed_next = estimate.values

    def _own_part(self, estimate: Estimate) -> Estimate:
        stacked = {k: x for k, x in vars(estimate).items() if isinstance(x, Tensor) and len(x) > 1}
        parts: dict[str, Any] = {name: x[self.own] for name, x in stacked.items()}
        return replace(estimate, **parts)

    def _count_capped(self, estimate: Estimate, counts: Tensor) -> None:
        cap = self.mdp.problem.possible_values(estimate.step)[1]
        self.logged = self.logged + counts.sum((2, 3))
        if estimate.q.amax() < cap:
            return
        # Qhat is at the cap where clipping put it there, and not where rounding did.
        excess = torch.sub(estimate.regression, estimate.penalty).sub_(estimate.q)
        above = excess.gt_(1e-9 * self.mdp.problem.reward_scale)
        self.capped = self.capped + above.mul_(counts).sum(-1).sum(-1)

    def _count_paid(self, estimate: Estimate, visits: Tensor) -> None:
        # An infinite penalty on an action that is not taken, or where no row is, must not count.
        paid = policy_average(estimate.policy, estimate.penalty.where(estimate.policy > 0, 0))
        self.paid = self.paid + (visits * paid.where(visits > 0, 0)).sum(-1)

    def _decompose(self, estimate: Estimate, backup: Tensor, error: Tensor) -> None:
        """Lemma 3.1 of Jin, Yang and Wang, with iota = r + g P Vhat - Qhat."""
        step, mean = estimate.step, self.truth.optimal_mean
        q_mean = mean(step, estimate.q)
        value_mean = mean(step, estimate.values[..., None].expand_as(estimate.q))
        self.intrinsic = self.intrinsic + mean(step, backup) - q_mean
        self.optimization = self.optimization + q_mean - value_mean
        self.penalty = self.penalty + mean(step, estimate.penalty)
        if estimate.width is not None:
            self.optimal_width = self.optimal_width + mean(step, estimate.width)
        if self.valid.any():
            excess = error - estimate.penalty
            if (idle := ~self.mdp.decisions(step)).any():
                excess.masked_fill_(idle, 0)
            worst = excess.amax(-1).amax(-1)
            self.valid = self.valid & (worst <= 1e-12 * self.mdp.problem.reward_scale)

    def columns(self) -> dict[str, Tensor]:
        mdp, first = self.mdp, self.latest
        believed = mdp.start_value(first.values)
        scores = {"estimate": believed} | self.widths.columns()
        if "width_rank" in scores:
            scores["mean_penalty"] = self.paid / self.logged
            scores["mean_penalty"][self.widths.datasets :] = torch.nan
        if self.truth.target is not None:
            scores["value"] = torch.full_like(believed, self.truth.reference.start)
        else:
            if mdp.problem.horizon is None:
                value = start_values(mdp, lambda _: first.policy)
            else:
                value = mdp.start_value(self.true_next)
            scores |= {
                "value": value,
                "suboptimality": (self.truth.optimal.start - value).clamp(min=0),
                "spurious": believed - value,  # -E_pihat[iota] telescopes to this
                "intrinsic": self.intrinsic,
                "optimization": self.optimization,
                "suboptimality_bound": 2 * self.penalty,
                "penalty_valid": self.valid.double(),
            }
            if first.width is not None:
                scores["optimal_width"] = self.optimal_width
        # Without clipping, an infinite penalty can make the estimate or the three parts infinite.
        sound = self.converged & believed.isfinite()
        scores = {name: x.where(sound, torch.nan) for name, x in scores.items()}
        if self.truth.target is None:
            is_defined = (self.intrinsic + self.optimization).isfinite()
            scores |= {
                n: scores[n].where(is_defined, torch.nan) for n in ("intrinsic", "optimization")
            }
        clipped = (self.capped / self.logged).expand_as(believed)
        scores |= {"clipped_fraction": clipped, "converged": sound}
        if first.has_values:
            return scores
        return {
            name: scores[name] for name in ("value", "suboptimality", "converged") if name in scores
        }


def cloning_values(truths: Sequence[Truth], data: Dataset) -> Tensor:
    """[D] the true value of taking each state's most logged action.

    Steps are counted together where they share their dynamics.
    """
    width = len(data.seeds) // len(truths)

    def value(mdp: MDP, own: slice) -> Tensor:
        def most_logged(rows: Dataset) -> Tensor:
            counts = rows.counts[own]
            return evenly((counts == counts.amax(-1, keepdim=True)) & mdp.problem.available)

        if mdp.problem.stationary:
            policy = most_logged(data)
            return start_values(mdp, lambda _: policy)
        return start_values(mdp, lambda step: most_logged(data.at_step(step)))

    return torch.cat(
        [value(truth.mdp, slice(i * width, (i + 1) * width)) for i, truth in enumerate(truths)]
    )
