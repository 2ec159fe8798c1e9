import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torch_offrl as package

EXAMPLES = Path(__file__).parents[2] / "examples"
NAIVE = {"penalty": package.NoPenalty()}


def bandit(seed, rows=600, effect=0.0, vectors=False):
    """The first of three actions pays `effect` more where the state is high."""
    rng = np.random.default_rng(seed)
    level, action = rng.random(rows), rng.integers(3, size=rows)
    reward = 1.0 * (rng.random(rows) < 0.3 + effect * (action == 0) * (level > 0.5))
    state = level if vectors else (20 * level).astype(int)
    return pd.DataFrame({"state": state, "action": action, "reward": reward})


class Contrary(package.CustomLearner):
    def fit(self, problem, log, seed):
        return np.ones(problem.states, dtype=int)


def test_noise_in_the_rows_that_trained_a_policy_is_no_gain():
    policies = [package.fit(bandit(seed), **NAIVE) for seed in range(25)]
    verdicts = pd.DataFrame(policy.verdict.model_dump() for policy in policies)
    assert np.mean([policy.estimate for policy in policies]) > 0.4  # the control: the truth is 0.3
    assert abs(verdicts["policy_value"].mean() - 0.3) < 4 * verdicts["policy_value"].sem()
    # 5 of 25 is beyond the 1% tail of a binomial with chance 0.05.
    assert ((verdicts["gain_low"] > 0) | (verdicts["gain_high"] < 0)).sum() < 5


@pytest.mark.parametrize("vectors", [False, True])
def test_a_real_gain_is_found_and_measured(vectors):
    learner = package.Linear(fourier_features=20) if vectors else None
    verdict = package.fit(bandit(0, 3000, 0.6, vectors), learner=learner).verdict
    assert verdict.verdict == "better"
    assert verdict.gain_low < 0.6 / 2 * 2 / 3 < verdict.gain_high < verdict.gain_low + 0.15
    assert verdict.gain == pytest.approx(verdict.policy_value - verdict.logger_value)


def test_a_plug_in_that_does_harm_is_called_worse():
    verdict = package.fit(bandit(0, 3000, 0.6), learner=Contrary()).verdict
    assert verdict.verdict == "worse"
    assert verdict.gain_low < -0.1 < verdict.gain_high


@pytest.mark.parametrize("timing", [{"discount": 0.9}, {"horizon": 20}])
def test_a_policy_identical_to_the_logger_gains_nothing_though_episodes_are_cut_off(timing):
    state = np.random.default_rng(0).integers(2, size=(60, 6))
    now = state[:, :-1].ravel()
    log = {"episode": np.arange(300) // 5, "state": now, "action": now, "reward": 1.0 + now}
    policy = package.fit(log | {"next_state": state[:, 1:].ravel()}, **timing)
    verdict = policy.verdict
    assert verdict.verdict == "cannot_tell"
    assert (verdict.gain, verdict.gain_low, verdict.gain_high) == (0, 0, 0)
    assert verdict.logger_value == pytest.approx(1.5 * timing.get("horizon", 10), rel=0.1)
    assert "cut off" in " ".join(verdict.reasons)


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_too_few_episodes_are_named(rows):
    verdict = package.fit(bandit(0, rows, 0.7)).verdict
    assert (verdict.verdict, verdict.trusted) == ("cannot_tell", False)
    assert "too few decisions" in verdict.reasons[0]
    assert "NaN" not in verdict.model_dump_json()


def test_fit_writes_the_verdict_and_the_page_opens_with_it(offrl, no_figures):
    log = pd.read_csv(EXAMPLES / "machines.csv").replace({"worn": "<b>worn"})
    log.drop(columns="next_state").to_csv("log.csv", index=False)
    status, out, _ = offrl("fit log.csv --out policy discount=0.9")
    verdict = json.loads(Path("policy/verdict.json").read_text())
    assert (status, verdict["verdict"]) == (0, "better")
    assert verdict["gain_low"] < 85.1 - 49.4 < verdict["gain_high"]  # the simulator's own values
    assert package.load_policy("policy").verdict.gain == verdict["gain"]
    page = Path("policy/report.html").read_text()
    assert "<b>worn" not in page
    shown = html.unescape(page).partition("<details>")[0]
    assert shown.index("is better than today's practice.</h1>") < shown.index("<h2>")
    warnings = [line[9:] for line in out.splitlines() if line.startswith("warning: ")]
    assert warnings
    assert all(line in shown for line in (*warnings, *verdict["reasons"]))

    assert offrl("fit log.csv --out policy discount=0.9 verdict=false --overwrite")[0] == 0
    assert not Path("policy/verdict.json").exists()
    assert package.load_policy("policy").verdict is None


def test_every_form_of_a_rule_gives_the_same_answer(offrl):
    log = bandit(0, 2000, 0.6).assign(mine=lambda t: np.where(t["state"] >= 10, 0, 1))
    log.to_csv("log.csv", index=False)
    table = {state: 0 if state >= 10 else 1 for state in range(20)}
    pd.DataFrame({"state": table.keys(), "action": table.values()}).to_csv("rule.csv", index=False)
    Path("rule.py").write_text("def choose(state):\n    return 0 if state >= 10 else 1\n")
    means = log[log["action"] == log["mine"]].groupby("state")["reward"].mean()
    expected = log["state"].map(means).mean()
    for rule in (table, table.get):
        assert package.evaluate(rule, log).estimate == pytest.approx(expected)
    for rule in ("rule.csv", "rule.py:choose", "column:mine"):
        out = offrl(f"evaluate {rule} log.csv")[1]
        assert float(out.split()[2]) == pytest.approx(expected, rel=1e-5)
        assert "verdict: better" in out
    assert "verdict: worse" in offrl("evaluate uniform log.csv against=rule.csv")[1]


def test_pairing_cancels_the_noise_that_two_policies_share():
    log, usual = bandit(0, 3000, 0.6), dict.fromkeys(range(20), 1)
    found = package.evaluate(usual | {19: 0}, log, against=usual)
    assert found.verdict.verdict == "better"
    assert found.verdict.gain_low < 0.6 / 20 < found.verdict.gain_high
    assert found.verdict.gain_high - found.verdict.gain_low < (found.high - found.low) / 2


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({0: 1}, "has no action for the state"),
        (lambda state: "fly", "'fly', which .* never tried"),
        (lambda state: {0: 0.5, 1: 0.2}, "no distribution"),
        (lambda state: 1 / 0, "ZeroDivisionError"),
        ("column:absent", "no column 'absent'"),
        (3, "is no action of the log"),
        (0.5j, "cannot be complex"),
    ],
)
def test_a_faulty_rule_is_refused(rule, message):
    with pytest.raises(package.InputError, match=message):
        package.evaluate(rule, bandit(0))


