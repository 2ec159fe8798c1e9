"""Anyone's policy, as a function from an instance's states to its actions."""

import inspect
import json
import os
import re
import runpy
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from torch_offrl.applied.policy import Policy, load_policy
from torch_offrl.applied.rollouts import read_states
from torch_offrl.archives import decoding
from torch_offrl.data.policy_tables import as_array, as_policy, read_policy
from torch_offrl.errors import InputError, InputWarning, one_line, users_code
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.formats.base import spread_array
from torch_offrl.mdp.model import MDP
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats

# From N states, a step and the available actions [N, A], to chances [N, A] or actions [N, m].
Answer = Callable[[NDArray[Any], int, Flags], Any]
KINDS = (
    "a folder made by offrl fit, an exported .pt2 or TorchScript .pt file, FILE.py:FUNCTION, or "
    "a .npy or .csv file with an action for each state"
)
PROBED_ROWS, REPEATED_ROWS = 3, 1000


def function_at(name: str) -> Callable[..., Any] | None:
    """The one that `FILE.py:FUNCTION` names, if `name` has that form."""
    if not (match := re.fullmatch(r"(.+\.py):(\w+)", name)):
        return None
    with users_code(match[1]):
        function: Callable[..., Any] | None = runpy.run_path(match[1]).get(match[2])
    if not callable(function):
        raise InputError(f"{match[1]} has no function {match[2]}")
    return function


class _Exported:
    """What `offrl export` wrote."""

    def __init__(self, module: Callable[..., Any], labels: dict[str, Any]) -> None:
        self.module, self.labels = module, labels


