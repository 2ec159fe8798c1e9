"""The files that a report puts beside the jobs. It writes only over what a report wrote.

Each file's digest is recorded, so a user's own file of that name, or one that they have edited,
is known and is refused.
"""

import base64
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock

from torch_offrl.app import storage
from torch_offrl.errors import InputError
from torch_offrl.files import write_atomically

RECORD_VERSION = 1
PAGE, FIGURES = "report.html", "figures"
# How each file began in the releases that kept no record.
_UNRECORDED_BEGINNINGS = {
    "results.csv": b"instance,behavior,task,target,learner,penalty,beta,beta_used,size,seed,",
    "summary.csv": b"instance,behavior,task,target,learner,penalty,beta,",
    "verdicts.csv": b"claim,predicted,measured,holds,experiment",
    "leaderboard.csv": b"entrant,cases,diverged,mean,",
    "leaderboard_cases.csv": b"apart,case,size,entrant,",
    "leaderboard_v2.csv": b"family,entrant,cases,",
    "leaderboard_v2_cases.csv": b"family,case,size,entrant,",
    "tables.tex": rb"% Needs \usepackage{booktabs,graphicx}. Copy one table",
    "optimization_results.yaml": b"name: optuna",
}


@dataclass(frozen=True)
class ReportFiles:
    """Names are paths within `root`, with forward slashes."""

    root: Path

    @property
    def own_folder(self) -> Path:
        return self.root / ".offrl"

    def lock(self) -> BaseFileLock:
        self.own_folder.mkdir(exist_ok=True)
        return storage.folder_lock(self.own_folder)

    def require_free(self, names: Iterable[str]) -> None:
        """Refuse if writing any of these would lose something that no report wrote."""
        self._require_free(names, self._unrecorded())

    def write(self, files: Mapping[str, bytes]) -> None:
        """All of the `files`, or none if one is in the way. The caller holds the lock."""
        self._require_free(files, unrecorded := self._unrecorded())
        if unrecorded:  # nothing can show that they were never edited
            kept = storage.set_aside(self.root, unrecorded, "earlier_report")
            print(f"offrl: note: the report that was here is now in {kept}", file=sys.stderr)
        # The record comes first and covers both contents, so that a kill at any moment is safe.
        self._save({name: [self._digest(name), _digest(new)] for name, new in files.items()})
        for name, content in files.items():
            write_atomically(self.root / name, content)

    @property
    def _record(self) -> Path:
        return self.own_folder / "report.json"

    def _recorded(self) -> dict[str, list[str | None]]:
        """Empty without a record that this release can read, so that nothing is written over."""
        try:
            record = json.loads(self._record.read_bytes())
            return dict(record["sha256"]) if record["format_version"] == RECORD_VERSION else {}
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return {}

    def _save(self, digests: dict[str, list[str | None]]) -> None:
        record = {"format_version": RECORD_VERSION, "sha256": self._recorded() | digests}
        write_atomically(self._record, json.dumps(record, indent=1) + "\n")

    def _require_free(self, names: Iterable[str], unrecorded: list[str]) -> None:
        recorded, taken = self._recorded(), set()
        for name in names:
            path = self.root / name
            if path.parent != self.root and path.parent.is_file():
                taken.add(path.parent.name)
            elif os.path.lexists(path) and name not in unrecorded:
                digest = self._digest(name)
                if digest is None or digest not in recorded.get(name, ()):
                    taken.add(name)
        if taken:
            raise InputError(
                f"the report would replace {', '.join(sorted(taken))} in {self.root}, which you "
                f"made or changed; move that away, or use another folder"
            )

    def _unrecorded(self) -> list[str]:
        """The report of a release that kept no record, or of a folder copied without it."""
        if self._recorded():
            return []
        own = [n for n, start in _UNRECORDED_BEGINNINGS.items() if self._read(n).startswith(start)]
        page = self._read(PAGE)
        if b"<p>Finished jobs: " in page and b"Written by torch_offrl" in page:
            for path in (self.root / FIGURES).glob("*.png"):
                png, pdf = (f"{FIGURES}/{path.stem}.{kind}" for kind in ("png", "pdf"))
                if b';base64,%b"' % base64.b64encode(self._read(png)) in page:
                    own += [png, pdf] if b"Matplotlib" in self._read(pdf) else [png]
            own.append(PAGE)  # last, since it vouches for the figures
        return own if own and any(storage.job_folders(self.root)) else []

    def _read(self, name: str) -> bytes:
        return (self.root / name).read_bytes() if (self.root / name).is_file() else b""

    def _digest(self, name: str) -> str | None:
        return _digest(self._read(name)) if (self.root / name).is_file() else None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
