"""A user's own MDP, from an `.npz` file or from their own code."""

import difflib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import ROUND_UP, Context
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from torch_offrl.archives import Archive, open_npz
from torch_offrl.errors import InputError, users_code
from torch_offrl.instances.base import MDPInstance, solving_numbers
from torch_offrl.instances.layout import Layout, states_first
from torch_offrl.mdp.dynamics import TabularDynamics
from torch_offrl.mdp.model import MDP, dense_dynamics
from torch_offrl.mdp.noise import BernoulliNoise, NoNoise
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats
from torch_offrl.sampling.behaviors import EpsilonOptimal
from torch_offrl.settings import MAX_DISCOUNT, MAX_HORIZON, UserPath

FORMAT_VERSION = 1
REQUIRED = ("transitions", "rewards", "initial")
OPTIONAL = (
    *("horizon", "discount", "terminal", "available", "features", "observations"),
    *("reward_range", "reward_noise", "next_states", "layout", "version"),
)
SUM_TOLERANCE = 1e-5  # allows for tables that were saved in float32


class MDPFile(MDPInstance):
    """The MDP in the `.npz` file at `path`; docs/formats.md gives the format.

    Attributes:
        layout: `SAS` or `ASS`, which overrules the file's own.
    """

    name = "file"
    usual_behavior = EpsilonOptimal()
    usual_size = 100
    path: UserPath
    layout: Layout | None = None

    def numbers(self) -> int:
        with self._archive() as archive:
            stored = sum(entry.file_size for entry in archive.zip.infolist())
            # `initial` and `rewards` are small, but nothing is read before its size is known.
            if stored > 2**30:
                return stored
            names = archive.keys() & {"rewards", "initial", "horizon"}
            return stored + _Arrays({name: archive[name] for name in names}).solving_numbers()

    def build(self) -> MDP:
        with self._archive() as archive:
            stored = states_first(dict(archive), self.layout, str(self.path), "instance.layout")
            return _Arrays(stored).mdp()

    @contextmanager
    def _archive(self) -> Iterator[Archive]:
        with open_npz(self.path, "is not an .npz file of plain arrays") as archive:
            try:
                yield archive
            except InputError as error:
                raise InputError(f"{self.path}: {error}") from None


class CustomInstance(MDPInstance, ABC):
    """Subclass this and write `arrays`. Annotated attributes become the keys `instance.*`."""

    usual_behavior = EpsilonOptimal()
    usual_size = 100

    @abstractmethod
    def arrays(self) -> Mapping[str, ArrayLike]:
        """What an MDP file would hold."""

    def numbers(self) -> int:
        arrays = self._given()
        return 8 * sum(array.size for array in arrays.stored.values()) + arrays.solving_numbers()

    def build(self) -> MDP:
        arrays = self._given()
        try:
            return _Arrays(
                states_first(arrays.stored, None, f"instance={self.name}", "layout")
            ).mdp()
        except InputError as error:
            raise InputError(f"instance={self.name}: {error}") from None

    def _given(self) -> "_Arrays":
        with users_code(f"instance={self.name}"):
            given = self.arrays()
            if not isinstance(given, Mapping):
                raise InputError(f"arrays() returned {type(given).__name__}, not a dict")
            return _Arrays({name: np.asarray(array) for name, array in given.items()})


