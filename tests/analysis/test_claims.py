"""Every claim holds in a smaller run of its experiment, and fails on each of its controls."""

import contextlib
import dataclasses
import functools

import pandas as pd
import pytest
import torch
from scipy.stats import binom

from torch_offrl import experiments
from torch_offrl.algorithms.fits import Estimate
from torch_offrl.algorithms.pevi import PEVI
from torch_offrl.algorithms.value_iteration import ValueIteration
from torch_offrl.analysis.claims import Broken, Claim, Measured
from torch_offrl.analysis.evidence import Evidence, JobOutput, NotMeasuredError, Sweep
from torch_offrl.analysis.inference import Mean, as_often_as, exactly, more_often_than, rarer_than
from torch_offrl.app.catalog import options
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.planning import make_plan
from torch_offrl.benchmark.exact.collector import MDPCollector
from torch_offrl.benchmark.exact.scorer import ExactScorer
from torch_offrl.benchmark.runner import ChunkResult, Runner
from torch_offrl.interactive.lspi import RolloutIteration
from torch_offrl.learners.fitted import Linear, Tabular
from torch_offrl.learners.neural import Neural
from torch_offrl.penalties.elliptical import Elliptical
from torch_offrl.problem import policy_average


def scaled_penalty(factor):
    def breakage(patch):
        patch.setattr(Elliptical, "uncertainty", lambda _, model, q: factor * model.width())

    return breakage


def inverted_width(patch):
    patch.setattr(Elliptical, "uncertainty", lambda _, model, q: 1 / model.width())


def changed_targets(change):
    def breakage(patch):
        generator = torch.Generator().manual_seed(0)

        def broken(self, honest, step, rows, next_values):
            sums = honest(self, step, rows, next_values)
            noise = torch.randn(sums.shape, generator=generator, dtype=sums.dtype)
            return change(sums, rows.counts[:, None, None], noise)

        for kind in (ValueIteration, RolloutIteration):
            patch.setattr(kind, "target_sums", functools.partialmethod(broken, kind.target_sums))

    return breakage


def unused_penalty(patch):
    honest = PEVI.backup

    def broken(self, step, next_values):
        backup = honest(self, step, next_values)
        betas, self.q.betas = self.q.betas, 0 * self.q.betas
        naive = honest(self, step, next_values)
        self.q.betas = betas
        return dataclasses.replace(naive, penalty=backup.penalty)

    patch.setattr(PEVI, "backup", broken)


def fixed_ridge(patch):
    honest = Tabular.model
    patch.setattr(Tabular, "model", lambda _, *given: honest(Tabular(), *given))


def linear_network(patch):
    patch.setattr(Neural, "begin_fit", lambda _, *given: Linear(clip=False).begin_fit(*given))


def true_values(error):
    """A learner that is handed the MDP. `error` gets where the data is, and some noise."""

    def breakage(patch):
        generator = torch.Generator().manual_seed(0)

        class Cheat(ValueIteration):
            def __iter__(self):
                batch, is_logged = self.betas.shape, self.data.counts[:, None] > 0
                for step in reversed(self.truth.mdp.steps):
                    q = self.truth.reference.q(step).repeat(*batch, 1, 1)
                    q = q + error(is_logged, torch.randn(q.shape, generator=generator))
                    policy = self.problem.greedy(q) if self.target is None else self.target[0]
                    values, sound = policy_average(policy, q), torch.ones(batch, dtype=torch.bool)
                    yield Estimate(step, q, 0 * q, q, policy.expand_as(q), values, sound)

        def fit(collector, data):
            truth = ExactScorer(collector, data.problem.device).truth(data)
            penalty = Elliptical(beta=range(len(collector.job.penalty.betas)))
            cheat = Cheat(data, Tabular(), penalty, truth.target)
            cheat.truth = truth
            return cheat

        patch.setattr(MDPCollector, "begin_fit", fit)

    return breakage


