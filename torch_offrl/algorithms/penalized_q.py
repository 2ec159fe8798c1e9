"""A Q-model with its penalty: what value iteration trains, and its policy afterwards."""

import torch
from torch import Tensor

from torch_offrl.algorithms.rules import Preference, Rule
from torch_offrl.models.base import QModel
from torch_offrl.penalties.base import Penalty, excess
from torch_offrl.tensors import row_at


class PenalizedQ(Rule):
    """Greedy in Qbar - Gamma. Its preferences are [D, B, N, A].

    Attributes:
        betas: [D, B].
        allowed: [D, B or 1, 1, 1] the uncertainty that goes unpunished, if any does.
        limits: [T, 2] what Q is clipped to.
    """

    betas: Tensor
    allowed: Tensor | None
    limits: Tensor

    def __init__(self, model: QModel, penalty: Penalty, betas: Tensor, limits: Tensor) -> None:
        super().__init__()
        self.model, self.penalty = model, penalty
        for name, tensor in {"betas": betas, "limits": limits, "allowed": None}.items():
            self.register_buffer(name, tensor)

    def terms(self, member_q: Tensor, uncertainty: Tensor) -> tuple[Tensor, Tensor]:
        """[D, B, N, A] Qbar and Gamma, from the members' values [D, B, M, N, A]."""
        regression = member_q.mean(2) if member_q.shape[2] > 1 else member_q[:, :, 0]
        regression, betas = (
            regression.expand(*self.betas.shape, -1, -1),
            self.betas[..., None, None],
        )
        uncertainty = excess(uncertainty, self.penalty.is_relative(), self.allowed)
        penalty = torch.empty_like(regression).copy_(uncertainty).mul_(betas)  # in the same layout
        if self.model.ridge == 0:  # beta 0 means no penalty, even at an infinite width
            penalty.masked_fill_(betas == 0, 0)
        return regression, penalty

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        are_labels = states.ndim == 1
        model = self.model if are_labels else self.model.at(states)
        member_q = model(model.inputs)
        uncertainty = self.penalty.uncertainty(model, member_q)
        if are_labels:
            member_q, uncertainty = member_q[..., states, :], uncertainty[..., states, :]
        pessimistic = torch.sub(*self.terms(member_q, uncertainty))
        low, high = row_at(self.limits, step)
        return Preference(pessimistic, pessimistic.clamp(low, high), uncertainty)
