"""Fitted value iteration with a network: the trainer regresses on the targets of PEVI's backup."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torch_offrl.algorithms.actor import Actor, uphill
from torch_offrl.algorithms.coverage import CoverageAt, NetworkCoverage, even_sample
from torch_offrl.algorithms.pevi import back_up
from torch_offrl.algorithms.rules import Preference, Rule
from torch_offrl.algorithms.trainer import Networks, Objective, Training, followed, multi_step
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.models.actions import alone
from torch_offrl.models.network import Network, Sharing
from torch_offrl.models.network_width import smoothed
from torch_offrl.models.policies import Mixture
from torch_offrl.models.scaling import Scaling
from torch_offrl.penalties.base import Penalty, excess
from torch_offrl.problem import greedy
from torch_offrl.tensors import actions_first, picked, row_at

SAMPLED_ROWS, RANDOM_ACTIONS = 2048, 6
ACTOR_SHARE = 1 / 8  # of a backup's rows, which is one minibatch
COVERED_SHARE = 0.9
# How finely Q and a penalty are known, as shares of a target's deviation and of a row's penalty.
RESOLUTION, PENALTY_RESOLUTION = 0.08, 0.16
UNSEEN_ERROR = 1.5  # the true errors are about so many times the part that the features can express
# From a batch to the policies [G, K or 1, N, A] that are evaluated, in its next states.
NextPolicy = Callable[[Batch, CoverageAt], Tensor]


class PenalizedNetwork(Rule):
    """K policies for each of G logs, greedy in Qbar - Gamma. Its preferences are [G, K, N, A].

    Args:
        betas: [G, K] in the reward's units.
        is_auto: For each of the K, whether its beta is chosen from the log.
        actor: It proposes the actions to be greedy among, where they are continuous.

    Attributes:
        typical: [G, K or 1] the mean of what beta multiplies, over all actions in logged states.
        charged: [G, K or 1] its mean at the logged actions, unless the policies are simply greedy.
        covering_beta: [G, K] the multiple of the width that should cover 90% of the Bellman errors.
    """

    betas: Tensor
    allowed: Tensor | None
    typical: Tensor
    charged: Tensor | None
    covering_beta: Tensor | None

    def __init__(
        self,
        q: Network,
        scaling: Scaling,
        coverage: NetworkCoverage,
        penalty: Penalty,
        betas: Tensor,
        is_auto: list[bool],
        actor: Actor | None = None,
    ) -> None:
        super().__init__()
        self.q, self.scaling, self.coverage, self.penalty = q, scaling, coverage, penalty
        self.actor = actor
        self.is_relative = [penalty.is_relative(by_default) for by_default in is_auto]
        self.register_buffer("betas", betas)
        for name in ("allowed", "charged", "covering_beta"):
            self.register_buffer(name, None)

    @torch.no_grad()
    def calibrate(self, replay: Replay) -> None:
        """Find the penalty's allowance and its typical size, from rows of the log."""
        batch, uncertainty = self.sampled(replay)
        counts = torch.nn.functional.one_hot(batch.action, batch.available.shape[-1]).double()
        self.allowed = self.penalty.allowed(uncertainty, counts)
        charges, available = self.excess(uncertainty), batch.available[:, None]
        self.typical = (charges * available).sum((2, 3)) / available.sum((2, 3))
        # Among vectors, a small error that never changes can hold a greedy policy in one place.
        if replay.problem.observations is not None and replay.problem.horizon != 1:
            self.charged = batch.taken(charges).mean(-1)

    def sampled(self, replay: Replay) -> tuple[Batch, Tensor]:
        """Random rows of the log, and the uncertainty of all actions in their states.

        A few stand for all continuous ones: the logged one, which the batch then numbers 0, the
        usual one, and some at random.
        """
        batch = self.scaling.standardized(replay.draw(0, SAMPLED_ROWS))
        at = self.before(batch)
        if isinstance(at.logger, Mixture):
            uniform = (batch.noise / 2**0.5).erf()
            random = (uniform.roll(shift, 1) for shift in range(RANDOM_ACTIONS))
            at = at.among(torch.stack([batch.action, at.logger.usual, *random], 2)[:, None])
            available = batch.available.expand(-1, -1, 2 + RANDOM_ACTIONS)
            batch = batch._replace(action=torch.zeros_like(batch.step), available=available)
        q = at.values(self.q)
        return batch, self.uncertainty(self.penalty, q, at)

    def at(self, inputs: Tensor, step: Tensor, number: Tensor | None = None) -> CoverageAt:
        """Some states, with the actions that the policies choose among."""
        at = CoverageAt(self.coverage, self.scaling, inputs, step, number)
        if not self.q.action_dim:
            return at
        assert self.actor is not None
        return at.among(self.actor(inputs, at.logger))

    def before(self, batch: Batch) -> CoverageAt:
        """A batch's states, with at least the logged action."""
        at = CoverageAt(self.coverage, self.scaling, batch.state, batch.step, batch.number)
        return at.among(alone(batch.action))

    def after(self, batch: Batch) -> CoverageAt:
        return self.at(batch.next_state, batch.step + 1, batch.next_number)

    def uncertainty(self, penalty: Penalty, q: Tensor, at: CoverageAt) -> Tensor:
        """[G, K or 1, N, A] what `penalty` makes of Qbar, or of the members if there are any."""
        member_q = at.member_q()
        member_q = q[:, :, None] if member_q is None else member_q
        return penalty.uncertainty(at, self.scaling.values(member_q, at.step))

    def excess(self, uncertainty: Tensor) -> Tensor:
        """[G, K or 1, N, A] Gamma for a beta of 1."""
        forms = {kind: excess(uncertainty, kind, self.allowed) for kind in set(self.is_relative)}
        if len(forms) == 1:
            return forms[self.is_relative[0]]
        is_relative = torch.tensor(self.is_relative, device=uncertainty.device)[:, None, None]
        return forms[True].where(is_relative, forms[False])

    def gamma(self, q: Tensor, at: CoverageAt) -> Tensor:
        """[G, K, N, A] in the units of `q`."""
        weights = (self.betas / self.scaling.unit(self.betas)).float()[..., None, None]
        return weights * self.excess(self.uncertainty(self.penalty, q, at)).float()

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        return self.explained(states, step)[0]

    def explained(self, states: Tensor, step: Tensor) -> tuple[Preference, dict[str, Tensor]]:
        at = self.at(*self.scaling.inputs(states, step))
        q = at.values(self.q)
        uncertainty = self.uncertainty(self.penalty.reported(), q, at)
        regression = self.scaling.values(q, at.step)
        penalty = self.betas[..., None, None] * self.excess(uncertainty)
        # The score leaves out the values' common level, whose rounding would make ties.
        score = self.scaling.unit(q) * q - penalty
        pessimistic = (regression - penalty).clamp(*row_at(self.scaling.limits, step))
        terms = {"regression": regression, "penalty": penalty}
        if self.covering_beta is not None:
            terms["covering_width"] = self.covering_beta[..., None, None] * uncertainty
        if at.actions is None:
            found = Preference(score, pessimistic, uncertainty)
            return found._replace(resolution=self._resolution(penalty)), terms
        best = score.argmax(-1, keepdim=True)
        action = self.scaling.actions(picked(at.actions, best[..., None], 3)[:, :, :, 0])
        value, doubt = (picked(x, best, 3)[..., 0] for x in (pessimistic, uncertainty))
        terms = {name: picked(term, best, 3) for name, term in terms.items()}
        return Preference.of_action(action, value, doubt), terms

    def _resolution(self, penalty: Tensor) -> Tensor | None:
        """[G, K, N, 1]. Where the two least penalties are equal, Q alone decides."""
        if self.charged is None:
            return None
        apart = penalty.sort(-1).values[..., :2].diff(dim=-1).sum(-1, keepdim=True)
        blur = (PENALTY_RESOLUTION * self.betas * self.charged)[..., None, None].minimum(2 * apart)
        return RESOLUTION * self.scaling.unit(blur) + blur.nan_to_num(0, 0)


