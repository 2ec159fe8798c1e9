"""Each peer beside the product, in one run and with equal threads. Run by scripts/benchmark."""

import argparse
import os

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help="linear, logs, scaling, networks, products")
parser.add_argument("--threads", type=int, default=1)
options = parser.parse_args()
# These are read when a command first imports NumPy and torch.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = str(options.threads)

from commands import linear, logs, measure, scaling  # noqa: E402
from networks import networks, products  # noqa: E402

PARTS = {part.__name__: part for part in (linear, logs, scaling, networks, products)}
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"unknown part {unknown.pop()}")
for part in options.parts or PARTS:
    measure(part, PARTS[part])
