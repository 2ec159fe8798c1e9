"""Weighted doubly robust estimation (Jiang and Li 2016; Thomas and Brunskill 2016).

It is importance sampling of r - Q(s, a), plus V(s). Either right propensities or a right Q make
it consistent. Each row's Q is fitted without that row.
"""

import numpy as np

from torch_offrl.estimators.base import Value
from torch_offrl.estimators.methods.importance_sampling import along_episodes
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.randomness import Floats


def estimate(fqe: QEvaluation) -> Value:
    v, q = _left_out_values(fqe)
    return along_episodes(fqe, fqe.chance / fqe.propensity, v, fqe.model.reward - q)


def _left_out_values(fqe: QEvaluation) -> tuple[Floats, Floats]:
    """[N] V(s) and Q(s, a) at each row's own step."""
    model, own_step = fqe.model, fqe.model.rows.step.clip(max=fqe.model.steps - 1)
    (v, q), places = np.zeros((2, len(own_step))), np.arange(len(own_step))
    for step in range(own_step.max() + 1):
        fit = fqe.at(step)
        now = np.flatnonzero(own_step[fit.rows] == step)
        rows, own_part = places[fit.rows][now], fit.left_out[now] - fit.residual[now]
        q[rows] = fit.q[model.state[rows], model.action[rows]] - own_part
        v[rows] = fqe.values[step, model.state[rows]] - fqe.chance[rows] * own_part
    return v, q
