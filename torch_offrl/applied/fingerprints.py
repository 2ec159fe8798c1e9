"""Recognizing the episodes that a policy was learned from, without storing them.

A match is evidence only if chance would not have made it, and in a small table any one episode
recurs by chance. So there are three tests, for logs with less and less to tell episodes apart.
None of them can confirm a single episode; docs/logs.md has their limits.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy  # which loads scipy.special when it is first used
from numpy.typing import NDArray

from torch_offrl.applied.hashes import (
    Hashes,
    action_hashes,
    combined,
    number_hashes,
    state_hashes,
    sums,
)
from torch_offrl.logs.cells import Flags
from torch_offrl.logs.reading import Log
from torch_offrl.randomness import Floats, Ints, stream

FALSE_ALARM = 1e-4  # the level of each test
MAX_REPEATS = 0.02  # hashes tell things apart if no greater a share of them has a twin
MIN_BLOCK, MAX_BLOCKS = 32, 2**13
BITS_PER_EPISODE, MAX_BITS = 4, 2**23
MIN_BUCKET_ROWS, MAX_BUCKETS, MIN_FREEDOM = 10, 256, 8
Arrays = dict[str, NDArray[Any]]


def fingerprints(log: Log) -> Arrays:
    """At most 1.1 MB, however long the log."""
    hashed = _HashedLog(log)
    return _blocks(hashed) | _bitmap(hashed) | _bucket_means(hashed)


def recognized(stored: Mapping[str, NDArray[Any]], log: Log) -> Flags:
    """[episodes] those of `log` that may be among the ones whose fingerprints are `stored`."""
    hashed, seen = _HashedLog(log), np.zeros(log.episodes, dtype=bool)
    if "blocks" in stored:
        seen |= _in_blocks(hashed, stored["blocks"], int(stored["block_length"]))
    if "bitmap" in stored:
        seen |= _in_bitmap(hashed, ~seen, stored)
    if not seen.all() and _shares_noise(hashed, ~seen, stored["bucket_means"]):
        seen[:] = True
    return seen


class _HashedLog:
    """Numbers are rounded to float32, so that a log is still known after a trip through a file."""

    def __init__(self, log: Log) -> None:
        self.log, self.states = log, state_hashes(log, np.float32)
        self.actions = action_hashes(log, np.float32)
        first_step = np.full(log.episodes, log.step.max())
        np.minimum.at(first_step, log.episode, log.step)
        self.elapsed = log.step - first_step[log.episode]
        self.rewards = number_hashes(log.reward, np.float32)
        if log.weight is not None:
            self.rewards += combined(number_hashes(log.weight, np.float32))

    @cached_property
    def pairs(self) -> Hashes:
        return combined(self.states[self.log.state], self.actions[self.log.action])

    def episodes(
        self, steps: float = np.inf, pairs: Hashes | None = None, rewards: Hashes | None = None
    ) -> Hashes:
        """[episodes] of the first `steps` of each, perhaps with other `pairs` or `rewards` [N]."""
        pairs = self.pairs if pairs is None else pairs
        rewards = self.rewards if rewards is None else rewards
        rows = combined(pairs + self.elapsed.astype(np.uint64), rewards)
        return sums(rows * (self.elapsed < steps), self.log.episode)

    def decoys(self, steps: int) -> tuple[Hashes, Hashes]:
        """The episodes as they would be with other actions, and with other rows' rewards."""
        pairs = combined(self.states[self.log.state], np.roll(self.actions, 1)[self.log.action])
        rewards = stream("decoys").permutation(self.rewards)
        return self.episodes(steps, pairs=pairs), self.episodes(steps, rewards=rewards)


def _repeats(hashes: Hashes) -> int:
    """How many of them have a twin."""
    ordered = np.sort(hashes)
    is_same = np.pad(ordered[1:] == ordered[:-1], 1)
    return int((is_same[1:] | is_same[:-1]).sum())


# 1. Blocks of consecutive episodes, found at any offset as rsync finds them. This is exact, and
# needs the episodes in their order.


def _windows(hashes: Hashes, length: int) -> Hashes:
    """[N - length + 1] a hash of each run of that `length`, which is a power of 2."""
    for half in 2 ** np.arange(length.bit_length() - 1):
        hashes = combined(3 * hashes[:-half] + hashes[half:])
    return hashes


