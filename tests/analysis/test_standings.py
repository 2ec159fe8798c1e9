import numpy as np
import pandas as pd
import pytest
from scipy import stats

from torch_offrl.analysis.names import display_name
from torch_offrl.analysis.tables import Best, legend
from torch_offrl.experiments.leaderboard.figures import profiles_figure
from torch_offrl.experiments.leaderboard.rows import placed, typed
from torch_offrl.experiments.leaderboard.standings import Bootstrap, Contest, families
from torch_offrl.experiments.leaderboard.tables import Board


def runs(entrant, scores, family="tabular", cases="abcdefghijklmnopqrstuvwxyz", **more):
    """`scores` is [cases, seeds]."""
    rows = [
        {"family": family, "case": case, "size": 1, "seed": 3000 + seed, "score": score}
        for case, own in zip(cases, scores, strict=False)
        for seed, score in enumerate(own)
    ]
    usual = {"entrant": entrant, "logger": 0.0, "cpu_seconds": 1.0, "revision": 1}
    return typed(pd.DataFrame(rows).assign(**usual | more))


def joined(*parts):
    return pd.concat(parts, ignore_index=True)


def test_the_statistics_and_the_interval_are_those_of_a_stratified_bootstrap():
    rng = np.random.default_rng(0)
    cases = [rng.normal(center, size=100) for center in (0, 1, 5)]
    found, pooled = Contest(runs("cql", cases)).table.loc["cql"], np.sort(np.concatenate(cases))
    expected = [stats.trim_mean(pooled, 0.25), pooled[:30].mean(), (pooled < 0).mean()]
    names = ["interquartile_mean", "worst_tenth", "below_logger"]
    np.testing.assert_allclose(list(found[names]), expected)

    def statistic(*samples, axis):
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    interval = stats.bootstrap(cases, statistic, method="percentile", random_state=0)
    ends = [found[f"interquartile_mean_{end}"] for end in ("low", "high")]
    # A 2.5% quantile of 1,000 replicates has a standard error of 0.085 deviations.
    np.testing.assert_allclose(
        ends, interval.confidence_interval, atol=0.3 * interval.standard_error
    )


def test_an_interval_holds_the_mean_in_95_of_100_samples_of_only_two_seeds():
    bootstrap, count = Bootstrap(np.repeat(np.arange(3), 2)), 2000
    low, high = bootstrap.interval(
        bootstrap.weights @ np.random.default_rng(0).normal(size=(6, count))
    )
    assert ((low < 0) & (high > 0)).mean() == pytest.approx(
        0.95, abs=4 * (0.95 * 0.05 / count) ** 0.5
    )


def test_an_entrant_with_one_setting_does_not_pass_for_tuned():
    parts = [
        runs(entrant, [[score, score]], family, setting=setting)
        for family in ("tabular", "linear")
        for entrant, setting, score in [
            ("cql", "", 0.2),
            ("cql", "weight=5", 0.4),
            ("dqn", "", 0.3),
        ]
    ]
    _, tuned, family, _ = (
        t.cells.set_index("learner") for t in Board(families(joined(*parts))).tables()
    )
    assert list(tuned.loc[["CQL", "DQN, untuned"], "tabular"]) == ["0.40", "0.30"]
    assert list(family.loc[["CQL", "DQN"], "tuned IQM"]) == ["0.400 [0.400, 0.400]", "-"]


def test_cases_with_one_seed_are_resampled_together_and_the_table_says_so():
    scores = np.random.default_rng(0).normal(size=(26, 1))
    (family,) = families(runs("cql", scores))
    found = family.defaults.table.loc["cql"]
    assert found["mean_high"] - found["mean_low"] == pytest.approx(
        2 * 1.96 * stats.sem(scores[:, 0]), rel=0.15
    )
    assert "Cases with one seed" in legend(Board([family]).tables())
    assert np.isnan(Contest(runs("cql", [[0.5]])).table.loc["cql", "mean_low"])


def test_bold_goes_by_paired_differences_and_stops_at_the_first_clear_one():
    rng = np.random.default_rng(0)
    scores, noise = rng.normal(size=(3, 30)), rng.normal(size=(3, 30))
    noisy = scores - 0.02 + noise - noise.mean()
    rivals = {"cql": scores, "bcq": noisy, "iql": scores - 0.03, "dqn": noisy - 0.02}
    rows = joined(*(runs(name, own) for name, own in rivals.items()))
    cells = Board(families(rows)).tables()[0].cells
    bold = {name for name, cell in cells[["learner", "mean"]].values if isinstance(cell, Best)}
    assert bold == {"CQL", "BCQ"}


