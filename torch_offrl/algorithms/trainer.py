"""The one gradient loop. An algorithm gives it networks, their targets and a loss."""

import copy
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn
from tqdm import tqdm

from torch_offrl.algorithms.adam import Adam, as_one_vector
from torch_offrl.checkpoints import Checkpoint
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.folds import split_episodes
from torch_offrl.data.minibatches import Batch, Replay, at_action
from torch_offrl.models.actions import alone, basis_size, closeness
from torch_offrl.models.network import Architecture, Network, remembering
from torch_offrl.models.scaling import Scaling
from torch_offrl.penalties.base import Penalty
from torch_offrl.problem import Problem
from torch_offrl.randomness import stream
from torch_offrl.settings import Count, NonNegative, Positive, Probability

USUAL_STEPS, BANDIT_STEPS = 1600, 3200
NEAR = 0.5  # continuous actions that differ by this in each coordinate are nearly the same
WARM_UP = 4  # backups
# Shares of the training. Noise is measured until the second, and shrinkage begins at the first.
SHRINKS_FROM, VALIDATES_UNTIL = 0.25, 0.5
VALIDATION_SHARE, VALIDATIONS = 0.1, 10
LARGE_ERROR = 0.04  # of the targets' variance
BLOWN_UP = 1e4  # variances of the rewards
USUAL_SAMPLES = 10_000  # for which the strengths of shrinkage are stated
FEWEST_SAMPLES = 1000  # any stronger than for so many, and a network forgets even the logger


class Training(Architecture):
    """How networks are built and trained. Every network algorithm has these keys.

    Attributes:
        gradient_steps: How many there are in all. By default 1,600, and 3,200 for one step.
        steps_per_backup: Gradient steps on one set of Bellman targets.
        batch_size: Transitions in one gradient step.
        learning_rate: Adam's highest rate. It falls to 0 over the last two thirds of the steps.
        target_rate: How far the target networks move toward the trained ones for each step. They
            move at each backup, so with 1 they are copies that are made then.
        multi_step: The most transitions that a target follows the log for.
        weight_decay: Its strength for 10,000 noisy rows. It is less for more rows or less noise.
        sparsity: Likewise, that of a group lasso, which drops inputs that do not help.
        clip: Keep the values in targets within those that are possible.
    """

    gradient_steps: Count | None = None
    steps_per_backup: Count = 8
    batch_size: Count = 256
    learning_rate: Positive = 0.009
    target_rate: Probability = 1.0
    multi_step: Count = 32
    weight_decay: NonNegative = 0.3
    sparsity: NonNegative = 0.07
    clip: bool = True

    def steps(self, problem: Problem) -> int:
        return self.gradient_steps or (BANDIT_STEPS if problem.horizon == 1 else USUAL_STEPS)

    def cheaper(self, problem: Problem, of_steps: float, of_batch: float = 1.0) -> Self:
        """The same with a share of the steps, and of the batch."""
        steps, size = of_steps * self.steps(problem), of_batch * self.batch_size
        return self.model_copy(
            update={"gradient_steps": math.ceil(steps), "batch_size": math.ceil(size)}
        )

    def for_halves(self, data: Dataset, penalty: Penalty) -> Self:
        """As many steps and passes, at the cost of one fit."""
        return self.cheaper(data.problem, of_steps=1, of_batch=0.5)

    def training_numbers(self, problem: Problem, networks: int) -> int:
        """About how many float64s it takes to train and apply that many `networks`."""
        table = problem.features if problem.observations is None else problem.observations
        inputs = (problem.states if table is None else table.shape[-1]) + (problem.horizon or 1)
        by_pair = table is not None and table.ndim == 3
        rows = max(self.steps_per_backup * self.batch_size, 2048) * (
            problem.actions if by_pair else 1
        )
        width = inputs + sum(self.hidden) + 4 * problem.actions
        width += 20 * basis_size(problem.action_dim) * problem.is_continuous
        return networks * width * (3 * max(self.hidden) + rows)


