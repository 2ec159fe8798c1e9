"""`offrl report`: merged tables, figures, and one page that holds them all."""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.patheffects import Normal
from matplotlib.text import Text

from torch_offrl import __version__
from torch_offrl.analysis.claims import verdict_word
from torch_offrl.analysis.evidence import JobOutput, NotMeasuredError
from torch_offrl.analysis.names import display_name, in_words
from torch_offrl.analysis.statistics import check_levels
from torch_offrl.analysis.tables import (
    Best,
    Table,
    legend,
    overview,
    problem_tables,
    reason_tables,
    score_tables,
)
from torch_offrl.app.gathering import Gathered, Part, gather, require_jobs
from torch_offrl.app.latex import latex_tables
from torch_offrl.app.pages import render
from torch_offrl.app.report_files import FIGURES, PAGE, ReportFiles
from torch_offrl.app.storage import csv_bytes
from torch_offrl.figures.comparison import comparison_figures
from torch_offrl.figures.maps import map_figures
from torch_offrl.figures.style import STYLE, Drawn, nest_coinciding_lines

FORMATS = ("pdf", "png")
# Checked before any job runs. Which other figures there are depends on the results.
USUAL_FILES = (
    *("results.csv", "summary.csv", "verdicts.csv", "tables.tex", PAGE),
    *(f"{FIGURES}/{name}.{kind}" for name in ("comparison", "overestimation") for kind in FORMATS),
)


class _Image(NamedTuple):
    name: str
    content: dict[str, bytes]  # in each of the formats
    inches: float
    caption: str

    @property
    def png_in_base64(self) -> str:
        return base64.b64encode(self.content["png"]).decode()


@dataclass
class _Section:
    title: str
    tables: list[Table]
    findings: list[str]
    about: str = ""
    paper_tables: list[Table] = field(default_factory=list)
    settings: str = ""  # which every job has, so that no row names them
    verdicts: list[dict[str, str]] = field(default_factory=list)
    images: list[_Image] = field(default_factory=list)

    @property
    def legend(self) -> str:
        return legend(self.tables)


def write_report(root: Path, cvar: Sequence[float] = ()) -> Gathered:
    check_levels(cvar)
    require_jobs(root)
    report = ReportFiles(root)
    report.require_free(USUAL_FILES)
    with report.lock(), matplotlib.rc_context(STYLE):
        gathered = gather(root, cvar)
        report.write(dict(_files(gathered, root.resolve().name)))
    return gathered


def _files(gathered: Gathered, title: str) -> Iterator[tuple[str, bytes]]:
    tables = {
        "results.csv": gathered.results,
        "summary.csv": gathered.summary,
        "verdicts.csv": gathered.verdicts,
    }
    for part in gathered.experiments:
        tables |= part.tables.files if part.tables else {}
    yield from ((name, csv_bytes(table)) for name, table in tables.items())

    sections = [_section(part, gathered) for part in gathered.parts]
    for image in (image for section in sections for image in section.images):
        yield from ((f"{FIGURES}/{image.name}.{kind}", image.content[kind]) for kind in FORMATS)
    shown = (table for section in sections for table in section.paper_tables)
    yield "tables.tex", latex_tables(shown).encode()
    given = {
        "gathered": gathered,
        "sections": sections,
        "is_best": lambda cell: isinstance(cell, Best),
    }
    page = render(PAGE, title=title, version=__version__, **given)
    yield PAGE, page.encode()


def _section(part: Part, gathered: Gathered) -> _Section:
    section = _Section(part.title, [], gathered.findings(part))
    own, summary = part.report, gathered.summary_of(part.names)
    if own and own.tables:
        section.tables = section.paper_tables = own.tables.shown
    else:
        section.tables += [] if own else overview(summary)
        section.tables += [*problem_tables(summary), *reason_tables(summary)]
        if not own or own.experiment.by_score or gathered.cvar:
            section.tables += score_tables(summary, gathered.levels)
        section.settings = _common_settings(part.jobs)
        names = {m: display_name(m, gathered.display_names) for m in summary["method"].unique()}
        section.paper_tables = [_for_paper(t, names, section.settings) for t in section.tables]
    if own is None:
        figures = itertools.chain(
            comparison_figures(summary, gathered.display_names), map_figures(part.jobs)
        )
    else:
        section.about = own.experiment.question
        section.verdicts = [v._asdict() | {"holds": verdict_word(v.holds)} for v in own.verdicts]
        figures = itertools.chain(own.experiment.figures(own.evidence))
    try:
        section.images += map(_rendered, figures)
    except NotMeasuredError as reason:
        section.about += f" There is no figure: {reason}."
    return section


def _for_paper(table: Table, names: dict[str, str], settings: str) -> Table:
    """With the learners' display `names`, and the `settings` that no row names."""
    first, cells = table.cells.columns[0], table.cells.copy()
    cells[first] = cells[first].map(names if first == "learner" else in_words)
    if first != "learner":  # the learners head the columns
        cells = cells.rename(columns=names)
    return table._replace(heading=in_words(table.heading), cells=cells, note=in_words(settings))


def _common_settings(jobs: Sequence[JobOutput]) -> str:
    common = [text for text in jobs[0].changed if all(text in job.changed for job in jobs)]
    common = [text for text in common if not text.startswith("instance.id=")]  # the problem's name
    return f"All runs have {', '.join(common)}." if common else ""


def _rendered(drawn: Drawn) -> _Image:
    name, figure, caption = drawn
    for axes in figure.axes:
        nest_coinciding_lines(axes)
    # While a figure has a layout engine, every save draws it twice.
    FigureCanvasAgg(figure)
    figure.set_dpi(STYLE["savefig.dpi"])
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    figure.savefig(png := io.BytesIO(), format="png")
    # Letters become outlines. Journals refuse Type 3 fonts, and embedding any other kind takes
    # several times as long as the drawing.
    for text in figure.findobj(Text):
        text.set_path_effects([Normal()])
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    content = {"png": png.getvalue(), "pdf": pdf.getvalue()}
    return _Image(name, content, figure.get_figwidth(), caption)
