"""The page and departures.csv, against counts that are taken from the log by other means."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torch_offrl import load_policy
from torch_offrl.applied.tree import grow

KEYS = "columns.state=[age,plan] columns.action=offer columns.reward=visit"


def trial(effect, rows=3000, seed=0):
    """An offer raises the visits of the young by `effect`, and lowers those of the others."""
    rng = np.random.default_rng(seed)
    age, plan = rng.uniform(20, 60, rows).round(1), rng.choice(["basic", "=gold"], rows)
    offer = rng.choice(["none", "coupon"], rows)
    rate = 0.4 + effect * (offer == "coupon") * np.where(age < 45, 1, -1)
    visit = 1 * (rng.random(rows) < rate)
    return pd.DataFrame({"age": age, "plan": plan, "offer": offer, "visit": visit})


def fitted(offrl, log, keys):
    """The page's text outside its details, the cells of its tables, and the verdict."""
    log.to_csv("log.csv", index=False)
    assert offrl(f"fit log.csv --out policy {keys}")[0] == 0
    page = Path("policy/report.html").read_text().partition("<details>")[0]

    def plain(markup):
        return " ".join(html.unescape(re.sub("<.*?>", "", markup)).split())

    tables = [
        [list(map(plain, re.findall("(?s)<td.*?</td>", row))) for row in table.split("<tr>")[2:]]
        for table in re.findall("(?s)<table.*?</table>", page)
    ]
    return plain(page), tables, json.loads(Path("policy/verdict.json").read_text())


def test_better_names_the_outcome_and_counts_every_row(offrl):
    log = trial(0.3)
    text, (*_, overall, rules), verdict = fitted(offrl, log, f"{KEYS} learner=shrunk_linear")
    chosen = load_policy("policy").predict(log[["age", "plan"]])["action"]
    is_kept = chosen == log["offer"]
    assert "The policy is better than today's practice." in text
    value, today = map(float, re.search(r"visit: ([\d.]+)% against ([\d.]+)% today", text).groups())
    assert today == pytest.approx(100 * log["visit"].mean(), abs=0.5)
    assert value == pytest.approx(100 * log["visit"][is_kept].mean(), abs=2)
    (interval,) = re.findall(r"([-+][\d.]+) to ([-+][\d.]+) points", text)
    ends = [100 * verdict["gain_low"], 100 * verdict["gain_high"]]
    assert list(map(float, interval)) == pytest.approx(ends, abs=0.5)
    single = float(re.search(r"Yes\. .* always choose coupon, with visit at ([\d.]+)%", text)[1])
    assert single == pytest.approx(100 * log["visit"][log["offer"] == "coupon"].mean(), abs=1.5)

    assert f"3,000 decisions, the policy would have changed {(~is_kept).sum():,}" in text
    for action, *cells in overall:
        shares = ((column == action).agg(["sum", "mean"]) for column in (log["offer"], chosen))
        assert cells == [f"{count:,.0f} ({share:.0%})" for count, share in shares]
    assert len(rules) > 1
    for where, decisions, mix, _, unchanged in rules:
        query = re.sub(r" is (\S+)", r" == '\1'", where.replace("≤", "<="))
        rows = log.query(query)
        assert [decisions, unchanged] == [f"{len(rows):,}", f"{is_kept[rows.index].sum():,}"]
        assert where.count("age ≤") < 2
        assert f"none {(rows['offer'] == 'none').mean():.0%}" in mix

    counts = pd.crosstab([log["age"], log["plan"], chosen], log["offer"]).reset_index()
    own = np.where(counts["action"] == "none", counts["none"], counts["coupon"])
    expected = counts.assign(own=own)[2 * own < counts["none"] + counts["coupon"]]
    departures = pd.read_csv("policy/departures.csv")
    assert set(departures["plan"]) == {"basic", "'=gold"}
    departures["plan"] = departures["plan"].str.lstrip("'")
    both = expected.merge(departures, on=["age", "plan"])
    assert len(both) == len(expected) == len(departures)
    assert (both["policy_samples"] == both["own"]).all()
    assert (both["visits"] == both["none"] + both["coupon"]).all()
    assert (log["age"][departures["first_line"] - 2].to_numpy() == departures["age"]).all()


