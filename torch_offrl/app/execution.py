"""Run one job into its folder, resuming from the chunks that an earlier run finished."""

import contextlib
import functools
import platform
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import torch
import yaml
from filelock import Timeout

from torch_offrl import __version__
from torch_offrl.algorithms.custom import PoliciesPendingError
from torch_offrl.app import storage
from torch_offrl.app.boards import event_files
from torch_offrl.app.curves import Curves
from torch_offrl.app.planning import PlannedJob
from torch_offrl.app.schema import full_config
from torch_offrl.app.storage import JobFolder, csv_bytes
from torch_offrl.benchmark.chunks import Chunk
from torch_offrl.benchmark.runner import ChunkResult, Runner
from torch_offrl.checkpoints import checkpoints_in
from torch_offrl.errors import InputError, one_line
from torch_offrl.files import npz_bytes, write_atomically

Progress = Callable[[float], object]
CPU_SECONDS = "cpu_seconds.txt"


@dataclass(frozen=True)
class Outcome:
    """`busy` means that another process holds the job."""

    busy: bool = False
    error: str | None = None


def announce(planned: PlannedJob, out: Path, refusal: str | None = None) -> None:
    """Create the job's folder, so that a report knows of the job, or of why it cannot run."""
    folder = JobFolder(out / planned.name)
    folder.path.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(Timeout), storage.folder_lock(folder.path).acquire(blocking=False):
        if folder.is_finished():
            return
        if refusal:
            folder.set_damage_aside()
            folder.write_manifest(**_origin(planned), refusal=refusal)
        else:
            _describe(planned, folder)


def execute(
    planned: PlannedJob,
    out: Path,
    wait: bool,
    progress: Progress = lambda _: None,
    runner: Runner | None = None,
) -> Outcome:
    """A failure is returned and left in the folder, so that the other jobs go on."""
    folder = JobFolder(out / planned.name)
    try:
        with storage.folder_lock(folder.path).acquire(blocking=wait):
            if not folder.is_finished():
                _run(planned, folder, progress, runner)
    except Timeout:
        return Outcome(busy=True)
    except Exception as error:
        with contextlib.suppress(OSError):  # the failure may be a full disk
            details = f"{one_line(error)}\n\n{traceback.format_exc()}"
            (folder.path / storage.ERROR).write_text(details, encoding="utf-8")
        return Outcome(error=one_line(error))
    return Outcome()


def _describe(planned: PlannedJob, folder: JobFolder) -> None:
    folder.set_damage_aside()
    folder.write_manifest(**_origin(planned))  # first: it marks the folder as a job's
    config = yaml.safe_dump(full_config(planned.job, planned.options), sort_keys=False)
    write_atomically(folder.path / storage.CONFIG, config)


def _origin(planned: PlannedJob) -> dict[str, object]:
    learner = planned.job.learner
    # An entrant goes by the name of its config, which need not be that of its class.
    names = [learner.name, *re.findall(r"^learner=(\S+)", planned.entrant or "")]
    shown = learner.display_name
    own = {"display_names": dict.fromkeys(names, shown)} if shown else {}
    return {key: getattr(planned, key) for key in ("experiment", "sweep", "entrant")} | own


def _run(planned: PlannedJob, folder: JobFolder, progress: Progress, runner: Runner | None) -> None:
    # Launchers reuse their workers, and leave torch with different thread counts.
    torch.set_num_threads(planned.options.threads)
    if folder.damage():  # another process held the folder when the job was announced
        _describe(planned, folder)
    (folder.path / storage.ERROR).unlink(missing_ok=True)
    runner = runner or Runner(planned.job, planned.options.device)
    if replace(planned).name != planned.name:  # a copy hashes its input files again
        raise InputError("an input file changed after the sweep started; run the command again")
    finished, parts = _FinishedChunks(folder.path / "chunks", len(planned.job.penalty.betas)), []
    pending, curves = None, Curves(planned, folder.path)
    for chunk in runner.chunks:
        part = finished.load(chunk)
        if part is None:
            try:
                with checkpoints_in(folder.path, f"size{chunk.size}-seed{chunk.seeds[0]}"):
                    part = runner.run(chunk, curves.add if planned.job.traced_seeds else None)
            except PoliciesPendingError as error:  # go on, so that all the logs get written
                pending = error
                continue
            if len(runner.chunks) > 1:
                finished.save(chunk, part)
        parts.append(part)
        progress(1 / len(runner.chunks))
    if pending:
        raise pending

    whole = ChunkResult.join(parts)
    files = {storage.DIAGNOSTICS: csv_bytes(runner.diagnose()), **_result_files(whole)}
    files |= {} if curves.table is None else {storage.TRAINING: csv_bytes(curves.table)}
    # Event files have fixed names and are written whole, so a restart cannot repeat a point.
    events = event_files(planned, whole, curves.table)
    for name, content in (events | files).items():
        write_atomically(folder.path / name, content)
    curves.clear_live_events()
    folder.write_manifest(
        **_origin(planned),
        changed=planned.changed,
        form_key=planned.job.instance.form_key,
        device=_device_name(runner.device),
        threads=planned.options.threads,
        versions=_versions(),
        cpu_seconds=round(whole.cpu_seconds, 3),
        files={name: len(content) for name, content in files.items()},
    )
    finished.clear()


def _result_files(result: ChunkResult) -> dict[str, bytes]:
    """The rows come last, since they mark a chunk as whole."""
    files = {} if result.trace is None else {storage.ITERATIONS: csv_bytes(result.trace)}
    files |= {storage.MAPS: npz_bytes(result.maps)} if result.maps else {}
    return files | {storage.RESULTS: csv_bytes(result.rows)}


@dataclass(frozen=True)
class _FinishedChunks:
    folder: Path
    betas: int
    _NAMES = storage.RESULTS, storage.ITERATIONS, storage.MAPS, CPU_SECONDS

    def save(self, chunk: Chunk, part: ChunkResult) -> None:
        files = {CPU_SECONDS: str(part.cpu_seconds).encode(), **_result_files(part)}
        for name, content in files.items():
            write_atomically(self._place(chunk) / name, content)

    def load(self, chunk: Chunk) -> ChunkResult | None:
        rows, trace, maps, cost = (self._place(chunk) / name for name in self._NAMES)
        if not rows.exists() or rows.read_bytes().count(b"\n") != 1 + self.betas * len(chunk.seeds):
            return None
        return ChunkResult(
            storage.read_table(rows),
            storage.read_table(trace) if trace.exists() else None,
            storage.read_arrays(maps) if maps.exists() else {},
            float(cost.read_text()) if cost.exists() else 0.0,
        )

    def clear(self) -> None:
        places = list(self.folder.glob("size*-seeds*-*"))
        storage.remove(self.folder, [f"{p.name}/{name}" for p in places for name in self._NAMES])

    def _place(self, chunk: Chunk) -> Path:
        return self.folder / f"size{chunk.size}-seeds{chunk.seeds[0]}-{chunk.seeds[-1]}"


def _device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


@functools.cache
def _versions() -> dict[str, str]:
    packages = ("torch", "numpy", "scipy", "pandas", "gymnasium", "hydra-core")
    own = {"torch_offrl": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in packages}
