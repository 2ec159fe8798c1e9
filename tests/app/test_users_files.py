"""`offrl run` and `offrl report` write only over what they wrote themselves."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from torch_offrl.app import report_files

pytestmark = pytest.mark.usefixtures("no_figures")
RUN = "run out=out instance=bandit penalty=none seeds=2 data.size=200 lower_bound=false"
TABLES = ["results.csv", "summary.csv", "verdicts.csv", "tables.tex", "report.html"]
FIGURES = ["figures/comparison.png", "figures/overestimation.pdf"]


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def files(folder="out"):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


@pytest.mark.parametrize("name", [*TABLES, *FIGURES, "figures", "summary.csv/notes.txt"])
def test_a_run_is_refused_before_it_starts_if_a_file_is_in_the_way(offrl, name):
    write(f"out/{name}")
    status, _, err = offrl(RUN)
    assert (status, err.count("\n")) == (2, 1)
    assert name.removesuffix("/notes.txt") in err
    assert files() == {name: b"mine"}


def test_a_table_saved_from_python_is_the_users_too(offrl, cases):
    saved = (cases / "formats/reported_by_release_2/results.csv").read_text()
    write("out/results.csv", saved)
    assert offrl(RUN)[0] == 2
    assert list(files()) == ["results.csv"]


def test_other_files_stay_and_an_edited_one_stops_the_report(offrl):
    own = [".lock", "config.yaml", "figures/mine.png", "theirs/config.yaml", "theirs/results.csv"]
    for name in own:
        write(f"out/{name}")
    assert offrl(RUN)[0] == offrl("report out --cvar 0.5")[0] == 0
    assert all(Path("out", name).read_text() == "mine" for name in own)

    for name in [*TABLES, *FIGURES]:
        with Path("out", name).open("ab") as file:
            file.write(b"my note")
        before = files()
        status, _, err = offrl("report out")
        assert (status, name in err, files()) == (2, True, before)
        Path("out", name).unlink()


def test_a_figure_that_only_the_results_call_for_is_kept_and_so_are_the_jobs(offrl):
    write("out/figures/by_instance_gap.png")
    status, _, err = offrl(f"{RUN} -m instance.gap=0.1,0.2")
    assert (status, "by_instance_gap.png" in err) == (2, True)
    Path("out/figures/by_instance_gap.png").rename("out/figures/mine.png")
    assert offrl("report out")[0] == 0
    assert len(pd.read_csv("out/results.csv")) == 4


def test_a_report_that_was_stopped_halfway_is_still_its_own(offrl, monkeypatch):
    offrl(RUN)
    write_whole = report_files.write_atomically

    def stop_at_the_summary(path, content):
        if path.name == "summary.csv":
            raise KeyboardInterrupt
        write_whole(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(report_files, "write_atomically", stop_at_the_summary)
        assert offrl(f"{RUN} first_seed=2")[0] == 130
    assert offrl("report out")[0] == 0
    assert pd.read_csv("out/summary.csv")["seeds"].tolist() == [4]


@pytest.mark.parametrize("release", [1, 2])
def test_an_earlier_releases_folder_resumes_and_keeps_its_report(
    offrl, cases, release, monkeypatch
):
    monkeypatch.setattr("torch_offrl.Tabular.revision", 1)  # no other reuses a stored job
    shutil.copytree(cases / f"formats/reported_by_release_{release}", "out")
    with Path("out/summary.csv").open("a") as file:
        file.write("my note")
    write("out/figures/mine.png")
    before = files()
    status, _, err = offrl(RUN)
    assert (status, "1 of 1 jobs are already finished" in err) == (0, True)
    report = before.keys() - {"figures/mine.png", *(n for n in before if n.startswith("bandit-"))}
    assert files("out/earlier_report_1") == {name: before[name] for name in report}
    assert offrl("report out")[0] == 0
    assert not Path("out/earlier_report_2").exists()


@pytest.mark.parametrize("name", ["summary.csv", "report.html", "figures/comparison.png"])
def test_a_users_file_in_an_earlier_releases_folder_is_not_taken_for_its_report(offrl, cases, name):
    shutil.copytree(cases / "formats/reported_by_release_2", "out")
    write(f"out/{name}")
    before = files()
    assert offrl("report out")[0] == 2
    assert files() == before


def test_a_job_that_runs_again_keeps_what_was_put_in_its_folder(offrl):
    offrl(line := f"{RUN} data.size=[100,200]")
    (job,) = Path("out").glob("bandit-*")
    rows = (job / "results.csv").read_text()
    assert not (job / "chunks").exists()
    own = ["chunks/notes.txt", "beta=1/notes.txt"]
    for name in ["results.csv", *own]:
        write(job / name)
    assert offrl(line)[0] == 0
    assert (job / "results.csv").read_text() == rows
    assert all((job / name).read_text() == "mine" for name in ["damaged_1/results.csv", *own])


def test_a_sweepers_findings_replace_only_its_earlier_ones(offrl):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    line = f"{RUN} hydra/sweeper=optuna hydra.sweeper.n_trials=1 instance.gap=interval(0.1,0.2)"
    assert offrl(line)[0] == offrl(line)[0] == 0
    write("out/optimization_results.yaml")
    assert offrl(line)[0] == 2
    assert Path("out/optimization_results.yaml").read_text() == "mine"
