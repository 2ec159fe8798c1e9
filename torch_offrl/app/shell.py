"""Commands that are printed for the user to paste into a shell."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path


def tensorboard_command(folder: Path) -> str:
    words = [_program("tensorboard"), "--logdir", str(folder)]
    return windows_line(words) if sys.platform == "win32" else shlex.join(words)


def windows_line(words: Sequence[str]) -> str:
    """One line for both cmd and PowerShell, whose only common quotes are double ones."""
    line = " ".join(word if re.fullmatch(r"[\w.:\\-]+", word) else f'"{word}"' for word in words)
    # PowerShell takes a quoted program for a string, and cmd refuses the `&` that would run it.
    return f"cmd /c call {line}" if line.startswith('"') else line


def _program(name: str) -> str:
    """As it must be typed, which matters when the environment is not activated."""
    own = shutil.which(name, path=sysconfig.get_path("scripts"))
    if own is None or own == shutil.which(name):
        return name
    if Path(own).is_relative_to(Path.cwd()):  # PowerShell needs the dot
        return f".{os.sep}{Path(own).relative_to(Path.cwd())}"
    return own