def test_the_log_that_trained_a_policy_does_not_flatter_it():
    log = bandit(0)
    policy = package.fit(log, **NAIVE)
    assert package.evaluate(policy, log[::-1]).estimate == policy.verdict.policy_value
    unchecked = package.evaluate(package.fit(log, verdict=False, **NAIVE), log)
    assert unchecked.verdict.verdict == "cannot_tell"
    assert "this very log" in unchecked.verdict.reasons[0]


def test_nearly_the_log_that_trained_a_policy_does_not_flatter_it():
    logs = [bandit(seed) for seed in range(10)]
    found = [package.evaluate(package.fit(log, verdict=False, **NAIVE), log[1:]) for log in logs]
    assert np.mean([each.estimate for each in found]) > 0.38  # the control: the truth is 0.3
    assert all(each.verdict.verdict == "cannot_tell" for each in found)
    assert all(each.low < 0.3 and each.verdict.gain_low < 0 for each in found)


@pytest.mark.parametrize("rival", [False, True])
def test_only_the_new_episodes_of_a_log_that_grew_are_judged(rival):
    old, new = bandit(0, 600), bandit(1, 600)
    policy, grown = package.fit(old, verdict=False, **NAIVE), pd.concat([old, new])
    first, second = ("uniform", policy) if rival else (policy, "uniform")
    found, alone = (package.evaluate(first, log, against=second) for log in (grown, new))
    # A few new episodes that follow the old ones may go with them.
    assert 500 < found.verdict.episodes <= alone.verdict.episodes == 600
    assert found.verdict.trusted
    assert found.verdict.gain_low < 0 < found.verdict.gain_high
    assert "were left out" in " ".join(found.warnings)


def test_a_rival_recognizes_its_log_though_the_first_policy_codes_it_differently():
    rng = np.random.default_rng(0)
    old, new = (
        bandit(seed, 200, vectors=True).assign(plan=rng.choice(list(plans), 200))
        for seed, plans in enumerate(["abc", "bc"])
    )
    keys = NAIVE | {"learner": package.Linear(), "columns": {"state": ["state", "plan"]}}
    first, rival = (package.fit(log, verdict=False, **keys) for log in (old, new))
    assert "this very log" in package.evaluate(first, new, against=rival).verdict.reasons[0]


def test_the_stored_verdict_is_not_given_for_another_reward_range():
    log = bandit(0, 1000, 0.6)
    policy = package.fit(log)
    assert package.evaluate(policy, log, reward_range=(0, 1)).verdict == policy.verdict
    assert package.evaluate(policy, log, reward_range=(-100, 1)).value_lower_bound < 0


