"""Lemma 3 of Wang, Foster and Kakade: LSPE's error, written without running LSPE."""

import torch
from torch import Tensor

from torch_offrl.benchmark.exact.scores import Truth
from torch_offrl.benchmark.job import Job
from torch_offrl.data.dataset import Dataset
from torch_offrl.learners.fitted import Linear
from torch_offrl.models.covariance import Covariance, second_moment
from torch_offrl.penalties.none import NoPenalty
from torch_offrl.problem import Problem
from torch_offrl.tensors import at_step


def plain_lspe_ridge(job: Job, problem: Problem) -> float:
    """The ridge, if the job is the LSPE that the lemma is about, and otherwise 0."""
    learner = job.learner
    if type(learner) is not Linear or job.task != "evaluation" or problem.features is None:
        return 0
    is_changed = learner.fourier_features or learner.clip or learner.pools(problem)
    return learner.ridge if job.penalty == NoPenalty() and not is_changed else 0


def lspe_error(truth: Truth, data: Dataset, ridge: float) -> Tensor:
    """[D] estimate minus value, exactly, wherever the target's Q is linear in the features.

    It is the sum over steps of x_h' Lambda_h^-1 (Phi_h' xi_h - ridge theta_h): regression noise
    and ridge bias, carried to the start by x_{h+1} = Phibar_{h+1}' Phi_h Lambda_h^-1 x_h.
    """
    mdp, features, target = truth.mdp, truth.mdp.problem.features, truth.target
    assert features is not None and target is not None
    flat, datasets = features.flatten(0, 1), len(data.seeds)
    arrivals = mdp.initial.expand(datasets, -1)  # [D, S] signed weights on this step's states
    error = mdp.problem.zeros(datasets)
    for step in mdp.steps:
        rows, true_q = data.at_step(step), truth.reference.q(step)
        used = mdp.decisions(step)
        basis = Covariance(second_moment(flat, used.flatten().double()), 0)
        theta = basis.solve(((true_q * used).flatten() @ flat)[None])[0]
        policy_features = torch.einsum("sa,sad->sd", at_step(target, step), features)
        x = mdp.unless_over(arrivals) @ policy_features

        identity = torch.eye(len(theta), dtype=flat.dtype, device=flat.device)
        gram = second_moment(flat, rows.counts.flatten(1))
        carried = torch.linalg.solve(gram + ridge * identity, x)  # Lambda^-1 x
        next_values = truth.reference.after(step).expand(datasets, -1)
        noise = (rows.target_sums(next_values) - rows.counts * true_q).flatten(1) @ flat
        error += (carried * (noise - ridge * theta)).sum(-1)

        arrivals = rows.arrivals((carried @ flat.T).view_as(rows.counts))
    return error