class _Arrays:
    """The file's arrays, each checked as it is taken."""

    def __init__(self, stored: dict[str, NDArray[Any]]) -> None:
        self.stored = stored

    def mdp(self) -> MDP:
        self._check_names()
        horizon = self.horizon() if "horizon" in self.stored else None
        shape = self.stored["transitions"].shape
        if len(shape) not in (3, 4) or 0 in shape:
            raise InputError(f"transitions has shape {list(shape)}, not [S,A,S] or [H,S,A,S]")
        states, actions = shape[-3:-1]
        is_sparse = "next_states" in self.stored
        outcomes = (states, actions, shape[-1] if is_sparse else states)
        terminal = self._flags("terminal", (states,), default=False)
        available = self._flags("available", (states, actions), default=True)
        available[terminal & ~available.any(1)] = True
        _refuse(~available.any(1), "available", "has no action, and the state is not terminal")
        used = available & ~terminal[:, None]
        if not used.any():
            raise InputError("every state is terminal")

        transitions = self._per_step("transitions", outcomes, horizon)
        transitions = _distributions("transitions", transitions, used).reshape(-1, *outcomes)
        possible = (transitions > 0) & used[..., None]
        rewards, (low, high) = self._rewards(possible, horizon)
        tables: list[NDArray[Any]] = [transitions, rewards]
        if is_sparse:
            tables.insert(1, self._next_states(possible, horizon))
        stationary = all((table == table[0]).all() for table in tables)
        return MDP(
            problem=Problem(
                available=torch.from_numpy(available),
                horizon=horizon,
                discount=1.0 if horizon else self._discount(),
                reward_range=(low, high),
                can_terminate=bool(terminal.any()),
                stationary=stationary,
                features=self._vectors("features", (states, actions)),
                observations=self._vectors("observations", (states,)),
            ),
            dynamics=_sparse_dynamics(tables) if is_sparse else dense_dynamics(*tables),
            initial=torch.from_numpy(_distributions("initial", self._take("initial", (states,)))),
            terminal=torch.from_numpy(terminal),
            noise=BernoulliNoise(low, high) if self._is_noisy() and high > low else NoNoise(),
        )

    def solving_numbers(self) -> int:
        states = np.size(self.stored.get("initial", 0))
        sides = itertools.pairwise(np.shape(self.stored.get("rewards", 0)))
        actions = max((after for side, after in sides if side == states), default=1)
        horizon = self.horizon() if "horizon" in self.stored else None
        return solving_numbers(states * actions, 1, horizon)

    def _rewards(
        self, possible: NDArray[np.bool_], horizon: int | None
    ) -> tuple[Floats, tuple[float, float]]:
        """[T, S, A, K or 1] and their range, given which outcomes are `possible` [T, S, A, K]."""
        outcomes, steps = possible.shape[1:], [(horizon,), ()] if horizon else [()]
        by_pair, by_outcome = ([(*t, *s) for t in steps] for s in (outcomes[:2], outcomes))
        rewards = self._take("rewards", *by_pair, *by_outcome)
        paid = possible.any(0) if len(possible) == 1 or rewards.ndim < 4 else possible
        if rewards.shape in by_pair:  # this reading wins where H, S and A are all the same
            paid = paid.any(-1)
        span = self._reward_range(rewards, np.broadcast_to(paid, rewards.shape))
        width = 1 if rewards.shape in by_pair else outcomes[-1]
        return (rewards * paid).reshape(-1, *outcomes[:2], width), span

    def _next_states(self, possible: NDArray[np.bool_], horizon: int | None) -> NDArray[np.int64]:
        """[T, S, A, K]. An outcome that is not `possible` is padding, and may name any number."""
        outcomes = possible.shape[1:]
        given = self._per_step("next_states", outcomes, horizon)
        listed = np.where(possible.any(0) if given.ndim == 3 else possible, given, 0)
        wrong = (listed % 1 != 0) | (listed < 0) | (listed >= outcomes[0])
        _refuse(wrong, "next_states", f"is not a state from 0 to {outcomes[0] - 1}")
        return listed.astype(np.int64).reshape(-1, *outcomes)

    def horizon(self) -> int:
        horizon = self._scalar("horizon")
        if horizon != int(horizon) or not 1 <= horizon <= MAX_HORIZON:
            raise InputError(f"horizon is {horizon:g}, not a whole number from 1 to {MAX_HORIZON}")
        return int(horizon)

    def _discount(self) -> float:
        discount = self._scalar("discount")
        if not 0 <= discount <= MAX_DISCOUNT:
            raise InputError(f"discount is {discount:g}, not from 0 to {MAX_DISCOUNT}")
        return discount

    def _check_names(self) -> None:
        if "version" in self.stored and self._scalar("version") != FORMAT_VERSION:
            version = self._scalar("version")
            raise InputError(f"version is {version:g}; this release reads {FORMAT_VERSION}")
        for name in self.stored.keys() - {*REQUIRED, *OPTIONAL}:
            # Other arrays may ride along, but a misspelt one would silently change the MDP.
            for meant in difflib.get_close_matches(name, REQUIRED + OPTIONAL, 1, 0.8):
                if meant not in self.stored:
                    raise InputError(f"unknown array {name}; did you mean {meant}?")
        for name in REQUIRED:
            if name not in self.stored:
                raise InputError(f"no array named {name}")
        if ("horizon" in self.stored) == ("discount" in self.stored):
            raise InputError("needs either a horizon or a discount, and not both")

    def _take(self, name: str, *shapes: tuple[int, ...]) -> Floats:
        array = self.stored[name]
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {array.dtype} values, not real numbers")
        if array.shape not in shapes:
            wanted = " or ".join(str(list(shape)) for shape in shapes)
            raise InputError(f"{name} has shape {list(array.shape)}, not {wanted}")
        _refuse(~np.isfinite(array), name, "is NaN or infinite")
        return array.astype(float, order="C")

    def _scalar(self, name: str) -> float:
        return float(self._take(name, (), (1,)).item())

    def _per_step(self, name: str, shape: tuple[int, ...], horizon: int | None) -> Floats:
        return self._take(name, shape, *([(horizon, *shape)] if horizon else []))

    def _flags(self, name: str, shape: tuple[int, ...], default: bool) -> NDArray[np.bool_]:
        if name not in self.stored:
            return np.full(shape, default)
        flags = self._take(name, shape)
        _refuse((flags != 0) & (flags != 1), name, "is not true or false")
        return flags.astype(bool)

    def _vectors(self, name: str, leading: tuple[int, ...]) -> torch.Tensor | None:
        if name not in self.stored:
            return None
        shape = self.stored[name].shape
        length = shape[-1] if len(shape) > len(leading) else 1
        return torch.from_numpy(self._take(name, (*leading, max(length, 1))))

    def _is_noisy(self) -> bool:
        noise = "".join(np.ravel(self.stored.get("reward_noise", "none")).astype(str))
        if noise not in ("none", "bernoulli"):
            raise InputError(f"reward_noise is {noise!r}, not 'none' or 'bernoulli'")
        return noise == "bernoulli"

    def _reward_range(self, rewards: Floats, used: NDArray[np.bool_]) -> tuple[float, float]:
        if "reward_range" in self.stored:
            low, high = self._take("reward_range", (2,))
            _refuse(low > high, "reward_range", "must be [low, high]")
        elif self._is_noisy():
            low, high = 0, 1
        else:  # rounded outward, so as to tell the learner little about the true rewards
            paid = rewards[used]
            low, high = min(0, _one_digit(paid.min())), max(0, _one_digit(paid.max()))
        slack = 1e-6 * max(abs(low), abs(high))
        outside = used & ((rewards < low - slack) | (rewards > high + slack))
        _refuse(outside, "rewards", f"is outside the reward_range [{low:g}, {high:g}]")
        return float(low), float(high)


