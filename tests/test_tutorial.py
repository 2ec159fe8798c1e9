"""The tutorial's own algorithm, and the script that checks the page's output."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SMALL = "--config-dir mine learner=munchausen learner.hidden=16 learner.gradient_steps=200"


@pytest.fixture
def mine(offrl, no_figures, monkeypatch):
    """The files that the page tells its reader to write."""
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    for name, text in re.findall(r"```\w+\n# (mine/\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")
    monkeypatch.delitem(sys.modules, "methods", raising=False)


def test_on_a_log_it_gives_up_a_reward_for_a_larger_one_later(offrl, mine):
    """Grabbing pays 1 at the start and 3 after waiting. Only bootstrapping can see that."""
    rows = [("start", "grab", 1, "late", True), ("start", "wait", 0, "late", False)]
    rows += [("late", "grab", 3, "late", True), ("late", "wait", 0, "late", True)]
    columns = ["state", "action", "reward", "next_state", "terminated"]
    pd.DataFrame(50 * rows, columns=columns).to_csv("log.csv", index=False)
    assert offrl(f"fit log.csv --out policy discount=0.9 verdict=false {SMALL}")[0] == 0
    Path("states.csv").write_text("state\nstart\nlate\n")
    printed = offrl("predict policy states.csv --config-dir mine")[1]
    assert re.findall("wait|grab", printed) == ["wait", "grab"]


@pytest.mark.parametrize(
    ("shown", "status"),
    [
        ("naive -0.123", 0),
        ("naive -0.124", 0),
        ("naive -0.125", 1),
        ("naive 0.123", 1),
        ("wise", 1),
    ],
)
def test_the_check_allows_for_the_last_digit_and_no_more(tmp_path, shown, status):
    page = tmp_path / "page.md"
    page.write_text(f"```sh\necho naive 100 -0.123\n```\n```text\n{shown}\n```\n")
    done = subprocess.run([sys.executable, ROOT / "scripts/check-tutorial", page], check=False)
    assert done.returncode == status


@pytest.mark.parametrize(
    ("language", "line", "flags", "status"),
    [
        ("sh", "test -f examples/machines.csv", [], 0),
        ("sh", "false", [], 1),
        ("bash", "false", [], 0),
        ("bash", "false", ["--peers"], 1),
        ("console", "pip install .", [], 0),
        ("console", "offrl run", [], 1),
    ],
)
def test_no_command_escapes_the_check(tmp_path, language, line, flags, status):
    page = tmp_path / "page.md"
    page.write_text(f"```{language}\n{line}\n```\n")
    script = ROOT / "scripts/check-tutorial"
    assert subprocess.run([sys.executable, script, page, *flags], check=False).returncode == status
