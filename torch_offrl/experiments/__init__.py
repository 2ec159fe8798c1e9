"""One module for each question: its claims, their controls, and its figure.

A module has the name of its file in conf/experiment, and defines `experiment`. Nothing lists them.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Check, Claim, Verdict
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.tables import Table
from torch_offrl.figures.style import Drawn

Draw = Callable[[Evidence], Figure]


class Tables(NamedTuple):
    """Tables to show, and CSV files by name."""

    shown: list[Table]
    files: dict[str, pd.DataFrame]


@dataclass
class Experiment:
    """What a report makes of an experiment's jobs.

    Attributes:
        by_score: Whether its tables open with scores and their tails, not with suboptimality.
    """

    question: str
    by_score: bool = False
    claims: list[Claim] = field(default_factory=list)
    drawings: list[tuple[Draw, str]] = field(default_factory=list)

    def claim(self, text: str, predicted: str, *controls: str) -> Callable[[Check], Check]:
        """Decorates the check of a claim, which must fail on each of the `controls`."""
        assert controls, "a claim that nothing refutes tests nothing"

        def add(check: Check) -> Check:
            self.claims.append(Claim(text, predicted, controls, check))
            return check

        return add

    def figure(self, caption: str) -> Callable[[Draw], Draw]:
        """Decorates the function that draws the experiment's figure."""

        def add(draw: Draw) -> Draw:
            self.drawings.append((draw, caption))
            return draw

        return add

    def verdicts(self, evidence: Evidence) -> list[Verdict]:
        return [claim.verdict(evidence) for claim in self.claims]

    def figures(self, evidence: Evidence) -> Iterator[Drawn]:
        for draw, caption in self.drawings:
            yield Drawn(draw.__module__.rpartition(".")[2], draw(evidence), caption)

    def findings(self, evidence: Evidence) -> list[str]:
        """Its own opening sentences, in place of the usual ones."""
        return []

    def tables(self, evidence: Evidence) -> Tables | None:
        """Its own, in place of the usual summary."""
        return None


@functools.cache
def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def find(name: str | None) -> Experiment | None:
    """None for an experiment that is only a set of sweeps, as a user's own is."""
    if name not in names():
        return None
    found: Experiment = importlib.import_module(f"{__name__}.{name}").experiment
    return found
