"""What a network's candidates for `beta=auto` are worth, by two-fold cross-validation.

They learn on half of the episodes, and fitted Q-evaluation on the other half values them.
"""

import math

import torch
from torch import Tensor

from torch_offrl.algorithms.coverage import CoverageAt
from torch_offrl.algorithms.network_iteration import NetworkIteration, PenalizedNetwork, improvement
from torch_offrl.algorithms.trainer import Trainer, Training, followed
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.folds import split_episodes
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.models.actions import closeness
from torch_offrl.models.network import Network
from torch_offrl.models.policies import SMOOTHING, unusual
from torch_offrl.penalties.support import RAREST, Support, beyond_least
from torch_offrl.problem import policy_average
from torch_offrl.randomness import stream
from torch_offrl.selection.auto import choose
from torch_offrl.selection.mean_rewards import allowed_values

# What an average action is charged, in deviations of a target: from no penalty to cloning.
CANDIDATES = (0, 0.03, 0.1, 0.4, 1.5, 5, 1000)
SHARE_OF_STEPS, SHARE_OF_BATCH = 0.6, 0.5
# The standard errors that a candidate's value gives up. Between logged continuous actions a critic
# interpolates as the candidate did, and so shares its optimism.
MARGIN, CONTINUOUS_MARGIN = 1.0, 2.0
# What makes a less simple policy worth having: standard errors, or a share of the best gain.
SURE_LEAD, LARGE_LEAD = 1.65, 0.2
LONGER_EPISODES = 4  # how many times as long as the logger's a candidate's may be
SAMPLED_ROWS, BANDIT_ROWS = 2048, 16384


@torch.no_grad()
def held_out_beta(data: Dataset, replay: Replay, rule: PenalizedNetwork, keys: Training) -> Tensor:
    """[D] the weight for the penalty of an untrained `rule`, which learns from `replay`."""
    betas = candidate_betas(rule)
    halves = [
        split_episodes(rows, 0.5, stream("halves", seed))
        for rows, seed in zip(replay.logs, replay.seeds, strict=True)
    ]
    learning = replay.of([rows for both in halves for rows in both], "trying betas")
    held_out = replay.of([rows for both in halves for rows in reversed(both)], "valuing them")
    keys = keys.cheaper(data.problem, SHARE_OF_STEPS, SHARE_OF_BATCH)

    weights, is_auto = betas.repeat_interleave(2, 0), [True] * len(CANDIDATES)
    parts = rule.scaling, rule.coverage, rule.penalty, weights, is_auto
    candidates = improvement(learning, *parts, keys, "trunk")
    Trainer(candidates, learning, rule.scaling, keys).run()

    margin = MARGIN
    if data.problem.horizon == 1:
        values, errors = doubly_robust(candidates, held_out)
    else:
        values, errors = fitted_q_evaluation(candidates, held_out, data, keys)
        margin = CONTINUOUS_MARGIN if data.problem.is_continuous else margin
        rewards = replay.of(replay.logs, "fitting rewards")
        limits = allowed_values(rewards, rule.scaling, keys.cheaper(data.problem, 0.5))
        low, high = (limit.repeat_interleave(2, 0) for limit in limits)
        highest = values.maximum(start_value(candidates, learning, data))
        values = values.where((low <= values) & (highest <= high), math.nan)
    values = torch.unflatten(values, 0, (-1, 2))
    errors = _widened(torch.unflatten(errors, 0, (-1, 2)).mean(1) / math.sqrt(2), values)
    # A bold policy's value is the least certain, so it would often win by chance alone.
    assured = values.mean(1) - margin * errors.nan_to_num(0)
    return choose(betas, assured)[0]


def simplest(gains: Tensor, errors: Tensor) -> int:
    """The first of K candidates over which the best has no sure lead, and no large one.

    A log that is too noisy for any lead to be sure is no evidence that they are equal.

    Args:
        gains, errors: [K] over the logger, and the standard errors of the best one's leads.
    """
    allowed = (SURE_LEAD * errors).minimum(LARGE_LEAD * gains.max()).clamp(min=0)
    return int((gains.max() - gains <= allowed).int().argmax())


def candidate_betas(rule: PenalizedNetwork) -> Tensor:
    """[D, K] in the reward's units, whatever the scale of the penalty."""
    unit = rule.scaling.unit(rule.typical) / rule.typical.where(rule.typical > 0, 1)
    return unit * unit.new_tensor(CANDIDATES)


