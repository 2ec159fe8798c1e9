"""The claims of `neural_pessimism`, on the rows of its published run, which takes an hour.

A control puts the rows of the learner that it names in the place of those that a claim is about.
"""

from pathlib import Path

import pandas as pd
import pytest

from torch_offrl.analysis.claims import Broken
from torch_offrl.analysis.evidence import Evidence, JobOutput
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.planning import make_plan
from torch_offrl.experiments.neural_pessimism import AS_NAIVE, AS_SUPPORT, experiment

ROWS = pd.read_csv(Path(__file__).parents[2] / "docs/figures/neural_pessimism.csv")
PESSIMISTS = ("elliptical", "ensemble", "support")


def evidence_of(rows):
    jobs = rows.groupby(["sweep", "entrant"])
    return Evidence(
        [
            JobOutput("", "neural_pessimism", sweep, own, pd.DataFrame(), None, {}, entrant)
            for (sweep, entrant), own in jobs
        ]
    )


def played_by(entrant):
    stand_ins = [ROWS[ROWS["entrant"] == entrant].assign(entrant=name) for name in PESSIMISTS]
    return pd.concat([ROWS[~ROWS["entrant"].isin(PESSIMISTS)], *stand_ins])


CONTROLS = {
    AS_SUPPORT: played_by("support"),
    AS_NAIVE: played_by("naive"),
    Broken.BONUS: ROWS.assign(width_rank=-ROWS["width_rank"]),
    Broken.ORACLE: ROWS.assign(suboptimality=0.0),
}


@pytest.mark.parametrize("claim", experiment.claims, ids=lambda claim: claim.check.__name__)
def test_a_claim_holds_and_fails_on_its_controls(claim):
    assert claim.verdict(evidence_of(ROWS)).holds
    for control in claim.controls:
        assert claim.verdict(evidence_of(CONTROLS[control])).holds is False


def test_a_run_that_lacks_a_learner_leaves_its_claims_undecided():
    verdicts = experiment.verdicts(evidence_of(ROWS[ROWS["entrant"] != "ensemble"]))
    assert [verdict.holds is None for verdict in verdicts] == [True] * 5 + [False, False, True]


def test_the_figure_has_every_panel():
    (drawn,) = experiment.figures(evidence_of(ROWS))
    assert [axes.has_data() for axes in drawn.figure.axes] == [True] * 3


@pytest.mark.slow
def test_the_published_rows_are_of_the_experiments_jobs():
    planned = make_plan(Composer(None), ["experiment=neural_pessimism"], multirun=True).jobs
    sizes = [(p.sweep, p.entrant, p.job.seeds * len(p.job.sizes)) for p in planned]
    expected = pd.DataFrame(sizes).groupby([0, 1])[2].sum().to_dict()
    assert ROWS.groupby(["sweep", "entrant"]).size().to_dict() == expected
