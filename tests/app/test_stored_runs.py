"""Run folders of every format open, report and resume."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from torch_offrl import Linear, Tabular

pytestmark = pytest.mark.usefixtures("no_figures")
STORED = Path(__file__).parents[1] / "cases/formats"
SWEEP = (
    "run -m instance=linear_mdp instance.states=6 instance.dim=3 instance.horizon=3 "
    "learner=tabular,linear penalty=elliptical,bernstein,ensemble penalty.beta=[auto,0.5] "
    "data.size=40 seeds=2"
)


@pytest.fixture(autouse=True)
def stored_revisions(monkeypatch):
    """A job is only reused at its learner's revision, and the stored ones are all of the first."""
    for learner in (Tabular, Linear):
        monkeypatch.setattr(learner, "revision", 1)


def test_a_stored_sweep_reports_and_its_command_gives_the_same_jobs_and_rows(offrl):
    shutil.copytree(STORED / "run_1_sweep", "stored")
    assert offrl("report stored")[0] == 0
    assert offrl(f"{SWEEP} out=fresh")[0] == 0
    jobs = [sorted(p.parent.name for p in Path(f).glob("*/job.json")) for f in ("stored", "fresh")]
    assert jobs[0] == jobs[1]
    for job in jobs[0]:
        then, now = (pd.read_csv(Path(f, job, "results.csv")) for f in ("stored", "fresh"))
        # Revision 2 may choose another weight. With the same one it gives the same row.
        same = (now["beta_used"] - then["beta_used"]).abs() < 1e-9
        assert same[then["beta"] != "auto"].all()
        pd.testing.assert_frame_equal(now[then.columns][same], then[same], rtol=1e-9, atol=1e-9)


def test_a_stored_run_of_format_1_opens_whole(offrl):
    shutil.copytree(STORED / "run_1", "stored")
    assert offrl("report stored")[0] == 0
    (folder,) = Path("stored").glob("gridworld*")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(p / "results.csv") for p in (folder, folder.parent))
    )
    line = "run out=stored instance=gridworld instance.side=4 instance.horizon=5 seeds=2"
    assert "already finished" in offrl(f"{line} penalty=elliptical")[2]

    manifest = json.loads((folder / "job.json").read_text())
    (folder / "job.json").write_text(json.dumps(manifest | {"format_version": 99}))
    assert "upgrade torch_offrl" in offrl("report stored")[2]


def test_a_stored_run_of_format_2_resumes_and_its_tables_are_known_as_its_own(offrl):
    shutil.copytree(STORED / "run_2", "out")
    line = "run out=out instance=bandit penalty=none seeds=2 data.size=200 lower_bound=false"
    status, _, err = offrl(line)
    assert (status, err) == (0, "offrl: 1 of 1 jobs are already finished\n")
    then, now = (pd.read_csv(Path(folder, "results.csv")) for folder in (STORED / "run_2", "out"))
    pd.testing.assert_frame_equal(now, then)


@pytest.mark.lengthy
def test_both_earlier_leaderboards_report_and_the_second_resumes(offrl):
    shutil.copytree(STORED / "run_1_leaderboards", "out")
    assert offrl("report out")[0] == 0
    assert set(pd.read_csv("out/summary.csv")["instance"]) == {"minimax", "bandit"}
    assert "minimax, native data" in Path("out/report.html").read_text()
    assert set(pd.read_csv("out/leaderboard_cases.csv")["case"]) == {"bandit"}
    err = offrl("run experiment=leaderboard instance=bandit seeds=2 entrant=naive out=out")[2]
    assert "1 of 2 jobs are already finished" in err
    assert len(list(Path("out").glob("*/job.json"))) == 3


@pytest.mark.lengthy
def test_two_revisions_of_a_learner_never_share_a_folder_a_mean_or_a_name(offrl, monkeypatch):
    line = "run experiment=leaderboard instance=bandit entrant=naive out=out"
    offrl(f"{line} seeds=3")
    monkeypatch.setattr(Tabular, "revision", 2)
    assert "already finished" not in offrl(f"{line} seeds=3")[2]
    assert pd.read_csv("out/summary.csv")["seeds"].tolist() == [3] * 8
    monkeypatch.setattr(Tabular, "revision", 10)
    offrl(f"{line} seeds=2")
    assert set(pd.read_csv("out/leaderboard_cases.csv")["seeds"]) == {2}
