"""How well a log covers each action, as a network's penalty sees it.

A Q-network's features drift and collapse as its targets move. So all of this is fitted before the
policy's values are, and then frozen.
"""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from torch_offrl.algorithms.advantages import favoring_better
from torch_offrl.algorithms.logger import Imitation, LoggerEvaluation
from torch_offrl.algorithms.network_ensemble import fit_members
from torch_offrl.algorithms.trainer import Trainer, Training
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.models.actions import alone
from torch_offrl.models.network import Network
from torch_offrl.models.network_width import ActionWidth, Features, FeatureWidth
from torch_offrl.models.policies import Categorical, Mixture, policy_network, policy_of
from torch_offrl.models.scaling import Scaling
from torch_offrl.penalties.base import Penalty
from torch_offrl.randomness import Floats

FEWEST_ROWS, MOST_ROWS = 2**11, 2**14  # in Lambda, so that a long log costs no more
TABULATED_STATES = 2 * 10**5  # over all steps
# Each is from inputs, and any continuous actions that it is about, to [D, N, ...].
Measures = dict[str, Callable[..., Tensor]]


class NetworkCoverage(nn.Module):
    """All that a `penalty` may ask of a log.

    Args:
        ridge: That of the elliptical width.
        longer: How many times longer than the others the pilot is trained.
        sharpness: [D] how much the cloned logger favors the rows that did better.

    Attributes:
        tables: [D, T, S, ...] each of the `measures` in the problem's own states. Training comes
            back to these many times. They are not saved with a policy.
    """

    def __init__(
        self,
        replay: Replay,
        scaling: Scaling,
        keys: Training,
        penalty: Penalty,
        ridge: float,
        longer: float,
        sharpness: Tensor,
    ) -> None:
        super().__init__()
        problem, parts = replay.problem, (replay, scaling.encoder, keys)
        self.logger = policy_network(*parts, is_timed=not replay.pooled)
        single = keys.model_copy(update={"multi_step": 1})
        imitated = favoring_better(replay, scaling, keys, sharpness) if sharpness.any() else replay
        Trainer(Imitation(self.logger), imitated, scaling, single).run()
        self.width, self.members = None, None
        if penalty.reads_width or penalty.is_users:
            pilot = LoggerEvaluation(Network(*parts, True, stack=1), self.logger, scaling)
            rows = replay.of(replay.logs, "valuing the logger")
            Trainer(pilot, rows, scaling, keys.cheaper(problem, longer)).run()
            self.width = _width(pilot, replay, keys, ridge)
            if members := penalty.ensemble(problem):
                apart = penalty.separate_targets
                self.members = fit_members(members, self.width, replay, scaling, keys, apart)

        self.tables: dict[str, Tensor] = {}
        clock, most = len(scaling.encoder.clock), min(TABULATED_STATES, _drawn(replay, keys))
        of_values = {} if problem.is_continuous else self._of_values()  # no table has all actions
        for measures, steps in (
            (self._of_logger(), 1 if replay.pooled else clock),
            (of_values, clock),
        ):
            for name in measures if problem.states * steps <= most else ():
                self.tables[name] = _table(measures[name], problem.inputs, steps, scaling)

    def measures(self) -> Measures:
        return self._of_logger() | self._of_values()

    def _of_logger(self) -> Measures:
        found: Measures = {"logger": self.logger}
        return found | {"usual": self._usual} if self.logger.action_dim else found

    def _of_values(self) -> Measures:
        found: Measures = {} if self.width is None else {"width": self.width}
        return found if self.members is None else found | {"members": self.members.paired}

    def _usual(self, inputs: Tensor) -> Tensor:
        return Mixture(self.logger.forward(inputs), self.logger.action_dim).usual


def even_sample(replay: Replay, scaling: Scaling, keys: Training) -> tuple[Batch, Tensor]:
    """Rows from all over the log, and [D, 1] how many transitions each stands for."""
    rows = min(max(_drawn(replay, keys), FEWEST_ROWS), MOST_ROWS)
    return scaling.standardized(replay.draw(0, rows)), replay.samples[:, None] / rows


def _drawn(replay: Replay, keys: Training) -> int:
    return keys.steps(replay.problem) * keys.batch_size


def _width(pilot: LoggerEvaluation, replay: Replay, keys: Training, ridge: float) -> FeatureWidth:
    batch, weight = even_sample(replay, pilot.scaling, keys)
    residuals = (pilot.targets(pilot.networks, batch, 1) - pilot.prediction(batch))[:, 0]
    # A row of counted data holds a mean reward, which hides how its samples scatter.
    hidden = replay.by_row(_reward_variance).gather(1, batch.row) / pilot.scaling.unit(weight) ** 2
    features = Features(pilot.networks.q, pilot.logger)
    kind = ActionWidth if replay.problem.is_continuous else FeatureWidth
    return kind(features, batch, residuals.square() + hidden, weight, ridge)