def _blocks(hashed: _HashedLog) -> Arrays:
    """A block is twice as long as it takes for its rewards alone to be unique.

    Another log may follow the same design, and so have the same states and actions.
    """
    count, half = hashed.log.episodes, MIN_BLOCK // 2
    rewards = hashed.episodes(pairs=np.zeros(1, dtype=np.uint64))
    windows = _windows(rewards[: 2**17], half)
    while len(windows) > half and _repeats(windows) > MAX_REPEATS * len(windows):
        windows, half = combined(3 * windows[:-half] + windows[half:]), 2 * half
    if len(windows) <= half:
        return {}
    length = max(2 * half, 1 << (count // MAX_BLOCKS).bit_length())
    windows = _windows(hashed.episodes(), length)
    blocks = np.unique(np.append(windows[::length], windows[-1]))
    return {"blocks": blocks, "block_length": np.array(length)}


def _in_blocks(hashed: _HashedLog, blocks: Hashes, length: int) -> Flags:
    """The episodes within a block's length of a match count too: an edit spoils a whole block."""
    count = hashed.log.episodes
    starts = np.flatnonzero(pd.Index(_windows(hashed.episodes(), length)).isin(blocks))
    edges = np.zeros(count + 1, dtype=np.int64)
    np.add.at(edges, (starts - length).clip(min=0), 1)
    np.add.at(edges, (starts + 2 * length).clip(max=count), -1)
    return edges.cumsum()[:-1] > 0


# 2. A Bloom filter of how each episode begins, if hardly any two begin alike. It is so small that
# a fifth of all other episodes pass it too, so only the share that passes says anything.


def _bitmap(hashed: _HashedLog) -> Arrays:
    count, steps = hashed.log.episodes, 1
    while (repeats := _repeats(keys := hashed.episodes(steps))) > MAX_REPEATS * count:
        if steps > hashed.elapsed.max():
            return {}
        steps *= 2
    bits = np.zeros(min(8 * -(-BITS_PER_EPISODE * count // 8), MAX_BITS), dtype=bool)
    bits[keys % len(bits)] = True
    # Good and Turing: a new episode repeats an old one as often as the old repeat each other.
    honest = min((repeats + 4 * (2 * repeats) ** 0.5 + 8) / count, 1)
    return {
        "bitmap": np.packbits(bits),
        "bitmap_steps": np.array(steps),
        "bitmap_chance": np.array(bits.mean() + (1 - bits.mean()) * honest),
    }


def _in_bitmap(hashed: _HashedLog, asked: Flags, stored: Mapping[str, NDArray[Any]]) -> Flags:
    bits, steps = np.unpackbits(stored["bitmap"]).view(bool), int(stored["bitmap_steps"])

    def pass_too_often(keys: Hashes, level: float) -> bool:
        ordered = np.sort(keys)
        distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
        passed = int(bits[distinct % len(bits)].sum())
        chance = float(stored["bitmap_chance"])
        return passed > 0 and bool(scipy.special.bdtrc(passed - 1, len(distinct), chance) < level)

    keys = hashed.episodes(steps)
    if not pass_too_often(keys[asked], FALSE_ALARM):
        return np.zeros_like(asked)
    # If decoys pass too, the same states have come again, and some have fared as before by chance.
    if any(pass_too_often(made[asked & (made != keys)], 1e-3) for made in hashed.decoys(steps)):
        return np.zeros_like(asked)
    passes: Flags = bits[keys % len(bits)]
    return passes


# 3. The mean outcome in a few buckets of state-action pairs. Two logs that agree on those more
# closely than their noise allows share most of their rows, though there is no telling which.


def _outcomes(hashed: _HashedLog) -> Floats:
    """[N] a number from 0 to 1 that stands for the reward and the next state."""
    log = hashed.log
    later = np.where(log.next_state >= 0, hashed.states[log.next_state], 0)
    return combined(hashed.rewards, later) / 2.0**64


def _means(group: Ints, values: Floats, groups: int) -> tuple[Floats, Ints]:
    counts = np.bincount(group, minlength=groups)
    return np.bincount(group, values, groups) / counts.clip(min=1), counts


def _bucket_means(hashed: _HashedLog) -> Arrays:
    buckets = int(np.clip(len(hashed.pairs) // (2 * MIN_BUCKET_ROWS), 1, MAX_BUCKETS))
    means, counts = _means((hashed.pairs % buckets).astype(np.int64), _outcomes(hashed), buckets)
    return {"bucket_means": (np.stack([means, counts]) * (counts >= MIN_BUCKET_ROWS)).astype("f4")}


def _shares_noise(hashed: _HashedLog, asked: Flags, stored: NDArray[Any]) -> bool:
    """A chi-squared test for too good a fit. Any difference between the logs only adds misfit."""
    log, (old_means, old_counts) = hashed.log, stored.astype(float)
    rows, buckets = asked[log.episode], len(old_means)
    outcomes, bucket = _outcomes(hashed)[rows], (hashed.pairs[rows] % buckets).astype(np.int64)
    pair = (log.state * len(log.actions) + log.action)[rows]
    usual, visits = _means(pair, outcomes, 1)
    squares = (outcomes - usual[pair]) ** 2 * (visits / (visits - 1).clip(min=1))[pair]
    (means, counts), (noise, _) = (_means(bucket, x, buckets) for x in (outcomes, squares))
    both = (counts > 0) & (old_counts > 0)
    misfit = ((means - old_means)[both] ** 2 / (1 / counts[both] + 1 / old_counts[both])).sum()
    noise = noise[both & (noise > 1e-12)]
    if not len(noise) or (freedom := noise.sum() ** 2 / (noise**2).sum()) < MIN_FREEDOM:
        return False
    return bool(scipy.special.chdtr(freedom, freedom * misfit / noise.sum()) < FALSE_ALARM)
