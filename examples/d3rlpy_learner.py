"""d3rlpy as `learner=external`. Run in its own environment: d3rlpy_learner.py ALGORITHM FOLDER...

It sees a state's observation, or a one-hot code if there is none, and learns one policy for all
steps, discounting by 1 - 1 / horizon.
"""

import logging
import sys
from pathlib import Path

import d3rlpy
import numpy as np
import structlog
import torch

ALGORITHMS = {
    "cql": d3rlpy.algos.DiscreteCQLConfig,
    "bcq": d3rlpy.algos.DiscreteBCQConfig,
    "dqn": d3rlpy.algos.DQNConfig,
}
STEPS, BATCH, TARGET_INTERVAL = 3000, 256, 50


def learn(config, folder):
    problem = np.load(folder / "problem.npz")
    log = np.loadtxt(folder / "log.csv", delimiter=",", skiprows=1, converters={5: "True".__eq__})
    state, action, next_state = log[:, [1, 2, 4]].astype(int).T
    states, actions = problem["available"].shape
    if "observations" in problem:
        inputs = problem["observations"]
        inputs = (inputs - inputs.mean(0)) / inputs.std(0).clip(min=1e-9)
    else:
        inputs = np.eye(states)
    inputs = inputs.astype(np.float32)
    discount = 1 - 1 / problem["horizon"] if "horizon" in problem else problem["discount"]

    seed = int(problem["seed"])
    d3rlpy.seed(seed % 2**32)
    algorithm = config(
        gamma=float(discount),
        learning_rate=1e-3,
        target_update_interval=TARGET_INTERVAL,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
    ).create(device="cpu:0")
    algorithm.create_impl(inputs.shape[1:], actions)

    def column(values):
        return values.astype(np.float32)[:, None]

    for rows in np.random.default_rng(seed).integers(len(log), size=(STEPS, BATCH)):
        batch = d3rlpy.dataset.TransitionMiniBatch(
            observations=inputs[state[rows]],
            actions=column(action[rows]),
            rewards=column(log[rows, 3]),
            next_observations=inputs[next_state[rows]],
            next_actions=column(np.zeros(BATCH)),  # these algorithms do not use it
            terminals=column(log[rows, 5]),
            intervals=column(np.ones(BATCH)),
            transitions=[],
        )
        algorithm.update(batch)

    # d3rlpy knows no unavailable actions, so such a choice becomes the first available one.
    chosen, available = algorithm.predict(inputs), problem["available"]
    policy = np.where(available[np.arange(states), chosen], chosen, available.argmax(1))
    np.save(folder / "policy.npy", policy)


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    torch.set_num_threads(1)
    for name in sys.argv[2:]:
        learn(ALGORITHMS[sys.argv[1]], Path(name))
