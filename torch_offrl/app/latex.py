"""The report's tables as LaTeX. Everything is escaped, so users' labels stay text."""

import re
from collections.abc import Iterable

from torch_offrl.analysis.tables import Best, Table

PREAMBLE = "% Needs \\usepackage{booktabs,graphicx}. Copy one table, or \\input them all.\n"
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


def _cell(text: object) -> str:
    return rf"\textbf{{\boldmath {escaped(text)}}}" if isinstance(text, Best) else escaped(text)


def latex_table(table: Table) -> str:
    """A floating table, which shrinks if it is wider than the line."""
    cells, title = table.cells, escaped(table.heading[:1].upper() + table.heading[1:])
    header, *rows = (" & ".join(map(_cell, row)) + r" \\" for row in [cells, *cells.values])
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption[{title}]{{{f'{title}. {escaped(table.caption)}'.strip()}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (cells.shape[1] - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_tables(tables: Iterable[Table]) -> str:
    return "\n".join([PREAMBLE, *map(latex_table, tables)])