def _reward_variance(rows: Episodes, seed: int) -> Floats:
    mean = rows.reward_sum / rows.samples
    variance = rows.reward_square_sum / rows.samples - mean**2
    return np.where(variance > 1e-14 * mean**2, variance, 0)  # anything less is rounding


def _table(
    measure: Callable[[Tensor], Tensor], states: Tensor, steps: int, scaling: Scaling
) -> Tensor:
    parts, clock = torch.split(states, FEWEST_ROWS), torch.arange(steps, device=states.device)
    by_step = ([measure(scaling.inputs(part, step)[0]) for part in parts] for step in clock)
    return torch.stack([torch.cat(found, 1) for found in by_step], 1)


class CoverageAt:
    """The coverage of some states, which is what a penalty gets as a network's `model`.

    Args:
        inputs, step: [G, N, ...] the states' encoding and their steps. Each of the coverage's D
            datasets has G / D folds.
        number: [G, N] their numbers, if they are among the problem's own.

    Attributes:
        actions: [G, K or 1, N, A, m] those that are considered, where they are continuous.
    """

    actions: Tensor | None = None
    _log_odds: Tensor | None = None

    def __init__(
        self,
        coverage: NetworkCoverage,
        scaling: Scaling,
        inputs: Tensor,
        step: Tensor,
        number: Tensor | None = None,
    ) -> None:
        self.coverage, self.scaling = coverage, scaling
        self.inputs, self.step, self.number = inputs, step, number

    def among(self, actions: Tensor | None) -> "CoverageAt":
        """The same states, with these `actions`."""
        other = copy.copy(self)
        other.actions, other._log_odds = actions, None
        return other

    def width(self) -> Tensor:
        """[G, K or 1, N, A] in the reward's units."""
        width = self._at_actions("width")
        return self.scaling.unit(width) * width

    def rarity(self) -> Tensor:
        """[G, K or 1, N, A] sqrt(max mu / mu(a | s))."""
        return (self.log_odds() / -2).clamp(max=30).exp()

    def log_odds(self) -> Tensor:
        if self._log_odds is None:
            self._log_odds = self.logger.log_odds(self.actions)
        return self._log_odds

    @cached_property
    def logger(self) -> Categorical | Mixture:
        logger = policy_of(self.coverage.logger, self._measured("logger"))
        if isinstance(logger, Mixture) and (usual := self._looked_up("usual")) is not None:
            logger.usual = usual
        return logger

    def values(self, q: Network, trait: Tensor | None = None) -> Tensor:
        """[G, K, N, A] by `q`. Continuous advantages are measured from the usual action."""
        usual = self._looked_up("usual")
        if usual is None and self.actions is not None and isinstance(self.logger, Mixture):
            usual = self.logger.usual
        return q.forward(self.inputs, trait, self.actions, None if usual is None else alone(usual))

    def member_q(self) -> Tensor | None:
        """[G, K or 1, M, N, A] in the networks' units, if there is an ensemble."""
        if self.coverage.members is None:
            return None
        return self._at_actions("members").transpose(2, 3)

    def _at_actions(self, name: str) -> Tensor:
        """[G, K or 1, N, ..., A]"""
        if self.actions is None:
            return self._measured(name)[:, None]
        found = self._measured(name, self.actions.transpose(1, 2).flatten(2, 3))
        return torch.unflatten(found, -1, (self.actions.shape[1], -1)).movedim(-2, 1)

    def _looked_up(self, name: str) -> Tensor | None:
        """[G, N, ...] from the coverage's table, if it has one for these states."""
        if self.number is None or (table := self.coverage.tables.get(name)) is None:
            return None
        folds = len(self.step) // len(table)
        dataset = torch.arange(len(self.step), device=table.device)[:, None] // folds
        return table[dataset, self.step.clamp(max=table.shape[1] - 1), self.number]

    def _measured(self, name: str, actions: Tensor | None = None) -> Tensor:
        """[G, N, ...] for any `actions` [G, N, A, m]."""
        if (known := self._looked_up(name)) is not None:
            return known
        datasets = self.coverage.logger.logs
        folds = len(self.step) // datasets
        given = [self.inputs.reshape(datasets, -1, *self.inputs.shape[2:])]
        if actions is not None:
            given.append(actions.reshape(datasets, 1, -1, *actions.shape[2:]))
        return torch.unflatten(self.coverage.measures()[name](*given), 1, (folds, -1)).flatten(0, 1)
