"""Small logs with known answers, each with one trouble that real logs have."""

import csv
import io
import re
from pathlib import Path

import pytest

from torch_offrl import load_policy

REPORTS = Path(__file__).parents[1] / "cases/reports"
CASES = list(csv.DictReader((REPORTS / "expected.csv").read_text().splitlines()))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["log"])
def test_a_troubled_log_gives_its_known_answer(offrl, no_figures, case):
    fit = "fit", REPORTS / case["log"], "--out", "policy", "--overwrite", *case["overrides"].split()
    status, out, err = offrl(*fit)
    assert status == 0
    if words := case["or_a_message_with"]:
        warnings = [line for line in (out + err).splitlines() if line.startswith("warning: ")]
        assert words in "".join(warnings)
        # What is never assumed must come right with the key that the warning gives.
        if keys := re.findall(r"terminal_states=\S+", "\n".join(warnings)):
            assert offrl(*fit, *keys)[0] == 0
    status, out, _ = offrl("predict policy", REPORTS / case["states"])
    assert status == 0
    first = next(csv.DictReader(io.StringIO(out.removeprefix("\ufeff"))))
    assert first["action"] == case["action"]
    found = {"q": first["q"], "estimate": load_policy("policy").estimate}
    for name in filter(case.get, found):
        assert float(found[name]) == pytest.approx(float(case[name]), abs=1e-4)