BREAKAGES = {
    Broken.NO_PENALTY: scaled_penalty(0),
    Broken.WEAK_PENALTY: scaled_penalty(0.75),
    Broken.BONUS: scaled_penalty(-1),
    Broken.INVERTED: inverted_width,
    Broken.CLONING: scaled_penalty(1e6),
    Broken.UNUSED_PENALTY: unused_penalty,
    Broken.FIXED_RIDGE: fixed_ridge,
    Broken.BLIND: changed_targets(lambda sums, counts, noise: 0 * sums),
    Broken.BIASED: changed_targets(lambda sums, counts, noise: sums + 0.1 * counts),
    Broken.NOISY: changed_targets(lambda sums, counts, noise: sums + 2 * counts.sqrt() * noise),
    Broken.SLOW: changed_targets(lambda sums, counts, noise: sums + 0.1 * counts**0.75 * noise),
    Broken.LINEAR: linear_network,
    Broken.ORACLE: true_values(lambda is_logged, noise: 0),
    Broken.PURE_NOISE: true_values(lambda is_logged, noise: noise * (5 - 4 * is_logged)),
}
# What makes each experiment small.
SMALLER = {
    "quickstart": "seeds=2 learner.gradient_steps=400",
    "spurious_correlation": "seeds=2000",
    "extrapolation": "",
    "guarantee": "seeds=60",
    "oracle_property": "seeds=12",
    "rates": "seeds=20",
    "minimax": "seeds=400 data.size=[30,3000]",
    "amplification": "seeds=50 learner.gradient_steps=400",
    "distribution_shift": "seeds=100",
    "offline_vs_rollouts": "seeds=60 instance.horizon=2,6",
    "unidentifiable": "seeds=2 data.size=1e9",
    "hidden_pessimism": "seeds=20",
    "narrow_logs": "behavior.noise=0.01,0.5",
    "safe_improvement": "seeds=100 data.size=[10,50]",
}
MOST_SEEDS = {"network": 16, "ample": 5}  # for sweeps that those settings would make larger
NOT_FROM_THE_TALKS = {"quickstart", "safe_improvement", "estimators", "narrow_logs"}
QUICK = ("spurious_correlation",)  # .ci/run has the others too
CLAIMS = {name: found for name in experiments.names() if (found := experiments.find(name)).claims}
del CLAIMS["neural_pessimism"]  # no small run can show these; see test_neural_pessimism.py


def case(experiment, *more):
    marks = [] if experiment in QUICK else [pytest.mark.lengthy]
    return pytest.param(experiment, *more, marks=marks)


EXPERIMENTS = [case(name) for name in CLAIMS]
CONTROLS = [
    case(name, control)
    for name, found in CLAIMS.items()
    for control in dict.fromkeys(control for claim in found.claims for control in claim.controls)
]


class Live(Evidence):
    """Runs a job, in memory, when a claim first asks for its rows."""

    composer = Composer(None)

    def __init__(self, experiment, overrides=""):
        super().__init__([])
        words = f"experiment={experiment} lower_bound=false {SMALLER.get(experiment, '')}"
        self.planned = make_plan(self.composer, f"{words} {overrides}".split(), multirun=True).jobs
        self.finished = {}

    def __getitem__(self, sweep):
        return LiveSweep(self, sweep)

    def outputs(self, sweep, where):
        """Those of all jobs whose settings do not rule out `where`."""
        wanted = {key.replace("__", "."): value for key, value in where.items()}
        chosen = [
            planned
            for planned in self.planned
            if planned.sweep == sweep
            and all(planned.job.description().get(key, x) == x for key, x in wanted.items())
        ]
        self.finished |= {p.name: self._run(p) for p in chosen if p.name not in self.finished}
        self.jobs = [self.finished[p.name] for p in self.planned if p.name in self.finished]
        return [self.finished[planned.name] for planned in chosen]

    def _run(self, planned):
        most = MOST_SEEDS.get(planned.sweep, planned.job.seeds)
        runner = Runner(planned.job.model_copy(update={"seeds": min(planned.job.seeds, most)}))
        whole = ChunkResult.join([runner.run(chunk) for chunk in runner.chunks])
        names = planned.name, planned.experiment, planned.sweep
        return JobOutput(*names, whole.rows, runner.diagnose(), whole.trace, whole.maps)


class LiveSweep(Sweep):
    def __init__(self, live, name):
        self.live, self.name = live, name

    @property
    def jobs(self):
        return self.live.outputs(self.name, {})

    def part(self, where):
        return Evidence(self.live.outputs(self.name, where))[self.name]

    def rows(self, *axes, **where):
        return self.part(where).rows(*axes, **where)

    def job(self, **where):
        return self.part(where).job(**where)


