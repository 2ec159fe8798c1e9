"""States and rewards in the units that networks train in, which the log sets."""

import numpy as np
import torch
from torch import Tensor, nn

from torch_offrl.data.episodes import Episodes
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.models.features import Standardize
from torch_offrl.problem import Problem

STANDARDIZED_ON = 50_000  # states at most


class Encoder(nn.Module):
    """From states and steps [G, N] to a network's inputs [G, N, k], in float32.

    An observation is standardized on the logged ones, and a label is one-hot. Where there are
    only features phi(s, a), each action has an input of its own, so inputs are [G, N, A, k].

    Attributes:
        size: The length of an input, without the step's part, which comes last.
        power: [D] its mean squared norm.
    """

    features: Tensor | None
    clock: Tensor

    def __init__(self, replay: Replay) -> None:
        super().__init__()
        problem, has_observations = replay.problem, replay.problem.observations is not None
        table = problem.observations if has_observations else problem.features
        self.register_buffer("features", None if has_observations else table)
        self.standardize, self.size, self.power = None, problem.states, [1] * len(replay.logs)
        if table is not None:
            logged = torch.stack([_logged_states(rows, problem) for rows in replay.logs])
            flat = table.flatten(0, -2)
            self.standardize = Standardize(
                flat, logged.repeat_interleave(len(flat) // len(table), 1)
            )
            self.size, self.power = table.shape[-1], self.standardize.power
        self.register_buffer("clock", _clock(problem, replay.pooled))

    def forward(self, states: Tensor, step: Tensor) -> Tensor:
        seen = states if self.features is None else self.features[states]
        if self.standardize is None:
            inputs = (states[..., None] == torch.arange(self.size, device=states.device)).float()
        else:
            by_dataset = seen.reshape(len(self.power), -1, self.size)
            inputs = self.standardize.forward(by_dataset).view(seen.shape)
        if len(self.clock) == 1:
            return inputs
        clock = self.clock[step.clamp(max=len(self.clock) - 1)]
        clock = clock if self.features is None else clock[:, :, None].expand(*inputs.shape[:3], -1)
        return torch.cat([inputs, clock], -1)


def _logged_states(rows: Episodes, problem: Problem) -> Tensor:
    logged = np.bincount(rows.pair // problem.actions, minlength=problem.states) > 0
    stride = -(-logged.sum() // STANDARDIZED_ON)
    return torch.from_numpy(logged & (logged.cumsum() % stride == 0)).to(problem.device)


def _clock(problem: Problem, pooled: bool) -> Tensor:
    """[T, inputs] how a network is told the step."""
    left = torch.arange(problem.horizon or 1, 0, -1, device=problem.device).float()
    if len(left) == 1:
        return left.new_zeros(1, 0)
    if not pooled:  # then no step need be like its neighbors
        return torch.eye(len(left), device=problem.device)
    # Values grow with the steps left, and policies change fastest over the last few.
    clock = torch.stack([left, left.log()], 1)
    return (clock - clock.mean(0)) / clock.std(0)


class Scaling(nn.Module):
    """Q = level + deviation * q, so that no shift or scale of the rewards matters to a network's q.

    It holds for the D logs of a replay, and for any G folds of them.

    Attributes:
        levels: [D, T + 1] the value at each step if all rows were alike. With a discount the
            last two are equal, and with a horizon the last is 0.
        deviation: [D] of a row's target, were that the value: all the noise that there can be.
        limits: [T, 2] the values that are possible, or infinite ones if they are not to `clip`.
    """

    levels: Tensor
    deviation: Tensor
    limits: Tensor
    action_range: Tensor

    def __init__(self, replay: Replay, clip: bool) -> None:
        super().__init__()
        problem, self.encoder = replay.problem, Encoder(replay)
        levels, deviations = zip(*(_moments(rows, problem) for rows in replay.logs), strict=True)
        self.register_buffer("levels", problem.zeros().new_tensor(np.stack(levels)))
        self.register_buffer("deviation", problem.zeros().new_tensor(deviations))
        self.register_buffer("limits", problem.limits(clip))
        self.register_buffer("action_range", problem.action_range)

    def standardized(self, batch: Batch) -> Batch:
        """With a network's inputs, continuous actions in [-1, 1], and rewards in units of q."""
        if batch.action.is_floating_point():
            middle, half = self.action_range.mean(0), self.action_range.diff(dim=0)[0] / 2
            action, next_action = (
                ((x - middle) / half.where(half > 0, 1)).clamp(-1, 1).float()
                for x in (batch.action, batch.next_action)
            )
            batch = batch._replace(action=action, next_action=next_action)
        now, later = batch.step, batch.step + 1
        # Rewards are centered before they become float32.
        reward = batch.reward + batch.discount * self._level(later) - self._level(now)
        return batch._replace(
            state=self.encoder(batch.state, now),
            next_state=self.encoder(batch.next_state, later),
            reward=(reward / self.unit(reward)).float(),
            discount=batch.discount.float(),
        )

    def actions(self, scaled: Tensor) -> Tensor:
        """[..., m] continuous actions, back in their own units and within their range."""
        low, high = self.action_range[0], self.action_range[1]
        return (low + (high - low) * (scaled.double() + 1) / 2).clamp(low, high)

    def rewards(self, batch: Batch) -> Tensor:
        """[G, N] those of a standardized `batch`, back in their own units."""
        shift = self._level(batch.step) - batch.discount * self._level(batch.step + 1)
        return shift + self.unit(shift) * batch.reward

    def inputs(self, states: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        """[D, N, ...] inputs and steps for N `states` at one `step`, as a rule gets them."""
        states = states.expand(len(self.deviation), *states.shape)
        step = step.expand(states.shape[:2])
        return self.encoder(states, step), step

    def possible(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """[G, N] the least and the greatest q at each `step` [G, N]."""
        step = step.clamp(max=len(self.limits) - 1)
        low, high = (self.limits[step].movedim(-1, 0) - self._level(step)) / self.unit(step)
        return low.float(), high.float()

    def values(self, q: Tensor, step: Tensor) -> Tensor:
        """What `q` [G, ..., N, A] at `step` [G, N] comes to in the reward's units, in float64."""
        level = self._level(step).view(len(q), *[1] * (q.ndim - 3), -1, 1)
        return level + self.unit(q) * q

    def unit(self, like: Tensor) -> Tensor:
        """Each log's deviation, shaped to multiply a tensor `like` [G, ...]."""
        each = len(like) // len(self.deviation)
        return self.deviation.repeat_interleave(each).view(-1, *[1] * (like.ndim - 1))

    def zero(self, step: Tensor) -> Tensor:
        """[G, N] the q of a value of 0, at each `step` [G, N]."""
        return (-self._level(step) / self.unit(step)).float()

    def _level(self, step: Tensor) -> Tensor:
        levels = self.levels.repeat_interleave(len(step) // len(self.levels), 0)
        return levels.gather(1, step.clamp(max=levels.shape[1] - 1))


def _moments(rows: Episodes, problem: Problem) -> tuple[np.ndarray, float]:
    """One log's levels and its deviation."""
    rewards, onward = rows.reward_sum / rows.samples, problem.discount * ~rows.terminated
    mean, lasting = (np.average(x, weights=rows.samples) for x in (rewards, onward))
    if problem.horizon is None:
        levels = np.full(2, mean / (1 - lasting))
    else:
        levels = np.append(mean * (lasting ** np.arange(problem.horizon)).cumsum()[::-1], 0)
    residuals = rewards - mean + (onward - lasting) * levels[1:].mean()
    deviation = float(np.sqrt(np.average(residuals**2, weights=rows.samples)))
    return levels, deviation if deviation > 1e-13 * np.abs(levels).max() else problem.reward_scale
