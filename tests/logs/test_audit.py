"""A fault is written into a clean log. It must be refused, and the key it names must undo it."""

import csv
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log

AUDITS = Path(__file__).parents[1] / "cases/audits"
CASES = {c["log"]: c for c in csv.DictReader((AUDITS / "expected.csv").read_text().splitlines())}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def played(kind, episodes=80, seed=0, limit=10, ending=0.05, noise=0.5):
    """`kind` is labels or vectors. The logger leans to an action that depends on the state."""
    rng, steps = np.random.default_rng(seed), []
    worth, moves = rng.normal(size=(6, 3)) + 0.5, rng.dirichlet(np.full(6, 0.3), (6, 3))
    pushes, slopes = rng.normal(size=(2, 3, 3))
    state = rng.integers(2, size=episodes) if kind == "labels" else rng.normal(size=(episodes, 3))
    is_on = np.ones(episodes, dtype=bool)
    for step in range(limit):
        usual = state % 3 if kind == "labels" else state.argmax(1)
        action = np.where(rng.random(episodes) < 0.4, usual, rng.integers(3, size=episodes))
        if kind == "labels":
            mean = worth[state, action]
            after = (moves[state, action].cumsum(1)[:, :-1] < rng.random((episodes, 1))).sum(1)
        else:
            mean = np.tanh((slopes[action] * state).sum(1)) + worth[0, action]
            after = 0.9 * state + 0.4 * pushes[action] + 0.1 * rng.normal(size=state.shape)
        ended = rng.random(episodes) < ending
        parts = {"episode": np.arange(episodes), "step": step, "action": action}
        parts |= {"reward": (mean + noise * rng.normal(size=episodes)).round(2)}
        parts |= {"terminated": ended, "truncated": ~ended & (step == limit - 1)}
        for role, values in (("state", state), ("next_state", after)):
            parts |= (
                {role: values}
                if kind == "labels"
                else {f"{role}_{i}": values[:, i] for i in range(3)}
            )
        steps.append(pd.DataFrame(parts)[is_on])
        state, is_on = after, is_on & ~ended
    return pd.concat(steps).sort_values(["episode", "step"], ignore_index=True)


def named(table, role):
    return [name for name in table if name.startswith(role)]


def bare(table):
    return table.drop(columns=named(table, "next_state"))


def refusal(table, **keys):
    """The message, the keys of its repair, and the keys that vouch for the log."""
    with pytest.raises(offrl.InputError) as caught:
        read_log(table, Columns(**keys))
    message = str(caught.value)
    assert "\n" not in message and len(message) < 450
    found = re.findall(r"columns\.(\w+)=\[?([-\w.,]*\w)", message)
    found = [(key, value.split(",") if "," in value else value) for key, value in found]
    return message, dict(found[:-1]), dict(found[-1:])


def steps(log):
    states = [str(state) for state in log.states.tolist()]
    rows = zip(log.state, log.action, log.reward.round(4), strict=True)
    return np.array([f"{states[state]} {log.actions[a]} {paid + 0}" for state, a, paid in rows])


def read(table, **keys):
    return read_log(table, Columns(**keys))


SLOW = pytest.mark.slow


@pytest.fixture(
    params=[
        "labels without next",
        *(pytest.param(form, marks=SLOW) for form in ("labels", "vectors", "vectors without next")),
    ]
)
def clean(request):
    table = played(request.param.split()[0], seed=len(request.param))
    return bare(table) if "without" in request.param else table


@pytest.mark.parametrize(
    ("role", "lag"), [("reward", 1), ("reward", -2), ("action", 3), ("action", -1)]
)
def test_a_column_that_lags(clean, role, lag):
    table = clean.assign(**{role: clean.groupby("episode")[role].shift(lag, fill_value=0)})
    _, repair, vouch = refusal(table)
    assert repair == {f"{role}_lag": str(lag)}
    is_kept = clean.groupby("episode")["step"].shift(-lag).notna()
    assert np.array_equal(steps(read(table, **repair)), steps(read(clean))[is_kept])
    assert len(read(table, **vouch).step) == len(table)


