"""How a log is read, without training."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats import TableSource
from torch_offrl.logs.reading import read_log
from torch_offrl.logs.summary import summary

if TYPE_CHECKING:
    from torch_offrl.algorithms.base import Learner


def inspect_log(
    log: TableSource,
    *,
    learner: "Learner | str | None" = None,
    columns: Mapping[str, Any] | None = None,
    terminal_states: Sequence[Any] | None = None,
) -> str:
    """How `fit` would read `log` with these arguments, and what in it looks suspicious."""
    vectors = None
    if learner:
        from torch_offrl.applied.fit_options import option  # which loads torch

        vectors = False if option("learner", learner).wants_labels() else None
    return summary(read_log(log, Columns.of(columns, terminal_states), vectors))