def _widened(errors: Tensor, values: Tensor) -> Tensor:
    """`errors` [D, K], scaled up where the two halves' `values` [D, 2, K] disagree by more.

    The errors count only the noise of the rows. Far from the data a critic also guesses, and then
    the halves guess differently. A pair can agree by chance, so each error grows at least by the
    typical ratio. That is a median, or one wild candidate would cast doubt on all.
    """
    leads = values - values[..., -1:]
    gaps = (leads.diff(dim=1)[:, 0] / 2).abs()
    ratio = (gaps / errors)[:, :-1].nanquantile(0.5, 1, keepdim=True)
    return (errors * ratio.nan_to_num(1, 1).clamp(min=1)).fmax(gaps)


class _Critics(NetworkIteration):
    """A critic is as easily misled off the data as a learner. So it learns what rare actions have
    in common, which takes few rows where each one's own advantage takes many."""

    def regression(self, q: Network, at: CoverageAt) -> Tensor:
        # No continuous action is just the usual one, so a fast slope would take up the level.
        return at.values(q, (q.advantage_scale if q.action_dim else 1) * unusual(at.log_odds()))


def fitted_q_evaluation(
    candidates: NetworkIteration, held_out: Replay, data: Dataset, keys: Training
) -> tuple[Tensor, Tensor]:
    """[G, K] the candidates' values, and rough standard errors of their leads over cloning."""
    rule, samples = candidates.rule, held_out.samples[:, None]

    def policy(batch: Batch, at: CoverageAt) -> Tensor:
        return candidates.backup(rule.q, batch, at)[1]

    # The critics have a light penalty of their own, which falls as the log grows.
    caution = (rule.scaling.unit(samples) / (2 * samples).sqrt()).expand_as(rule.betas)
    q = Network(
        held_out, rule.scaling.encoder, keys, True, len(CANDIDATES), "trunk", has_slope=True
    )
    parts = rule.scaling, rule.coverage, Support(), caution, [False], rule.actor
    critics = _Critics(PenalizedNetwork(q, *parts), policy)
    Trainer(critics, held_out, rule.scaling, keys).run()

    values = start_value(critics, held_out, data)

    batch = rule.scaling.standardized(held_out.draw(0, SAMPLED_ROWS))
    # Where a policy leaves the logger's usual action, the two means' variances go as 1 / mu.
    rarity = 1 + beyond_least((at := rule.after(batch)).rarity())
    differs = rarity > 1
    if at.actions is not None:
        differs = 1 - closeness(at.actions, at.actions[..., :1, :], SMOOTHING)
    variance = policy_average(policy(batch, at), (1 + rarity.square()) * differs)
    # Errors add up over an episode, which may end long before the discount or the horizon ends it.
    steps = LONGER_EPISODES / (1 - batch.discount.double().mean(-1, keepdim=True))
    return values, (variance.mean(-1) / samples).sqrt() * steps.clamp(max=data.problem.steps_left())


def doubly_robust(candidates: NetworkIteration, held_out: Replay) -> tuple[Tensor, Tensor]:
    """The same for a bandit: a candidate's own belief, corrected by the rows that took its action.

    A critic would doubt whatever a candidate saw and it did not, and so favor timid ones.
    """
    rule = candidates.rule
    batch = rule.scaling.standardized(held_out.draw(0, BANDIT_ROWS))
    here = rule.at(batch.state, batch.step, batch.number)
    q, policy, _ = candidates.backup(rule.q, batch._replace(next_available=batch.available), here)
    if here.actions is None:
        odds = (1 + beyond_least(here.rarity()[:, 0])) ** -2 * batch.available
        weights = batch.taken(policy) * (odds.sum(-1) / batch.taken(odds))[:, None]
    else:
        rarity = rule.before(batch).rarity().clamp(max=RAREST**-0.5)
        weights = batch.taken(followed(policy, here.actions, batch.action) * rarity.square())
    weights /= weights.mean(-1, keepdim=True).clamp(min=0.1)
    residuals = batch.reward[:, None] - candidates.prediction(batch)
    worth = policy_average(policy, q) + weights * residuals
    return worth.mean(-1), (worth - worth[:, -1:]).std(-1) / held_out.samples[:, None].sqrt()


def start_value(iteration: NetworkIteration, replay: Replay, data: Dataset) -> Tensor:
    """[G, K] the mean of Vhat over even quantiles of the log's first states."""
    rule, starts = iteration.rule, data.starts()[0].repeat_interleave(2, 0)
    cumulative = starts.new_tensor(starts.numpy(force=True).cumsum(-1))  # a GPU's sums would vary
    places = torch.arange(SAMPLED_ROWS, device=cumulative.device).double()
    states = torch.searchsorted(cumulative, (places + 0.5) / SAMPLED_ROWS * cumulative[:, -1:])
    first = torch.zeros_like(states)
    inputs = rule.scaling.encoder(data.problem.inputs[states], first)
    start = rule.at(inputs, first, states)
    arriving = replay.draw(0, SAMPLED_ROWS)._replace(next_available=data.problem.available[states])
    return iteration.backup(rule.q, arriving, start)[2].mean(-1)