@pytest.mark.parametrize("kind", ["labels", "vectors"])
@pytest.mark.parametrize("limit", [1, 10])
def test_a_reward_that_lags_across_episodes(kind, limit):
    clean = bare(played(kind, 600 // limit, limit=limit)).assign(truncated=False)
    table = clean.assign(profit=clean["reward"].shift(fill_value=0)).drop(columns="reward")
    repair = refusal(table, reward="profit")[1]
    assert np.array_equal(steps(read(table, reward="profit", **repair)), steps(read(clean))[:-1])


@pytest.mark.parametrize("kind", ["labels", "vectors"])
def test_a_late_action_that_only_moves_the_state(kind):
    clean = played(kind).assign(reward=1)
    table = clean.assign(action=clean.groupby("episode")["action"].shift(fill_value=0))
    assert refusal(table)[1] == {"action_lag": "1"}


def test_a_late_reward_among_vectors():
    clean = played("vectors")
    table = clean.assign(reward=clean.groupby("episode")["reward"].shift(2, fill_value=0))
    assert refusal(table)[1] == {"reward_lag": "2"}


@pytest.mark.parametrize(("role", "lag"), [("action", 1), ("reward", -1), ("reward", 1)])
def test_a_lag_in_a_log_without_noise(role, lag):
    table = pd.read_csv(Path(__file__).parents[2] / "examples/machines.csv")
    table[role] = table.groupby("episode")[role].shift(lag, fill_value=table[role][0])
    assert refusal(table)[1] == {f"{role}_lag": str(lag)}


@pytest.mark.parametrize("kind", ["labels", "vectors"])
def test_a_late_reward_for_arriving_somewhere(kind):
    clean = played(kind)
    clean["reward"] = 2 + clean[named(clean, "next_state")[0]]
    table = clean.assign(reward=clean.groupby("episode")["reward"].shift(fill_value=0))
    assert refusal(table)[1] == {"reward_lag": "1"}


def test_a_state_that_was_written_after_the_action():
    clean = played("labels")
    table = bare(clean.assign(state=clean["next_state"]))
    repair = refusal(table)[1]
    assert np.array_equal(steps(read(table, **repair)), steps(read(clean))[clean["step"] > 0])


@pytest.mark.parametrize("scope", ["episode", "log", "to_go"])
def test_a_running_total(clean, scope):
    in_order = clean[::-1] if scope == "to_go" else clean
    rewards = clean["reward"] if scope == "log" else in_order.groupby("episode")["reward"]
    table = clean.assign(reward=rewards.cumsum())
    repair = refusal(table)[1]
    assert repair == {"cumulative": scope}
    np.testing.assert_allclose(read(table, **repair).reward, clean["reward"], atol=1e-4)


def test_a_running_total_of_ones():
    table = played("vectors")
    assert refusal(table.assign(reward=table["step"] + 1))[1] == {"cumulative": "episode"}


@pytest.mark.parametrize("kind", ["labels", "vectors"])
@pytest.mark.parametrize(
    ("fault", "layout"),
    [(fault, []) for fault in ("copy", "one column", "swapped", "two ahead")]
    + [(fault, ["episode", "step"]) for fault in ("copy", "one column")],
)
def test_a_next_state_from_another_row(kind, layout, fault):
    clean = played(kind)
    now, later = named(clean, "state"), named(clean, "next_state")
    table = clean.copy()
    if fault == "swapped":
        table[now + later] = clean[later + now]
    elif fault == "two ahead":
        table[later] = clean.groupby("episode")[later].shift(-1).fillna(clean[later])
    else:
        count = 1 if fault == "one column" else 3
        table[later[:count]] = clean[now[:count]]
    table = table.drop(columns=layout)
    repair = refusal(table)[1]
    if fault != "swapped":
        np.testing.assert_array_equal(
            read(table, **repair).next_state, read(bare(clean)).next_state
        )


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_log_appended_to_itself(clean, shuffled):
    table = pd.concat([clean, clean.assign(episode=clean["episode"] + 1000)])
    table = table.sample(frac=1, random_state=0) if shuffled else table
    repair = refusal(table)[1]
    assert np.array_equal(steps(read(table, **repair)), steps(read(clean)))


def conversions(rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"state": rng.integers(3, size=rows), "action": rng.integers(2, size=rows)}
    return pd.DataFrame(columns | {"reward": rng.random(rows) < 0.2})


def test_exports_that_overlap_even_in_a_small_table():
    for clean in (conversions(2000), played("vectors").drop(columns=["episode", "step"])):
        half = len(clean) // 2
        message, _, vouch = refusal(pd.concat([clean[: half + half // 2], clean[half:]]))
        assert "repeat" in message and vouch == {"trust": "repeats"}


def test_some_rows_were_copied_and_all_were_then_shuffled():
    clean = bare(played("vectors")).drop(columns=["episode", "step", "terminated", "truncated"])
    table = pd.concat([clean, clean[:200]]).sample(frac=1, random_state=0)
    assert refusal(table)[2] == {"trust": "repeats"}


@pytest.mark.parametrize("count", [2, pytest.param(7, marks=SLOW)])
def test_environments_in_turn_with_no_column(count):
    parts = [bare(played("vectors", 30, seed))[:200] for seed in range(count)]
    parts = [part.drop(columns=["episode", "step"]) for part in parts]
    table = pd.concat(parts).sort_index(kind="stable")
    repair = refusal(table)[1]
    assert np.array_equal(
        steps(read(table, **repair)), np.concatenate([steps(read(p)) for p in parts])
    )


@pytest.mark.parametrize("kind", ["labels", "vectors"])
@pytest.mark.parametrize("ending", [0, 0.03])
def test_d4rls_layout_without_timeouts(kind, ending):
    clean = bare(played(kind, limit=20, ending=ending)).drop(columns=["episode", "step"])
    table = clean.drop(columns="truncated")
    message, repair, _ = refusal(table)
    assert "timeouts" in message and repair == {"time_limit": "20"}
    np.testing.assert_array_equal(read(table, **repair).next_state, read(clean).next_state)


def trial(names, joint=False, rows=500):
    """The second state is an outcome of the first action, unless both actions are taken at once."""
    rng = np.random.default_rng(0)
    first, action, second, later = rng.integers(2, size=(4, rows))
    second = second if joint else np.where(rng.random(rows) < 0.7, action, second)
    values = first, action, second, later, second + rng.normal(size=rows)
    return pd.DataFrame(dict(zip([*names, "reward"], values, strict=True)))


def test_two_stages_in_a_row_under_other_names_or_in_another_order():
    table = trial(["x1", "drug", "response", "rescue"])
    repair = refusal(table, state=["x1", "response"], action=["drug", "rescue"])[1]
    assert repair == {"state": "x1", "action": "drug"}
    names = ["state_1", "action_1", "state_2", "action_2"]
    assert "two stages" in refusal(trial(names).sort_index(axis=1))[0]
    assert len(read(trial(names, joint=True).sort_index(axis=1)).actions) == 4


def mailing(seed, logger="even", rows=3000):
    """`spend` follows the e-mail. `loyal` and `age` precede it, and may drive the logger."""
    rng = np.random.default_rng(seed)
    loyal, age = rng.random(rows) < 0.2, rng.normal(40, 10, rows)
    chances = {
        "even": np.full((rows, 3), 1 / 3),
        "leaning": np.where(loyal[:, None], [0.6, 0.2, 0.2], [0.2, 0.3, 0.5]),
        "fewer": np.where(loyal[:, None], [0.5, 0.5, 0], 1 / 3),
        "sharp": np.exp(np.outer(age - 40, [-1, 0, 1])),
    }[logger]
    chances = chances / chances.sum(1, keepdims=True)
    action = (chances.cumsum(1)[:, :-1] < rng.random((rows, 1))).sum(1)
    spend = (rng.random(rows) < 0.03 + 0.1 * action) * rng.lognormal(size=rows)
    columns = {"loyal": loyal, "age": age, "spend": spend, "action": action}
    return pd.DataFrame(columns).assign(
        reward=rng.normal(size=rows), propensity=chances[np.arange(rows), action]
    )


@pytest.mark.parametrize("logger", ["even", "leaning"])
def test_an_outcome_of_a_random_action_is_no_state(logger):
    message, repair, trust = refusal(mailing(0, logger), state="others")
    assert "predicts spend," in message
    assert repair == {"state": ["loyal", "age"]}
    assert read(mailing(0, logger), state="others", **trust).states.shape[1] == 3


@pytest.mark.parametrize("logger", ["even", "leaning", "fewer", "sharp"])
def test_a_column_that_drove_the_logger_is_no_outcome(logger):
    assert read(mailing(1, logger), state=["loyal", "age"]).states.shape[1] == 2


def lookalikes(kind, episodes, seed):
    """Clean logs, each of which resembles a fault."""
    rng, table = np.random.default_rng(seed), played(kind, episodes, seed)
    now, later, count = named(table, "state"), named(table, "next_state"), len(table)
    noise, by_episode = rng.normal(size=count), table.groupby("episode")
    yield "plain", table
    yield "no effect", table.assign(reward=noise)
    yield "paid on arrival", table.assign(reward=1.0 * (table[later[0]] > 1))
    yield "grows with the step", table.assign(reward=table["step"] + 0.2 * noise)
    yield "compounds", table.assign(reward=1.3 ** table["step"] * (1 + 0.01 * noise))
    yield (
        "hidden level",
        table.assign(reward=5 * rng.normal(size=episodes)[table["episode"]] + table["reward"]),
    )
    yield "trend", table.assign(reward=np.linspace(0, 50, count) + table["reward"])
    yield (
        "lingers",
        table.assign(reward=table["reward"] + 0.7 * by_episode["reward"].shift(fill_value=0)),
    )
    yield "fixed rule", table.assign(action=table[now[0]] > 1, reward=1.0 * (table[later[0]] > 1))
    yield "habit", table.assign(action=by_episode["action"].transform("first"), reward=noise)
    level = by_episode["action"].cumsum()
    wealth = table.drop(columns=now + later).assign(state=level - table["action"], next_state=level)
    wealth = (
        wealth
        if kind == "labels"
        else wealth.assign(state=1.1 * wealth["state"], next_state=1.1 * level)
    )
    yield "grows with the state", wealth.assign(reward=wealth["state"] ** 1.5 + 0.1 * noise)
    yield "is the state", wealth.assign(reward=wealth["next_state"])
    changes = pd.Series(rng.random(count) < 0.02)
    level = changes.groupby(table["episode"]).cumsum() + table["episode"] % 3
    yield "seldom changes", wealth.assign(state=level - changes, next_state=level)
    yield (
        "never changes",
        wealth.assign(state=table["episode"] % 3, next_state=table["episode"] % 3),
    )
    yield "pays the step", table.assign(reward=5 + 2 * table["step"])
    yield "halves", table.assign(reward=0.5 ** table["step"])
    yield "pays at the end", table.assign(reward=table["reward"] * table["terminated"])
    yield "a fee at the start", table.assign(reward=table["reward"].mask(table["step"] == 0, -3))
    visit = table[[*now, "action", "reward"]]
    again = visit.assign(action=rng.permutation(visit["action"]))
    if kind == "vectors":
        yield "second visits", pd.concat([visit, again]).sample(frac=1, random_state=seed)
    yield "small table", conversions(count, seed)
    yield "sorted table", conversions(count, seed).sort_values(["state", "action", "reward"])
    yield "sorted by reward", table[[*now, "action", "reward"]].sort_values("reward")
    sweep = pd.DataFrame({"state": np.arange(count) // 2 % 50, "action": np.arange(count) % 2})
    yield "exact sweep", sweep.assign(reward=np.sin(sweep["state"] + sweep["action"]))
    yield "sweep", sweep.assign(reward=rng.random(count) < 0.1)


@pytest.mark.parametrize("kind", ["labels", "vectors"])
@pytest.mark.parametrize(
    ("episodes", "seed"),
    [(40, 0), *(pytest.param(n, n, marks=SLOW) for n in (5, 15, 200, 3000))],
)
def test_clean_logs_that_resemble_a_fault_are_read_whole(kind, episodes, seed):
    for name, table in lookalikes(kind, episodes, seed):
        layout = table if len(name) % 2 else bare(table)
        assert len(read(layout).step) == len(table), name


def test_clean_logs_of_the_instances_are_read_whole():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/benchmarks/clean_logs.py"))
    kinds = [offrl.instances.RandomTabular, offrl.instances.FrozenLake]
    for description, table in script["clean_logs"](12, instances=kinds, sizes=(100, 1000)):
        assert script["fault"](table) is None, description


@pytest.fixture(scope="module")
def values():
    def of(name, **keys):
        source = AUDITS / name if isinstance(name, str) else name
        verdict = offrl.fit(source, discount=0.9, columns=keys).verdict
        return verdict.policy_value, verdict.logger_value

    return of, of("clean.csv")


@pytest.mark.parametrize(
    "name", sorted(CASES.keys() - {"clean.csv", "endings_under_a_prefix.csv", "weighted_rows.csv"})
)
def test_an_audit_case_is_refused_and_its_key_repairs_it(name, values):
    message, repair, _ = refusal(AUDITS / name)
    assert re.search(CASES[name]["or_refused_with"], message.partition(name)[2])
    if "late" in name:  # each episode's last row is lost, and the one before takes its ending
        table = pd.read_csv(AUDITS / "clean.csv")
        endings = table.groupby("episode")[["terminated", "truncated"]].shift(-1).dropna()
        table = table.loc[endings.index].assign(**endings.astype(bool))
        assert values[0](name, **repair) == pytest.approx(values[0](table))
    elif CASES[name]["right"] == "as_clean":
        assert values[0](name, **repair) == pytest.approx(values[1], rel=0.1)
    elif "stages" in name:  # the first action was random, so its means are unbiased
        means = pd.read_csv(AUDITS / name).groupby("action_1")["reward"].mean()
        assert values[0](name, **repair)[0] == pytest.approx(means.max(), abs=0.05)
    elif CASES[name]["right"] == "not_better":
        assert offrl.fit(AUDITS / name, columns=repair).verdict.verdict != "better"


def test_the_other_audit_cases_are_read_right(values):
    assert values[0]("endings_under_a_prefix.csv") == values[1]
    assert offrl.fit(AUDITS / "weighted_rows.csv").verdict.verdict != "better"
