"""What the candidates for `beta=auto` are worth, for tables and linear models."""

import math
from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torch_offrl.algorithms.quadratic_iteration import target_deviation
from torch_offrl.algorithms.value_iteration import ValueIteration
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.folds import split
from torch_offrl.estimators.bound import LowerBound
from torch_offrl.models.features import observation_dim
from torch_offrl.models.q_function import QFunction
from torch_offrl.models.variance import residual_squares
from torch_offrl.penalties.base import Penalty
from torch_offrl.penalties.none import NoPenalty
from torch_offrl.penalties.shrinkage import Shrinkage
from torch_offrl.selection.auto import choose
from torch_offrl.selection.shrunk_evaluation import ShrunkEvaluation
from torch_offrl.selection.subsample import is_large, one_decision

# Candidates, in deviations of the logged rewards, each with its bonus in standard errors.
# Where the log cannot tell them apart, a weight of about one deviation is the safest.
CANDIDATES: dict[float, float] = {
    **{1 / 16: 0.1, 1 / 4: 0.4, 1 / 2: 1, 1: 0.8, 1.5: 0.2},
    **dict.fromkeys((2, 3, 4, 8, 16, 64, 512), 0),
}
# Past this many samples, or pairs times steps, cross-validation costs much and changes little.
MAX_SPLIT_SAMPLES, MAX_SPLIT_CELLS = 10**6, 10**7
# Where states do not repeat, beta is a multiple of the errors of a pilot fit.
PILOT_SHARE = 0.9  # of the data
RESIDUAL_MULTIPLE, HELD_OUT_MULTIPLE = 10, 3
_GROUP_NUMBERS = 2**19  # candidates are fitted together until one table is this large


Fits = Callable[[Dataset, Tensor], Iterator[ValueIteration]]


