"""Reaching the fixed point of a discounted backup without waiting out the discount.

Once the states have mixed, each change is the one before times a ratio near the discount, and
hundreds of backups only add up that geometric series. It can be summed at once. Where states mix
slowly, the change is a sum of several such series, and the latest backups show them all.
"""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

# From the latest values [D, B, ...] and their last change, to the values to go on from.
Accelerate = Callable[[Tensor, Tensor], Tensor]
LEAST_GAIN = 10  # a jump must be expected to make the next change this many times smaller
SLOW_DISCOUNT = 0.99  # above it, plain iteration takes many thousands of backups


class Aitken:
    """Aitken's extrapolation of one iteration. Each fit [D, B] jumps, or not, on its own."""

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._before: Tensor | None = None

    def after(self, latest: Tensor, change: Tensor) -> Tensor:
        """[D, B, ...] `latest` plus the changes to follow `change`, where those are steady."""
        now = change.flatten(2)
        before = torch.full_like(now, torch.nan) if self._before is None else self._before
        ratio = (now * before).sum(-1, keepdim=True) / before.square().sum(-1, keepdim=True)
        # Changes that fade slower than the discount may be divergence, which must run its course.
        ratio = ratio.clamp(0, self._discount)
        misfit = (now - ratio * before).abs().amax(-1, keepdim=True)
        is_steady = LEAST_GAIN * misfit / (1 - ratio) < now.abs().amax(-1, keepdim=True)
        self._before = now.where(~is_steady, torch.nan)  # a jump starts a new series
        return latest + (now * ratio / (1 - ratio)).where(is_steady, 0).view_as(change)


class StridedAitken(Aitken):
    """Also sums changes that rounding has blurred. Their totals over many backups keep a ratio."""

    FAINT, STRIDE = 1e-9, 32  # a share of the values, and a number of backups

    def __init__(self, discount: float) -> None:
        super().__init__(discount)
        self._strides, self._count = Aitken(discount**self.STRIDE), 0

    def after(self, latest: Tensor, change: Tensor) -> Tensor:
        if self._count == 0:
            self._mark = latest - change
        start = super().after(latest, change)
        self._count += 1
        if self._count % self.STRIDE == 0:
            size, level = (table.abs().amax(-1, keepdim=True) for table in (change, latest))
            further = self._strides.after(start, start - self._mark)
            self._mark = start = further.where(size < self.FAINT * level, start)
        return start


class Anderson:
    """Jumps to the mixture of the latest backups whose changes come closest to cancelling.

    A jump may do harm, for instance where it changes the policy. So each one lowers the size of
    change from which the next is allowed, and a fit that they do not help is left to iterate.
    """

    REMEMBERED, EVERY = 24, 12  # backups
    RIDGE, FIRST_ALLOWANCE, FADING = 1e-7, 4, 0.8

    def __init__(self, discount: float) -> None:
        self._discount, self._count = discount, 0
        self._backups: deque[tuple[Tensor, Tensor]] = deque(maxlen=self.REMEMBERED)

    def after(self, latest: Tensor, change: Tensor) -> Tensor:
        """[D, B, ...] where to go on from, after a backup to `latest` that made this `change`."""
        self._backups.append((latest.flatten(2), change.flatten(2)))
        self._count += 1
        if self._count % self.EVERY:
            return latest
        values, changes = (torch.stack(part, -1) for part in zip(*self._backups, strict=True))
        size = changes[..., -1:].abs().amax(-2, keepdim=True)
        if self._count == self.EVERY:
            self._allowed = self.FIRST_ALLOWANCE * size
        may_jump = size < self._allowed
        self._allowed = (self.FADING * self._allowed).where(may_jump, self._allowed)
        reach = size * self._discount / (1 - self._discount)  # of a contraction
        jump = (values.diff() @ self._mixture(changes)).clamp(-reach, reach)
        return latest - jump.where(may_jump & jump.isfinite(), 0).view_as(latest)

    def _mixture(self, changes: Tensor) -> Tensor:
        """[D, B, K - 1, 1] the regression of the last of K `changes` on their differences."""
        steps = changes.diff().nan_to_num(0, 0, 0)
        norms, count = steps.norm(dim=-2, keepdim=True).clamp(min=1e-150), steps.shape[-1]
        ridge = self.RIDGE * torch.eye(count, count + 1).to(steps).expand(*steps.shape[:2], -1, -1)
        system = torch.cat([torch.cat([steps / norms, changes[..., -1:]], -1), ridge], -2)
        factor = torch.linalg.qr(system, mode="r").R[..., :count, :]
        solved: Tensor = torch.linalg.solve_triangular(*factor.split(count, -1), upper=True)
        return solved.div(norms.mT)


def accelerator(discount: float, is_table: bool) -> Accelerate:
    """With features a backup can diverge, which `Anderson` would hide by solving it anyway."""
    if discount <= SLOW_DISCOUNT:
        return Aitken(discount).after
    return (Anderson if is_table else StridedAitken)(discount).after