def test_worse_shows_a_cost_as_a_cost_and_the_whole_policy(offrl):
    rng = np.random.default_rng(0)
    state, action = rng.choice(["north", "south"], 600), rng.choice(["van", "van", "bike"], 600)
    log = pd.DataFrame({"state": state, "action": action})
    log["cost"] = np.where(action == "van", 12, 6) + rng.normal(size=600)
    text, (*_, rules), _ = fitted(offrl, log, "learner=cloning")
    assert "The policy is worse than today's practice." in text
    assert "Do not use it." in text
    assert "lower is better" in text
    shown = map(float, re.search(r"cost: ([\d.]+) against ([\d.]+) today", text).groups())
    means = [log["cost"][action == "van"].mean(), log["cost"].mean()]
    assert list(shown) == pytest.approx(means, abs=0.1)
    low, high = map(float, re.search(r"([-+][\d.]+) to ([-+][\d.]+\d)", text).groups())
    assert 0 < low < means[0] - means[1] < high
    assert "always choose bike, with cost at" in text
    expected = {
        f"state is {name}": f"{rows:,}" for name, rows in log["state"].value_counts().items()
    }
    assert {where: decisions for where, decisions, *_ in rules} == expected
    assert {policy for *_, policy, _ in rules} == {"van 100%"}


def test_cannot_tell_gives_an_interval_around_zero_and_every_reason(offrl):
    log = trial(0, 600).assign(age=lambda log: np.where(log["age"] < 45, "young", "old"))
    text, _, verdict = fitted(offrl, log, KEYS)
    assert "This log cannot tell whether the policy is better than today's practice." in text
    low, high = map(float, re.search(r"([-+][\d.]+) to ([-+][\d.]+) points", text).groups())
    assert low < 0 < high
    today = float(re.search(r"against ([\d.]+)% today", text)[1])
    assert today == pytest.approx(100 * log["visit"].mean(), abs=0.6)
    assert all(reason in text for reason in verdict["reasons"])


def test_a_single_action_is_not_credited_to_targeting(offrl):
    log = trial(0).assign(age=lambda log: np.where(log["age"] < 45, "young", "old"))
    log.loc[(log["offer"] == "none") & (log.index % 2 == 0), "visit"] = 0
    text, (tried, overall, _), _ = fitted(offrl, log, KEYS)
    assert "The policy is simple: always choose coupon." in text
    assert "Is it worth treating cases differently? Not that this log shows." in text
    shown = {name: float(value[:-1]) / 100 for name, value in tried}
    coupon = log["visit"][log["offer"] == "coupon"]
    assert shown["always coupon (the policy)"] == pytest.approx(coupon.mean(), abs=0.005)
    assert shown["today's practice"] == pytest.approx(log["visit"].mean(), abs=0.001)
    assert [policy for *_, policy in overall] == ["3,000 (100%)", "0 (0%)"]


def test_continuous_actions_are_shown_in_bands_and_as_averages(offrl):
    rng = np.random.default_rng(0)
    ward, dose = rng.choice(["east", "west"], 400), rng.uniform(0, 50, 400)
    log = pd.DataFrame({"state": ward, "dose": dose})
    log["reward"] = -(((dose - np.where(ward == "east", 15, 35)) / 10) ** 2)
    keys = "columns.action=dose learner=cloning learner.gradient_steps=20"
    text, (*_, bands, wards), _ = fitted(offrl, log, keys)
    chosen = load_policy("policy").predict(log[["state"]])["action"]
    is_moved = abs(chosen - dose) > 0.1 * np.ptp(dose)
    assert f"would have changed {is_moved.sum()} " in text
    assert f"from dose {dose.mean():.1f} to dose {chosen.mean():.1f}" in text
    assert [row[0] for row in bands] == ["up to 10", "10 to 20", "20 to 30", "30 to 40", "over 40"]
    for column, amounts in ((1, dose), (2, chosen)):
        counts = np.histogram(amounts, np.arange(0, 51, 10))[0]
        assert [int(row[column].split()[0]) for row in bands] == counts.tolist()
    for where, _, today, policy, _ in wards:
        own = ward == where.removeprefix("state is ")
        assert [today, policy] == [f"dose {x[own].mean():.1f}" for x in (dose, chosen)]


def test_the_tree_recovers_a_rule_on_two_columns_and_ignores_a_third():
    states = pd.DataFrame(np.random.default_rng(0).random((900, 3)), None, ["age", "noise", "wear"])
    action = (states["age"] > 0.5) * (1 + (states["wear"] > 0.3))
    leaves = [[words for *_, words in leaf] for leaf in grow(states, np.eye(3)[action])]
    assert {words.split()[0] for leaf in leaves for words in leaf} == {"age", "wear"}
    parts = [states.eval(" and ".join(leaf).replace("≤", "<=")) for leaf in leaves]
    assert sum(action[part].value_counts().max() for part in parts) > 0.97 * 900
