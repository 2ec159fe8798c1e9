"""What was learned about a log's columns. A policy keeps it, to read later rows in the same way."""

from typing import Literal

from torch_offrl.settings import Settings

LABEL_JOINER, ACTION_JOINER = " | ", " + "
ActionKind = Literal["labels", "levels", "continuous"]


class StateColumn(Settings):
    """One column of the state.

    Attributes:
        categories: In a vector, the column's labels, the commonest first.
        as_typed: Whether 1 and 1.0 are different labels.
        is_float32: Whether its numbers are rounded to float32, as they were when written.
        has_gaps: Whether the log lacked some of its values.
        marks_gaps: Whether a model is then told which values are gaps.
        carried: How its gaps are filled from the other steps of an episode, if they are.
        span: The first and the last of its dates, in seconds since 1970.
    """

    name: str
    kind: Literal["number", "category", "flag", "date"]
    categories: tuple[str, ...] = ()
    as_typed: bool = False
    is_float32: bool = False
    has_gaps: bool = False
    marks_gaps: bool = True
    carried: Literal["forward", "both ways"] | None = None
    date_format: str | None = None
    span: tuple[float, float] | None = None


class Clock(Settings):
    """How the log counts its steps.

    Attributes:
        first_step: What it calls an episode's first step.
        is_time: Whether the column holds times, which only put an episode's rows in order.
        spans: The earliest and the latest time of each step, if the steps do not overlap.
    """

    first_step: int = 0
    is_time: bool = False
    date_format: str | None = None
    spans: tuple[tuple[float, float], ...] = ()


class Schema(Settings):
    """States are vectors, or else labels, to which every column contributes its text.

    Attributes:
        action_kind: "levels" are labels too, but 0.5 and 0.50 are then the same one.
        identifiers: The columns that were taken out of the state and the next state.
        carries_in_predict: Whether `predict` fills gaps as they were `carried` in the log. Policies
            that lack it were saved by a release which never did.
    """

    has_vectors: bool
    state: tuple[StateColumn, ...]
    action: tuple[str, ...] = ()
    action_kind: ActionKind = "labels"
    clock: Clock = Clock()
    identifiers: tuple[str, ...] = ()
    carries_in_predict: bool = False

    @property
    def carried(self) -> list[bool]:
        """For each column, whether `predict` fills its gaps from the same episode."""
        return [self.carries_in_predict and bool(column.carried) for column in self.state]
