import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from torch_offrl.analysis.findings import findings


def rows(method, scores, problem="maze", **columns):
    """Values are scores too, and all of the suboptimality is spurious."""
    scores = np.asarray(scores, dtype=float)
    usual = {
        **{"task": "control", "size": 10, "beta": "0", "beta_used": 0.0, "converged": True},
        **{"uniform_value": 0, "behavior_value": 0.3, "optimal_value": 1, "estimate": 1},
        **{"score": scores, "value": scores, "spurious": 1 - scores, "intrinsic": 0},
    }
    labels = {"method": method, "problem": problem, "seed": range(len(scores))}
    return pd.DataFrame(usual | labels | columns)


def text(*tables):
    return " ".join(findings(pd.concat(tables, ignore_index=True)))


def test_a_tie_is_a_paired_difference_that_is_not_significant():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(12):
        first = rng.uniform(size=6)
        second = first - rng.normal(0.05, 0.05, 6)
        is_tied = ttest_rel(first, second).pvalue > 0.05
        assert ("tied with" in text(rows("a", first), rows("b", second))) == is_tied
        outcomes.add(is_tied)
    assert len(outcomes) == 2


def test_each_loser_is_explained_by_the_largest_part_of_its_suboptimality():
    found = text(
        rows("naive", [0.2, 0.2]),
        rows("wary", [0.9, 0.9], beta="auto", beta_used=[0, 2.5], intrinsic=0.05),
        rows("twin", [0.9, 0.9], beta="1"),
        rows("timid", [0.6, 0.6], spurious=-3, intrinsic=3.4),
    )
    assert found == (
        "On maze, at size 10, wary is best with a mean score of 0.90, tied with twin (0.90). "
        "Tied means that 2 seeds cannot show a difference with 95% confidence. "
        "Behind it are timid (0.60) and naive (0.20). "
        "Uniform play scores 0, the logger 0.30, and optimal play 1. "
        "Why timid does worse: it undervalues the optimal actions by 3.4, where the best "
        "undervalues them by 0.05. "
        "Why naive does worse: it overvalues the actions it picks by 0.8, where the best "
        "overvalues its own by 0.1. "
        "The weight that auto chose was 0 to 2.5 (0 in 1 of 2 fits) for wary."
    )


def test_problems_weigh_the_same_and_only_those_that_all_learners_met_count():
    found = text(
        *(rows("a", [0.9] * 9), rows("b", [0.8] * 9)),
        *(rows("a", [0.1] * 2, "lake"), rows("b", [0.6] * 2, "lake")),
        rows("a", [1] * 9, "easy"),
    )
    assert found.startswith("Over 2 problems, b wins with a mean score of 0.70.")
    assert "(most of all on lake, at size 10)" in found
    assert found.endswith("1 more case with other learners or tasks.")


@pytest.mark.parametrize("task", ["control", "evaluation"])
def test_diverging_is_no_way_to_win(task):
    wild = rows("wild", [1, 1, np.nan], converged=[True, True, False], task=task)
    found = text(wild, rows("tame", [0.8] * 3, task=task))
    assert found.startswith("On maze, at size 10, tame")
    assert "1 of its 3 fits diverged" in found


def test_an_evaluation_is_won_by_the_least_error():
    true = {"scores": [0.5] * 3, "task": "evaluation"}
    found = text(rows("high", **true, estimate=0.9), rows("near", **true, estimate=0.4))
    assert "near wins with a mean absolute error of 0.1." in found
    assert found.endswith("its estimates are too high, by 0.4.")


def test_a_fault_that_the_winner_shares_explains_nothing():
    found = text(rows("a", [0.9, 0.9], intrinsic=50), rows("b", [0.2, 0.2], intrinsic=40))
    assert "Why b does worse: it overvalues the actions it picks by 0.8" in found
