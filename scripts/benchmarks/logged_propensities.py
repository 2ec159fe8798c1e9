"""The SPIBB protocol through `fit`, on logs that have the propensities of their rows."""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

import torch_offrl as offrl
from torch_offrl.analysis.statistics import worst_share

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=200)
parser.add_argument("--seed", type=int, default=7000, help="the first seed, and the first MDP's")
parser.add_argument("--episodes", type=int, default=10)
options = parser.parse_args()
torch.set_num_threads(1)
warnings.simplefilter("ignore", UserWarning)  # that the logs are small

improvements = []
with tempfile.TemporaryDirectory() as folder:
    for seed in range(options.seed, options.seed + options.runs):
        garnet = offrl.instances.Garnet(seed=seed)
        data = offrl.Data(size=options.episodes, known_behavior=True)
        job = offrl.Job(instance=garnet, data=data, first_seed=seed)
        offrl.write_log(job, path := Path(folder, f"{seed}.csv"))
        found = offrl.score(offrl.fit(path, discount=garnet.discount), job)
        logger = found.behavior_value
        improvements.append((found.value - logger) / (found.optimal_value - logger))
print(f"{np.mean(improvements):.2f}, {worst_share(np.array(improvements), 0.1):.2f}")
