"""The value of one decision whose action is continuous, such as a dose or a price.

No row took exactly the policy's action, so the rows that came near it stand in (Kallus and Zhou
2018). Among them the reward is regressed on the state, and on a quadratic in how far the action
was off, which takes out the bias of a window (Calonico, Cattaneo and Titiunik 2014).
"""

import numpy as np

from torch_offrl.estimators.base import Value
from torch_offrl.estimators.kernel import Features
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.estimators.regressions import KernelRidge
from torch_offrl.randomness import Floats

MOST_NUMBERS = 2  # in an action; with more, no window is both narrow and full
WINDOW = 1.5  # the share of N rows in the window is this times N^(-1/5)
RIDGES = 0.05, 0.05
USUAL_LEVERAGE = 0.99  # a quantile among the window's rows; a state with more counts as untried
_MOST_LABELS = 500


def estimate(model: LogModel, actions: Floats) -> Value:
    """For a policy's `actions` [S, m], with errors by episode."""
    logged, samples = model.rows.action, model.rows.samples
    assert logged is not None
    off = (logged - actions[model.state]) / (logged.std(0) + 1e-300)
    distance = np.linalg.norm(off, axis=1)
    width = 1.001 * np.quantile(distance, min(WINDOW * len(off) ** -0.2, 1)) + 1e-9
    near, of_state = np.flatnonzero(distance < width), _state_features(model)
    # Large, so that the ridge leaves them alone.
    curve = 10 * np.hstack([off[near] / width, (off[near] / width) ** 2])
    inputs = np.hstack([of_state[near], curve], dtype=np.float32)
    asked = np.pad(of_state, ((0, 0), (0, curve.shape[1])))
    closeness = samples[near] * (1 - distance[near] / width)
    if model.rows.propensity is not None:  # a density, which may show causes that the state lacks
        inverse = 1 / model.rows.propensity[near]
        closeness *= inverse / np.median(inverse)
    rows, unit = np.arange(len(near)), None if model.unit is None else model.unit[near]
    regression = KernelRidge(rows, 0 * rows, closeness, 1, inputs, unit, RIDGES)

    reward, shares = model.reward[near], samples / samples.sum()
    weights = np.zeros(len(shares))
    weights[near] = regression.balancing((shares @ asked)[None].astype(np.float32), 1)
    fitted = asked @ regression.coefficients(reward - np.average(reward, weights=closeness))[0]
    errors = shares * (fitted - shares @ fitted)
    errors[near] += weights[near] * regression.residuals(reward)[1]
    usual = np.quantile(regression.leverage(inputs, 0), USUAL_LEVERAGE)
    untried = float(shares @ (regression.leverage(asked, 0) > usual))
    room = untried * float(reward.std())  # as for a discrete action that was not tried
    influence = model.by_episode(errors - shares * errors.sum())
    return Value(float(weights @ model.reward), influence, weights, (), untried, room, room)


def _state_features(model: LogModel) -> Features:
    """[N, d] the kernel's, or a constant and an indicator for each of the commonest labels."""
    if model.features is not None:
        return model.features[model.state]
    common = np.argsort(-np.bincount(model.state))[:_MOST_LABELS]
    return np.column_stack([model.state[:, None] == common, 0 * model.state + 2]).astype(np.float32)
