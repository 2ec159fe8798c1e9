"""The report's tables as LaTeX. Everything is escaped, so users' labels stay text."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable

from torch_offrl.analysis.tables import Best, Table, legend

PREAMBLE = "% Needs \\usepackage{booktabs,graphicx}. Copy one table, or \\input them all.\n"
LABEL_WORDS = 6
_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # which \\ would take as its options
        **{sign: f"${sign}$" for sign in "<>|"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "\n": " ",
    }
)
_SPANNED = re.compile(r"(-?[\d.]+) (\[.*\])")  # a number and its interval
_TYPESET = {
    r"(?<![\w-])-(?=\.?\d)": "$-$",
    r"(?<![\w}])'(?=\w)": "`",
    r"\bbeta(?==)": r"$\\beta$",
}


def escaped(text: object) -> str:
    found = str(text).translate(_ESCAPES)
    for pattern, replacement in _TYPESET.items():
        found = re.sub(pattern, replacement, found)
    return found


def _cell(text: str) -> str:
    found = escaped(text)
    if spanned := _SPANNED.fullmatch(text):
        found = rf"{escaped(spanned[1])} {{\scriptsize {escaped(spanned[2])}}}"
    return rf"\textbf{{\boldmath {found}}}" if isinstance(text, Best) else found


def _header(text: str, cells: Iterable[str], side: str) -> str:
    """In several lines, if that keeps its column narrow."""
    width = max(len(cell) for cell in [*cells, *text.split()])
    lines = [escaped(line) for line in textwrap.wrap(text, width, break_on_hyphens=False)]
    stacked = r"\\".join(lines)
    return (
        rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"
        if lines[1:]
        else stacked
    )


def latex_table(table: Table, label: str) -> str:
    """A floating table with its legend below. It shrinks if it is wider than the line."""
    cells, title = table.cells, escaped(table.heading[:1].upper() + table.heading[1:])
    sides = "l" + "r" * (cells.shape[1] - 1)
    headers = map(_header, cells.columns, cells.values.T, sides)
    texts = [headers, *(map(_cell, row) for row in cells.values)]
    header, *rows = (" & ".join(line) + r" \\" for line in texts)
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption[{title}]{{{f'{title}. {escaped(table.note)}'.strip()}}}",
        rf"\label{{{label}}}",
        r"\medskip\small\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{sides}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\scriptsize {escaped(legend([table]))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_tables(tables: Iterable[Table]) -> str:
    """Each is labelled by its heading's words, less the numbers in parentheses."""
    texts, counts = [PREAMBLE], Counter[str]()
    for table in tables:
        words = re.findall(r"[a-z\d]+", re.sub(r"\(.*?\)", "", table.heading.lower()))
        counts[name := "-".join(words[:LABEL_WORDS])] += 1
        texts.append(latex_table(table, f"tab:{name}" + f"--{counts[name]}" * (counts[name] > 1)))
    return "\n".join(texts)
