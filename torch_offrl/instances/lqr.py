"""Linear dynamics and quadratic costs, where states and actions are both continuous."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from torch_offrl.algorithms.base import Learner
from torch_offrl.instances.base import Timed
from torch_offrl.learners.fitted import Linear
from torch_offrl.mdp.linear_quadratic import Regulator
from torch_offrl.sampling.mixed import Mixed
from torch_offrl.sampling.regulated import RegulatedSystem
from torch_offrl.settings import Count, Discount, Horizon, Probability

STATE_COST = 0.001
FLOOR = -1  # the score of any policy that is worse, as an unstable one is


class LQR(Timed):
    """A chain of slightly unstable states, each with its own control.

    s' = A s + a + noise, and the reward is -(0.001 |s|^2 + |a|^2). A has 1.01 on its diagonal and
    0.01 beside it. Actions lie in [-2, 2]. The optimum comes from Riccati's equation.

    Uniform play has no finite value. So a score of 0, and `uniform_value`, stand for a heavy-handed
    controller, which would be optimal if states cost 100 times as much. It is also the usual
    logger. All that scores below -1, as an unstable policy does, counts as -1.

    Attributes:
        dim: The number of states, and of actions.
        noise: The deviation of the noise on each state.
        time_limit: With a discount, logged episodes are cut off after this many steps.
        rollouts: How many paths a policy's loss is averaged over.
    """

    name = "lqr"
    id: ClassVar[str] = name
    reference: ClassVar[None] = None  # none is needed, since the optimum is known
    usual_behavior = Mixed(optimal=0, epsilon=0, noise=0.1)
    usual_size = 100
    dim: Annotated[Count, Field(le=20)] = 3
    noise: Probability = 1.0
    discount: Annotated[Discount, Field(le=0.999)] | None = 0.98
    horizon: Horizon | None = None
    time_limit: Horizon = 50
    rollouts: Annotated[Count, Field(ge=2, le=10**4)] = 50

    def usual_learner(self) -> Learner:
        return Linear()

    def environment(self) -> RegulatedSystem:
        drift = 1.01 * np.eye(self.dim) + 0.01 * (np.eye(self.dim, k=1) + np.eye(self.dim, k=-1))
        regulator = Regulator(drift, STATE_COST, self.noise, **self.timing)
        return RegulatedSystem(regulator, self.horizon or self.time_limit)
