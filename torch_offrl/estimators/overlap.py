"""How much of what a policy does is missing from a log, and how much that could matter."""

import dataclasses

import numpy as np

from torch_offrl.estimators.base import Value
from torch_offrl.estimators.groups import Rows, totals
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.estimators.regressions import Averages, Regression

FEW_SINGLETONS = 10
ENOUGH_ROWS, ENOUGH_STATES = 500_000, 10_000


def with_untried(value: Value, fqe: QEvaluation, at_worst: bool) -> Value:
    """An untried action is valued like its state, give or take one deviation of the targets.

    `at_worst`, the least or the greatest possible value may follow it.
    """
    model = fqe.model
    untried = likely = lost = gained = 0.0
    scatter, of_singletons = np.zeros((fqe.states, model.actions)), [np.zeros(0)]
    for step, states in enumerate(fqe.visits):
        if (missing := _untried(fqe, step)) <= 0:
            continue
        fit, values = fqe.at(step, _some_states(fqe, step)), fqe.values[step]
        advantage = (fit.q - values[:-1, None]).take(fit.regression.pair)
        low, high = model.problem.possible_values(step)
        deviation = (fit.left_out + advantage).std() if len(advantage) > 1 else high - low
        typical = np.clip(states @ values[:-1] / states.sum(), low, high)
        untried, likely = untried + missing, likely + missing * deviation
        lost, gained = lost + missing * (typical - low), gained + missing * (high - typical)
        if isinstance(table := model.at(step)[1], Averages) and deviation:
            errors = deviation * states[:, None] * fit.policy * (table.counts == 0)
            scatter = scatter + errors if model.pooled else np.hypot(scatter, errors)
            if not (model.pooled and of_singletons[1:]):
                is_singleton = (table.counts == 1) & (fit.policy > 0.5 / model.actions)
                of_singletons.append(
                    fit.left_out[is_singleton.take(fit.regression.pair)] / deviation
                )
    share = min(value.untried + untried / (float(fqe.visits.sum()) or 1), 1)
    down, up, variance = (lost, gained, 0.0) if at_worst else (likely, likely, 0.0)
    # An action that was tried once is valued as untried when its row is left out. So the
    # residuals of such rows show how that guess errs, much as in Good and Turing's estimate.
    if len(errors := np.concatenate(of_singletons)) >= FEW_SINGLETONS and not at_worst:
        down, up = max(-likely * errors.mean(), 0), max(likely * errors.mean(), 0)
        variance = likely**2 * errors.var(ddof=1) / len(errors) + (scatter**2).sum()
    return dataclasses.replace(
        value, untried=share, down=value.down + down, up=value.up + up, scatter=variance
    )


def _some_states(fqe: QEvaluation, step: int) -> tuple[Rows, Regression] | None:
    """In a long table, the rows of evenly spaced states show the targets' deviation well enough."""
    table, states = fqe.model.at(step)[1], np.arange(fqe.states)
    every = min(len(table.pair) // ENOUGH_ROWS, fqe.states // ENOUGH_STATES)
    if every < 2 or not (fqe.model.pooled and isinstance(table, Averages)):
        return None
    return table.of_pairs(np.broadcast_to(states[:, None] % every == 0, table.shape))


def _untried(fqe: QEvaluation, step: int) -> float:
    """The policy's discounted visits at `step` to pairs that the log lacks."""
    model, policy = fqe.model, fqe.policy(step)
    rows, regression = model.at(step)
    if isinstance(regression, Averages) or not len(regression.pair):
        missing = regression.counts == 0 if isinstance(regression, Averages) else True
        untried = fqe.visits[step] @ (policy * missing).sum(1)
    else:
        is_rare = model.is_rare[rows] | (
            np.bincount(model.action[rows], minlength=model.actions) == 0
        )
        untried = fqe.state_weights(step) @ (policy[regression.state] * is_rare).sum(1)
    if model.rows.propensity is None:
        return float(untried)
    # A pair that had its chance, and merely did not come up, is made up for by those that did.
    # One that had none, say in some period, shows as weight that is missing.
    weights = fqe.state_weights(step) * policy.ravel()[regression.pair] / model.propensity[rows]
    shortfall = fqe.visits[step].sum() - weights.sum()
    excess = totals(model.episode[rows], weights - weights.sum() / (len(weights) or 1))
    return float(max(shortfall - 3 * np.linalg.norm(excess), 0))
