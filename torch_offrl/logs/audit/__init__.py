"""Whether a log's episodes behave as the model assumes.

The model says that a row's own state and action account for its reward and its successor, and that
each row is fresh evidence. So the audit asks one question in several forms: does another row
explain this one better? If so, the log is refused with the key that repairs the reading, and the
key that vouches for it.
"""

from collections.abc import Iterator, Sequence

from torch_offrl.errors import InputError
from torch_offrl.logs.audit import copies, leaks, order, stages, timing
from torch_offrl.logs.audit.questions import LEAST_ROWS, Finding, Sample
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.log import Log


def audit(log: Log, columns: Columns, header: Sequence[str]) -> None:
    """Raises on the first finding that the user has not vouched for."""
    for finding in _findings(log, columns, header):
        if finding.doubted not in columns.given("trust"):
            trusted = ",".join([*columns.given("trust"), finding.doubted])
            raise InputError(
                f"{log.source}: {finding.cause}; {finding.repair}, or if the log is right as it "
                f"is, columns.trust=[{trusted}]"
            )


def _findings(log: Log, columns: Columns, header: Sequence[str]) -> Iterator[Finding]:
    """One fault can look like another, so those with the plainest signs come first."""
    sample = Sample(log, columns)
    yield from order.misplaced_next_states(sample)
    yield from copies.repeated_rows(log)
    yield from stages.in_one_row(sample, header)
    if len(log.state) < LEAST_ROWS:
        return
    if not columns.cumulative:
        yield from (finding for _, finding in sorted(timing.running_totals(sample)))
    yield from (finding for _, finding in sorted(timing.lags(sample)))
    yield from leaks.outcomes_in_the_state(log)
    if log.kind == "episodes":
        yield from timing.filler_rewards(sample)
    if log.kind == "episodes" and not log.roles.one("next_state"):
        yield from order.turns(sample)
        if not (any(map(log.roles.one, ("episode", "step", "truncated"))) or columns.time_limit):
            yield from order.hidden_time_limit(log)
