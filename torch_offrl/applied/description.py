"""What a saved policy says about itself, which is stored as JSON."""

from typing import Any

from pydantic import Field

from torch_offrl.applied.verdict import Verdict
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.schema import Schema
from torch_offrl.settings import Discount, Horizon, NonNegative, Number, Settings


class Description(Settings):
    """All of a policy that is not an array.

    Attributes:
        actions: The labels. Continuous actions have none, but an `action_range` [2, m].
        states: The labels, or None if states are vectors.
        columns: The `columns` that the log was read with.
        layout: What was learned about the log's columns. Format 1 did not keep it.
        settings: The learner and the penalty, by dotted key.
        facts: What was measured on the log.
        notes: What was understood and assumed. They may quote the log, so they are not saved.
        log_digest: Identifies the log that it was learned from.
    """

    actions: list[str]
    states: list[str] | None
    state_columns: list[str]
    columns: Columns
    horizon: Horizon | None
    discount: Discount | None
    reward_range: tuple[Number, Number]
    can_terminate: bool
    clip: bool
    beta: NonNegative
    needs_available: bool
    settings: dict[str, Any]
    facts: dict[str, float | None]
    notes: list[str] = Field(default=[], exclude=True)
    layout: Schema | None = None
    log_digest: str | None = None
    verdict: Verdict | None = None
    action_range: tuple[list[Number], list[Number]] | None = None
