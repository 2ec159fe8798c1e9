"""TensorBoard's curves of a network's training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torch_offrl import checkpoints
from torch_offrl.app.boards import CURVES
from torch_offrl.app.curves import Curves

pytestmark = pytest.mark.usefixtures("no_figures")
LINE = (
    "run instance.states=5 learner.hidden=8 learner.gradient_steps=28 learner.batch_size=16 "
    "data.size=20 seeds=3 lower_bound=false"
)
STEPS = [8, 16, 24, 28]
PLUG_INS = Path(__file__).parents[2] / "examples/plugins"


def curve(folder, tag):
    return {
        point.step: point.value for point in EventAccumulator(str(folder)).Reload().Scalars(tag)
    }


@pytest.mark.parametrize("timing", ["instance.horizon=3", "instance.discount=0.7"])
def test_curves_are_means_over_seeds_that_end_at_the_results(offrl, timing):
    assert offrl(f"{LINE} {timing} learner=neural penalty.beta=[0,1] out=out")[0] == 0
    (job,) = Path("out").glob("random*")
    runs = sorted(path.parent.name for path in job.rglob("events*"))
    assert runs == ["beta=0", "beta=1"]
    training, results = (pd.read_csv(job / name) for name in ("training.csv", "results.csv"))
    last = training[training["gradient_step"] == STEPS[-1]].reset_index(drop=True)
    pd.testing.assert_frame_equal(last, results[training.columns])
    parts = training[["value", "spurious", "intrinsic", "optimization"]].sum(axis="columns")
    np.testing.assert_allclose(parts, results["optimal_value"][0])

    section = "random_tabular training, size 20"
    for name in CURVES:
        seeds = training[training["beta"] == 1].pivot(
            index="seed", columns="gradient_step", values=name
        )
        high = seeds.mean() + stats.t.ppf(0.975, 2) * seeds.sem()
        assert list(seeds) == STEPS
        for tag, points in (
            (f"{section}/{name}", seeds.mean()),
            (f"~bands/{section}/{name}_high", high),
        ):
            assert curve(job / "beta=1", tag) == pytest.approx(points.to_dict(), rel=1e-5)
    assert training.groupby("seed")["estimate"].nunique().min() == 2 * len(STEPS)


def test_a_plug_in_gets_curves_that_leave_its_results_alone(offrl, monkeypatch):
    monkeypatch.syspath_prepend(PLUG_INS)
    line = f"{LINE} instance.horizon=3 learner=munchausen"
    for more in ("out=with", "out=without traced_seeds=0"):
        assert offrl(f"{line} {more} --config-dir", PLUG_INS)[0] == 0
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{f}/results.csv") for f in ("with", "without")))
    (job,) = Path("with").glob("random*")
    assert list(curve(job, "random_tabular training, size 20/score")) == STEPS
    assert not list(Path("without").rglob("training.csv"))


@pytest.mark.lengthy
def test_curves_show_while_a_job_runs_and_survive_its_restart(offrl, monkeypatch):
    line = f"{LINE} instance.horizon=3 learner=cql learner.model=neural"
    assert offrl(f"{line} out=whole")[0] == 0
    add, tag = Curves.add, "random_tabular training, size 20/loss"

    def stopping(self, rows):
        add(self, rows)
        if rows["gradient_step"][0] == 16:
            raise RuntimeError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "PAUSE", 0)
        patch.setattr(Curves, "add", stopping)
        assert offrl(f"{line} out=out")[0] == 1
    (job,), (whole,) = (Path(folder).glob("random*") for folder in ("out", "whole"))
    assert curve(job, tag) == {step: curve(whole, tag)[step] for step in STEPS[:2]}
    assert offrl(f"{line} out=out")[0] == 0
    pd.testing.assert_frame_equal(*(pd.read_csv(f / "training.csv") for f in (job, whole)))
    assert len(EventAccumulator(str(job)).Reload().Scalars(tag)) == len(STEPS)
