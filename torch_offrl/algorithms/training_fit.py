"""A trainer at work, as a fit that can be scored while it runs."""

import dataclasses
from collections.abc import Iterator

import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Estimate, Learned
from torch_offrl.algorithms.rules import Rule
from torch_offrl.algorithms.trainer import Trainer
from torch_offrl.data.dataset import Dataset

# Scoring a draft takes a pass over all states at every step, so a large problem gets fewer.
FEWEST_DRAFTS, MOST_DRAFTS, DRAFTED_STATES = 3, 9, 200_000


class TrainingFit(Learned):
    """Iterating runs the `trainer` to its end. Its networks are those of the `rule`."""

    def __init__(
        self,
        data: Dataset,
        rule: Rule,
        trainer: Trainer,
        betas: Tensor | None = None,
        target: Tensor | None = None,
    ) -> None:
        super().__init__(data, rule, betas, target)
        self._trainer, self._backups, self._done = trainer, iter(trainer), 0
        self._draft = Learned(data, rule, betas, target)

    def drafts(self) -> Iterator[Learned]:
        affordable = DRAFTED_STATES // (self.problem.states * self.length)
        parts = 1 + min(max(affordable, FEWEST_DRAFTS), MOST_DRAFTS)
        stops = {self._trainer.backups * part // parts for part in range(1, parts)}
        for done in self._backups:
            self._done = done
            if done in stops:
                self._review()
                yield self._draft

    def __iter__(self) -> Iterator[Estimate]:
        self._done = max(self._backups, default=self._done)
        self._review()
        failed = self._trainer.has_blown_up()
        for found in super().__iter__():
            yield dataclasses.replace(
                found,
                values=found.values.masked_fill(failed[..., None], torch.nan),
                converged=found.converged & ~failed,
            )

    def _review(self) -> None:
        self._reviewed = self._trainer.objective.review(self._trainer.replay, self._trainer.keys)

    def columns(self) -> dict[str, Tensor]:
        """How far the training has come, and its loss in the reward's units, squared."""
        trainer = self._trainer
        steps = min(self._done * trainer.keys.steps_per_backup, trainer.steps)
        loss = trainer.loss.view_as(self.betas)
        return self._reviewed | {
            "gradient_step": loss.new_tensor(steps).long(),
            "loss": loss * trainer.scaling.unit(loss) ** 2,
        }
