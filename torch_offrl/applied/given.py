"""A behavior policy that the user supplies."""

from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, model_validator
from torch import Tensor

from torch_offrl.data.policy_tables import as_array
from torch_offrl.errors import InputError
from torch_offrl.mdp.model import MDP
from torch_offrl.randomness import Ints, categorical
from torch_offrl.sampling.behaviors import Behavior
from torch_offrl.sampling.environments import Actor, Environment, Masks
from torch_offrl.settings import UserPath

_Table = Annotated[
    Any, PlainValidator(lambda table: as_array(table).copy()), PlainSerializer(np.ndarray.tolist)
]


class Given(Behavior):
    """Your own policy, in any form that `score` takes.

    Attributes:
        table: Integer actions [S] or [H, S], or probabilities [S, A] or [H, S, A].
        path: Or a file or folder that holds a policy, or `FILE.py:FUNCTION`.
        function: Or a function of one state, or an `nn.Module`.
    """

    name = "given"
    table: _Table | None = None
    path: UserPath | None = None
    function: Callable[..., Any] | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise InputError("needs either a path, a table or a function, and only one")
        return self

    def policy(self, mdp: MDP) -> Tensor:
        from torch_offrl.applied.any_policy import opened, tabulated  # which are slow to load

        return tabulated(opened(self._given), mdp, "behavior=given")

    def actor(self, environment: Environment, episodes: int, rng: np.random.Generator) -> Actor:
        from torch_offrl.applied.any_policy import answer_of, opened, within

        environment.require_numbers_from_0()
        problem = environment.problem()
        answer = answer_of(opened(self._given), problem)

        def act(states: NDArray[Any], _: Ints, step: int, masks: Masks | None) -> NDArray[Any]:
            rows = np.arange(len(states))
            step = step if problem.horizon else 0  # as when it is scored
            available = np.ones((len(rows), problem.actions), bool) if masks is None else masks
            found: NDArray[Any] = answer(states, step, available)
            if problem.is_continuous:
                return found
            return categorical(within(found, available), rows, rng.random(len(rows)))

        return act

    @property
    def _given(self) -> object:
        return next(value for _, value in self if value is not None)
