"""What a user says about a log, and what is assumed where they do not."""

from typing import Annotated, Any, Self

from pydantic import Field, InstanceOf, model_validator

from torch_offrl.data.logs import Log
from torch_offrl.errors import InputError
from torch_offrl.learning.learners import Learner, Neural, Tabular
from torch_offrl.learning.penalties import Elliptical, Ensemble, Penalty
from torch_offrl.settings import Discount, Horizon, Number, Seed, Settings

USUAL_DISCOUNT = 0.99
# The elliptical beta for networks, in widths of the reward range. Their targets are far noisier
# than the rewards, and at 1 the penalty is too weak to keep the policy near the data.
NETWORK_BETA = 20
ENSEMBLE_BETA = 5


class FitSettings(Settings):
    """The keys of `offrl fit`. Those that are None are filled in from the log."""

    learner: InstanceOf[Learner] | None = None
    penalty: InstanceOf[Penalty] | None = None
    horizon: Horizon | None = None
    discount: Discount | None = None
    reward_range: Annotated[tuple[Number, Number], Field(strict=False)] | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.horizon and self.discount is not None:
            raise InputError("give either a horizon or a discount, not both")
        if self.reward_range and self.reward_range[0] > self.reward_range[1]:
            raise InputError("reward_range must be [low, high]")
        if self.penalty and len(self.penalty.betas) > 1:
            raise InputError("a policy has one penalty.beta, not a list")
        if self.learner and not self.learner.offline:
            raise InputError(f"learner={self.learner.name} needs a simulator, not a log")
        return self


def usual_learner(log: Log) -> type[Learner]:
    return Neural if log.has_vectors else Tabular


def complete_learner(learner: Learner | None, log: Log) -> Learner:
    learner = learner or usual_learner(log)()
    # With ridge 0, an action that was never tried has an infinite penalty at any reward scale.
    return _with_defaults(learner, ridge=0.0) if isinstance(learner, Tabular) else learner


def complete_penalty(penalty: Penalty | None, learner: Learner, reward_scale: float) -> Penalty:
    penalty, is_network = penalty or Elliptical(), isinstance(learner, Neural)
    if isinstance(penalty, Ensemble):
        return _with_defaults(penalty, beta=(ENSEMBLE_BETA if is_network else 1.0,))
    if isinstance(penalty, Elliptical):
        return _with_defaults(penalty, beta=(reward_scale * (NETWORK_BETA if is_network else 1),))
    return penalty


def _with_defaults(settings: Any, **defaults: object) -> Any:
    unset = {key: value for key, value in defaults.items() if key not in settings.model_fields_set}
    return settings.model_copy(update=unset)
