"""A policy knows its training episodes in any other log, and takes no others for them."""

import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl
from torch_offrl.applied.fingerprints import fingerprints, recognized
from torch_offrl.applied.hashes import digest
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log


def bandit(rng, rows=1200, states=40, chance=0.5):
    state, action = rng.integers(states, size=rows), rng.integers(2, size=rows)
    return pd.DataFrame(
        {"state": state, "action": action, "reward": 1 * (rng.random(rows) < chance)}
    )


def noisy(rng):
    return bandit(rng).assign(reward=rng.normal(size=1200))


def contexts(rng):
    return bandit(rng).assign(state=rng.normal(size=1200))


def walks(rng, length=3):
    state = rng.integers(6, size=(400, length + 1))
    action, (episode, step) = rng.integers(2, size=400 * length), np.indices((400, length))
    table = {"episode": episode, "step": step, "state": state[:, :-1], "next_state": state[:, 1:]}
    log = pd.DataFrame({name: column.ravel() for name, column in table.items()})
    return log.assign(action=action, reward=action * (log["state"] == 0))


def long_walks(rng):
    return walks(rng, 12)


def same_design(rng):
    return bandit(np.random.default_rng(0)).assign(reward=1 * (rng.random(1200) < 0.05))


def same_contexts(rng):
    action = 1 * (rng.random(1200) < 0.2)
    return bandit(rng, chance=0.1).assign(state=np.linspace(0.1, 1, 1200), action=action)


def same_decisions(rng):
    return contexts(np.random.default_rng(0)).assign(reward=1 * (rng.random(1200) < 0.3))


def tiny_table(rng):
    return bandit(rng, 300, 2)


def sparse_table(rng):
    return bandit(rng, 300, 500)


def sorted_table(rng):
    return bandit(rng).sort_values(["state", "action", "reward"])


def read(table):
    return read_log(table.reset_index(drop=True), Columns())


def seen(training, asked):
    return recognized(fingerprints(read(training)), read(asked))


def joined(first, second):
    return pd.concat(
        [first, second.assign(episode=second.episode + 10**6) if "episode" in second else second]
    )


def sample(log, share, rng):
    """Some of its episodes, in another order and under other ids."""
    episode = log["episode"] if "episode" in log else np.arange(len(log))
    place = rng.permutation(episode.max() + 1)[episode]
    kept = log.assign(episode=place)[place < share * (place.max() + 1)].sort_values("episode")
    return kept[log.columns]


KINDS = [bandit, noisy, contexts, walks, long_walks]


@pytest.mark.parametrize(
    "make",
    [*KINDS, same_design, same_contexts, same_decisions, tiny_table, sparse_table, sorted_table],
)
def test_honest_repeats_are_not_taken_for_training_data(make):
    rng = np.random.default_rng(1)
    logs = [read(make(rng)) for _ in range(7)]
    for place, training in enumerate(logs):
        stored = fingerprints(training)
        assert not any(recognized(stored, other).any() for other in logs[:place])


@pytest.mark.parametrize("make", [*KINDS, tiny_table, same_design])
def test_the_training_log_less_one_row(make):
    log = make(np.random.default_rng(2))
    for row in (0, len(log) // 2 - 1, len(log) - 1):
        assert seen(log, log.drop(index=row)).mean() > 0.97


@pytest.mark.parametrize("make", KINDS)
def test_training_episodes_among_new_ones(make):
    rng = np.random.default_rng(3)
    old, new = make(rng), make(rng)
    flags = seen(old, joined(new, old))
    assert flags[len(flags) // 2 :].all()
    assert flags[: len(flags) // 2].mean() < 0.1


@pytest.mark.parametrize(
    ("make", "share"),
    [(bandit, 0.9), (walks, 0.95), (noisy, 0.05), (contexts, 0.05), (long_walks, 0.1)],
)
def test_a_shuffled_part_of_the_training_log(make, share):
    rng = np.random.default_rng(4)
    log = make(rng)
    assert seen(log, sample(log, share, rng)).all()


def test_training_rows_shuffled_among_new_ones():
    rng = np.random.default_rng(5)
    old, new = noisy(rng), noisy(rng)
    order = rng.permutation(1500)
    flags = seen(old, pd.concat([old[:300], new]).iloc[order])
    assert flags[order < 300].all()
    assert flags[order >= 300].mean() == pytest.approx(1 - np.exp(-1 / 4), abs=0.04)


def test_episodes_that_have_gone_on_since():
    log = long_walks(np.random.default_rng(6))
    assert seen(log[log["step"] < 8], log).all()


def test_a_guessed_row_cannot_be_confirmed():
    log = noisy(np.random.default_rng(7))
    stored = fingerprints(read(log))
    assert not recognized(stored, read(log[:1])).any()
    assert np.unpackbits(stored["bitmap"]).mean() > 0.2  # the share of wrong guesses that pass
    assert sum(array.nbytes for array in stored.values()) < 2 * len(log)


def test_a_saved_policy_knows_its_log_after_a_trip_through_a_file(tmp_path):
    rng = np.random.default_rng(8)
    log = contexts(rng)
    offrl.fit(log, learner=offrl.Linear(), verdict=False).save(tmp_path)
    policy = offrl.load_policy(tmp_path)
    log[1:].to_csv(tmp_path / "log.csv", index=False)
    assert policy.has_seen(policy.read_log(tmp_path / "log.csv")).all()
    assert not policy.was_fitted_on(policy.read_log(tmp_path / "log.csv"))
    assert policy.was_fitted_on(policy.read_log(log[::-1]))
    assert not policy.has_seen(policy.read_log(contexts(rng))).any()


EDITS = {
    "next_state": lambda log: log.assign(next_state=np.where(log.step == 2, 0, log.next_state)),
    "terminated": lambda log: log.assign(terminated=log.step == 2),
    "weight": lambda log: log.assign(sample_weight=1 + log.episode % 2),
    "propensity": lambda log: log.assign(propensity=0.5),
    "unit": lambda log: log.assign(customer_id=log.episode // 2),
    "available": lambda log: log.assign(available=np.where(log.state == 5, "0|1|2", "0|1")),
    "episodes": lambda log: log.assign(episode=log.index, step=0),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_digest_covers_all_that_changes_a_result(edit):
    log = walks(np.random.default_rng(9))
    edited = EDITS[edit](log)
    assert digest(read(edited)) != digest(read(log))
    assert digest(read(edited)) == digest(read(edited.sample(frac=1, random_state=0)))


def test_the_digest_tells_the_columns_of_a_vector_apart(walk_log):
    log = walk_log().filter(regex="^(state|action|reward)")
    swapped = log.assign(state_0=log["state_1"], state_1=log["state_0"])
    assert digest(read(log)) != digest(read(swapped))


@pytest.mark.parametrize(("name", "whole"), [("coins", False), ("coins", True), ("measured", True)])
def test_stored_fingerprints_still_know_their_log(cases, name, whole):
    """Blocks find a stretch of the coins, buckets their reverse, and the filter the measured."""
    policy = offrl.load_policy(cases / f"formats/policy_3_seen/{name}.npz")
    row = np.arange(800)
    state, coin = row * 7 % 23, np.sin(row**2) > 0
    log = pd.DataFrame({"state": state, "action": row // 3 % 2, "reward": 1 * coin})
    log = log.assign(state=row / 7) if name == "measured" else log
    assert policy.was_fitted_on(policy.read_log(log))
    assert policy.has_seen(policy.read_log(log[:0:-1] if whole else log[100:300])).all()
