"""How much the optimal value of a grid with continuous actions rises when more actions are tried.

python scripts/benchmarks/finer_actions.py
"""

import time

import numpy as np

from torch_offrl import instances
from torch_offrl.mdp.continuous import ROUNDS, search
from torch_offrl.mdp.solver import optimal_values
from torch_offrl.sampling.continuous import UNIFORM, logger_sampler

PROBLEMS = {
    "pendulum": instances.Pendulum(actions="continuous"),
    "mountain_car": instances.MountainCar(actions="continuous"),
    "generated 6": instances.Generated(actions="continuous", seed=6),
    "generated 12": instances.Generated(actions="continuous", seed=12),
}


def row(name, instance):
    """The last two columns are scores, where the usual search's optimum is 1."""
    start, mdp = time.process_time(), instance.build()
    best, seconds = mdp.best_value, time.process_time() - start
    uniform, (low, high) = logger_sampler(mdp, [UNIFORM]).behavior_value, mdp.action_range
    finer = search(mdp, 2 * ROUNDS, finest=0.001)
    lines = np.linspace(low, high, {1: 21, 2: 5}.get(len(low), 3)).T
    even = np.stack(np.meshgrid(*lines), -1).reshape(-1, len(low))
    values = (
        optimal_values(mdp.under(np.tile(even, (mdp.problem.states, 1, 1)))).start,
        mdp.value(lambda _: finer[:, None]),
    )
    spaced, longer = ((value - uniform) / (best - uniform) for value in values)
    cells = f"{uniform:.2f} | {best:.2f} | {seconds:.0f} s | {spaced:.4f} with {len(even)}"
    return f"| {name} | {len(low)} | {cells} | {longer:.4f} |"


if __name__ == "__main__":
    for name, instance in PROBLEMS.items():
        print(row(name, instance), flush=True)