def closed_form_beta(data: Dataset, learner: QFunction, penalty: Penalty) -> Tensor:
    """[D] the weight for each dataset."""
    scale = _relative_scale(data, learner, penalty) if penalty.is_users else 1.0

    def beta_of(deviation: Tensor) -> Tensor:
        return penalty.one_deviation(deviation, data.problem) / scale

    def fits(rows: Dataset, betas: Tensor) -> Iterator[ValueIteration]:
        """Rough fits with `betas` [D, B], in groups that are small enough to be fast."""
        rough = learner.model_copy(update={"tolerance": max(learner.tolerance, 1e-5)})
        members = penalty.ensemble(rows.problem)
        group = max(1, _GROUP_NUMBERS // (rows.counts.numel() * (members.count if members else 1)))
        for some in torch.split(betas, group, 1):
            each = penalty.model_copy(update={"beta": ("auto",) * some.shape[1]})
            yield ValueIteration(rows, rough, each, auto=some)

    grid = penalty.candidates() or CANDIDATES
    # This penalty's weight has no unit, so it means the same on the stand-in.
    if isinstance(penalty, Shrinkage) and is_large(data) and learner.pools(data.problem):
        usual = beta_of(data.reward_moments()[1])[:, None] * max(grid, key=grid.__getitem__)
        data = one_decision(data, next(fits(data, usual)))
    betas, can_evaluate = data.problem.zeros(len(data.seeds)), _can_evaluate(data, learner)
    if can_evaluate.any():
        betas = _best_candidate(data, learner, fits, beta_of(data.reward_moments()[1]), grid)
    if not can_evaluate.all():
        betas = betas.where(can_evaluate, beta_of(_error_per_width(data, learner)))
    return betas


def quadratic_beta(data: Dataset, learner: QFunction) -> Tensor:
    """[D] the weight where actions are continuous, so that counts can evaluate no candidate.

    The regression's error at (s, a) is a random quadratic form of these n numbers. The maximizer
    finds its worst direction, and the top eigenvalue of such a form is sqrt(2 n) standard errors.
    """
    problem = data.problem
    n = observation_dim(problem) + problem.action_dim
    return math.sqrt(2 * n) * target_deviation(data, learner)


def _relative_scale(data: Dataset, learner: QFunction, penalty: Penalty) -> Tensor:
    """[D] how many times larger a user's uncertainty is on the log than the one it replaces."""
    model = penalty.model(learner, data, 1)
    no_future = data.problem.zeros(len(data.seeds), 1, 1, data.problem.states)
    model.observe(data.counts)
    model.observe_targets(data, no_future)
    model.regress(data.target_sums(no_future))
    member_q, has_rows = model(model.inputs), data.counts > 0
    # A penalty that is 0 on the log is measured by what it gives elsewhere.
    for weights in (data.counts, data.problem.available.expand_as(has_rows)):
        own, usual = (
            (weights * measure(model, member_q)[:, 0]).nan_to_num(0, 0).sum((1, 2))
            for measure in (penalty.uncertainty, penalty.reference_width)
        )
        if own.all():
            break
    return (own / usual).where(own * usual > 0, 1)


def _can_evaluate(data: Dataset, learner: QFunction) -> Tensor:
    """[D] false where the learner generalizes over states that a table mostly sees only once."""
    visits = data.counts.sum(-1)
    repeated = visits.where(visits > 1, 0).sum(-1) > visits.sum(-1) / 2
    problem = data.problem
    is_labels = learner.is_table or problem.observations is None
    return repeated | is_labels | (problem.features is not None)


def _best_candidate(
    data: Dataset, learner: QFunction, fits: Fits, unit: Tensor, grid: dict[float, float]
) -> Tensor:
    """Each candidate is valued twice, since the two estimates err in opposite directions.

    On the data that it was fitted to, a bold policy keeps some selection bias. On a held-out half,
    there is no such bias but also little evidence, which favors a timid one.
    """
    betas = unit[:, None] * unit.new_tensor(list(grid))
    starts = data.starts()[0]

    def valued(fitted_on: Dataset, valued_on: Dataset, caution: float) -> tuple[Tensor, Tensor]:
        evaluation = ShrunkEvaluation(valued_on, learner, caution)
        found = (evaluation.values(fit, starts) for fit in fits(fitted_on, betas))
        values, errors = zip(*found, strict=True)
        return torch.cat(values, 1), torch.cat(errors, 1)

    values, errors = valued(data, data, caution=1)
    is_small = data.counts.sum((1, 2)) <= MAX_SPLIT_SAMPLES
    cells = data.problem.available.numel() * (data.problem.horizon or 1)
    if is_small.any() and cells <= MAX_SPLIT_CELLS:
        first, second = split(data, 0.5)
        held_out = (valued(first, second, caution=0)[0] + valued(second, first, caution=0)[0]) / 2
        # A half can diverge where the whole does not, and then it says nothing.
        is_usable = is_small[:, None] & (held_out.isfinite() | values.isnan()).all(1, keepdim=True)
        values = ((values + held_out) / 2).where(is_usable, values)

    error, rounding = errors.nanmean(1), 1e-7 * data.problem.reward_scale
    bonus = error[:, None] * unit.new_tensor(list(grid.values()))
    best, merit = choose(betas, values, bonus, rounding)

    # A gain that the log cannot detect is not worth giving up a value that it can vouch for.
    safest = betas[:, -1]
    is_close = (merit[:, -1] >= merit.amax(1) - error) & (best < safest)
    if not is_close.any():
        return best
    both = fits(data, torch.stack([best, safest], 1))
    of_best, of_safest = torch.cat([_lower_bound(fit) for fit in both], 1).T
    halfway = (data.problem.possible_values()[0] + values[:, -1]) / 2
    return safest.where(is_close & (of_safest > of_best.maximum(halfway) + rounding), best)


def _lower_bound(fit: ValueIteration) -> Tensor:
    bound = LowerBound(fit.data, fit.learner, is_chosen=True)
    deque(bound.watch(fit), maxlen=0)
    return bound.value()


def _error_per_width(data: Dataset, learner: QFunction) -> Tensor:
    """[D] from the last regression of a short fit with no penalty, on most of the data.

    It is a multiple of the residuals' deviation. A model that interpolates has no residuals, so
    it is also at least a multiple of the extra error on the rest of the data, per unit of width.
    """
    problem = data.problem
    seen, unseen = split(data, PILOT_SHARE)
    pilot = learner.model_copy(update={"max_iterations": max(2, round(problem.steps_left()))})
    fit = ValueIteration(seen, pilot, NoPenalty())
    *earlier, last = deque(fit, maxlen=2)
    next_values = earlier[0].values if earlier else torch.zeros_like(last.values)
    if not learner.pools(problem):
        seen, unseen = seen.at_step(0), unseen.at_step(0)

    def mean_square_error(rows: Dataset) -> Tensor:
        squares = residual_squares(rows, *rows.target_moments(next_values), last.regression)
        return squares.sum((1, 2, 3)) / rows.counts.sum((1, 2))

    width = fit.model.width()[:, 0].where(unseen.counts > 0, 0)
    mean_square_width = (unseen.counts * width.square()).sum((1, 2)) / unseen.counts.sum((1, 2))
    fitted, held_out = mean_square_error(seen), mean_square_error(unseen)
    extra = ((held_out - fitted) / mean_square_width).sqrt()
    deviation = (RESIDUAL_MULTIPLE * fitted.sqrt()).fmax(HELD_OUT_MULTIPLE * extra)
    return deviation.where(deviation > 0, RESIDUAL_MULTIPLE * data.reward_moments()[1])
