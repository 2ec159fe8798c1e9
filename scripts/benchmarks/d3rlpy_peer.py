"""d3rlpy's side of the benchmarks. It runs in its own environment, and talks through files."""

import json
import logging
import sys
import time

import d3rlpy
import numpy as np
import structlog
import torch


def load(path):
    log = np.load(path)
    return d3rlpy.dataset.MDPDataset(
        log["observations"], log["actions"], log["rewards"], log["terminals"], log["timeouts"]
    )


def build(config, dataset, width, critics):
    encoder = d3rlpy.models.VectorEncoderFactory([width, width])
    algorithm = config(
        batch_size=256,
        learning_rate=1e-3,
        target_update_interval=100,
        encoder_factory=encoder,
        n_critics=critics,
    ).create(device="cpu:0")
    algorithm.build_with_dataset(dataset)
    return algorithm


def train(algorithm, dataset, steps):
    """Seconds for `steps` updates, without d3rlpy's logging."""
    start = time.perf_counter()
    for _ in range(steps):
        algorithm.update(dataset.sample_transition_batch(256))
    return time.perf_counter() - start


def cql_curve(path, seed):
    """Training time so far and the greedy actions, after every 25 steps."""
    d3rlpy.seed(seed)
    dataset = load(path)
    algorithm, elapsed = build(d3rlpy.algos.DiscreteCQLConfig, dataset, 64, 1), 0
    states = np.eye(dataset.dataset_info.observation_signature.shape[0][0], dtype=np.float32)
    for _ in range(24):
        elapsed += train(algorithm, dataset, 25)
        yield elapsed, algorithm.predict(states).tolist()


def dqn_speed(path):
    dataset = load(path)
    algorithm = build(d3rlpy.algos.DQNConfig, dataset, 64, 10)
    train(algorithm, dataset, 20)
    return max(100 / train(algorithm, dataset, 100) for _ in range(3))


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    task, path, threads, seed = sys.argv[1:]
    torch.set_num_threads(int(threads))
    print(json.dumps(list(cql_curve(path, int(seed))) if task == "cql" else dqn_speed(path)))
