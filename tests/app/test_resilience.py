"""Sweeps that are killed, doubled, starved of disk, or run by other launchers."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torch_offrl.app import commands, report
from torch_offrl.app.cli import main
from torch_offrl.app.storage import folder_lock
from torch_offrl.benchmark.runner import Runner

SWEEP = (
    "run -m instance.states=8 instance.horizon=4 data.size=[10,20,30,40,50,60] seeds=4 "
    "learner=linear,neural penalty=ensemble learner.hidden=8 learner.gradient_steps=3"
)
SMALL = (
    "run -m out=out instance.states=5 instance.horizon=2 data.size=[10,20,30] penalty.beta=1 "
    "penalty=none,elliptical"
)


@pytest.fixture(autouse=True)
def no_comparison(monkeypatch):
    """Building those figures would take most of the time here."""
    monkeypatch.setattr(report, "comparison_figures", lambda *_: [])


def start(out, *more):
    command = [sys.executable, "-m", "torch_offrl", *SWEEP.split(), f"out={out}", *more]
    return subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job ignores Ctrl-C, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    errors = process.communicate()[1]
    assert process.returncode == 0, errors


def finish_here(out):
    """In this process, which spares loading torch again."""
    assert main([*SWEEP.split(), f"out={out}"]) == 0


def contents(out):
    """The merged rows, and every TensorBoard point."""
    points = []
    for folder in sorted(Path(out).glob("random_tabular*")):
        events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
        for tag in sorted(events.Tags()["scalars"]):
            points += [(folder.name, tag, e.step, e.value) for e in events.Scalars(tag)]
    assert points
    return Path(out, "results.csv").read_text(), points


def await_progress(process, out):
    """Return once the sweep has finished another chunk, or has ended."""
    before = set(out.glob("*/chunks/*/results.csv"))
    while process.poll() is None:
        try:
            if set(out.glob("*/chunks/*/results.csv")) - before:
                return
        except FileNotFoundError:  # a finished job has just cleared its chunks
            pass
        time.sleep(0.002)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    finish_here(out)
    return contents(out)


@pytest.mark.lengthy
@pytest.mark.parametrize("kills", [1, 4])
def test_a_sweep_killed_again_and_again_ends_the_same(tmp_path, undisturbed, kills):
    rng, statuses = random.Random(0), []
    for _ in range(int(os.environ.get("KILLS", kills))):
        process = start(tmp_path)
        await_progress(process, tmp_path)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.communicate()
        statuses.append(process.returncode)
    assert statuses[0] == -signal.SIGKILL
    finish_here(tmp_path)
    assert contents(tmp_path) == undisturbed


@pytest.mark.lengthy
def test_ctrl_c_stops_quietly_and_says_how_to_continue(tmp_path):
    process = start(tmp_path)
    await_progress(process, tmp_path)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate()[1]
    assert process.returncode == 130
    assert "same command" in errors
    assert "Traceback" not in errors


def test_a_job_that_another_process_holds_is_waited_for(offrl, monkeypatch):
    offrl(SMALL)
    manifest = next(Path("out").glob("*-none-*/job.json"))
    manifest.unlink()
    lock, said = folder_lock(manifest.parent), []
    lock.acquire()

    def tell(message):
        said.append(message)
        if "waiting for 1 jobs" in message:
            lock.release()

    monkeypatch.setattr(commands, "_tell", tell)
    assert offrl(SMALL)[0] == 0
    assert "waiting" in said[-1]
    assert "files" in manifest.read_text()


@pytest.mark.lengthy
def test_two_copies_at_once_give_each_row_once(tmp_path, undisturbed):
    for process in [start(tmp_path), start(tmp_path)]:
        finish(process)
    assert contents(tmp_path) == undisturbed


@pytest.mark.lengthy
@pytest.mark.parametrize("launcher", ["cores", "submitit_local"])
def test_launchers_give_identical_results(tmp_path, undisturbed, launcher):
    finish(start(tmp_path / "a b=é", f"hydra/launcher={launcher}"))
    assert contents(tmp_path / "a b=é") == undisturbed


@pytest.fixture
def chunks_run(monkeypatch):
    """Records (penalty, size) of each chunk. Those in `.failing` raise instead."""

    class Record(list):
        failing = ()

    record, original = Record(), Runner.run

    def run(self, chunk, publish):
        if (self.job.penalty.name, chunk.size) in record.failing:
            raise RuntimeError("no luck")
        record.append((self.job.penalty.name, chunk.size))
        return original(self, chunk, publish)

    monkeypatch.setattr(Runner, "run", run)
    return record


def test_a_failed_job_spares_the_others_and_resumes_from_its_last_chunk(offrl, chunks_run):
    chunks_run.failing = [("none", 30)]
    status, _, err = offrl(SMALL)
    assert status == 1
    assert "RuntimeError: no luck" in err
    assert "Traceback" in next(Path("out").glob("*-none-*/error.txt")).read_text()
    assert "no luck" in Path("out/report.html").read_text()
    assert set(pd.read_csv("out/results.csv")["penalty"]) == {"elliptical"}

    chunks_run.failing = []
    chunks_run.clear()
    assert offrl(SMALL)[0] == 0
    assert chunks_run == [("none", 30)]
    assert len(pd.read_csv("out/results.csv")) == 30
    assert not list(Path("out").glob("*/error.txt"))


@pytest.mark.parametrize("name", ["results.csv", "diagnostics.csv", "job.json"])
@pytest.mark.lengthy
def test_a_truncated_file_is_named_and_only_its_job_is_redone(offrl, chunks_run, name):
    offrl(SMALL)
    whole, path = Path("out/results.csv").read_text(), next(Path("out").glob(f"*-none-*/{name}"))
    path.write_bytes(path.read_bytes()[:-9])
    status, _, err = offrl("report out")
    assert status == 1
    assert f"{path.parent.name}: {name} is" in err
    assert len(pd.read_csv("out/results.csv")) == 15
    chunks_run.clear()
    assert offrl(SMALL)[0] == 0
    assert {penalty for penalty, _ in chunks_run} == {"none"}
    assert Path("out/results.csv").read_text() == whole


def test_a_full_disk_is_named_and_loses_no_finished_job(offrl, monkeypatch):
    offrl(SMALL)
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, _, err = offrl(f"{SMALL},ensemble")
    assert status == 1
    assert "No space left on device" in err
    assert all(path.read_bytes() == content for path, content in before.items())
    assert offrl(f"{SMALL},ensemble")[0] == 0


def test_a_folder_that_cannot_be_made_is_named(offrl):
    Path("taken").write_text("mine")
    status, _, err = offrl("run out=taken")
    assert (status, err.count("\n")) == (1, 1)
    assert "taken" in err
    assert Path("taken").read_text() == "mine"