def opened(policy: object) -> Any:
    """What a path holds. Anything else is itself."""
    if not isinstance(policy, str | os.PathLike):
        return policy
    path = Path(policy).expanduser()
    if function := function_at(str(path)):
        return function
    if path.is_dir() or path.suffix == ".npz":
        return load_policy(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file; a policy is {KINDS}")
    if path.suffix not in (".csv", ".pt", ".pth", ".pt2", ".onnx", ".py"):
        return read_policy(path)
    fault = f"is not {KINDS}"
    with decoding(path, fault), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        if path.suffix == ".csv":
            return pd.read_csv(file)
        if path.suffix != ".pt2":
            return torch.jit.load(file, "cpu").eval()  # type: ignore[no-untyped-call]
        extra = {"labels.json": ""}
        module = torch.export.load(file, extra_files=extra).module()
        labels = extra["labels.json"]
        return _Exported(module, json.loads(labels)) if labels else module


def answer_of(policy: Any, problem: Problem) -> Answer:
    """For an `opened` policy that is no table. What it returns has been checked."""
    if isinstance(policy, Policy):
        answer = _saved(policy, problem)
    elif isinstance(policy, _Exported):
        answer = _exported(policy, problem)
    elif isinstance(policy, torch.nn.Module | torch.jit.ScriptFunction):
        answer = _module(policy, problem)
    elif callable(policy):
        answer = _function(policy, problem)
    elif problem.observations is None:
        table = table_of(policy, problem, None, "your table").numpy()
        return lambda states, step, _: table[min(step, len(table) - 1), states]
    else:
        raise InputError("the policy is a table, and this instance's states cannot be listed")
    return lambda states, *more: _checked(answer(states, *more), len(states), problem)


def tabulated(policy: Any, mdp: MDP, whose: str = "your table") -> Tensor:
    """[T, S, A] the chances of an `opened` policy, or [T, S, m] its continuous actions."""
    problem, in_play = mdp.problem, ~mdp.terminal.numpy()
    if not (callable(policy) or isinstance(policy, Policy | _Exported)):
        return table_of(policy, problem, mdp.terminal, whose)
    answer, states = answer_of(policy, problem), problem.inputs.numpy()[in_play]
    available, steps = problem.available.numpy(), range(problem.horizon or 1)
    # One draw from a random policy would be scored as if it were the policy.
    some = np.linspace(0, len(states) - 1, REPEATED_ROWS).round().astype(int)
    if not np.allclose(*(answer(states[some], 0, available[in_play][some]) for _ in range(2))):
        remedy = "be deterministic" if problem.is_continuous else "return its actions' chances"
        raise InputError(f"the policy gave two answers in one state; here it must {remedy}")
    table = np.zeros((len(steps), problem.states, problem.action_dim or problem.actions))
    table[:, in_play] = [answer(states, step, available[in_play]) for step in steps]
    if problem.is_continuous:
        return torch.from_numpy(table)
    if barred := int((table * ~available).any((0, 2)).sum()):
        fate = "an available one is taken there at random"
        message = f"the policy names an unavailable action in {barred:,} states; {fate}"
        warnings.warn(message, InputWarning, stacklevel=2)
    table = within(table, available)
    return torch.from_numpy(table / table.sum(-1, keepdims=True))


def within(chances: Floats, available: Flags) -> Floats:
    """The weights [..., A] of the `available` actions, which are equal where none has a chance."""
    return np.where((chances * available).any(-1, keepdims=True), chances * available, available)


def table_of(policy: Any, problem: Problem, terminal: Tensor | None, whose: str) -> Tensor:
    """The same for an array, or for a DataFrame that has a row for each state."""
    if isinstance(policy, pd.DataFrame):
        order = policy.get("state", policy.reset_index().index)
        actions = policy.filter(regex=r"^action(_\d+)?$")
        if actions.empty or set(order) != set(range(len(policy))):
            raise InputError("a table needs the column action, and one row for each state from 0")
        policy = actions.to_numpy()[np.argsort(order)]
        policy = policy if problem.is_continuous else policy[:, 0]
    if not problem.is_continuous:
        return as_policy(policy, problem, whose, terminal)
    table, shape = as_array(policy), (problem.states, problem.action_dim)
    table = table[..., None] if shape[1] == 1 and table.shape[-1:] == shape[:1] else table
    if table.shape not in (shape, (problem.horizon, *shape)):
        raise InputError(f"the policy has shape {list(table.shape)}; give actions {list(shape)}")
    rows = table.reshape(-1, shape[1])
    return torch.from_numpy(_checked(rows, len(rows), problem).reshape(-1, *shape))


def _checked(answers: Any, rows: int, problem: Problem) -> Floats:
    """Chances [N, A], or continuous actions [N, m] that are cut to their range."""
    try:
        found: Floats = as_array(answers).astype(float).reshape(rows, -1)
    except (ValueError, TypeError):
        raise InputError("the policy must give each state numbers of one shape") from None
    if not np.isfinite(found).all():
        raise InputError("the policy gave an action that is not a finite number")
    if problem.action_range is not None:
        if found.shape[1] != problem.action_dim:
            wanted = f"and the instance takes {problem.action_dim}"
            raise InputError(f"the policy's actions have {found.shape[1]} numbers, {wanted}")
        return np.asarray(found.clip(*problem.action_range.numpy(force=True)))
    if found.shape[1] == 1:
        found = (found == np.arange(problem.actions)).astype(float)
    totals = found.sum(1, keepdims=True)
    if found.shape[1] != problem.actions or (found < 0).any() or (abs(totals - 1) > 1e-4).any():
        raise InputError(
            f"the policy must give an action from 0 to {problem.actions - 1}, or "
            f"{problem.actions} probabilities that add up to 1"
        )
    return np.asarray(found / totals)


def _function(function: Callable[..., Any], problem: Problem) -> Answer:
    """It gets one state at a time, and the step if it has a parameter of that name."""
    takes_step = inspect.isfunction(function) and "step" in inspect.signature(function).parameters

    def answer(states: NDArray[Any], step: int, _: Flags) -> list[Any]:
        keys = {"step": step} if takes_step else {}
        each = states.tolist() if states.ndim == 1 else states.copy()
        with users_code("the policy"):
            found = [function(state, **keys) for state in each]
        actions = range(problem.actions)
        return [[x.get(a, 0) for a in actions] if isinstance(x, Mapping) else x for x in found]

    return answer


def _module(module: Callable[..., Any], problem: Problem) -> Answer:
    """A module does not say what it takes, so it gets the first of the usual forms that works."""

    @torch.no_grad()
    def answer(form: Any, size: int | None, states: NDArray[Any], step: int, _: object) -> Floats:
        inputs = form(torch.tensor(states), step)
        found = torch.cat([module(part) for part in inputs.split(size or len(inputs))])
        return _checked(found, len(states), problem)

    probe = problem.inputs[:1].repeat_interleave(PROBED_ROWS, 0).numpy(force=True)
    faults = []
    for form, size in _forms(problem):
        try:
            answer(form, size, probe, 0, None)
        except Exception as error:
            faults.append(error)
        else:
            return users_code("the policy")(partial(answer, form, size))
    if wrong := [fault for fault in faults if isinstance(fault, InputError)]:
        raise wrong[0]
    reason = one_line(faults[0]).rpartition("Error: ")[2]
    raise InputError(
        f"the policy does not take the instance's {problem.observation_space}: {reason}"
    )


def _forms(problem: Problem) -> Iterator[tuple[Callable[[Tensor, int], Tensor], int | None]]:
    """Inputs, and how many at a time: state numbers, vectors, and vectors that end in the step."""

    def vectors(states: Tensor, step: int) -> Tensor:
        is_label = states.ndim == 1
        return (functional.one_hot(states, problem.states) if is_label else states).float()

    if problem.observations is None:
        yield lambda states, _: states, None
    for size in (None, 1):  # an export may fix the size of a batch
        yield vectors, size
        if problem.horizon:
            yield (
                lambda states, step: functional.pad(vectors(states, step), (0, 1), value=step),
                size,
            )


def _saved(policy: Policy, problem: Problem) -> Answer:
    about = policy.description
    own = _own_actions(about.actions, about.action_range, about.state_columns, problem)

    def answer(states: NDArray[Any], step: int, available: Flags) -> Floats:
        read = read_states(policy, spread_array("state", states), is_named=False)
        steps = np.full(len(states), min(step, (about.horizon or 1) - 1))
        found = policy.decide(read, steps, _offered(available, own), evidence=False)
        return found.probability @ own if found.action is None else found.action

    return answer


def _exported(policy: _Exported, problem: Problem) -> Answer:
    labels = policy.labels
    own = _own_actions(
        labels["actions"], labels.get("action_range"), labels["state_columns"], problem
    )
    if (labels["states"] is None) != (problem.observations is not None):
        raise InputError("the export reads states as another kind; score its folder instead")
    known = pd.Index(labels["states"] or [])

    @torch.no_grad()
    def answer(states: NDArray[Any], step: int, available: Flags) -> Floats:
        seen = known.get_indexer(pd.Index(states.astype(str))) if len(known) else states.astype("f")
        offered = [] if problem.is_continuous else [_offered(available, own)]
        with users_code("the policy"):
            found: Floats = policy.module(*map(torch.tensor, (seen, step, *offered)))[0].numpy()
        if len(known) and (seen < 0).any():  # a label that its log did not have
            if problem.is_continuous:
                raise InputError("the export lacks some of the states; score its folder instead")
            found[seen < 0] = (offered[0] / offered[0].sum(1, keepdims=True))[seen < 0]
        return found if problem.is_continuous else found @ own

    return answer


def _own_actions(
    labels: list[str], action_range: object, columns: list[str], problem: Problem
) -> Flags:
    """[labels, A] which of the problem's actions each of a fitted policy's is."""
    if len(columns) != (shown := problem.inputs[0].numel()):
        raise InputError(
            f"the instance shows {shown} numbers, and the policy was learned with {len(columns)}"
        )
    own: Flags = np.array(labels, str)[:, None] == np.arange(problem.actions).astype(str)
    if (action_range is not None) != problem.is_continuous or not own.any(1).all():
        raise InputError(f"the policy's actions are not the instance's, {problem.action_space}")
    return own


def _offered(available: Flags, own: Flags) -> Flags:
    """[N, labels] all of them where none is available."""
    offered: Flags = available @ own.T
    return offered | ~offered.any(1, keepdims=True)
