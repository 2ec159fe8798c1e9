"""Ridge regression on the monomials of a state and a continuous action, up to degree two."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_offrl.data.dataset import Dataset
from torch_offrl.models.base import QModel
from torch_offrl.models.covariance import Covariance, second_moment
from torch_offrl.problem import Problem
from torch_offrl.tensors import pieces

ROWS_AT_ONCE = 2**16


def monomial_count(problem: Problem) -> int:
    """d"""
    assert problem.observations is not None
    n = 1 + problem.observations.shape[1] + problem.action_dim
    return n * (n + 1) // 2


class QuadraticQ(QModel):
    """Q = <phi, w>, where phi holds the products v_i v_j of a point v = (1, s, a), of length n.

    Actions are scaled to [-1, 1]. One state may be logged with many, so this is fitted to rows.

    Attributes:
        weights: [D, B, d].
        slopes: [m, n, d] the derivative of phi along the action j is `v @ slopes[j]`.
        logger: [D, 1 + k, m] the regression of the logged actions on (1, s).
    """

    weights: Tensor
    slopes: Tensor
    logger: Tensor
    action_range: Tensor

    def __init__(self, problem: Problem, ridge: float) -> None:
        super().__init__(problem, ridge)
        assert problem.action_range is not None
        self.dim, n = monomial_count(problem), 1 + self.inputs.shape[1] + problem.action_dim
        first, second = torch.triu_indices(n, n, device=problem.device)
        unit = torch.eye(n).to(self.inputs)
        along = unit[-problem.action_dim :, None]
        slopes = along[..., first] * unit[:, second] + along[..., second] * unit[:, first]
        self.register_buffer("slopes", slopes)
        self.register_buffer("action_range", problem.action_range)

    def points(self, states: Tensor, actions: Tensor) -> Tensor:
        """[..., n, N] from `states` [N, k] and scaled `actions` [..., N, m]. Rows are fast so."""
        known = pad(states.double(), (1, 0), value=1.0).expand(*actions.shape[:-1], -1)
        return torch.cat([known.mT, actions.mT], -2)

    def features(self, points: Tensor) -> Tensor:
        """[..., N, d]"""
        products = [points[..., i:, :] * points[..., i, None, :] for i in range(points.shape[-2])]
        return torch.cat(products, -2).mT

    def unscaled(self, actions: Tensor) -> Tensor:
        return torch.lerp(self.action_range[0], self.action_range[1], (actions + 1) / 2)

    def usual(self, states: Tensor) -> Tensor:
        """[D, 1, N, m] the logger's mean actions, as far as they are linear in the state."""
        return (pad(states.double(), (1, 0), value=1.0) @ self.logger[:, None]).clamp(-1, 1)

    def observe_rows(self, data: Dataset) -> None:
        """Work out all that does not depend on the targets."""
        (low, high), device = self.action_range, self.inputs.device
        self._designs, grams, loggers, known = [], [], [], 1 + self.inputs.shape[1]
        for rows in data.rows().by_dataset(len(data.seeds)):
            goes_on = rows.samples * ~rows.terminated
            columns = rows.pair, rows.action, rows.samples, rows.reward_sum, goes_on
            state, action, samples, rewards, goes_on, later = (
                torch.as_tensor(x, device=device) for x in (*columns, rows.next_state.clip(min=0))
            )
            points = self.points(self.inputs[state], 2 * (action - low) / (high - low) - 1)
            features = self.features(points)
            parts = zip(pieces(features, ROWS_AT_ONCE), pieces(samples, ROWS_AT_ONCE), strict=True)
            grams.append(torch.stack([second_moment(*part) for part in parts]).sum(0))
            moments = second_moment(points.T, samples)
            loggers.append(moments[:known, :known].pinverse() @ moments[:known, known:])
            self._designs.append((features, rewards, data.problem.discount * goes_on, later))
        self.covariance = Covariance(torch.stack(grams)[:, None], self.ridge)
        self.register_buffer("logger", torch.stack(loggers))

    def moments(self, next_values: Tensor) -> Tensor:
        """[D, B, d] sum phi (r + g V(s')) over the rows, for V = `next_values` [D, B, S]."""
        parts = zip(self._designs, next_values, strict=True)
        return torch.stack([(r + g * v[:, later]) @ phi for (phi, r, g, later), v in parts])

    def regress(self, target_sums: Tensor) -> None:
        """Here the sums are `moments`."""
        self.register_buffer("weights", self.covariance.solve(target_sums[:, None])[:, 0])

    def shrink_toward(self, level: Tensor) -> None:
        """The first feature is the constant."""
        pull = pad(self.ridge * level[:, None], (0, self.dim - 1))
        self.register_buffer("weights", self.weights + self.covariance.solve(pull)[:, 0])

    def forward(self, inputs: Tensor) -> Tensor:
        """[..., D, B, N] Q at the features `inputs` [..., D, B or 1, N, d]."""
        return (self.weights[:, :, None] @ inputs.mT)[..., 0, :]

    def width(self) -> Tensor:
        raise NotImplementedError("it depends on the action; ask the covariance")
