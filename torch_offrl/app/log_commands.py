"""What `offrl fit` does."""

import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from torch_offrl.app.fit_report import Outcome, fit_files, percent
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.policy_commands import say_what_it_holds
from torch_offrl.app.schema import choose, refuse_unknown, typed
from torch_offrl.applied.fit_options import FitOptions, usual_learner
from torch_offrl.applied.fitting import Fitting
from torch_offrl.applied.policy_module import SingleAction
from torch_offrl.applied.review import review
from torch_offrl.applied.saving import (
    COMPANIONS,
    DEPARTURES_FILE,
    POLICY_FILE,
    REPORT_FILE,
    require_free,
    write_folder,
)
from torch_offrl.benchmark.runner import Device
from torch_offrl.errors import InputError
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log
from torch_offrl.settings import Settings, Threads


class _Machine(Settings):
    device: Device = "auto"
    threads: Threads = 1


AS_LOGGED = "  (as logged, with nothing added where an episode was cut off)"
FIT_KEYS = [*FitOptions.model_fields, *_Machine.model_fields, "columns", "terminal_states"]


def fit(
    source: str, out: Path, overrides: Sequence[str], overwrite: bool, config_dir: Path | None
) -> int:
    require_free(out, [POLICY_FILE, *COMPANIONS], overwrite)  # before the work, and not after
    composer = Composer(config_dir)
    plain, groups = parse_keys(composer, overrides, ("columns", "learner", "penalty"))
    refuse_unknown(plain, FIT_KEYS, "")
    machine = typed(_Machine, {k: plain.pop(k) for k in _Machine.model_fields if k in plain}, "")
    columns = typed(Columns, groups["columns"], "columns.")
    torch.set_num_threads(machine.threads)

    def settle(learner: str) -> tuple[FitOptions, set[str]]:
        names = {
            "learner": plain.get("learner") or learner,
            "penalty": plain.get("penalty") or "auto",
        }
        config, chosen, unused = composer.compose(names), {}, set()
        for group in names:
            chosen[group], left_out = choose(composer, group, {**config[group], **groups[group]})
            unused |= left_out
        options = typed(FitOptions, plain | chosen, "")
        if options.learner and not options.learner.takes_penalty:
            unused |= {"penalty"} & plain.keys() | {f"penalty.{key}" for key in groups["penalty"]}
        return options, unused

    named = settle("neural")[0].learner  # mistakes are reported before a long log is read
    log = read_log(source, columns, vectors=False if named and named.wants_labels() else None)
    settings, unused = settle(usual_learner(log).name)
    if not (plain.get("learner") or groups["learner"]):
        settings = settings.model_copy(update={"learner": None})
    fitting = Fitting(log, columns, settings, machine.device)
    idle = [f"note: {key} has no effect here" for key in sorted(unused)]
    _say_early([*fitting.notes, *idle])
    fitted = fitting.run(
        lambda fit, total: tqdm(fit, "fitting", total, delay=2, leave=False, disable=None)
    )
    policy, reviewed = fitted.policy, review(fitted.policy, log)
    files = fit_files(fitted, reviewed, log, [*fitting.notes, *idle], fitting.cautions)
    write_folder(out, policy.files() | files, overwrite)

    print("", *fitting.later_notes, sep="\n")
    if not math.isnan(policy.estimate):
        learner, _, rule, *_ = fitted.trained
        penalized = ", after the penalty" * learner.takes_penalty
        penalized *= not isinstance(rule, SingleAction)
        print(f"estimated value{penalized}: {policy.estimate:.4g}")
        print("  (the learner's own figure, from the rows that it was fitted to: not a forecast)")
    floor = fitting.problem.possible_values()[0]
    caveat = " (the least possible: this log cannot tell)" * (policy.value_lower_bound <= floor)
    print(f"95% lower bound on the true value: {policy.value_lower_bound:.4g}{caveat}")
    if (earned := policy.description.facts["average_return"]) is not None:
        print(f"the log's own average return: {earned:.4g}")
        print(AS_LOGGED)
    overall = reviewed.overall
    print(
        f"the policy would have changed {percent(1 - overall.kept / overall.decisions)} of the rows"
    )
    if reviewed.unlisted:
        print(f"note: {DEPARTURES_FILE} lacks the {reviewed.unlisted:,} least visited states")
    print(f"\nPolicy: {out / POLICY_FILE}\nReport: {out / REPORT_FILE}")
    say_what_it_holds(policy, POLICY_FILE)
    print("The folder's other files quote the log's states, so share them as you would the log.")
    if verdict := policy.verdict:
        print()
        if verdict.policy_value is not None and verdict.logger_value is not None:
            outcome = Outcome.of(log, policy.description)
            print(outcome.headline(verdict.policy_value, verdict.logger_value))
        print(verdict)
    return 0


def _say_early(lines: Sequence[str]) -> None:
    """Print before the policy is saved. A reader that leaves, as `head` does, must not lose it."""
    try:
        print(*lines, sep="\n", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def parse_keys(
    composer: Composer, overrides: Sequence[str], groups: Sequence[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Plain keys, and for each of `groups` its dotted keys."""
    plain: dict[str, Any] = {}
    grouped: dict[str, dict[str, Any]] = {group: {} for group in groups}
    for override in overrides:
        is_reading_key = override.lstrip("+").startswith("terminal_states=") and "columns" in groups
        key, values = composer.parse(
            f"columns.{override.lstrip('+')}" if is_reading_key else override
        )
        if len(values) != 1:
            raise InputError(f"{key} takes one value here; write a list as [a,b]")
        group, _, name = key.partition(".")
        if name and group in groups:
            grouped[group][name] = values[0]
        else:
            plain[key] = values[0]
    return plain, grouped