def _sparse_dynamics(tables: list[NDArray[Any]]) -> TabularDynamics:
    return TabularDynamics(*(torch.tensor(table) for table in np.broadcast_arrays(*tables)))


def _one_digit(number: float) -> float:
    """Rounded away from 0 to one significant digit, which is the same in any decimal unit."""
    return float(Context(prec=1, rounding=ROUND_UP).create_decimal(f"{number:.7g}"))


def _distributions(name: str, table: Floats, used: NDArray[np.bool_] | bool = True) -> Floats:
    """Check and renormalize the rows of `table`. Rows that are not `used` may hold anything."""
    table = np.where(np.asarray(used)[..., None], table, np.arange(table.shape[-1]) == 0)
    _refuse(table < 0, name, "is negative")
    totals: Floats = table.sum(-1, dtype=float)
    wrong = np.abs(totals - 1) > SUM_TOLERANCE
    if wrong.any():
        _refuse(wrong, name, f"sums to {totals[wrong][0]:.6g}, not 1")
    return table / totals[..., None]


def _refuse(wrong: NDArray[np.bool_] | np.bool_, name: str, reason: str) -> None:
    if wrong.any():
        place = np.argwhere(wrong)[0].tolist() or ""
        raise InputError(f"{name}{place} {reason}")
