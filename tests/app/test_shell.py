import subprocess
import sys
from pathlib import Path

import pytest

from torch_offrl.app.shell import tensorboard_command, windows_line


@pytest.mark.skipif(sys.platform == "win32", reason="runs a POSIX shell")
@pytest.mark.parametrize("here", [".", "elsewhere"])
def test_a_shell_starts_the_environments_tensorboard_on_any_folder(tmp_path, monkeypatch, here):
    program = tmp_path / "my env/tensorboard"
    for folder in (program.parent, tmp_path / "elsewhere"):
        folder.mkdir()
    program.write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(program.parent))
    monkeypatch.chdir(tmp_path / here)
    line = tensorboard_command(Path("Ann's $runs/a b"))
    assert subprocess.check_output(line, shell=True, text=True) == "--logdir|Ann's $runs/a b|"


@pytest.mark.parametrize(
    ("program", "folder", "line"),
    [
        ("tensorboard", r"runs\lake", r"tensorboard --logdir runs\lake"),
        (r".\env\tb.exe", r"C:\my runs", r'.\env\tb.exe --logdir "C:\my runs"'),
        ("tensorboard", "R&D", 'tensorboard --logdir "R&D"'),
        (r"C:\my env\tb.exe", "a b", r'cmd /c call "C:\my env\tb.exe" --logdir "a b"'),
    ],
)
def test_windows_gets_no_single_quotes_and_no_line_that_starts_with_a_string(program, folder, line):
    assert windows_line([program, "--logdir", folder]) == line
