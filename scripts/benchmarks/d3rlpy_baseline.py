"""One run of d3rlpy on a CSV log, with our networks' size and batch, and none of its logging.

python d3rlpy_baseline.py LOG ALGORITHM STEPS prints the CPU seconds of the training alone.
"""

import sys
import time

import d3rlpy
import pandas as pd

CONFIGS = {
    "cql": d3rlpy.algos.DiscreteCQLConfig,
    "td3_bc": d3rlpy.algos.TD3PlusBCConfig,
    "iql": d3rlpy.algos.IQLConfig,
}

log, config, steps = pd.read_csv(sys.argv[1]), CONFIGS[sys.argv[2]], int(sys.argv[3])
states, actions = (log.filter(regex=f"^{name}").to_numpy("float32") for name in ("state", "action"))
ends = log["terminated"].astype(bool)
flags = ends.to_numpy("float32"), (log["truncated"].astype(bool) & ~ends).to_numpy("float32")
dataset = d3rlpy.dataset.MDPDataset(states, actions, log["reward"].to_numpy("float32"), *flags)
network = d3rlpy.models.VectorEncoderFactory([64, 64])
encoders = {key: network for key in config.__dataclass_fields__ if "encoder" in key}
algorithm = config(batch_size=256, **encoders).create()
algorithm.build_with_dataset(dataset)
start = time.process_time()
for _ in range(steps):
    algorithm.update(dataset.sample_transition_batch(256))
print(time.process_time() - start)