def test_entrants_meet_on_the_seeds_that_all_have_and_tuning_on_its_own():
    rows = joined(
        runs("cql", [[0.2, 0.4, 9]]),
        runs("cql", [[0.3]], setting="weight=5"),
        runs("iql", [[0.1, np.nan]]),
    )
    (family,) = families(rows)
    assert dict(family.defaults.table["mean"]) == pytest.approx(
        {"cql": 0.3, "iql": 0.05, "the logger": 0}
    )
    assert family.defaults.table.loc["iql", "below_logger"] == 0.5  # the fit that diverged
    tuned = family.hindsight.table
    assert list(tuned.loc[["cql", "iql"], "mean"]) == pytest.approx([0.3, 0.1])
    assert list(tuned.loc[["cql", "iql"], "cpu_seconds"]) == [2, 1]


def test_a_fixed_guess_is_scored_on_the_form_that_it_fails():
    rows = joined(
        runs("cql", [[1, 1]], form="0"),
        runs("cql", [[-1, -1]], form="1"),
        runs("iql", [[1, 1]], form="0"),  # its other form has not finished
    )
    assert dict(Contest(rows).table["mean"]) == {"cql": -1, "the logger": 0}


def test_own_rows_replace_stored_ones_and_only_like_meets_like():
    stored = joined(runs("cql", [[0.1, 0.2], [5, 5]]), runs("iql", [[0.3, 0.4], [5, 5]]))

    def means(own):
        board = Board(families(placed(own, stored)))
        assert ("trained anew" in legend(board.tables()[:1])) == (own["logger"] != 0).any()
        tables = {family.name: family.defaults.table for family in board.families}
        return {name: dict(t["mean"].drop("the logger").round(4)) for name, t in tables.items()}

    assert means(runs("cql", [[0.9]])) == {"tabular": {"cql": 0.9, "iql": 0.3}}
    assert means(runs("new", [[0.9]], cases=["a (changed)"])) == {
        "tabular, with changed cases": {"new": 0.9}
    }
    assert means(runs("new", [[0.9]], logger=0.01)) == {
        "tabular": {"new": 0.9},
        "tabular, as stored": {"cql": 0.1, "iql": 0.3},
    }
    assert means(runs("new", [[0, 0, 3]])) == {
        "tabular": {"new": 0, "cql": 0.15, "iql": 0.35},
        "tabular, on all the seeds that were run here": {"new": 1},
    }


def test_no_cell_of_the_overview_is_bare():
    reason = "learner=cql takes discrete actions; use another"
    rows = joined(
        runs("iql", [[0.1], [0.1]]),
        runs("cql", [[0.9]]),
        runs("bcq", [[0.0], [0.0]]),
        runs("iql", [[0.5]], "continuous"),
        runs("cql", [[np.nan]], "continuous", reason=reason),
    )
    overview = Board(families(rows)).overview()
    cells = overview.cells.set_index("learner")
    assert list(cells.loc["CQL"]) == ["0.90 (1 of 2 runs)", "n/a (a)"]
    assert isinstance(cells.loc["IQL", "tabular"], Best)
    assert cells.loc["BCQ", "continuous"] == "not run"
    assert "(a) The learner takes discrete actions." in overview.note


def test_the_small_forms_ranks_are_compared_with_the_whole():
    scores = np.random.default_rng(0).normal(size=(6, 20))
    rows = joined(*(runs(f"x{i}", [own], cases=["garnet"]) for i, own in enumerate(scores)))
    (table,) = Board(families(rows)).small_form()
    means = (stats.trim_mean(scores[:, :seeds], 0.25, axis=1) for seeds in (4, 20))
    assert table.cells["rank correlation"][0] == f"{stats.spearmanr(*means).statistic:.2f}"


def test_a_profile_is_the_share_of_runs_above_each_score():
    board = Board(families(runs("cql", [[0.1, 0.3, 0.5], [0.9]])))
    (line,) = (x for x in profiles_figure(board).figure.axes[0].lines if x.get_label() == "cql")
    shares = np.interp([0, 0.2, 0.7, 1], *line.get_data())
    np.testing.assert_allclose(shares, [1, 5 / 6, 1 / 2, 0])


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("td3_bc", "TD3+BC"),
        ("learner=cql learner.weight=5", "CQL (weight=5)"),
        ("penalty=bernstein", "FVI (bernstein penalty)"),
        ("tabular elliptical beta=auto", "Tabular FVI (elliptical penalty)"),
        ("tabular elliptical beta=3", "Tabular FVI (elliptical, beta=3)"),
        ("learner=mine", "Ours"),
        ("A label of one's own", "A label of one's own"),
    ],
)
def test_display_names(method, name):
    assert display_name(method, {"mine": "Ours"}) == name
