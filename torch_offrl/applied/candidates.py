"""What `fit` hands over when no learner is named: the simplest policy that is as good as any.

The candidates are valued by the verdict's own judge, on rows that they did not learn from.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.cloning import Cloning
from torch_offrl.algorithms.rules import Rule
from torch_offrl.applied.encoding import tabulate
from torch_offrl.applied.evidence import STRETCHES, balanced
from torch_offrl.applied.judge import Judge, NoVerdict
from torch_offrl.applied.policy_module import SingleAction
from torch_offrl.errors import InputError
from torch_offrl.estimators.base import Value
from torch_offrl.estimators.interactions import expected_effects
from torch_offrl.learners.shrunk_linear import LinearRule, ShrunkLinear
from torch_offrl.penalties.base import Penalty
from torch_offrl.selection.held_out import simplest

MOST_LINEAR_WORK = 5e8  # actions times features cubed, which takes a few seconds
ROWS_PER_SLOPE = 10  # the usual least for a logistic regression, here of the action on the state
MOST_FORGONE = 0.1  # of the expected gain, for the sake of a single action
OUT_OF_THE_RUNNING = 2.5  # standard errors behind the best
ABOUT_A_SINGLE_ACTION = (
    "The policy is the single action that did best on the whole log. The interval's lower end "
    "allows for the others that might have."
)


class Trained(NamedTuple):
    """`history` has the learner's estimate, and a network's loss, after each backup."""

    learner: Learner
    penalty: Penalty
    rule: Rule
    beta: float
    history: dict[str, list[float]]


class Candidate(NamedTuple):
    """`among` is how many policies it stands for, if it was picked on the rows that value it."""

    name: str
    trained: Trained
    value: Value
    among: int = 1


@dataclass(frozen=True)
class Choice:
    """What was tried, for people.

    Attributes:
        name: That of the candidate that was taken.
        values, today: Each candidate's value on held-out rows, simplest first, and the logger's.
        keeps_today: Whether even the best was worse than the logger, which the policy then copies.
    """

    name: str = ""
    values: dict[str, float] = field(default_factory=dict)
    today: float = 0.0
    keeps_today: bool = False


Learn = Callable[[str, Learner], Candidate]


def choose(judge: Judge, usual: Candidate, learn: Learn) -> tuple[Candidate, Choice]:
    """The winner's `among` counts those that might have won, and its interval allows for them."""
    if judge.comparison(usual.value).has_diverged:  # nothing can be compared with it
        return usual, Choice()
    tried = [*(c for c in _simpler(judge, usual, learn) if _is_credible(judge, c)), usual]
    now = judge.comparison(usual.value).rival_value
    values = {c.name: now + judge.comparison(c.value).gain_figures[0] for c in tried}
    if not _is_worse(judge, winner := _winner(tried, judge)):
        return winner, Choice(winner.name, values, now)
    today = learn("a copy of today's practice", Cloning(stochastic=not judge.problem.is_continuous))
    if _is_worse(judge, today):
        raise InputError(
            "every policy that was learned is worse than the logger, even a copy of it, so none is "
            "saved; add what the logger went by to the state, or name a learner to get its policy"
        )
    return today, Choice(today.name, values, now, keeps_today=True)


def _simpler(judge: Judge, usual: Candidate, learn: Learn) -> list[Candidate]:
    """The best single action and the linear model, where they apply."""
    problem, found = judge.problem, []
    work = problem.actions * problem.inputs.shape[-1] ** 3
    if ShrunkLinear.suits(problem) and work <= MOST_LINEAR_WORK:
        with suppress(NoVerdict):
            found.append(learn("a linear formula", ShrunkLinear()))
    beliefs = (found[0] if found else usual).trained
    for action, value in judge.single_actions.items():
        # Over many steps the state nearly always matters, and values may be too rough to show it.
        # So there the single action must be shown to forgo little.
        ahead, gain = value.estimate - usual.value.estimate, (value - judge.logger).estimate
        forgone = _noise(value - usual.value) - ahead
        if problem.horizon != 1 and forgone > MOST_FORGONE * max(gain, 0):
            continue
        history = beliefs.history | {"estimate": [value.estimate]}
        single = beliefs._replace(rule=SingleAction(beliefs.rule, action), history=history)
        behind = judge.single_looks[action] - np.array(list(judge.single_looks.values()))
        among = int((behind <= OUT_OF_THE_RUNNING * 2**0.5 * value.error).sum())
        found.insert(0, Candidate(f"always {judge.label(action)}", single, value, among))
    return found


def _is_credible(judge: Judge, simpler: Candidate) -> bool:
    """Few rows cannot show what a logger went by. Every action then looks as good as it was where
    the logger chose it, and only the usual learner falls back on doing as the logger did."""
    log, found = judge.log, judge.comparison(simpler.value, among=simpler.among)
    if found.doubts:
        return False
    needed = ROWS_PER_SLOPE * judge.problem.actions * judge.problem.inputs.shape[-1]
    is_blind = log.has_vectors and log.propensity is None
    is_blind &= len(log.step) < needed
    return not is_blind or found.gain_figures[1] > 0


def _winner(tried: Sequence[Candidate], judge: Judge) -> Candidate:
    best, logger = max((c.value for c in tried), key=lambda value: value.estimate), judge.logger
    gains = torch.from_numpy(np.array([c.value.estimate - logger.estimate for c in tried]))
    errors = gains.new_tensor([_noise(best - c.value) for c in tried])
    # Halves of a few sites or periods differ in their vectors. That undervalues a learned rule, and
    # leaves no lead sure, so a simpler one then gets no allowance.
    is_coarse = judge.log.has_vectors and len(best.influence) <= STRETCHES
    first = int(_forgoes_much(tried, judge))
    place = first + simplest(gains[first:], errors[first:] * (not is_coarse))
    if not (place or is_coarse):
        return tried[0]  # it wins by default, and not by luck
    among = int((gains.max() - gains <= OUT_OF_THE_RUNNING * errors).sum())
    return tried[place]._replace(among=tried[place].among + among - 1)


def _forgoes_much(tried: Sequence[Candidate], judge: Judge) -> bool:
    """Whether a single action comes first, and is expected to fall well short of the next policy.

    Held-out values favor it, since it was picked on those very rows, and the other policy learned
    from half of them. A posterior mean has neither bias, and shows far weaker effects of the state.
    """
    problem, log, single = judge.problem, balanced(judge.log), tried[0].trained.rule
    if not isinstance(single, SingleAction) or problem.horizon != 1 or problem.is_continuous:
        return False
    other, pair = tried[1].trained.rule, log.state * problem.actions + log.action
    weight = np.ones(len(pair)) if log.weight is None else log.weight
    if isinstance(other, LinearRule):
        q = other(problem.inputs, torch.tensor(0)).score[0].numpy()
    elif log.has_vectors:
        return False
    else:
        q = expected_effects(pair, log.reward, weight, (problem.states, problem.actions))
    policies = (tabulate(rule, problem, np.arange(problem.states))[0] for rule in (single, other))
    always, adapted = (weight @ (policy * q).sum(1)[log.state] for policy in policies)
    return bool(adapted - always > MOST_FORGONE * abs(adapted - weight @ q.take(pair)))


def _noise(lead: Value) -> float:
    """The standard error, without the room that an interval leaves for the saved policy."""
    return replace(lead, down=0, up=0).error


def _is_worse(judge: Judge, candidate: Candidate) -> bool:
    return judge.comparison(candidate.value).verdict().verdict == "worse"