class Networks(nn.ModuleDict):
    """An algorithm's networks, each an attribute. The one named `q` is fitted to the targets."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Network: ...


class Objective:
    """What the trainer descends. Its batches are standardized, so values are in deviations."""

    networks: Networks

    def targets(self, target: Networks, batch: Batch, length: int) -> Tensor:
        """[G, ..., N] what `q` is fitted to, in a `batch` of runs of this `length`."""
        return batch.reward

    def loss(self, target: Networks, batch: Batch, targets: Tensor) -> Tensor:
        """[G, ..., N] for each transition: by default, the squared error of `prediction`."""
        return (self.prediction(batch) - targets).square()

    def prediction(self, batch: Batch) -> Tensor:
        """[G, ..., N] Q at the logged actions."""
        return batch.taken(self.networks.q(batch.state, actions=alone(batch.action)))

    def review(self, replay: Replay, keys: Training) -> dict[str, Tensor]:
        """Called before the networks are scored. It may give result columns [G, K]."""
        return {}


class Trainer:
    """Trains all of an objective's networks side by side. None depends on the rest of its stack.

    Attributes:
        loss: [G, ...] the mean since the last backup.
    """

    def __init__(
        self, objective: Objective, replay: Replay, scaling: Scaling, keys: Training
    ) -> None:
        self.objective, self.replay, self.scaling, self.keys = objective, replay, scaling, keys
        self.networks, self.steps = objective.networks, keys.steps(replay.problem)
        self.backups = math.ceil(self.steps / keys.steps_per_backup)
        self._length = min(keys.multi_step, replay.problem.horizon or keys.multi_step)
        self._adam = Adam([p for p in self.networks.parameters() if p.requires_grad])
        self.target = copy.deepcopy(self.networks)
        self._slow = as_one_vector([p for p in self.target.parameters() if p.requires_grad])
        self.target.requires_grad_(False)
        trunks = self.networks.q.trunks if "q" in self.networks else 1
        self._noise = self._slow.new_ones(len(replay.logs), trunks)

    def run(self) -> None:
        for _ in self:
            pass

    def __iter__(self) -> Iterator[int]:
        """Yields how many backups are done, after the gradient steps of each."""
        state = [self._adam.vector, self._adam.mean, self._adam.square, self._slow, self._noise]
        checkpoint = Checkpoint(state, self.replay.purpose)
        training, validation = self._folds()
        backups, keys = range(checkpoint.restore(), self.backups), self.keys
        for backup in tqdm(backups, self.replay.purpose, leave=False, delay=0.5, disable=None):
            progress = backup / self.backups
            rate = keys.learning_rate * min(1, (backup + 1) / WARM_UP, 1.5 * (1 - progress))
            is_validating = progress < VALIDATES_UNTIL
            self._regress(training if is_validating else self.replay, backup, rate)
            with torch.no_grad():
                every = math.ceil(VALIDATES_UNTIL * self.backups / VALIDATIONS)
                if is_validating and validation and (backup + 1) % every == 0:
                    # The least so far, or shrinkage would take its own misfit for noise and grow.
                    self._noise.clamp_(max=self._unexplained(validation, backup))
                if progress >= SHRINKS_FROM:
                    self._shrink(rate * keys.steps_per_backup)
            self._slow.lerp_(self._adam.vector, 1 - (1 - keys.target_rate) ** keys.steps_per_backup)
            if backup + 1 < self.backups:
                checkpoint.offer(backup + 1)
            yield backup + 1
        self.networks.requires_grad_(False)

    def _backup(self, replay: Replay, number: int, rows: int) -> tuple[Batch, Tensor]:
        """At least that many `rows`, and their targets."""
        runs = math.ceil(rows / self._length)
        batch = self.scaling.standardized(replay.draw(number, runs, self._length))
        with torch.no_grad(), remembering(self.target):
            return batch, self.objective.targets(self.target, batch, self._length)

    def _regress(self, replay: Replay, backup: int, rate: float) -> None:
        """Back up, and descend. A minibatch is a few rows of every run, so its rows differ."""
        size, first = self.keys.batch_size, backup * self.keys.steps_per_backup
        steps = range(first + 1, min(first + self.keys.steps_per_backup, self.steps) + 1)
        batch, targets = self._backup(replay, backup, len(steps) * size)
        minibatches = zip(steps, batch.split(size), torch.split(targets, size, -1), strict=False)
        losses = []
        with torch.enable_grad():
            for step, rows, own_targets in minibatches:
                loss = self.objective.loss(self.target, rows, own_targets)
                self._adam.step(loss.sum(), rate, step)  # a sum keeps the networks apart
                losses.append(loss.detach())
        self.loss = torch.cat(losses, -1).mean(-1)

    def _folds(self) -> tuple[Replay, Replay | None]:
        """Whole episodes are held out, since a target also holds the rewards that follow it."""
        replay = self.replay
        if "q" not in self.networks or not (self.keys.weight_decay or self.keys.sparsity):
            return replay, None
        folds = [
            split_episodes(rows, 1 - VALIDATION_SHARE, stream("validation", *key))
            for rows, key in zip(replay.logs, replay.keys, strict=True)
        ]
        training, validation = zip(*folds, strict=True)
        return replay.of(training, replay.purpose), replay.of(validation, "validation")

    @torch.no_grad()
    def has_blown_up(self) -> Tensor:
        """[G, K] whether the error of Q is so large that it has diverged, although it is finite."""
        is_finite = self.loss.view(len(self.loss), -1).isfinite()
        if "q" not in self.networks:
            return ~is_finite
        errors = self._errors(self.replay, self.backups)[0].view(*is_finite.shape, -1).amax(-1)
        return ~(is_finite & (errors < BLOWN_UP))

    def _errors(self, replay: Replay, number: int) -> tuple[Tensor, Tensor]:
        """[G, K] Q's mean squared error on a new batch, and [G, K or 1] its targets' variance."""
        batch, targets = self._backup(
            replay, number, self.keys.steps_per_backup * self.keys.batch_size
        )
        targets, predicted = (
            x.reshape(len(x), -1, x.shape[-1]) for x in (targets, self.objective.prediction(batch))
        )
        return (predicted - targets).square().mean(-1), targets.var(-1, correction=0)

    def _unexplained(self, validation: Replay, number: int) -> Tensor:
        """[G, trunks] the held-out error, where 1 is large beside both rewards and values."""
        errors, variance = self._errors(validation, number)
        shares = errors / (LARGE_ERROR * variance).clamp(min=1)
        return shares.view(*self._noise.shape, -1).mean(-1)

    def _shrink(self, rate: float) -> None:
        """Weight decay and a group lasso. Noisy targets need them, and exact ones suffer."""
        # A prior matters less as the data grows, and Adam's steps carry no trace of how much.
        scarcity = (USUAL_SAMPLES / self.replay.samples.clamp(min=FEWEST_SAMPLES)).sqrt().float()
        for network in self.networks.modules():
            if not (isinstance(network, Network) and network.weight(0).requires_grad):
                continue
            full = (rate * scarcity[:, None]).expand(-1, network.trunks)
            is_fitted = network.are_values and network.trunks == self._noise.shape[1]
            noise = self._noise if is_fitted else self._noise.mean(1, keepdim=True)
            amount = full * noise.square() if network.are_values else full
            full, amount = full.reshape(-1, 1, 1), amount.reshape(-1, 1, 1)
            # With one step, even exact rewards can be learned by heart.
            decay = self.keys.weight_decay * (full if self.replay.problem.horizon == 1 else amount)
            for layer in range(network.depth):
                network.weight(layer).mul_(torch.exp(-decay))
            sizes = network.weight(0).square().mean(-1, keepdim=True).sqrt().clamp(min=1e-12)
            network.weight(0).mul_((1 - self.keys.sparsity * amount / sizes).clamp(min=0))


def multi_step(
    batch: Batch, length: int, targets: Tensor, next_q: Tensor, next_policy: Tensor
) -> Tensor:
    """One-step `targets` [G, K, N], corrected by the errors of the transitions logged after them.

    It is y + g pi(a'|s') (y' - Q(s', a')), the tree backup of Precup, Sutton and Singh (2000).
    For a greedy policy that follows the log for as long as the logger did as the policy would.
    The fixed point stays the same, but one backup carries a value many steps.

    Args:
        next_q, next_policy: [G, K, N, A] in the next states. For continuous actions they are
            [G, K, N, 1]: Q at the logged action, and how far it is `followed`.
    """
    next_action = batch.next_action
    traces = (batch.discount * batch.continues)[:, None] * at_action(next_policy, next_action)
    targets = targets - traces * at_action(next_q, next_action)
    by_place, trace = (torch.unflatten(x, -1, (length, -1)).unbind(-2) for x in (targets, traces))
    for place in reversed(range(length - 1)):
        by_place[place].addcmul_(trace[place], by_place[place + 1])
    return targets


def followed(policy: Tensor, actions: Tensor, logged: Tensor) -> Tensor:
    """[G, K, N, 1] how nearly a `policy` over `actions` takes the `logged` [G, N, m] action.

    No two continuous actions are equal. Any weight up to 1 leaves `multi_step`'s fixed point alone.
    """
    reach = NEAR * logged.shape[-1] ** 0.5
    return (policy * closeness(actions, logged[:, None, :, None], reach)).sum(-1, keepdim=True)
