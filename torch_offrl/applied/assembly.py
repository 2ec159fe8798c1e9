"""A trained rule, put together with what a saved policy keeps of its log."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.rules import Rule
from torch_offrl.applied.description import Description
from torch_offrl.applied.encoding import average_return
from torch_offrl.applied.fingerprints import fingerprints
from torch_offrl.applied.hashes import digest
from torch_offrl.applied.module_format import pack
from torch_offrl.applied.policy import Policy
from torch_offrl.applied.policy_module import ActionModule, PolicyModule
from torch_offrl.applied.support import Clusters, binned_counts
from torch_offrl.applied.verdict import Verdict
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import Log
from torch_offrl.penalties.base import Penalty


def assemble(
    rule: Rule,
    log: Log,
    columns: Columns,
    data: SparseCounts,
    learner: Learner,
    penalty: Penalty,
    *,
    beta: float,
    estimate: float | None,
    lower_bound: float,
    verdict: Verdict | None,
    notes: Sequence[str],
    chosen: str,
) -> Policy:
    """`rule` is what `learner` and `penalty` made of `data`, which are the rows of `log`."""
    problem, bounds = data.problem, data.problem.action_range
    earned = average_return(log, problem.horizon, problem.discount)
    settings = {
        f"{group}.{key}".removesuffix("."): value
        for group, chosen in (("learner", learner), ("penalty", penalty))
        for key, value in ({"": chosen.name} | chosen.model_dump(mode="json")).items()
    }
    description = Description(
        actions=[] if log.is_continuous else list(log.actions),
        action_range=None if bounds is None else (bounds[0].tolist(), bounds[1].tolist()),
        states=None if log.has_vectors else list(log.states),
        state_columns=list(log.state_columns),
        columns=columns,
        layout=log.schema,
        horizon=problem.horizon,
        discount=None if problem.horizon else problem.discount,
        reward_range=problem.reward_range,
        can_terminate=problem.can_terminate,
        clip=getattr(learner, "clip", False) is True,
        beta=beta,
        needs_available=log.has_vectors and not problem.available.all(),
        settings=settings | {"seed": data.seeds[0]} | ({"chosen": chosen} if chosen else {}),
        facts={
            "estimate": estimate,
            "value_lower_bound": lower_bound,
            "average_return": None if math.isnan(earned) else earned,
        },
        notes=list(notes),
        log_digest=digest(log),
        verdict=verdict,
    )
    encode = log.encoder if log.has_vectors else nn.Identity()
    arrays = pack(
        PolicyModule(encode, rule, problem.reward_scale)
        if bounds is None
        else ActionModule(encode, rule, bounds)
    )
    arrays |= {f"seen/{name}": array for name, array in fingerprints(log).items()}
    return Policy(description, arrays | _evidence(log, data, learner.pools(problem)))


def _evidence(log: Log, data: SparseCounts, pooled: bool) -> dict[str, Any]:
    """Counts are rounded up, since a weighted row may count for less than one."""
    arrays: dict[str, Any] = {"action_counts": data.counts[0].sum(0).ceil().numpy(force=True)}
    if log.is_continuous:
        arrays = {"logged_range": log.action_range, "mean_action": log.actions[log.action].mean(0)}
    if log.has_vectors:
        return arrays | Clusters.of_log(log).arrays()
    if log.is_continuous:
        return arrays | {"binned_counts": binned_counts(log)}
    parts = [data] if pooled else map(data.at_step, range(data.problem.horizon or 1))
    counts = torch.cat([rows.counts for rows in parts]).ceil().numpy(force=True)
    return arrays | {"counts": counts, "available": data.problem.available.numpy(force=True)}
