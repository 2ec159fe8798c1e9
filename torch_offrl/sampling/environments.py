"""Playing episodes in a Gymnasium environment, side by side."""

import dataclasses
import hashlib
import json
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_offrl.archives import decoding
from torch_offrl.data.transitions import Transitions
from torch_offrl.errors import InputError, UnsuitedError, users_code
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints, categorical, stream

Masks = NDArray[np.bool_]
# From the states [N, ...] of the episodes [N] that are still going, the step, and the available
# actions [N, A] or None for all, to actions.
Actor = Callable[[NDArray[Any], Ints, int, Masks | None], NDArray[Any]]
SIDE_BY_SIDE = 100
USUAL_LIMIT = 1000  # steps, for an environment that has no time limit
# Older Gymnasiums, such as the one that d3rlpy needs, have the very same tables under these names.
OLDER_NAMES = {"Taxi-v4": "Taxi-v3", "CliffWalking-v1": "CliffWalking-v0"}
_EXTRAS = ("box2d", "mujoco")


def make_environment(name: str, kwargs: dict[str, Any]) -> Any:
    import gymnasium  # slow to import, and seldom needed

    if name not in gymnasium.registry and not kwargs:
        name = OLDER_NAMES.get(name, name)
    try:
        with warnings.catch_warnings(action="ignore"):
            return gymnasium.make(name, **{"disable_env_checker": True} | kwargs)
    except Exception as error:  # constructors raise what they like on a bad argument
        reason = str(error).split(" was raised from")[0]
        is_missing = isinstance(error, gymnasium.error.DependencyNotInstalled)
        if extra := next((e for e in _EXTRAS if is_missing and e in reason.lower()), None):
            raise UnsuitedError(f"{name} needs: pip install 'torch_offrl[{extra}]'") from None
        raise InputError(f"Gymnasium cannot make {name} with kwargs={kwargs}: {reason}") from None


def mask_in(observation: Any, info: Any) -> Any:
    """Gymnasium's environments give it in the info, and PettingZoo's in the observation."""
    holders = (part for part in (info, observation) if isinstance(part, dict))
    return next((part["action_mask"] for part in holders if "action_mask" in part), None)


def gives_masks(made: Any) -> bool:
    """Whether an environment says which of its `Discrete` actions are available."""
    from gymnasium import spaces

    if not isinstance(made.action_space, spaces.Discrete):
        return False
    with users_code(made.spec.id):
        return mask_in(*made.reset(seed=0)) is not None


def obeying(actions: NDArray[Any], masks: Masks | None, rng: np.random.Generator) -> NDArray[Any]:
    """The `actions` [N], with a random available one in place of each that the `masks` bar."""
    if masks is None:
        return actions
    barred, taken = np.flatnonzero(~masks[np.arange(len(actions)), actions]), actions.copy()
    taken[barred] = categorical(masks.astype(float), barred, rng.random(len(barred)))
    return taken


def on_offer(masks: Masks | None) -> Masks | None:
    """A mask that offers no action says nothing, as in a log."""
    return None if masks is None else masks | ~masks.any(1, keepdims=True)


def numbers_of(space: Any, values: Sequence[Any]) -> NDArray[Any]:
    """[N, k] values of a `space`, with the parts in the order of a log's columns."""
    if not hasattr(space, "spaces"):
        return np.array(values).reshape(len(values), -1)
    from torch_offrl.logs.cells import natural_order

    is_named = isinstance(space.spaces, dict)
    keys: Any = sorted(space, key=natural_order) if is_named else range(len(space))
    return np.hstack([numbers_of(space[key], [value[key] for value in values]) for key in keys])


