"""A GPU takes more seeds at once than a CPU does. A seed's rows must not depend on that."""

import pandas as pd
import pytest

import torch_offrl as offrl
from torch_offrl.benchmark import chunks, runner

BETAS = {"beta": ["auto", 0.5]}


@pytest.mark.parametrize(
    ("timing", "learner", "penalty"),
    [
        ({"horizon": 3}, offrl.Tabular(), offrl.Elliptical(**BETAS)),
        ({"horizon": 3}, offrl.Linear(), offrl.Ensemble(**BETAS, members=3)),
        ({"discount": 0.8}, offrl.Tabular(), offrl.Bernstein(**BETAS)),
        ({"horizon": 3}, offrl.Tabular(), offrl.Shrinkage(**BETAS)),
        ({"discount": 0.8}, offrl.Tabular(), offrl.Shrinkage(**BETAS)),
        ({"discount": 0.995}, offrl.Tabular(), offrl.Shrinkage(**BETAS)),
        ({"discount": 0.8}, offrl.Linear(), offrl.Elliptical(**BETAS)),
    ],
)
def test_rows_do_not_depend_on_the_chunks(monkeypatch, timing, learner, penalty):
    instance = offrl.instances.LinearMDP(states=6, dim=3, **timing)
    job = offrl.Job(
        instance=instance, learner=learner, penalty=penalty, seeds=3, data=offrl.Data(size=40)
    )
    together = offrl.run(job)
    monkeypatch.setattr(chunks, "MAX_CHUNK_SEEDS", 1)
    assert len(runner.Runner(job).chunks) == 3
    pd.testing.assert_frame_equal(offrl.run(job), together, rtol=1e-9, atol=1e-9)
