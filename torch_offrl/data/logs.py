"""Read a CSV log of an MDP whose states and actions are numbered from 0."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torch_offrl.data.dataset import Rows
from torch_offrl.errors import InputError
from torch_offrl.problem import Problem
from torch_offrl.randomness import Floats, Ints
from torch_offrl.settings import MAX_HORIZON

COLUMNS = ("episode", "step", "state", "action", "reward", "next_state", "terminated")


def read_log(path: Path, problem: Problem) -> tuple[Rows, int]:
    """The rows of the log at `path`, and how many episodes it has.

    A truncated row is an ordinary one to a learner, so `truncated` is not needed.
    """
    log = _Log(path)
    step = log.indices("step", problem.horizon or MAX_HORIZON**2)
    state = log.indices("state", problem.states)
    action = log.indices("action", problem.actions)
    log.refuse(~problem.available.numpy()[state, action], "action", "is not available in its state")
    episode = log.table["episode"]
    log.refuse((episode == "").to_numpy(), "episode", "names no episode")
    repeated = pd.DataFrame({"episode": episode, "step": step}).duplicated().to_numpy()
    if repeated.any():
        log.refuse(repeated, "step", f"appears twice in episode {episode[repeated].iloc[0]}")
    reward = log.numbers("reward")
    rows = Rows(
        dataset=np.zeros_like(step),
        step=step,
        pair=state * problem.actions + action,
        next_state=log.indices("next_state", problem.states),
        terminated=log.flags("terminated"),
        samples=np.ones(len(step)),
        reward_sum=reward,
        reward_square_sum=reward**2,
    )
    return rows, episode.nunique()


class _Log:
    """A CSV file as text, indexed by line, so that errors can name their place."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            cells = pd.read_csv(
                path, header=None, dtype=str, keep_default_na=False, skip_blank_lines=False
            )
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
        except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
            raise InputError(
                f"{path} is not a CSV table with a header on line 1: {error}"
            ) from None
        cells = cells.apply(lambda column: column.str.strip())
        header = [name.lower().replace(" ", "_") for name in cells.iloc[0]]
        for name in COLUMNS:
            if header.count(name) != 1:
                raise InputError(
                    f"{path} needs one column named {name} in a comma-separated header on "
                    f"line 1, which reads {','.join(cells.iloc[0])[:120]!r}"
                )
        body = cells.iloc[1:].set_axis(header, axis="columns")
        self.table = body[(body != "").any(axis="columns")]
        if self.table.empty:
            raise InputError(f"{path} has no rows")

    def refuse(self, wrong: NDArray[np.bool_], column: str, reason: str) -> None:
        if wrong.any():
            cells = self.table[column][wrong]
            line = cells.index[0] + 1
            raise InputError(f"{self.path}, line {line}: {column} {cells.iloc[0]!r} {reason}")

    def numbers(self, column: str) -> Floats:
        values: Floats = pd.to_numeric(self.table[column], errors="coerce").to_numpy(
            float, copy=True
        )
        self.refuse(~np.isfinite(values), column, "is not a finite number")
        return values

    def indices(self, column: str, limit: int) -> Ints:
        values = self.numbers(column)
        wrong = (values != values.round()) | (values < 0) | (values >= limit)
        self.refuse(wrong, column, f"is not a whole number from 0 to {limit - 1}")
        return values.astype(np.int64)

    def flags(self, column: str) -> NDArray[np.bool_]:
        text = self.table[column].str.lower()
        true, false = text.isin(["1", "1.0", "true"]), text.isin(["0", "0.0", "false"])
        self.refuse(~(true | false).to_numpy(), column, "is not 0, 1, true or false")
        return np.array(true, dtype=bool)
