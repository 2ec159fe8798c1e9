"""Write the sample logs of docs/logs.md. All are simulated.

python examples/make_logs.py machines   # examples/machines.csv and machines_later.csv
python examples/make_logs.py cartpole   # the Minari dataset cartpole/mixed-v0
"""

import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

CONDITIONS = ["good", "worn", "failing", "broken"]
INCOME = [10, 8, 4]
WEAR = [0.3, 0.4, 0.6]
COSTS = {"run": 0, "service": 4, "replace": 25}


def machines(episodes, seed):
    """A crew runs machines for 12 weeks, and mostly acts only when they are failing."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        level = 0
        for step in range(12):
            habit = [[0.93, 0.06, 0.01], [0.85, 0.13, 0.02], [0.3, 0.2, 0.5]][level]
            action = rng.choice(list(COSTS), p=habit)
            after = {
                "run": level + (rng.random() < WEAR[level]),
                "service": max(0, level - (rng.random() < 0.8)),
                "replace": 0,
            }[action]
            broke = after == 3
            reward = INCOME[level] - COSTS[action] - 40 * broke
            ending = int(broke), int(step == 11 and not broke)
            rows.append(
                (episode, step, CONDITIONS[level], action, reward, CONDITIONS[after], *ending)
            )
            level = after
            if broke:
                break
    columns = "episode step state action reward next_state terminated truncated"
    return pd.DataFrame(rows, columns=columns.split())


def cartpole(name="cartpole/mixed-v0", seed=0):
    """100 episodes of a good controller that acts at random 30% to 100% of the time."""
    import minari

    rng, environment, buffers = np.random.default_rng(seed), gymnasium.make("CartPole-v1"), []
    for episode in range(100):
        epsilon, steps = rng.uniform(0.3, 1), []
        states = [environment.reset(seed=int(rng.integers(2**32)))[0]]
        while not steps or not any(steps[-1][2:]):
            good = int(states[-1] @ [0.05, 0.2, 1, 0.5] > 0)
            action = int(rng.integers(2)) if rng.random() < epsilon else good
            state, *outcome, _ = environment.step(action)
            states.append(state)
            steps.append((action, *outcome))
        fields = ("actions", "rewards", "terminations", "truncations")
        columns = dict(zip(fields, map(np.array, zip(*steps, strict=True)), strict=True))
        buffers.append(
            minari.data_collector.EpisodeBuffer(episode, observations=np.array(states), **columns)
        )
    with warnings.catch_warnings(action="ignore"):  # about missing author and links
        minari.create_dataset_from_buffers(name, buffers, env=environment)
    print(f"{name}: mean return {np.mean([len(buffer.rewards) for buffer in buffers]):.0f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["cartpole"]:
        cartpole()
    elif sys.argv[1:] == ["machines"]:
        for name, seed in (("machines.csv", 0), ("machines_later.csv", 1)):
            machines(100, seed).to_csv(Path(__file__).with_name(name), index=False)
    else:
        sys.exit(__doc__)