class NetworkIteration(Objective):
    """Trains the Q of a `rule`: that of its own policies, or those of a fixed `next_policy`."""

    def __init__(self, rule: PenalizedNetwork, next_policy: NextPolicy | None = None) -> None:
        self.rule, self.next_policy = rule, next_policy
        self.networks = Networks({"q": rule.q})

    def regression(self, q: Network, at: CoverageAt) -> Tensor:
        """[G, K, N, A] Qbar, by the trained network or by its target."""
        return at.values(q)

    def backup(self, q: Network, batch: Batch, at: CoverageAt) -> tuple[Tensor, Tensor, Tensor]:
        """Qbar and pihat [G, K, N, A], and Vhat [G, K, N], `at` the batch's next states."""
        regression = self.regression(q, at)

        def improve(pessimistic: Tensor) -> Tensor:
            if self.next_policy:
                return self.next_policy(batch, at).float().expand_as(pessimistic)
            available = actions_first(batch.next_available)[:, None]
            return greedy(pessimistic, None if available.all() else available, 1).float()

        low, high = (limit[:, None, :, None] for limit in self.rule.scaling.possible(at.step))
        penalty = self.rule.gamma(regression, at)
        return regression, *back_up(regression, penalty, improve, (low, high))[1:]

    def targets(self, target: Networks, batch: Batch, length: int) -> Tensor:
        if not batch.discount.any():
            return batch.reward[:, None].expand(*self.rule.betas.shape, -1)
        regression, policy, values = self.backup(target.q, batch, at := self.rule.after(batch))
        y = batch.reward[:, None] + batch.discount[:, None] * values
        if at.actions is not None:
            regression = self.regression(target.q, at.among(alone(batch.next_action)))
            policy = followed(policy, at.actions, batch.next_action)
        return multi_step(batch, length, y, regression, policy)

    def prediction(self, batch: Batch) -> Tensor:
        return batch.taken(self.regression(self.rule.q, self.rule.before(batch)))

    @torch.no_grad()
    def review(self, replay: Replay, keys: Training) -> dict[str, Tensor]:
        """Find the covering beta. A width counts only noise, and a network also misfits."""
        rule = self.rule
        if rule.coverage.width is None or rule.actor is not None:
            return {}
        batch, weight = even_sample(replay, rule.scaling, keys)
        residuals = self.targets(self.networks, batch, 1) - self.prediction(batch)
        some = next(batch.split(SAMPLED_ROWS))
        errors = smoothed(rule.coverage.width.features, batch, residuals, weight, some.state).abs()
        width = rule.uncertainty(rule.penalty.reported(), rule.q(some.state), rule.before(some))
        counts = some.available[:, None] & (width > 0)
        ratios = (rule.scaling.unit(errors) * errors / width).where(counts, torch.nan)
        rule.covering_beta = UNSEEN_ERROR * ratios.flatten(2).nanquantile(COVERED_SHARE, -1)
        return {"covering_beta": rule.covering_beta}


