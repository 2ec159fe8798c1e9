"""What `offrl predict` and `export` do. They load nothing that only fitting needs."""

import sys
from pathlib import Path

import pandas as pd
import torch

from torch_offrl.applied.policy import Policy, load_policy


def load(folder: Path, config_dir: Path | None) -> Policy:
    import_options(config_dir)
    return load_policy(folder)


def import_options(config_dir: Path | None) -> None:
    """This makes the modules in `config_dir` known to a saved policy."""
    if config_dir:
        from torch_offrl.app.hydra_bridge import Composer
        from torch_offrl.app.schema import BASES, known_options

        composer = Composer(config_dir)
        for group in BASES:
            known_options(composer, group)


def predict(policy: Policy, states: str) -> int:
    torch.set_num_threads(1)
    table = policy.predict(states)
    sys.stdout.flush()
    sys.stdout.buffer.write(spreadsheet_csv(table))
    if unsupported := int((~table["supported"]).sum()):
        count = f"{unsupported:,} of {len(table):,}"
        print(f"offrl: warning: the log does not support {count} predictions", file=sys.stderr)
    if noted := int((table["note"] != "").sum() if "note" in table else 0):
        what = "rows have a gap, or a category or a date that is new; see the note column"
        print(f"offrl: warning: {noted:,} {what}", file=sys.stderr)
    return 0


def export(policy: Policy, path: Path, overwrite: bool) -> int:
    policy.export(path, overwrite)
    print(f"Exported to {path}")
    say_what_it_holds(policy, path.name)
    return 0


def say_what_it_holds(policy: Policy, name: str) -> None:
    print(f"Of the log, {name} holds:", *policy.held_values(), sep="\n- ")


def spreadsheet_csv(table: pd.DataFrame) -> bytes:
    """A label that a spreadsheet would run as a formula gets an apostrophe in front."""
    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = _as_text(table[name].astype("str"))
    header = list(_as_text(pd.Series(table.columns, dtype="str")))
    return safe.to_csv(index=False, header=header, lineterminator="\n").encode()


def _as_text(labels: "pd.Series[str]") -> "pd.Series[str]":
    is_formula = labels.str.match(r"[=+\-@\t\r]") & ~labels.str.fullmatch(r"-\d+")
    return labels.where(~is_formula, "'" + labels)
