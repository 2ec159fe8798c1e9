"""Exact scores for continuous actions: a policy's action in each state gives a Markov chain."""

from collections import deque
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Estimate, Fit
from torch_offrl.benchmark.exact.collector import MDPCollector
from torch_offrl.benchmark.exact.widths import WidthSample
from torch_offrl.benchmark.testbed import Scorer, Scores
from torch_offrl.data.dataset import Dataset
from torch_offrl.mdp.continuous import ContinuousMDP
from torch_offrl.tensors import moved


class ContinuousScorer(Scorer):
    """It works on the CPU, where the instance's dynamics are."""

    def __init__(self, collector: MDPCollector) -> None:
        self.collector = collector

    def score(self, data: Dataset, fit: Fit) -> Scores:
        return Scores(self._columns(data, fit))

    def _columns(self, data: Dataset, estimates: Iterable[Estimate]) -> dict[str, Tensor]:
        scenarios = self.collector.scenarios(data.size, data.seeds)
        scenarios *= len(data.seeds) // len(scenarios)
        mdps = [own.mdp for own in scenarios if isinstance(own.mdp, ContinuousMDP)]
        first, horizon = mdps[0], data.problem.horizon
        widths, sound = WidthSample(first, len(mdps)), torch.tensor(True)
        true_next = believed_next = first.problem.zeros(first.problem.states)
        for found in estimates if horizon else deque(estimates, maxlen=1):
            last = moved(found, first.problem.device)
            assert last.action is not None
            sound = sound & last.converged & last.action.isfinite().flatten(2).all(-1)
            actions = last.action.nan_to_num().numpy().clip(*first.action_range)
            if last.error_bar is not None:
                backup = _q(mdps, actions, believed_next if horizon else last.values)
                counts = (data.at_step(last.step) if horizon else data).batch_counts.cpu()
                error = (last.regression - backup[..., None]).abs()
                widths.add(last.step, counts, last.error_bar, error)
            if horizon:
                true_next, believed_next = _q(mdps, actions, true_next), last.values
        if horizon:
            value = torch.stack(list(map(ContinuousMDP.start_value, mdps, true_next)))
        else:
            value = true_next.new_tensor(list(map(_values, mdps, actions)))

        references = {
            "optimal_value": [mdp.best_value for mdp in mdps],
            "behavior_value": [own.sampler.behavior_value for own in scenarios],
            "uniform_value": [own.uniform_value for own in scenarios],
        }
        columns = {name: value.new_tensor(x)[:, None] for name, x in references.items()}
        lost = (columns["optimal_value"] - value).clamp(min=0)
        scores = {"value": value, "value_error": 0 * lost, "suboptimality": lost}
        if last.has_values:
            believed = torch.stack(list(map(ContinuousMDP.start_value, mdps, last.values)))
            scores |= {"estimate": believed, "spurious": believed - value} | widths.columns()
        scores = {name: x.where(sound, torch.nan) for name, x in scores.items()}
        return columns | scores | {"converged": sound}


def _q(mdps: list[ContinuousMDP], actions: np.ndarray, next_values: Tensor) -> Tensor:
    """[D, B, S] the true backup of `next_values` at the `actions` [D, B, S, m]."""
    parts = zip(mdps, actions, next_values.expand(actions.shape[:-1]), strict=True)
    return torch.stack([torch.stack(list(map(mdp.q, *own))) for mdp, *own in parts])


def _values(mdp: ContinuousMDP, policies: np.ndarray) -> list[float]:
    """The discounted value of each of the `policies` [B, S, m]."""
    return [mdp.value([policy[:, None]].__getitem__) for policy in policies]
