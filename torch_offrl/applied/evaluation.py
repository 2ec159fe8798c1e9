"""The value of any policy on a log, and its gain over the logger or over another policy."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_offrl.applied import encoding
from torch_offrl.applied.comparison import FEW_EPISODES, Comparison
from torch_offrl.applied.evidence import as_evidence
from torch_offrl.applied.fit_options import ValueOptions
from torch_offrl.applied.judge import Judge, NoVerdict, require_an_estimator
from torch_offrl.applied.policy import Policy
from torch_offrl.applied.step_effects import doubts_about_pooling, step_notes
from torch_offrl.applied.user_rules import AnyPolicy, RuleReader, is_table
from torch_offrl.applied.verdict import Verdict
from torch_offrl.applied.weighting import take
from torch_offrl.errors import InputError
from torch_offrl.estimators.catalog import ESTIMATORS, USUAL_ESTIMATOR
from torch_offrl.estimators.groups import Flags
from torch_offrl.estimators.methods.importance_sampling import effective_episodes
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.learners.fitted import Tabular
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats import TableSource
from torch_offrl.logs.reading import Log, read_log
from torch_offrl.problem import Problem

MAX_SHIFT = 10
ALONG_EPISODES = "doubly_robust", "importance_sampling"
SEEN = (
    "A policy was learned from this very log, or nearly all of it, so its value here is too high. "
    "Use new episodes, or the verdict of its fit."
)


@dataclass(frozen=True)
class Evaluation:
    """An estimate of a policy's value, with an approximate 95% interval.

    Attributes:
        average_return: What the episodes themselves earned, up to where they were cut off.
        method: How the estimate was made.
        warnings: Reasons not to trust it.
        value_lower_bound: A 95% lower confidence bound; docs/methods.md has its assumptions.
        verdict: The paired comparison with the logger, or with another policy.
    """

    estimate: float
    low: float
    high: float
    average_return: float
    method: str
    warnings: tuple[str, ...] = ()
    value_lower_bound: float | None = None
    verdict: Verdict | None = None


def evaluate(
    policy: AnyPolicy,
    log: TableSource,
    *,
    against: AnyPolicy | None = None,
    estimator: str | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    reward_range: tuple[float, float] | None = None,
    columns: Mapping[str, Any] | None = None,
    terminal_states: Sequence[Any] | None = None,
    seed: int = 0,
) -> Evaluation:
    """Estimate `policy`'s value from the states that the episodes of `log` start in.

    Episodes that a saved policy was learned from are left out.

    Args:
        policy, against: A `Policy`, a table from state to action (a dict, a DataFrame or a file),
            a function of the state, "column:NAME", "uniform", or an action to take always. By
            default it is set against the logger.
        estimator: One of those in docs/methods.md. By default that of `fit`.
        horizon, discount: By default those of a `Policy`.
    """
    given = ValueOptions(horizon=horizon, discount=discount, reward_range=reward_range, seed=seed)
    if estimator is not None and estimator not in ESTIMATORS:
        raise InputError(f"estimator must be one of {', '.join(ESTIMATORS)}, not {estimator!r}")
    rules = [policy] if against is None else [policy, against]
    saved = [rule for rule in rules if isinstance(rule, Policy)]
    keys = Columns.of(columns, terminal_states).model_dump(exclude_unset=True, exclude_none=True)
    named = saved[0].description.columns.updated(keys) if saved else Columns(**keys)
    vectors = False if any(map(is_table, rules)) else None
    read = saved[0].read_log(log, keys) if saved else read_log(log, named, vectors)

    problem, warnings = _problem(read, saved, given)
    encoding.require_room(problem, Tabular(), 1, len(rules) * (problem.horizon or 1))
    asked = saved[0].description.settings.get("learner.pool_steps") if saved else None
    pooled = problem.stationary if asked is None else asked or not problem.horizon
    warnings += [*read.notes, *step_notes(read, problem.horizon, pooled)]
    if read.kind == "transitions" and read.is_first.all():
        warnings.append("the log has no episodes, so the value is averaged over all of its states")
    earned = encoding.average_return(read, problem.horizon, problem.discount)
    try:
        require_an_estimator(problem)
    except NoVerdict as reason:
        none = Verdict(reasons=[str(reason)])
        return Evaluation(*_figures(none), earned, "none", tuple(warnings), None, none)
    if estimator and problem.is_continuous:
        raise InputError("continuous actions have one estimator, so leave that key out")
    is_plain = saved and against is None and estimator is None
    if is_plain and _is_as_fitted(saved[0], read, problem):
        return _as_cross_fitted(saved[0], earned, warnings)

    reader = RuleReader(read, log, named, problem)
    tables = [reader.table(rule) for rule in rules]
    unseen, on_training = _unseen(read, [each.has_seen(reader.read_by(each)) for each in saved])
    judged, on_evidence = as_evidence(unseen or read)
    doubts = [] if unseen else [SEEN]
    doubts += doubts_about_pooling(read, bool(asked)) if pooled else []

    judge = Judge(judged, problem, pooled, seed, doubts, estimator or USUAL_ESTIMATOR)
    (model,) = judge.models
    if estimator in ALONG_EPISODES:
        left = min(effective_episodes(QEvaluation(model, t[:, model.states])) for t in tables)
        doubts += [
            f"The weights of {estimator} leave too few episodes: about {left:.0f}. "
            f"Try estimator={USUAL_ESTIMATOR}."
        ] * (left < FEW_EPISODES)
    value, *rival = (judge.fixed(table, at_worst=model.features is None) for table in tables)
    if not unseen:  # nothing shows how much of the estimate is overfitting
        value = value.widened(-math.inf)
    comparison = judge.comparison(value, rival[0] if rival else None)
    verdict = comparison.verdict()
    warnings += [*on_training, *on_evidence, *_warnings(comparison, verdict)]
    method = (
        f"{judge.estimator} on {verdict.episodes:,} episodes, "
        f"with {'a table' if model.features is None else 'kernel regression'} "
        f"and {'fitted' if read.propensity is None else 'logged'} propensities"
    )
    if problem.is_continuous:
        method = (
            f"regression on the rows near the policy's actions, of {verdict.episodes:,} decisions"
        )
    bound = comparison.lower_bound
    return Evaluation(*_figures(verdict), earned, method, tuple(warnings), bound, verdict)


def _problem(log: Log, saved: Sequence[Policy], given: ValueOptions) -> tuple[Problem, list[str]]:
    """The log's, with what the saved policies know besides. Also what had to be assumed."""
    about = [policy.description for policy in saved]
    horizon, discount = given.horizon, given.discount
    if about and not given.has_timing:
        if len(timings := {(each.horizon, each.discount) for each in about}) > 1:
            raise InputError("the policies count rewards differently; give a horizon or a discount")
        horizon, discount = timings.pop()
    if about and log.kind == "bandit" and horizon != 1 and discount != 0:
        raise InputError(f"{log.source} has no episodes or next states, and the policy needs them")
    ranges = [given.reward_range or (), *(each.reward_range for each in about)]
    rewards = [float(log.reward.min()), float(log.reward.max()), *(x for r in ranges for x in r)]
    problem, notes = encoding.log_problem(log, horizon, discount, (min(rewards), max(rewards)))
    ends = problem.can_terminate or any(each.can_terminate for each in about)
    return dataclasses.replace(problem, can_terminate=ends), notes


