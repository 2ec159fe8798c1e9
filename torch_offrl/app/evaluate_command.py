"""What `offrl evaluate` does."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.log_commands import AS_LOGGED, parse_keys
from torch_offrl.app.policy_commands import load
from torch_offrl.app.schema import typed
from torch_offrl.applied.any_policy import function_at
from torch_offrl.applied.evaluation import Evaluation, evaluate as evaluate_on_log
from torch_offrl.applied.fit_options import ValueOptions
from torch_offrl.applied.rollouts import rollout
from torch_offrl.applied.user_rules import AnyPolicy
from torch_offrl.errors import InputError
from torch_offrl.estimators.catalog import EstimatorName
from torch_offrl.logs.columns import Columns
from torch_offrl.settings import Count, Seed, Settings, Threads


class _Options(ValueOptions):
    estimator: EstimatorName | None = None
    threads: Threads = 1
    against: str | None = None


class _RolloutOptions(Settings):
    episodes: Annotated[Count, Field(ge=2, le=10**7)] = 100
    seed: Seed = 0
    kwargs: dict[str, Any] = Field(default_factory=dict)


def evaluate(
    name: str, words: Sequence[str], environment: str | None, config_dir: Path | None
) -> int:
    if environment:
        policy = load(Path(name), config_dir)
        plain, groups = parse_keys(Composer(None), words, ("kwargs",))
        chosen = typed(_RolloutOptions, groups | plain, "")
        torch.set_num_threads(1)
        return _show(rollout(policy, environment, **dict(chosen)))
    rule = _rule(name, config_dir)
    if not words:
        raise InputError("give a LOG, or --env and a Gymnasium id")
    # A path is taken as it is typed, which Hydra's grammar would not allow.
    rivals = [word.removeprefix("against=") for word in words[1:] if word.startswith("against=")]
    keys = [word for word in words[1:] if not word.startswith("against=")]
    plain, groups = parse_keys(Composer(None), keys, ("columns",))
    options = typed(_Options, plain, "")
    torch.set_num_threads(options.threads)
    found = evaluate_on_log(
        rule,
        words[0],
        against=_rule(rivals[-1], config_dir) if rivals else None,
        columns=typed(Columns, groups["columns"], "columns.").model_dump(exclude_none=True),
        **options.model_dump(exclude={"threads", "against"}),
    )
    return _show(found)


def _rule(name: str, config_dir: Path | None) -> AnyPolicy:
    path = Path(name)
    if path.is_dir() or path.suffix == ".npz":
        return load(path, config_dir)
    if function := function_at(name):
        return function
    if path.suffix == ".py":
        raise InputError(f"name a function of {name}, as in {name}:FUNCTION")
    return name


def _show(found: Evaluation) -> int:
    if math.isnan(found.estimate):
        print("estimated value: none")
    else:
        print(f"estimated value: {found.estimate:.6g}")
        print(f"95% interval: {found.low:.6g} to {found.high:.6g}")
    if found.value_lower_bound is not None:
        print("  (approximate; docs/measurements.md has how often it holds)")
        print(f"95% lower bound on the true value: {found.value_lower_bound:.6g}")
    if not math.isnan(found.average_return):
        print(f"the log's own average return: {found.average_return:.6g}\n{AS_LOGGED}")
    print(f"method: {found.method}")
    if found.verdict:
        print(f"\n{found.verdict}")
    for warning in found.warnings:
        print(f"offrl: warning: {warning}", file=sys.stderr)
    return int(math.isnan(found.estimate))