@pytest.mark.lengthy
def test_the_talks_experiment_runs_every_claim():
    planned = make_plan(Live.composer, ["experiment=talks"], multirun=False).jobs
    assert {job.experiment for job in planned} == set(CLAIMS) - NOT_FROM_THE_TALKS
    assert set(experiments.names()) <= set(options("experiment"))


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_claims_hold_and_are_drawn_and_a_partial_sweep_causes_no_crash(experiment):
    found, evidence = CLAIMS[experiment], Live(experiment)
    assert [verdict for verdict in found.verdicts(evidence) if not verdict.holds] == []
    drawn, *_ = found.figures(evidence)
    assert drawn.name == experiment
    assert all(axes.has_data() for axes in drawn.figure.axes)

    jobs = evidence.jobs
    for part in (jobs[:1], jobs[::2], jobs[1:]):
        verdicts = found.verdicts(Evidence(part))
        assert len(part) > 1 or any(verdict.holds is None for verdict in verdicts)
        with contextlib.suppress(NotMeasuredError):
            list(found.figures(Evidence(part)))


@pytest.mark.parametrize(("experiment", "control"), CONTROLS)
def test_each_claim_fails_on_its_controls(experiment, control, monkeypatch):
    """It must be refuted. A verdict that is left undecided does not count."""
    if isinstance(control, Broken):
        BREAKAGES[control](monkeypatch)
    evidence = Live(experiment, "" if isinstance(control, Broken) else control)
    claims = [claim for claim in CLAIMS[experiment].claims if control in claim.controls]
    verdicts = [claim.verdict(evidence) for claim in claims]
    assert [verdict for verdict in verdicts if verdict.holds is not False] == []


def test_rows_with_different_settings_are_never_judged_together():
    runs = [Live("spurious_correlation", f"seeds=5 instance.gap={gap}") for gap in (0.2, 0.3)]
    jobs = [job for run in runs for sweep in ("usual", "reversed") for job in run[sweep].jobs]
    verdicts = pd.DataFrame(CLAIMS["spurious_correlation"].verdicts(Evidence(jobs)))
    assert verdicts["holds"].isna().all()
    assert verdicts["measured"].str.contains("several settings").all()


def events(count, trials=100):
    return pd.Series(range(trials)) < count


def test_the_theorys_beta_hides_a_bias_that_the_modest_one_shows():
    with pytest.MonkeyPatch.context() as patch:
        BREAKAGES[Broken.BIASED](patch)
        rows = Live("guarantee", "seeds=5")["adaptive"].rows("beta")
    assert rows.groupby("beta")["penalty_valid"].mean()[["3", "theory"]].tolist() == [0, 1]


def test_a_share_of_95_percent_must_be_shown():
    assert [count for count in range(101) if more_often_than(events(count), 0.95)] == [99, 100]
    with pytest.raises(NotMeasuredError, match="at least 59 seeds"):
        more_often_than(events(58, 58), 0.95)


@pytest.mark.parametrize("chance", [0.02, 0.3, 0.95])
def test_shares_are_judged_by_the_exact_binomial_tails(chance):
    for count in range(101):
        is_few, is_many = binom.cdf(count, 100, chance), binom.sf(count - 1, 100, chance)
        assert bool(rarer_than(events(count), chance)) == (is_few < 1e-4)
        assert bool(as_often_as(events(count), chance)) == (min(is_few, is_many) >= 1e-4)


def test_a_verdict_shows_its_tightest_condition_with_the_tolerance():
    def verdict(*conditions):
        claim = Claim("", "", ("seeds=1",), lambda _: Measured("", {"gain": conditions}))
        return claim.verdict(Evidence([]))[3:]

    wide, narrow, unknown = Mean(9, 1).above(0), Mean(4, 1).above(0), exactly(float("nan"), 0)
    text = "gain 4 must be above 0 + 3.7 (the tightest of 2)"
    assert verdict(wide, narrow) == (True, text, "seeds=1")
    assert verdict(wide, unknown)[0] is None
    assert verdict(Mean(3, 1).above(0), unknown)[0] is False
