"""What the terminal shows at the end of a run or a report."""

import textwrap
from collections.abc import Iterable, Iterator

import pandas as pd

from torch_offrl import experiments
from torch_offrl.analysis.claims import verdict_word
from torch_offrl.analysis.tables import Table, legend, problem_tables, score_tables
from torch_offrl.app.gathering import Gathered

MAX_PRINTED_ROWS = 50
WIDTH = 100


def closing_text(gathered: Gathered, names: set[str] | None) -> str:
    """For the named jobs, or for all."""
    ran = {job.experiment for job in gathered.outputs if names is None or job.name in names}
    if not ran:
        return "\nNo job has finished."
    found = [part for part in gathered.experiments if part.name in ran]
    blocks = ["\n".join(textwrap.fill(sentence, WIDTH) for sentence in gathered.opening(names))]
    if len(ran) == 1 and found and (own := found[0].tables):
        return "\n" + "\n\n".join([*blocks, *_aligned(own.shown), _footer(own.shown)])
    by_score = all((known := experiments.find(name)) and known.by_score for name in ran)
    blocks += _summary(gathered, gathered.summary_of(names), by_score or bool(gathered.cvar))
    for part in found:
        lines = [
            f"  {verdict_word(verdict.holds):9}  {verdict.claim}\n{'':13}{verdict.measured}"
            + (f"\n{'':13}test: {verdict.tolerance}" if verdict.tolerance else "")
            for verdict in part.verdicts
        ]
        blocks += ["\n".join([part.name, *lines])] if lines else []
    return "\n" + "\n\n".join(blocks)


def _summary(gathered: Gathered, summary: pd.DataFrame, by_score: bool) -> list[str]:
    footer = ""
    if not by_score and summary["difference"].isna().all() and (summary["penalty"] != "none").any():
        footer += (
            " To compare with the naive learner, add 0 to penalty.beta or sweep penalty=none too."
        )
    if len(summary) > MAX_PRINTED_ROWS:
        summary = summary[summary["size"] == summary.groupby("problem")["size"].transform("max")]
        footer += " Only the largest sizes are shown; summary.csv has all."
    if len(summary) > MAX_PRINTED_ROWS:
        return ["The table is too long to print; see summary.csv or the report."]
    tables = list(score_tables(summary, gathered.levels) if by_score else problem_tables(summary))
    return [*_aligned(tables), _footer(tables, footer)]


def _footer(tables: list[Table], more: str = "") -> str:
    return textwrap.fill(legend(tables, has_bold=False) + more, WIDTH)


def _aligned(tables: Iterable[Table]) -> Iterator[str]:
    for heading, cells, _, note in tables:
        first, *others = cells.columns
        width = max(map(len, [first, *cells[first]]))
        padded = cells.assign(**{first: cells[first].str.ljust(width)})
        padded.columns = [first.ljust(width), *(f" {name}" for name in others)]
        lines = [padded.to_string(index=False), *textwrap.wrap(note, WIDTH - 2)]
        yield f"{heading}\n" + textwrap.indent("\n".join(lines), "  ")