class ActorIteration(NetworkIteration):
    """Also trains the actor. A backup moves its proposals uphill, and it is regressed on those."""

    def __init__(self, rule: PenalizedNetwork, actor: Actor) -> None:
        super().__init__(rule)
        self.actor = self.networks["actor"] = actor

    def targets(self, target: Networks, batch: Batch, length: int) -> Tensor:
        rows = batch.step.shape[1]
        some = next(batch.split(math.ceil(ACTOR_SHARE * rows)))
        self._at = at = self.rule.at(some.state, some.step, some.number)
        assert at.actions is not None
        with torch.enable_grad():
            at.actions.requires_grad_()
            q = self.regression(target.q, at)
            self._improved = uphill(at.actions, q - self.rule.gamma(q, at))
        return super().targets(target, batch, length)

    def loss(self, target: Networks, batch: Batch, targets: Tensor) -> Tensor:
        assert isinstance(self._at.logger, Mixture)
        errors = self.actor.unclipped(self._at.inputs, self._at.logger) - self._improved
        misfit = errors.square().mean((2, 3, 4))[..., None]
        # Only its gradient is added, so that the loss which is reported is that of Q.
        return super().loss(target, batch, targets) + (misfit - misfit.detach())


def improvement(
    replay: Replay,
    scaling: Scaling,
    coverage: NetworkCoverage,
    penalty: Penalty,
    betas: Tensor,
    is_auto: list[bool],
    keys: Training,
    sharing: Sharing,
) -> NetworkIteration:
    """Untrained policies for `betas` [G, K], whose networks have this `sharing`."""
    parts = replay, scaling.encoder, keys
    q = Network(*parts, True, len(is_auto), sharing)
    actor = Actor(*parts, len(is_auto), sharing) if replay.problem.is_continuous else None
    rule = PenalizedNetwork(q, scaling, coverage, penalty, betas, is_auto, actor)
    rule.calibrate(replay)
    return NetworkIteration(rule) if actor is None else ActorIteration(rule, actor)