def chain(seed, episodes=200):
    """Action 1 pays 1 less now, and leads to the state that pays 3 more."""
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=(episodes, 5))
    state = np.column_stack([rng.integers(2, size=episodes), action[:, :-1]]).ravel()
    log = {"episode": np.arange(5 * episodes) // 5, "state": state, "action": action.ravel()}
    reward = 3 * state - action.ravel() + rng.normal(0, 0.1, len(state))
    return pd.DataFrame(log | {"reward": reward, "next_state": action.ravel()})


def test_a_discount_of_zero_is_a_discount(offrl, no_figures):
    log = chain(0)
    now = 3 * log["state"][::5].mean()
    patient, myopic = (package.fit(log, discount=discount) for discount in (0.9, 0))
    assert package.evaluate(patient, log, discount=0).estimate == pytest.approx(now - 1, abs=0.03)
    assert myopic.verdict.policy_value == pytest.approx(now, abs=0.03)
    assert myopic.verdict.gain_low < 0.5 < myopic.verdict.gain_high
    assert package.evaluate(myopic, log, discount=0).verdict == myopic.verdict
    single_steps = log[["state", "action", "reward"]]
    assert package.evaluate(myopic, single_steps).estimate == pytest.approx(1.5, abs=0.2)

    log.to_csv("log.csv", index=False)
    patient.save("patient")
    out = offrl("evaluate patient log.csv discount=0")[1]
    assert float(out.split()[2]) == pytest.approx(now - 1, abs=0.03)
    assert "discount: 0;" in offrl("fit log.csv --out myopic discount=0")[1]
    assert package.load_policy("myopic").verdict.policy_value == myopic.verdict.policy_value


def test_separate_transitions_start_from_those_of_the_first_step():
    log = chain(0).assign(step=np.arange(1000) % 5).drop(columns="episode")
    policy = package.fit(log.sample(frac=1, random_state=0), horizon=5, **NAIVE)
    true = 3 * log["state"][::5].mean() + 4 * (3 - 1)
    assert policy.estimate == pytest.approx(true, abs=0.1)
    assert true - 0.5 < policy.value_lower_bound < true


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_verdict_opens(version):
    path = Path(__file__).parents[1] / f"cases/formats/verdicts/verdict_{version}.json"
    stored, verdict = (
        json.loads(path.read_text()),
        package.Verdict.model_validate_json(path.read_text()),
    )
    assert (stored.pop("format_version"), verdict.verdict) == (version, "better")
    assert stored.items() <= verdict.model_dump(mode="json").items()
    assert str(verdict).startswith("verdict: better")


def test_a_verdict_quotes_no_figures_but_its_own():
    verdict = package.fit(bandit(0, 3000, 0.6)).verdict
    remarks = [line[2:] for line in str(verdict).splitlines() if line.startswith("- ")]
    assert verdict.trusted
    assert remarks == [*verdict.reasons, verdict.about]


@pytest.mark.lengthy
def test_a_network_is_judged_on_rows_that_it_did_not_memorize():
    rng = np.random.default_rng(0)
    states, action = rng.normal(size=(600, 20)), rng.integers(2, size=600)
    log = pd.DataFrame(states).add_prefix("state_").assign(action=action)
    noise, keys = rng.normal(size=600), NAIVE | {"learner": package.Neural(max_iterations=10)}
    policy = package.fit(log.assign(reward=noise), **keys)
    is_followed = policy.predict(states)["action"] == action
    # The control: on its own rows, it seems to gain over four standard errors.
    assert noise[is_followed].mean() - noise.mean() > 4 / 600**0.5
    assert policy.verdict.gain_low < 0 < policy.verdict.gain_high

    signs = np.sign(states[:, 0])
    policy = package.fit(log.assign(reward=signs * (2 * action - 1) + 0.3 * noise), **keys)
    fresh = rng.normal(size=(5000, 20))
    true = (np.sign(fresh[:, 0]) * (2 * policy.predict(fresh)["action"] - 1)).mean()
    assert policy.verdict.verdict == "better"
    assert 0.3 < policy.verdict.gain_low < true < policy.verdict.gain_high
    assert 0.3 < policy.value_lower_bound < true


@pytest.mark.parametrize(
    ("names", "objects"),
    [
        ({"learner": "cloning"}, {"learner": package.Cloning()}),
        ({"penalty": "ensemble"}, {"penalty": package.Ensemble()}),
        ({"learner": "linear", "penalty": "none"}, {"learner": package.Linear()} | NAIVE),
    ],
)
def test_fit_takes_the_names_of_the_command(names, objects):
    log = bandit(0)
    named, built = (package.fit(log, verdict=False, **keys) for keys in (names, objects))
    assert names.items() <= named.description.settings.items()
    pd.testing.assert_frame_equal(named.predict(log), built.predict(log))


def test_an_unknown_name_is_refused_with_the_known_ones():
    with pytest.raises(package.InputError, match=r"learner must be one of .*cloning.*not 'clone'"):
        package.fit(bandit(0), learner="clone")


def test_the_bound_for_vectors_says_something():
    learner = package.Linear(fourier_features=20)
    policy = package.fit(bandit(1, 3000, 0.6, vectors=True), learner=learner)
    assert 0.45 < policy.value_lower_bound < 0.6  # the logger earns 0.4, and the best policy 0.6


def test_the_bound_for_vectors_heeds_the_reward_range():
    log, rule = bandit(0, 1000, 0.6, vectors=True), lambda state: 0
    assert 0.5 < package.evaluate(rule, log).value_lower_bound < 0.6
    # The 333 or so rows with that action would often miss a loss of 100 with a chance of 1 in 200.
    assert package.evaluate(rule, log, reward_range=(-100, 1)).value_lower_bound < 0.6 - 100 / 200
