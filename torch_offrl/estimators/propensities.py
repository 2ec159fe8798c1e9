"""The logger's policy, fitted to its log."""

import numpy as np
from scipy.special import log_softmax, softmax

from torch_offrl.estimators.groups import Flags
from torch_offrl.estimators.regressions import KernelRidge
from torch_offrl.randomness import Floats, Ints

RARE = 0.05  # near a vector, an action is untried below this share of an even split
_CALIBRATION_NUMBERS = 20_000


def fitted_chances(by_state: KernelRidge, action: Ints, available: Flags) -> Floats:
    """[N, A] the logger's chances at each row's state, where actions are `available` [N, A].

    Each action's indicator is regressed on the state, leaving the row itself out. Those scores
    are not probabilities, so a softmax with two parameters turns them into some.
    """
    is_taken = action[:, None] == np.arange(available.shape[1])
    scores = np.stack([_without_each_row(by_state, column) for column in is_taken.T * 1.0], 1)
    usual = np.log((by_state.weight @ is_taken + 0.5) / len(action)) + 0 * scores
    return _softmax_fit([scores, usual], (2, 0.5), action, available, by_state.weight)


def given_a_policy(chances: Floats, policy: Floats, action: Ints, weight: Floats) -> Floats:
    """Fitted `chances` [N, A] again, with what a `policy` [N, A] does as a second predictor.

    A logger often switches actions where the policy does, and more sharply than a kernel can.
    """
    predictors = [np.log(chances + 1e-12), policy]
    return _softmax_fit(predictors, (1, 0), action, chances > 0, weight)


def of_logged(chances: Floats, action: Ints) -> Floats:
    """[N] from `chances` [N, A]. An action that was taken is not taken to be untried."""
    found: Floats = chances[np.arange(len(action)), action].clip(min=RARE / chances.shape[1])
    return found


def _softmax_fit(
    predictors: list[Floats],
    guess: tuple[float, float],
    action: Ints,
    available: Flags,
    weight: Floats,
) -> Floats:
    """[N, A] the likeliest softmax of a sum of two `predictors` [N, A]."""
    from scipy.optimize import minimize

    some = slice(None, None, 1 + available.size // _CALIBRATION_NUMBERS)
    is_taken = action[some, None] == np.arange(available.shape[1])
    shares = weight[some, None] / weight[some].sum()

    def logits(slopes: Floats, rows: slice) -> Floats:
        found = slopes[0] * predictors[0][rows] + slopes[1] * predictors[1][rows]
        return np.where(available[rows], found, -1e9)

    def loss_and_gradient(slopes: Floats) -> tuple[float, list[float]]:
        log_chances = log_softmax(logits(slopes, some), 1)
        errors = shares * (np.exp(log_chances) - is_taken)
        return -shares[:, 0] @ log_chances[is_taken], [(errors * x[some]).sum() for x in predictors]

    best = minimize(loss_and_gradient, guess, jac=True, bounds=[(0, 30), (-5, 5)], tol=1e-5)
    return softmax(logits(best.x, slice(None)), 1)


def _without_each_row(regression: KernelRidge, targets: Floats) -> Floats:
    return targets - regression.residuals(targets)[1]
