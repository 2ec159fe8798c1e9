"""Doubly robust estimation with marginalized weights (Kallus and Uehara 2020).

Fitted Q-evaluation is corrected by its weighted Bellman residuals. A row's weight is how much more
often the policy than the log is in its state, times one ratio of action probabilities. So weights
do not multiply along an episode. With one step, this is the usual doubly robust estimator.

Where states move predictably, the policy is played in a fitted simulator instead. Fitted values
blur the small steps there, and so do the weights, while the motion is easy to fit.
"""

from dataclasses import replace

import numpy as np

from torch_offrl.estimators.base import Value
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.estimators.simulator import simulator_of

CAP = 0.4  # on one row's share of fitted weights, times the root of the number of rows
LEAST_COVERED = 0.5  # weights that add up to less are not scaled up all the way


def estimate(fqe: QEvaluation) -> Value:
    corrected, model = _corrected(fqe), fqe.model
    if not ((simulator := simulator_of(model)) and simulator.is_faithful):
        return corrected
    played, (floor, cap) = simulator.value(fqe), model.problem.possible_values()
    start = fqe.from_starts(fqe.values[0, model.state[model.first_rows]])
    if not abs(start.estimate - played.estimate) < cap - floor:  # the fitted values diverged
        even = model.rows.samples / model.rows.samples.sum()
        return replace(played, weights=model.problem.steps_left() * even)
    # Both learn from the same noisy transitions, whose effect the residuals show.
    influence = played.influence + corrected.influence - start.influence
    return replace(played, influence=influence, weights=corrected.weights)


def _corrected(fqe: QEvaluation) -> Value:
    model = fqe.model
    is_fitted = model.rows.propensity is None
    if is_fitted and model.features is None:
        return fqe.direct()  # a table's own weights are these, and leave no residual
    start, correction = fqe.from_starts(fqe.values[0, model.state[model.first_rows]]), 0.0
    errors, weights = np.zeros((2, len(model.state)))
    for step in range(model.steps):
        fit, of_state = fqe.at(step), fqe.state_weights(step)
        chance = fit.policy.ravel()[fit.regression.pair]
        weight = of_state * chance / fqe.propensity[fit.rows]
        if is_fitted:
            cap = CAP * of_state.sum() / max(len(weight), 1) ** 0.5
            weight = weight.clip(max=cap * fit.regression.weight)
        covered = weight.sum() / (of_state.sum() or 1)
        weight /= max(covered, LEAST_COVERED)
        correction += (own := float(weight @ fit.left_out))
        # The model's value has already counted each row in its own state.
        correction -= float((of_state * chance) @ (fit.left_out - fit.residual))
        center = own / weight.sum() if covered > LEAST_COVERED else 0
        errors[fit.rows] += weight * (fit.left_out - center)
        weights[fit.rows] += weight
    influence = model.by_episode(errors)
    influence -= influence.sum() * model.episode_weights / model.episode_weights.sum()
    return Value(start.estimate + correction, start.influence + influence, weights)
