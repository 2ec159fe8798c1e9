"""Weighted rows as a plain log with a row per transition, for other people's code."""

import numpy as np
import pandas as pd

from torch_offrl.data.dataset import Dataset
from torch_offrl.errors import InputError
from torch_offrl.randomness import stream

MAX_TRANSITIONS = 10**7


def transition_logs(data: Dataset) -> list[pd.DataFrame]:
    """For each dataset: step, state, action, reward, next_state, terminated."""
    if (most := int(data.counts.sum((1, 2)).max())) > MAX_TRANSITIONS:
        raise InputError(
            f"a plain log holds at most {MAX_TRANSITIONS:,} transitions, and this "
            f"one has {most:,}; lower data.size"
        )
    everything, logs = data.rows(), []
    for dataset, seed in enumerate(data.seeds):
        rows = everything.select(everything.dataset == dataset)
        row = np.repeat(np.arange(len(rows.pair)), rows.samples.astype(np.int64))
        mean = rows.reward_sum / rows.samples
        scatter = rows.reward_square_sum - rows.samples * mean**2
        scatter[(scatter < 1e-13 * rows.reward_square_sum) | (rows.samples == 1)] = 0

        # A row's rewards are constant or Gaussian. Given their mean and their scatter, the latter
        # are uniform on a sphere, so this draw has the distribution of the real ones.
        noise = stream("listing", seed, data.size).standard_normal(len(row))
        noise -= (np.bincount(row, noise, len(mean)) / rows.samples)[row]
        length = np.bincount(row, noise**2, len(mean)).clip(min=np.finfo(float).tiny)
        state, action = np.divmod(rows.pair[row], data.problem.actions)
        columns = {
            "step": rows.step[row],
            "state": state,
            "action": action,
            "reward": mean[row] + noise * np.sqrt(scatter / length)[row],
            "next_state": rows.next_state[row],
            "terminated": rows.terminated[row],
        }
        logs.append(pd.DataFrame(columns))
    return logs
