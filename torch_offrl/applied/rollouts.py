"""Score a policy by playing it in a Gymnasium environment."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from numpy.typing import NDArray
from scipy.special import stdtrit

from torch_offrl.applied.evaluation import Evaluation
from torch_offrl.applied.policy import Policy
from torch_offrl.errors import InputError
from torch_offrl.logs.cells import are_integers, natural_order
from torch_offrl.logs.formats.minari import space_columns
from torch_offrl.logs.raw_table import RawTable
from torch_offrl.logs.roles import as_learned
from torch_offrl.logs.schema import ACTION_JOINER
from torch_offrl.logs.states import read_labels, read_vectors
from torch_offrl.randomness import Ints, categorical, stream
from torch_offrl.sampling.environments import SIDE_BY_SIDE, Environment, Masks, on_offer
from torch_offrl.settings import MAX_HORIZON


def rollout(
    policy: Policy,
    environment: str,
    *,
    episodes: int = 100,
    seed: int = 0,
    kwargs: dict[str, Any] | None = None,
) -> Evaluation:
    """A Monte Carlo estimate of the undiscounted return in `gymnasium.make(environment, **kwargs)`.

    An episode ends when the environment says so, at the policy's horizon, or after 10,000 steps.
    """
    if episodes < 2:
        raise InputError("an interval needs at least 2 episodes")
    played, rng = _AsLogged(policy, environment, kwargs or {}), stream("rollout", seed)

    def act(states: NDArray[Any], _: Ints, step: int, masks: Masks | None) -> NDArray[Any]:
        rows, steps = np.arange(len(states)), np.full(len(states), step if horizon else 0)
        own = None if masks is None else on_offer(masks[:, : len(policy.description.actions)])
        found = policy.decide(states, steps, own, evidence=False)
        if found.action is not None:
            return found.action
        return categorical(found.probability, rows, rng.random(len(rows)))

    horizon = policy.description.horizon
    played.limit = horizon or MAX_HORIZON
    batches = (min(SIDE_BY_SIDE, episodes - done) for done in range(0, episodes, SIDE_BY_SIDE))
    returns = np.concatenate([played.play(act, batch, rng).returns() for batch in batches])
    mean = float(returns.mean())
    margin = float(returns.std(ddof=1) / episodes**0.5 * stdtrit(episodes - 1, 0.975))
    method = f"undiscounted return of {episodes:,} rollouts in {environment}"
    return Evaluation(mean, mean - margin, mean + margin, float("nan"), method)


class _AsLogged(Environment):
    """With observations and actions as the log of a `policy` had them."""

    def __init__(self, policy: Policy, name: str, kwargs: dict[str, Any]) -> None:
        super().__init__(name, kwargs)
        self.policy, space = policy, self.action_space
        if (limits := policy.description.action_range) is None:
            self.choices = _actions(policy, space, name)
            if self.has_masks:  # which may leave only an action that the log did not have
                every = range(space.start, space.start + space.n)
                self.choices += [action for action in every if action not in self.choices]
        elif not isinstance(space, spaces.Box) or math.prod(space.shape) != len(limits[0]):
            raise InputError(f"the policy's actions are not those of {name}, which takes {space}")
        _check_observations(policy, self.observation_space, name)

    def see(self, observations: Sequence[Any]) -> NDArray[Any]:
        space = self.observation_space
        columns = space_columns("state", _batch(space, list(observations)))
        return read_states(self.policy, columns, isinstance(space, spaces.Dict))

    def masks(self, observations: Sequence[Any], infos: Sequence[Any]) -> Masks | None:
        masks = super().masks(observations, infos)
        return None if masks is None else masks[:, np.array(self.choices) - self.action_space.start]

    def do(self, action: Any) -> Any:
        return super().do(action) if self.policy.is_continuous else self.choices[action]


def _actions(policy: Policy, space: Any, name: str) -> list[Any]:
    """Each of the policy's actions as the environment takes it. A joint action has parts."""
    parts = [label.split(ACTION_JOINER) for label in policy.description.actions]
    size = len(space_columns("action", _batch(space, [space.sample()])))
    if all(are_integers(part) and len(part) == size for part in parts):
        actions = [_filled(space, map(int, part)) for part in parts]
        if all(action in space for action in actions):
            return actions
    raise InputError(f"the policy's actions are not those of {name}, which takes {space}")


def _filled(space: Any, numbers: Iterator[int]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _filled(space[key], numbers) for key in sorted(space, key=natural_order)}
    if isinstance(space, spaces.Tuple):
        return tuple(_filled(part, numbers) for part in space)
    values = [next(numbers) for _ in range(math.prod(space.shape))]
    return np.array(values).astype(space.dtype).reshape(space.shape) if space.shape else values[0]


def _batch(space: Any, values: list[Any]) -> Any:
    """Values of a space, with a row for each in every array, as Minari stores an episode."""
    if isinstance(space, spaces.Dict):
        return {key: _batch(part, [value[key] for value in values]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_batch(part, [value[i] for value in values]) for i, part in enumerate(space))
    return np.array(values)


def _check_observations(policy: Policy, space: Any, name: str) -> None:
    shown = list(space_columns("state", _batch(space, [space.sample()])))
    learned = policy.description.state_columns
    if len(shown) != len(learned):
        raise InputError(
            f"{name} shows {len(shown)} numbers, and the policy was learned with {len(learned)}"
        )


def read_states(policy: Policy, columns: dict[str, Any], is_named: bool) -> NDArray[Any]:
    """The `columns` of observations as `Policy.decide` takes them, read as a log's would be."""
    schema = policy.schema
    names = as_learned(list(columns), schema, "the environment", is_named=is_named)
    if policy.has_vectors and all(column.kind == "number" for column in schema.state):
        return np.stack([columns[name] for name in names], 1).astype(float)
    raw = RawTable(pd.DataFrame(columns), "the environment")
    if policy.has_vectors:
        return read_vectors(raw, names, schema.state)
    codes, labels = read_labels(raw, names, schema.state)
    return policy.state_numbers(labels)[codes]
