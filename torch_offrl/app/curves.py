"""A job's training curves. They are kept in its folder as they grow, so a restart loses none."""

from pathlib import Path

import pandas as pd

from torch_offrl.app import storage
from torch_offrl.app.boards import CURVES, live_events
from torch_offrl.app.planning import PlannedJob
from torch_offrl.files import write_atomically

POINT = ["size", "seed", "beta", "gradient_step"]
# TensorBoard reads files in order of name, so the finished job's events replace these.
LIVE_EVENTS = "events.out.tfevents.live"


class Curves:
    """`table` has a row per size, seed, beta and gradient step, once there are any."""

    def __init__(self, planned: PlannedJob, folder: Path) -> None:
        self.planned, self.folder, self.path = planned, folder, folder / storage.TRAINING
        self.table = storage.read_table(self.path) if self.path.exists() else None

    def add(self, rows: pd.DataFrame) -> None:
        """Take result `rows` at one point of a training, and show the mean of the seeds so far."""
        table = pd.concat([self.table, rows[[*POINT, *CURVES]]], ignore_index=True)
        self.table = table = table.drop_duplicates(POINT, keep="last")
        write_atomically(self.path, storage.csv_bytes(table))
        size, step = rows[["size", "gradient_step"]].iloc[0]
        latest = table[(table["size"] == size) & (table["gradient_step"] == step)]
        for run, content in live_events(self.planned, latest).items():
            (self.folder / run).mkdir(exist_ok=True)
            with (self.folder / run / LIVE_EVENTS).open("ab") as file:
                file.write(content)

    def clear_live_events(self) -> None:
        for path in list(self.folder.rglob(LIVE_EVENTS)):
            path.unlink()
