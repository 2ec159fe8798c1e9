"""A closer look at the first few fits: errors after each backup, and maps of the last one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_offrl.algorithms.fits import Estimate, Fit
from torch_offrl.benchmark.exact.scores import Truth
from torch_offrl.data.dataset import Dataset
from torch_offrl.instances.base import MDPInstance
from torch_offrl.instances.on_grid import GridInstance
from torch_offrl.problem import policy_average

# A discounted fit can take thousands of iterations. Past this many, one in this many is kept.
DENSE_ITERATIONS = 200


class Trace:
    """Watches the estimates of the first `datasets` datasets on their way to the scores."""

    _last: Estimate

    def __init__(self, truth: Truth, data: Dataset, datasets: int) -> None:
        self.truth, self.data, self.datasets = truth, data, datasets
        self._records: dict[int, dict[str, Tensor]] = {}

    def watch(self, fit: Fit) -> Iterator[Estimate]:
        problem = self.truth.mdp.problem
        self._backed_up = problem.zeros(problem.states)
        every = 1 if problem.horizon else DENSE_ITERATIONS
        for iteration, estimate in enumerate(fit, 1):
            if iteration > 1:
                self._backed_up = self._last.values[: self.datasets]
            elif not problem.horizon and fit.length == 1:  # it is meant to be its own backup
                self._backed_up = estimate.values[: self.datasets]
            self._last = estimate
            if estimate.has_values and (iteration <= DENSE_ITERATIONS or iteration % every == 0):
                self._records[iteration] = self._errors(estimate)
            yield estimate

    def _errors(self, estimate: Estimate) -> dict[str, Tensor]:
        mdp, step, q = self.truth.mdp, estimate.step, estimate.q[: self.datasets]
        idle = ~mdp.decisions(step)

        def largest(error: Tensor) -> Tensor:
            return error.masked_fill(idle, 0).amax((2, 3))

        counts = self.data.counts[: self.datasets, None]

        def logged_mean(error: Tensor) -> Tensor:
            return (counts * error).nansum((2, 3)) / counts.sum((2, 3))

        def unlogged_mean(error: Tensor) -> Tensor:
            return error.masked_fill(idle | (counts > 0), torch.nan).nanmean((2, 3))

        error, bellman = q - self.truth.reference.q(step), q - mdp.backup(step, self._backed_up)
        return {
            "q_error": largest(error.abs()),
            "q_overestimate": largest(error.clamp(min=0)),
            "logged_q_error": logged_mean(error.abs()),
            "bellman_error": largest(bellman.abs()),
            "unlogged_q_bias": unlogged_mean(error),
            "unlogged_bellman_bias": unlogged_mean(bellman),
            "logged_bellman_bias": logged_mean(bellman),
        }

    def table(self, betas: list[str]) -> pd.DataFrame | None:
        """A row per dataset, beta and iteration.

        Columns:
            q_error, q_overestimate: The largest distance of Qhat from the true Q, and its largest
                excess.
            logged_q_error: The mean distance over the log.
            bellman_error: The largest distance of Qhat from its exact backup.
            unlogged_q_bias: The mean of Qhat - Q over the pairs that were never logged.
            unlogged_bellman_bias, logged_bellman_bias: The mean excess of Qhat over its exact
                backup, on those pairs and on the log.
        """
        if not (records := list(self._records.values())):  # a learner without values has none
            return None
        columns = {name: torch.stack([r[name] for r in records], -1).cpu() for name in records[0]}
        index = pd.MultiIndex.from_product(
            [[self.data.size], self.data.seeds[: self.datasets], betas, list(self._records)],
            names=["size", "seed", "beta", "iteration"],
        )
        flat = {name: column.flatten().numpy() for name, column in columns.items()}
        return pd.DataFrame(flat, index).reset_index()

    def maps(self, instance: MDPInstance) -> dict[str, Any]:
        """[B, rows, columns] pictures of the first dataset's fit at the first step, on a grid."""
        if (grid := instance.grid()) is None:
            return {}
        mdp, last, q = self.truth.mdp, self._last, self.truth.reference.q(0)
        policy, true_values = last.policy[0], self.truth.reference.table[0]
        tables = {
            "counts": self.data.counts[0].sum(-1),
            "action": policy.argmax(-1).double(),
            "regret": true_values - policy_average(policy, q),
            "true_value": true_values,
            "best_action": q.masked_fill(~mdp.problem.available, -torch.inf).argmax(-1).double(),
        }

        def over_actions(table: Tensor) -> Tensor:
            return table[0].where(mdp.problem.available, torch.nan).nanmean(-1)

        if last.has_values:
            tables |= {
                "penalty": over_actions(last.penalty),
                "bellman_error": over_actions(
                    (last.regression[:1] - mdp.backup(0, self._backed_up)).abs()
                ),
                "value": last.values[0],
                "value_error": last.values[0] - true_values,
            }
        if last.error_bar is not None:
            tables["width"] = over_actions(last.error_bar)
        cells = torch.stack([table.expand_as(last.values[0]) for table in tables.values()])
        cells = cells.masked_fill(mdp.terminal, torch.nan)[..., : grid.rows * grid.columns]
        pictures = dict(zip(tables, torch.unflatten(cells, -1, grid).cpu().numpy(), strict=True))
        if isinstance(instance, GridInstance):
            pictures["axis_names"] = np.array(list(instance.axes))
            pictures["axis_limits"] = np.array([axis[:2] for axis in instance.axes.values()], float)
        return pictures | {"actions": np.array(mdp.problem.actions)}
