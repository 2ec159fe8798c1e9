"""A network's elliptical and ensemble widths, sums of penalties, and what `auto` rules out."""

import numpy as np
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.algorithms.coverage import CoverageAt
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.instances import Disguised
from torch_offrl.models.scaling import Scaling
from torch_offrl.problem import Problem
from torch_offrl.selection import held_out
from torch_offrl.selection.mean_rewards import allowed_values

TINY = offrl.Neural(hidden=8, gradient_steps=16, steps_per_backup=2, batch_size=32)
SMALL = offrl.Neural(hidden=16, gradient_steps=600, learning_rate=0.04)
LOOKS = Disguised(states=4, looks=10, actions=3, discount=0.5, time_limit=6)
WIDTHS = [offrl.Elliptical, offrl.Ensemble]
COUNTS, DEVIATIONS = np.array([[400, 25], [25, 400]]), np.array([1.0, 3.0])


def widths(penalty, deviations=DEVIATIONS, counts=COUNTS):
    """[2, 2] for two states with noise of their own, from the `counts` of their actions."""
    pair = np.repeat(np.arange(4), counts.ravel())
    reward = pair / 10 + np.random.default_rng(0).normal(size=len(pair)) * deviations[pair // 2]
    zero, one = np.zeros_like(pair), np.ones_like(pair)
    rows = Episodes(zero, zero, pair, zero, one > 0, one, reward, reward**2, np.arange(len(pair)))
    available = torch.ones(2, 2, dtype=torch.bool)
    problem = Problem(available=available, reward_range=(-20, 20), horizon=1)
    data = SparseCounts.of(problem, [0], len(pair), [rows])
    return next(iter(SMALL.begin_fit(data, penalty))).width[0, 0].numpy()


@pytest.mark.parametrize(("kind", "factor"), [(WIDTHS[0], 1.2), (WIDTHS[1], 1.6)])
def test_a_width_is_the_standard_error_of_a_pairs_mean(kind, factor):
    ratios = widths(kind(beta=1)) / (DEVIATIONS[:, None] / np.sqrt(COUNTS))
    assert (np.abs(np.log(ratios)) < np.log(factor)).all(), ratios


@pytest.mark.parametrize("kind", WIDTHS)
def test_an_untried_action_is_uncertain_although_rewards_are_exact(kind):
    found = widths(kind(beta=1), np.zeros(2), np.array([[400, 0], [200, 200]]))
    assert found[0, 1] > 5 * max(found[0, 0], *found[1])


def test_paired_members_more_often_find_the_most_logged_action_the_surest():
    logger = offrl.EpsilonOptimal(epsilon=0.6)
    data = offrl.sample(offrl.Job(instance=LOOKS, behavior=logger, seeds=3), 400)
    rule = SMALL.begin_fit(data, offrl.Ensemble(beta=1)).rule()
    inputs = rule.scaling.inputs(data.problem.inputs, torch.tensor(0))[0]
    usual, members = rule.coverage.logger(inputs).argmax(-1), rule.coverage.members
    paired, plain = members.paired(inputs).transpose(1, 2), members(inputs)
    torch.testing.assert_close(paired.mean(1), plain.mean(1))
    wrong, wrong_plain = ((q.std(1).argmin(-1) != usual).sum() for q in (paired, plain))
    assert 2 * wrong < wrong_plain


@pytest.mark.parametrize("kind", WIDTHS)
@pytest.mark.lengthy
def test_a_width_falls_as_the_log_grows_and_support_does_not(kind):
    def fall(penalty):
        data = offrl.Data(size=[20, 2000])
        learner = SMALL.model_copy(update={"gradient_steps": 240})
        job = offrl.Job(
            instance=LOOKS,
            behavior=offrl.Mixed(),
            data=data,
            learner=learner,
            penalty=penalty,
            seeds=1,
            lower_bound=False,
        )
        small, large = offrl.run(job)["optimal_width"]
        return small / large

    assert fall(kind(beta=1)) > 4
    assert kind is offrl.Ensemble or fall(offrl.Support(beta=1)) < 4


@pytest.mark.lengthy
def test_the_covering_beta_covers_most_errors_and_no_more():
    settings = {"learner": SMALL, "penalty": offrl.Elliptical(beta=1), "lower_bound": False}
    rows = offrl.run(offrl.Job(instance=LOOKS, seeds=4, **settings))
    assert 0.8 < rows["width_coverage"].mean() < 0.995
    assert rows["width_ratio"].mean() < 6


def test_the_tables_of_the_coverage_hold_what_its_networks_give():
    instance = LOOKS.model_copy(update={"horizon": 3, "discount": None, "time_limit": None})
    data = offrl.sample(offrl.Job(instance=instance, seeds=2), 20)
    rule = TINY.begin_fit(data, offrl.Ensemble(beta=1, members=3)).rule()
    replay = data.replay(True, "test")
    folds = replay.of([rows for rows in replay.logs for _ in range(2)], "folds")
    batch = rule.scaling.standardized(folds.draw(0, 50))
    looked_up, computed = (
        CoverageAt(rule.coverage, rule.scaling, batch.state, batch.step, number)
        for number in (batch.number, None)
    )
    assert set(rule.coverage.tables) == {"logger", "width", "members"}
    for name in ("width", "rarity", "member_q"):
        torch.testing.assert_close(
            getattr(looked_up, name)(), getattr(computed, name)(), rtol=1e-3, atol=1e-5
        )


@pytest.mark.parametrize("learner", [TINY, offrl.Tabular(), offrl.Linear()])
def test_a_sum_is_that_of_its_terms(learner):
    data = offrl.sample(offrl.Job(instance=offrl.instances.LinearMDP(horizon=1), seeds=1), 50)

    def gamma(penalty):
        return next(iter(learner.begin_fit(data, penalty))).penalty

    names = ["support", "elliptical", "ensemble"]
    parts = offrl.Support(beta=1), offrl.Elliptical(beta=4), offrl.Ensemble(beta=6)
    total = gamma(offrl.Sum(of=names, times=[0.5, 2, 3], beta=2))
    torch.testing.assert_close(total, sum(map(gamma, parts)), rtol=1e-4, atol=1e-6)
    with pytest.raises(ValueError, match="a weight for each"):
        offrl.Sum(of=names, times=[1, 2])


def costs(mdp_file, random_arrays):
    """Every mean reward is from -2 to -1, and the state 0 ends the episode."""
    arrays = random_arrays(0, discount=0.9) | {"reward_noise": "none"}
    arrays["rewards"] = -1 - np.random.default_rng(0).random(arrays["rewards"].shape)
    arrays |= {"terminal": np.arange(5) == 0, "initial": np.arange(5) / 10}
    job = offrl.Job(instance=mdp_file(arrays | {"reward_range": [-9, 9]}), seeds=1)
    return offrl.sample(job, 300)


def test_noisy_costs_allow_no_positive_value(mdp_file, random_arrays):
    replay = costs(mdp_file, random_arrays).replay(True, "test")
    (rows,) = replay.logs
    noise = np.random.default_rng(0).normal(size=len(rows.pair)) * np.sqrt(rows.samples)
    replay = replay.of([rows._replace(reward_sum=rows.reward_sum + noise)], "noisy")
    scaling = Scaling(replay, clip=True)
    limits = allowed_values(replay, scaling, SMALL.cheaper(replay.problem, 0.3))
    low, high = (float(scaling.levels[0, 0] + scaling.deviation * q) for q in limits)
    assert -30 < low < -17
    assert -1.3 < high < 0


@pytest.mark.parametrize(("claim", "wins"), [(-2, True), (43, False)])
def test_a_value_that_the_mean_rewards_rule_out_never_wins(
    monkeypatch, mdp_file, random_arrays, claim, wins
):
    def evaluation(candidates, *_):
        scaling, worth = candidates.rule.scaling, torch.tensor([claim] * 4 + [-6] * 3)
        values = ((worth - scaling.levels[0, 0]) / scaling.deviation).expand(2, -1)
        return values, torch.full_like(values, 1e-3)

    monkeypatch.setattr(held_out, "fitted_q_evaluation", evaluation)
    monkeypatch.setattr(held_out, "candidate_betas", lambda *_: torch.arange(7.0).double()[None])
    learner = SMALL.model_copy(update={"gradient_steps": 160})
    assert (learner.begin_fit(costs(mdp_file, random_arrays), offrl.Support()).betas < 4) == wins


def test_short_episodes_keep_a_lead_clear_at_a_discount_near_1():
    """Each episode is one choice, and the rare action pays half a deviation more."""
    rng, rows = np.random.default_rng(0), 4000
    is_rare, x = rng.random(rows) < 0.3, rng.normal(size=rows)
    log = {"state_0": x, "next_state_0": x, "action": is_rare.astype(int), "terminated": x == x}
    log |= {"episode": np.arange(rows), "reward": 0.5 * is_rare + rng.normal(size=rows)}
    learner = SMALL.model_copy(update={"gradient_steps": 160})
    policy = offrl.fit(log, discount=0.99, learner=learner, verdict=False)
    assert policy.predict([[-1.0], [0.0], [1.0]])["action"].astype(int).tolist() == [1, 1, 1]
