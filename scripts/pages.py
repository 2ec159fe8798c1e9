"""What the scripts that write pages of the manual share."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
IS_CHECK = "--check" in sys.argv


def markdown(text: str) -> str:
    """Outside code, `<` and `*` are mathematics, and pages and arXiv numbers are links."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"([<*])", r"\\\1", part) for part in parts[::2]]
    parts[::2] = [re.sub(r"docs/(\w+\.md)", r"[\1](\1)", part) for part in parts[::2]]
    link = r"[arXiv \1](https://arxiv.org/abs/\1)"
    return re.sub(r"arXiv\s(\d{4}\.\d{4,5})", link, "".join(parts))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)


def link(title: str, page: str = "") -> str:
    """To the heading with this `title`."""
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    return f"[{title}]({page}#{anchor})"


def joined(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def write(pages: Mapping[Path, str]) -> None:
    """With --check on the command line, only fail if one of the `pages` is out of date."""
    for path, text in pages.items():
        if not IS_CHECK:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            script = Path(sys.argv[0]).name
            sys.exit(f"{path.name} is out of date; run .venv/bin/python scripts/{script}")
