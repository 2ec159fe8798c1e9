"""The estimators, by the names that the key `estimator` takes."""

import dataclasses
from collections.abc import Callable, Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from torch_offrl.estimators import methods
from torch_offrl.estimators.base import Value
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.estimators.overlap import with_untried
from torch_offrl.estimators.q_evaluation import QEvaluation
from torch_offrl.estimators.tails import Tail, Tails

# Each values a policy from the states that the log's episodes start in, with errors by episode.
ESTIMATORS: dict[str, Callable[[QEvaluation], Value]] = {
    module.name: import_module(f"{methods.__name__}.{module.name}").estimate
    for module in iter_modules(methods.__path__)
}
USUAL_ESTIMATOR = "marginalized"


def _known(name: str) -> str:
    if name not in ESTIMATORS:
        raise ValueError(f"should be one of {', '.join(ESTIMATORS)}")
    return name


EstimatorName = Annotated[str, AfterValidator(_known)]


def estimate(name: str, fqe: QEvaluation, tails: Tails, at_worst: bool = False) -> Value:
    """With errors by unit, and room for untried actions, which `at_worst` may lead anywhere."""
    return by_unit(with_untried(ESTIMATORS[name](fqe), fqe, at_worst), fqe.model, tails)


def by_unit(value: Value, model: LogModel, tails: Tails) -> Value:
    """Weights only size an interval from here on, so they get half the memory."""
    influence, weights = model.by_unit(value.influence), value.weights.astype(np.float32)
    return dataclasses.replace(value, influence=influence, weights=weights, tails=tails)


def reward_tails(models: Sequence[LogModel]) -> Tails:
    """An end of the problem's range is declared if no reward reached it."""
    (least, most), (low, high) = reward_span(models), models[0].problem.reward_range
    mean = sum(model.reward.sum() for model in models) / sum(len(m.reward) for m in models)
    residuals = np.concatenate([model.reward_residuals() for model in models])
    return (
        Tail.of(-residuals, (mean - low) * (low < least)),
        Tail.of(residuals, (high - mean) * (high > most)),
    )


def reward_span(models: Sequence[LogModel]) -> tuple[float, float]:
    """The least and the greatest reward in their rows."""
    return min(m.reward.min() for m in models), max(m.reward.max() for m in models)
