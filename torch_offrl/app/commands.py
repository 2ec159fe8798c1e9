"""What `offrl run` and `offrl report` do."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
import yaml
from tqdm import tqdm

from torch_offrl.app.execution import Outcome, announce, execute
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.launching import HydraRun
from torch_offrl.app.planning import Plan, PlannedJob, make_plan, needs_search
from torch_offrl.app.report import USUAL_FILES, write_report
from torch_offrl.app.report_files import ReportFiles
from torch_offrl.app.schema import full_config
from torch_offrl.app.search import search
from torch_offrl.app.shell import tensorboard_command
from torch_offrl.app.storage import JobFolder
from torch_offrl.app.terminal import closing_text
from torch_offrl.benchmark.runner import Runner
from torch_offrl.errors import InputError, UnsuitedError, one_line

# The tab with the bands. Points are far apart, so smoothing would mislead; it has two settings.
TENSORBOARD_VIEW = "http://localhost:6006/?smoothing=0#custom_scalars&_smoothingWeight=0"


def run(overrides: Sequence[str], multirun: bool, config_dir: Path | None, show: bool) -> int:
    composer = Composer(config_dir)
    if needs_search(composer, overrides):
        if show:
            raise InputError("a sweeper proposes its jobs as it goes, so --cfg cannot list them")
        out, best = search(composer, overrides)
        is_whole = _show(out, None)
        print(best)
        return 0 if is_whole else 1
    plan = make_plan(composer, overrides, multirun)
    for notice in plan.notices:
        _tell(f"note: {notice}")
    if show:
        configs = [full_config(planned.job, planned.options) for planned in plan.jobs]
        print(yaml.safe_dump_all(configs, sort_keys=False), end="")
        return 0

    ReportFiles(plan.out).require_free(USUAL_FILES)
    hydra = HydraRun(plan.launcher, plan.out)
    with hydra.announced(plan.is_sweep):
        return _run_plan(plan, hydra)


def _run_plan(plan: Plan, hydra: HydraRun) -> int:
    plan, pending, checked = _prepare(plan)
    errors: dict[str, str] = {}
    # Jobs that another process holds are passed over at first, and then waited for.
    for wait in (False, True):
        if pending and wait:
            _tell(f"waiting for {len(pending)} jobs that another process is running")
        outcomes = list(zip(pending, _launch(hydra, plan, pending, wait, checked), strict=True))
        errors |= {job.name: outcome.error for job, outcome in outcomes if outcome.error}
        pending = [job for job, outcome in outcomes if outcome.busy]
    try:
        if len(errors) < len(plan.jobs) or any(JobFolder(plan.out / n).error() for n in errors):
            _show(plan.out, {planned.name for planned in plan.jobs})
    finally:
        for name, error in errors.items():
            _tell(f"failed: {name}: {error}")
        if errors:
            _tell(f"{len(errors)} of {len(plan.jobs)} jobs failed; the same command retries them")
    return 1 if errors else 0


def report(folder: Path, cvar: Sequence[float] = ()) -> int:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    return 0 if _show(folder, None, cvar) else 1


def _prepare(plan: Plan) -> tuple[Plan, list[PlannedJob], dict[str, Runner]]:
    """Check every unfinished job before any of them starts, and then make their folders.

    Returns the plan without the jobs of a glob or an entrant that cannot run, its unfinished jobs,
    and the first one's runner by name, which spares building its MDP twice.
    """
    for planned in plan.jobs:
        JobFolder(plan.out / planned.name).adopt_renamed()
    pending = [job for job in plan.jobs if not JobFolder(plan.out / job.name).is_finished()]
    is_remote = "Slurm" in plan.launcher.hydra.launcher._target_  # the GPUs are elsewhere
    checked: dict[str, Runner] = {}
    notes: dict[str, None] = {}
    unfit: dict[str, str] = {}
    for planned in reversed(pending):
        checked.clear()
        torch.set_num_threads(planned.options.threads)
        try:
            runner = Runner(planned.job, "cpu" if is_remote else planned.options.device)
        except InputError as error:
            unfit[planned.name] = str(error)
            in_suite = planned.entrant and isinstance(error, UnsuitedError)
            if not (planned.matched or in_suite) or len(unfit) == len(plan.jobs):
                raise
            subject = f"{planned.matched} is" if planned.matched else "some cases are"
            notes[f"{subject} left out: {error}"] = None
        else:
            checked[planned.name] = runner
            notes |= dict.fromkeys(runner.collector.notes)
            del runner  # or two MDPs would be in memory at once
    for planned in pending:
        if planned.name in unfit and not planned.matched:
            announce(planned, plan.out, unfit[planned.name])
    plan = replace(plan, jobs=[job for job in plan.jobs if job.name not in unfit])
    pending = [job for job in pending if job.name not in unfit]
    for note in notes:
        _tell(f"note: {note}")
    for planned in pending:
        if damage := JobFolder(plan.out / planned.name).damage():
            _tell(f"{planned.name}: {damage}; running the job again")
        announce(planned, plan.out)
    if finished := len(plan.jobs) - len(pending):
        _tell(f"{finished} of {len(plan.jobs)} jobs are already finished")
    return plan, pending, checked


def _launch(
    hydra: HydraRun, plan: Plan, jobs: list[PlannedJob], wait: bool, checked: dict[str, Runner]
) -> list[Outcome]:
    out = plan.out.resolve()
    if not jobs:
        return []
    if hydra.is_plain:
        return _run_here(jobs, out, wait, checked)
    checked.clear()
    _tell(f"launching {len(jobs)} jobs")
    try:
        return hydra.launch(len(jobs), lambda i: execute(jobs[i], out, wait))
    except InputError:
        raise
    except Exception as error:  # a worker was killed, or the scheduler refused
        lost = Outcome(error=f"the launcher stopped: {one_line(error)[:300]}")
        return [Outcome() if JobFolder(out / job.name).is_finished() else lost for job in jobs]


def _run_here(
    jobs: list[PlannedJob], out: Path, wait: bool, checked: dict[str, Runner]
) -> list[Outcome]:
    """What Hydra's basic launcher does, with a progress bar and without composing again."""
    outcomes = []
    layout = "{percentage:3.0f}%|{bar:25}| {elapsed}<{remaining} {desc}"
    pause = 0.1 if sys.stderr.isatty() else 10  # a log file needs few lines
    with tqdm(total=len(jobs), bar_format=layout, mininterval=pause, miniters=0) as bar:

        def advance(part: float) -> None:
            bar.update(0.999 * part)  # rounding must not carry the bar past its end

        for number, planned in enumerate(jobs, 1):
            bar.set_description_str(f"job {number}/{len(jobs)} {planned.name}", refresh=pause < 1)
            outcomes.append(execute(planned, out, wait, advance, checked.pop(planned.name, None)))
            bar.update(number - bar.n)
    return outcomes


def _show(folder: Path, names: set[str] | None, cvar: Sequence[float] = ()) -> bool:
    """Write the report and print the table. Returns whether no job has failed or is damaged."""
    gathered = write_report(folder, cvar)
    print(closing_text(gathered, names))
    for warning in gathered.warnings(names):
        _tell(f"warning: {warning}")
    for left in gathered.left_out:
        if names is None or left.job not in names:
            _tell(f"{left.state}: {left.job}: {left.cause}")
    print(f"\nReport:       {folder / 'report.html'}")
    print(f"TensorBoard:  {tensorboard_command(folder)}")
    print("              then open " + TENSORBOARD_VIEW)
    return all(left.state == "unfinished" for left in gathered.left_out)


def _tell(message: str) -> None:
    print(f"offrl: {message}", file=sys.stderr)