class Environment:
    """`gymnasium.make(name, **kwargs)`, with states and actions as a `Problem` has them.

    Args:
        horizon: It replaces the environment's own time limit, and a policy is told the step.
        masks: Whether to obey its action masks, if it gives any.
    """

    def __init__(
        self, name: str, kwargs: dict[str, Any], horizon: int | None = None, masks: bool = True
    ) -> None:
        self.name, self.horizon = name, horizon
        self.kwargs = kwargs | ({"max_episode_steps": horizon} if horizon else {})
        self._copies = [first := self.make()]
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.spec, self.has_masks = first.spec, masks and gives_masks(first)
        self.limit: int = self.spec.max_episode_steps or USUAL_LIMIT

    def make(self) -> Any:
        return make_environment(self.name, self.kwargs)

    @property
    def source(self) -> Path | None:
        """The file that defines it, unless it is one of Gymnasium's own."""
        module = type(self._copies[0].unwrapped).__module__
        path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        return path if path.is_file() and not module.startswith("gymnasium.") else None

    def stored_spec(self) -> Any:
        """Its spec in a form that JSON can hold, or None if it has no such form."""
        if callable(maker := self.spec.entry_point):
            maker = f"{maker.__module__}:{getattr(maker, '__qualname__', '<unnamed>')}"
        spec = dataclasses.replace(self.spec, entry_point=maker)
        try:
            spec.to_json()
        except (TypeError, ValueError):
            return None
        return None if "<" in maker else spec

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """All that decides how it behaves."""
        code = self.source and hashlib.sha256(self.source.read_bytes()).hexdigest()
        arguments = repr(sorted(self.spec.kwargs.items()))
        return self.spec.id, arguments, self.limit, code, *["masks"] * self.has_masks

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Environment) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @cached_property
    def labels(self) -> int | None:
        """How many states there are, if an observation is only a number for one."""
        from gymnasium import spaces

        space = self.observation_space
        return int(space.n) if isinstance(space, spaces.Discrete) else None

    @cached_property
    def columns(self) -> int:
        """k, the length of an observation."""
        space = self.observation_space
        if space.is_np_flattenable and len(space.shape or ()) < 3:
            shown = numbers_of(space, [space.sample()])
            if shown.dtype.kind in "biuf":
                return int(shown.shape[1])
        raise InputError(f"{self.name} shows {space}; observations must be vectors or Discrete")

    @cached_property
    def action_range(self) -> Floats | None:
        """[2, m], or None where actions are discrete."""
        from gymnasium import spaces

        if isinstance(space := self.action_space, spaces.Discrete):
            return None
        if isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded():
            return np.stack([space.low.ravel(), space.high.ravel()]).astype(float)
        raise InputError(
            f"{self.name} takes {space}; actions must be Discrete, or a Box of bounded floats"
        )

    @property
    def actions(self) -> int:
        """A, which is 1 where actions are continuous."""
        return int(self.action_space.n) if self.action_range is None else 1

    def problem(self, discount: float | None = None) -> Problem:
        """What is known of it before any state or reward is logged."""
        limits = self.action_range
        return Problem(
            available=torch.ones(self.labels or 1, self.actions, dtype=torch.bool),
            horizon=self.horizon,
            discount=1.0 if discount is None else discount,
            reward_range=(0, 0),
            observations=None if self.labels else torch.zeros(1, self.columns).double(),
            action_range=None if limits is None else torch.from_numpy(limits),
        )

    def require_numbers_from_0(self) -> None:
        """Or else a log or a policy from elsewhere could mean either way of counting."""
        for space in (self.observation_space, self.action_space):
            if not space.shape and getattr(space, "start", False):
                raise InputError(f"{self.name} has {space}; wrap it so that it counts from 0")

    def see(self, observations: Sequence[Any]) -> NDArray[Any]:
        """States [N, k], or their numbers [N]."""
        shown = numbers_of(self.observation_space, observations)
        if self.labels:
            return shown[:, 0].astype(np.int64) - int(self.observation_space.start)
        if not np.isfinite(shown).all():
            raise InputError("an observation is not finite")
        return shown.astype(float)

    def masks(self, observations: Sequence[Any], infos: Sequence[Any]) -> Masks | None:
        """[N, A] those that came with the `observations`. One that is missing offers nothing."""
        if not self.has_masks:
            return None
        none, given = np.zeros(self.actions), map(mask_in, observations, infos)
        masks = [none if mask is None else np.asarray(mask) for mask in given]
        if any(mask.shape != none.shape for mask in masks) or not np.isin(masks, (0, 1)).all():
            raise InputError(f"an action_mask must be {self.actions} zeros and ones")
        return np.array(masks, bool)

    def do(self, action: Any) -> Any:
        """One `action` as the environment takes it."""
        space = self.action_space
        if self.action_range is None:
            return int(action + space.start)
        return action.astype(space.dtype).reshape(space.shape)

    def uniform(self, rng: np.random.Generator, count: int) -> NDArray[Any]:
        """That many random actions."""
        if self.action_range is None:
            return rng.integers(self.actions, size=count)
        low, high = self.action_range
        return rng.uniform(low, high, (count, len(low)))

    def play(self, actor: Actor, episodes: int, rng: np.random.Generator) -> Transitions:
        """The first draws of `rng` seed the episodes, so all actors meet the same ones."""
        seeds = rng.integers(2**32, size=episodes)
        self._copies += [self.make() for _ in range(len(self._copies), min(episodes, SIDE_BY_SIDE))]
        groups = np.array_split(np.arange(episodes), math.ceil(episodes / SIDE_BY_SIDE))
        log = Transitions.join(
            part for own in groups for part in self._play(actor, own, seeds, rng)
        )
        if not np.isfinite(log.reward).all():
            raise InputError(f"{self.name}: a reward is not finite")
        return log

    def _play(
        self, actor: Actor, live: Ints, seeds: Ints, rng: np.random.Generator
    ) -> list[Transitions]:
        """A part for each step."""
        copies, parts = dict(zip(live.tolist(), self._copies, strict=False)), []
        with self.blamed():
            starts = [copy.reset(seed=int(seeds[i])) for i, copy in copies.items()]
            shown, infos = zip(*starts, strict=True)
            states, masks = self.see(shown), self.masks(shown, infos)
        for step in range(self.limit):
            offered = on_offer(masks)
            actions = obeying(self.within_range(actor(states, live, step, offered)), offered, rng)
            with self.blamed():
                moves = zip(live.tolist(), map(self.do, actions), strict=True)
                outcomes = [copies[episode].step(action) for episode, action in moves]
                shown, paid, ended, cut, infos = zip(*outcomes, strict=True)
                later, reward = self.see(shown), np.array(paid, float).reshape(len(live))
                next_masks = self.masks(shown, infos)
            terminated = np.array(ended, bool)
            truncated = ~terminated & (np.array(cut, bool) | (step + 1 == self.limit))
            when = live, np.full(len(live), step)
            move = states, actions, reward, later, terminated, truncated
            parts.append(Transitions(*when, *move, masks, next_masks))
            if not (goes_on := ~(terminated | truncated)).any():
                break
            live, states = live[goes_on], later[goes_on]
            masks = None if next_masks is None else next_masks[goes_on]
        return parts

    def within_range(self, actions: NDArray[Any]) -> NDArray[Any]:
        """`actions` [N, ...] as they will be taken, which is how they are logged."""
        if actions.ndim == 1 or self.action_range is None:
            return actions
        return actions.clip(*self.action_range).astype(self.action_space.dtype).astype(float)

    def blamed(self) -> AbstractContextManager[None]:
        return users_code(self.name)