def _unseen(log: Log, seen_by: Sequence[Flags]) -> tuple[Log | None, list[str]]:
    """The episodes that shaped no policy, or None if there are too few, and a note on the rest.

    A unit's episodes may be alike, so they are left out together.
    """
    if not np.any(seen_by):
        return log, []
    unit = log.episode if log.unit is None else log.unit
    is_seen = np.isin(unit, unit[np.any(seen_by, axis=0)[log.episode]])
    left = len(np.unique(log.episode[~is_seen]))
    if left < min(FEW_EPISODES, log.episodes / 2):
        return None, []
    whence = "them" if log.unit is None else "them or their units"
    note = f"{log.episodes - left:,} of {log.episodes:,} episodes were left out"
    return take(log, np.flatnonzero(~is_seen)), [f"{note}: a policy was learned from {whence}"]


def _is_as_fitted(policy: Policy, log: Log, problem: Problem) -> bool:
    """Whether the policy has a verdict of its own on this very log and problem."""
    about, verdict = policy.description, policy.verdict
    return (
        verdict is not None
        and verdict.policy_low is not None
        and (about.horizon, about.reward_range) == (problem.horizon, problem.reward_range)
        and about.discount in (None, problem.discount)
        and policy.was_fitted_on(log)
    )


def _as_cross_fitted(policy: Policy, earned: float, warnings: list[str]) -> Evaluation:
    verdict = policy.verdict
    assert verdict is not None
    warnings.append("the policy was learned from this very log, so these are its verdict's figures")
    method = f"cross-fitted on {verdict.episodes:,} episodes"
    bound = policy.value_lower_bound
    return Evaluation(*_figures(verdict), earned, method, tuple(warnings), bound, verdict)


def _warnings(comparison: Comparison, verdict: Verdict) -> list[str]:
    warnings, untried = [*comparison.doubts], 1 - (verdict.overlap or 0)
    if verdict.trusted and untried > (0.05 if comparison.problem.is_continuous else 0.01):
        warnings.append(f"in {untried:.0%} of its decisions the policy leaves the data")
    shift = len(comparison.value.weights) / max(verdict.effective_rows or 0, 1)
    if shift > MAX_SHIFT:
        warnings.append(
            f"the policy's states and actions differ from the log's by a factor of {shift:.3g}, "
            "which is enough to amplify errors"
        )
    return warnings


def _figures(verdict: Verdict) -> tuple[float, float, float]:
    """The policy's value and its interval, with NaN for what cannot be given."""
    figures = verdict.policy_value, verdict.policy_low, verdict.policy_high
    value, low, high = np.array(figures, dtype=float).tolist()
    return value, low, high
