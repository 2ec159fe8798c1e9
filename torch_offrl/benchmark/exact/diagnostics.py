"""How hard an instance and its data are, whatever the learner.

mu is the distribution of the logged pairs, pi the target or else the optimal policy, and phi the
linear learner's features. Each step is judged on its own data, so a problem looks too hard where
steps are pooled. On large problems, only `concentrability` is worked out.

Columns:
    concentrability: The largest ratio of the optimal policy's visits to the log's. It is 1 for
        expert data, and infinite if that policy leaves the data.
    information: E_pi*[sqrt(phi' Lambda^-1 phi)], to which a pessimistic learner's guarantee is
        proportional.
    feature_coverage: The least eigenvalue of E_mu[phi phi'], which is at best 1/d.
    identified: Whether unlimited data would determine pi's value with no ridge.
    shifts: For each step, the least C with Lambdabar <= C E_mu[phi phi']. Lambdabar is the same
        moment of the features that pi meets one step after mu.
    shift_product: Their product, which bounds how much LSPE amplifies errors.
    realizability_residual: The largest error of the features' least-squares fit of pi's true Q.
    completeness_residual: The same for the rewards, and for the backup of each feature.
"""

import math
from typing import Protocol

import torch
from torch import Tensor

from torch_offrl.data.dataset import Dataset
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.solver import occupancy, optimal_actions, optimal_policy, values_of
from torch_offrl.models.covariance import Covariance, second_moment
from torch_offrl.models.features import linear_inputs
from torch_offrl.tensors import at_step

NAMES = (
    *("concentrability", "feature_coverage", "shift_product", "shifts", "identified"),
    *("information", "realizability_residual", "completeness_residual"),
)
# Past this many multiplications, the diagnostics that need features are left empty.
MAX_WORK = 2 * 10**9
_ROUNDING = 1e-10


def diagnose(
    mdp: MDP, distribution: Tensor | None, data: Dataset, target: Tensor | None
) -> dict[str, object]:
    """The diagnostics of one dataset on the CPU.

    Args:
        distribution: [T, S, A] mu. Where it is unknown, the dataset's own stands in.
        target: [T, S, A] the policy pi; by default the optimal one.
    """

    def counts(step: int) -> Tensor:
        return (data if mdp.problem.horizon is None else data.at_step(step)).counts[0]

    if distribution is None:
        distribution = torch.stack([counts(step) for step in mdp.steps]) / data.size
    mu = distribution if mdp.problem.horizon else distribution / distribution.sum()
    found: dict[str, object] = dict.fromkeys(NAMES, math.nan)
    found["concentrability"] = _concentrability(mdp, mu)
    if _work(mdp) > MAX_WORK:
        return found

    optimal = optimal_policy(mdp)
    geometry = _geometry(mdp, optimal if target is None else target, mu)
    arrivals = [mdp.dynamics.push(step, mu[step]) for step in mdp.steps]
    arrivals = [mdp.initial, *arrivals[:-1]] if mdp.problem.horizon else arrivals
    shifts = [geometry.shift(step, mdp.unless_over(states)) for step, states in enumerate(arrivals)]
    visits = zip(occupancy(mdp, optimal), map(counts, mdp.steps), strict=True)
    realizability, completeness = geometry.residuals()
    return found | {
        "feature_coverage": min(geometry.coverage(step) for step in mdp.steps),
        "shift_product": math.inf if math.inf in shifts else math.prod(shifts),
        "shifts": " ".join(f"{shift:.10g}" for shift in shifts),
        "identified": geometry.identified(),
        "information": sum(float((nu * geometry.width(n)).sum()) for nu, n in visits),
        "realizability_residual": realizability,
        "completeness_residual": completeness,
    }


def _concentrability(mdp: MDP, mu: Tensor) -> float:
    policy = torch.empty_like(mu, dtype=torch.bool)
    for step, is_optimal in enumerate(optimal_actions(mdp)):
        covered = mu[step].where(is_optimal, -1)
        policy[step] = covered >= covered.amax(-1, keepdim=True) * (1 - _ROUNDING)
    visits = zip(occupancy(mdp, policy), mu, strict=True)
    largest = max(float((nu / logged).where(nu > 0, 0).max()) for nu, logged in visits)
    return largest if mdp.problem.horizon else largest * (1 - mdp.problem.discount)


class _Geometry(Protocol):
    """The diagnostics that depend on the features."""

    def coverage(self, step: int) -> float:
        """The least eigenvalue of E_mu[phi phi']."""

    def shift(self, step: int, arrivals: Tensor) -> float:
        """The least C with E_arrivals[phi(s, pi) phi(s, pi)'] <= C E_mu[phi phi']."""

    def identified(self) -> bool:
        """Whether unlimited data would determine pi's value, with no ridge."""

    def width(self, counts: Tensor) -> Tensor:
        """[S, A] sqrt(phi' Lambda^-1 phi), with ridge 1."""

    def residuals(self) -> tuple[float, float]:
        """The largest distance of Q^pi, and of a backed-up feature, from the features' span."""


