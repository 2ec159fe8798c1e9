"""Weighted per-decision importance sampling (Precup, Sutton and Singh 2000).

Each reward is weighted by how much likelier the policy was than the logger to take the actions up
to it. Only after an episode is cut off does the fitted value stand in.
"""

from collections.abc import Iterator

import numpy as np

from torch_offrl.estimators.base import Value
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.randomness import Floats, Ints


def estimate(fqe: QEvaluation) -> Value:
    ratio = fqe.chance / fqe.propensity
    return along_episodes(fqe, ratio, 0 * ratio, fqe.model.reward)


def on_policy(logger: QEvaluation) -> Value:
    """What the episodes earned, and would have gone on to earn. It holds for any kind of logger."""
    ones, zeros = (np.broadcast_to(x, len(logger.model.reward)) for x in (1.0, 0.0))
    return along_episodes(logger, ones, zeros, logger.model.reward)


def along_episodes(fqe: QEvaluation, ratio: Floats, before: Floats, after: Floats) -> Value:
    """The discounted sum over steps of two weighted means, of terms [N] that each row has.

    `before` is weighted by the product of the episode's earlier `ratio`s, `after` by its own too.
    """
    model, discount = fqe.model, fqe.discount
    total, influence, weights = 0.0, np.zeros(len(model.starts)), np.zeros(len(ratio))
    cut = model.cut_off
    resumed = (model.rows.step[cut] + 1) * (model.steps > 1), model.rows.next_state[cut]
    if len(cut):
        after = after.copy()
        after[cut] += discount * fqe.values[resumed]
    for step, (episodes, rows, *shares) in enumerate(_shares(model, ratio)):
        for share, terms in zip(shares, (before, after), strict=True):
            each = np.zeros(len(share))
            each[episodes] = discount**step * terms[rows]
            total += (mean := float(share @ each))
            influence += share * (each - mean)
        weights[rows] = discount**step * shares[1][episodes]
    if not weights[cut].any():
        return Value(total, influence, weights)
    arrivals = np.zeros((model.steps, fqe.states))
    np.add.at(arrivals, resumed, discount * weights[cut])
    later_influence, later_weights = fqe.influence(fqe.visits_after(arrivals))
    weights += later_weights
    return Value(total, influence + later_influence, weights)


def effective_episodes(fqe: QEvaluation) -> float:
    """How many unweighted episodes the weighted ones are worth, at the step with the fewest."""
    shares = _shares(fqe.model, fqe.chance / fqe.propensity)
    return min((1 / (float(s @ s) or np.inf) for *_, s in shares), default=0.0)


def _shares(model: LogModel, ratio: Floats) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
    """Each step of the `paths`, and the weights [E] before and after it, which sum to 1 or 0.

    An episode that has ended keeps its weight.
    """
    after = model.starts
    for episodes, rows in model.paths():
        before, after = after, after.copy()
        after[episodes] *= ratio[rows]
        after /= after.sum() or 1
        yield episodes, rows, before, after