@lru_cache(1)
def uniform_value(environment: Environment) -> float:
    """The mean return of uniform play."""
    rng = stream("uniform play")
    log = environment.play(lambda seen, *_: environment.uniform(rng, len(seen)), SIDE_BY_SIDE, rng)
    return float(log.returns().mean())


def recorded_in(path: Path, named: str | None) -> dict[str, Any] | None:
    """The spec of a Minari dataset's environment, unless the user has `named` a stand-in for it.

    Only a registered id is taken from a dataset, and never the code that its spec points to.
    """
    from torch_offrl.logs.formats import minari

    about = minari.metadata(path)
    if not (text := about.get("eval_env_spec") or about.get("env_spec")):
        if about and not named:
            raise InputError(f"{path} names no environment; give instance=... or instance.id=...")
        return None
    import gymnasium

    with decoding(path):
        spec = json.loads(text)
        wrappers = {wrapper["name"] for wrapper in spec.get("additional_wrappers") or ()}
        own = str(spec["id"])
        kwargs = {key: value for key, value in spec["kwargs"].items() if key != "render_mode"}
    wrappers -= {"RecordEpisodeStatistics", "RecordVideo"}
    if named is None and (wrappers or own not in gymnasium.registry):
        fault = f"wrapped in {min(wrappers)}" if wrappers else "which is not registered here"
        raise InputError(f"{path} is from {own}, {fault}; give instance.id=MODULE:ID")
    if named and (name := named.rpartition(":")[2]) != own:
        if not wrappers and name.rpartition("-v")[0] != own.rpartition("-v")[0]:
            raise InputError(f"{path} is from {own}, and not from {named}")
        return None
    return {"id": own, "kwargs": kwargs, "max_episode_steps": spec.get("max_episode_steps")}