def _work(mdp: MDP) -> int:
    problem = mdp.problem
    if problem.features is not None:
        dim = problem.features.shape[-1]
    elif problem.observations is not None:
        dim = problem.actions * (problem.observations.shape[-1] + 1)
    else:
        dim = 1
    return len(mdp.steps) * (problem.available.numel() + 10 * dim) * dim**2


def _geometry(mdp: MDP, policy: Tensor, mu: Tensor) -> _Geometry:
    problem = mdp.problem
    if problem.features is None and problem.observations is None:
        return _OneHot(mdp, policy, mu)
    features = linear_inputs(problem)
    if features.ndim == 2:
        blocks = torch.eye(problem.actions, dtype=torch.float64)
        features = torch.einsum("ab,sk->sabk", blocks, features).flatten(2)
    return _Features(mdp, policy, mu, features)


class _OneHot:
    """With one feature per pair, Lambda is diagonal and every function is linear."""

    def __init__(self, mdp: MDP, policy: Tensor, mu: Tensor) -> None:
        self.mdp, self.policy, self.mu = mdp, policy, mu

    def coverage(self, step: int) -> float:
        return float(self.mu[step][self.mdp.decisions(step)].min())

    def shift(self, step: int, arrivals: Tensor) -> float:
        mass = arrivals[:, None] * at_step(self.policy, step) ** 2
        return float((mass / self.mu[step]).where(mass > 0, 0).sum(-1).max())

    def identified(self) -> bool:
        visits = zip(occupancy(self.mdp, self.policy), self.mu, strict=True)
        return all((logged[nu > 0] > 0).all() for nu, logged in visits)

    def width(self, counts: Tensor) -> Tensor:
        return (counts + 1).rsqrt()

    def residuals(self) -> tuple[float, float]:
        return 0.0, 0.0


class _Features:
    def __init__(self, mdp: MDP, policy: Tensor, mu: Tensor, features: Tensor) -> None:
        self.mdp, self.policy, self.mu = mdp, policy, mu
        self.features, self.flat = features, features.flatten(0, 1)
        self.moments = [second_moment(self.flat, weights.flatten()) for weights in mu]
        self.inverses = [Covariance(moment, 0) for moment in self.moments]

    def coverage(self, step: int) -> float:
        eigenvalues = torch.linalg.eigvalsh(self.moments[step])
        return float(eigenvalues[0]) if eigenvalues[0] > 1e-14 * eigenvalues[-1] else 0.0

    def shift(self, step: int, arrivals: Tensor) -> float:
        reached = self._policy_features(step)[arrivals > 0]
        if self.inverses[step].width(reached).isinf().any():
            return math.inf
        lookahead = second_moment(reached, arrivals[arrivals > 0])
        return float(torch.linalg.eigvals(self.inverses[step].solve(lookahead)).real.max())

    def identified(self) -> bool:
        needed = self.mdp.unless_over(self.mdp.initial) @ self._policy_features(0)
        if self.mdp.problem.horizon is None:
            # The start's features must lie in the row space of the LSTD matrix.
            lstd = self.moments[0] - self.mdp.problem.discount * self._cross_moment(0)
            floor = _ROUNDING * float(self.moments[0].trace())
            reproduced = needed @ torch.linalg.pinv(lstd, atol=floor) @ lstd
            return bool((needed - reproduced).norm() <= 1e-6 * needed.norm())
        for step, inverse in enumerate(self.inverses):
            if inverse.width(needed[None]).isinf():
                return False
            if step + 1 < len(self.inverses):
                needed = inverse.solve(needed[None])[0] @ self._cross_moment(step)
        return True

    def width(self, counts: Tensor) -> Tensor:
        covariance = Covariance(second_moment(self.flat, counts.flatten()), 1)
        return covariance.width(self.flat).view_as(counts)

    def residuals(self) -> tuple[float, float]:
        values, worst = values_of(self.mdp, self.policy), self.flat.new_zeros(2)
        for step in self.mdp.steps:
            functions = [values.q(step)[None], self.mdp.dynamics.mean_rewards(step)[None]]
            if step + 1 != self.mdp.problem.horizon:
                functions.append(self._next_features(step))
            used = self.mdp.decisions(step)
            design, targets = self.features[used], torch.cat(functions)[:, used]
            weights = Covariance(design.T @ design, 0).solve(targets @ design)
            errors = (targets - weights @ design.T).abs().amax(1)
            worst = worst.maximum(torch.stack([errors[0], errors[1:].max()]))
        return float(worst[0]), float(worst[1])

    def _policy_features(self, step: int) -> Tensor:
        """[S, d] phi(s, pi)"""
        return torch.einsum("sa,sad->sd", at_step(self.policy, step), self.features)

    def _next_features(self, step: int) -> Tensor:
        """[d, S, A] the mean of phi(s', pi) after each pair."""
        following = self.mdp.unless_over(self._policy_features(step + 1).T)
        return self.mdp.dynamics.expect(step, following)

    def _cross_moment(self, step: int) -> Tensor:
        """[d, d] E_mu[phi(s, a) phi(s', pi)']"""
        return self.flat.T @ (self._next_features(step) * self.mu[step]).flatten(1).T
