"""The leaderboard: every entrant's scores over a fixed suite, with each family of cases apart.

A folder's own entrants are placed among those whose rows ship with the package.
"""

import functools
from collections.abc import Iterator

from torch_offrl.analysis.evidence import Evidence
from torch_offrl.experiments import Experiment, Tables
from torch_offrl.experiments.leaderboard.figures import family_figure, profiles_figure
from torch_offrl.experiments.leaderboard.rows import NAME, own_rows, placed, stored_rows
from torch_offrl.experiments.leaderboard.standings import families
from torch_offrl.experiments.leaderboard.tables import Board
from torch_offrl.figures.style import Drawn


class Leaderboard(Experiment):
    def tables(self, evidence: Evidence) -> Tables | None:
        if not (board := _board(evidence)).families:
            return None
        table, cases = board.files()
        return Tables(board.tables(), {f"{NAME}.csv": table, f"{NAME}_cases.csv": cases})

    def findings(self, evidence: Evidence) -> list[str]:
        return _board(evidence).findings()

    def figures(self, evidence: Evidence) -> Iterator[Drawn]:
        if (board := _board(evidence)).families:
            yield profiles_figure(board)
            yield from (family_figure(board, family) for family in board.families)


experiment = Leaderboard("Which learner does best, over many problems and logs?")


def stored_board() -> Board:
    """The leaderboard as it ships."""
    return Board(families(stored_rows()))


@functools.lru_cache(1)
def _board(evidence: Evidence) -> Board:
    own = own_rows(evidence)
    ran = own[own["reason"] == ""]
    return Board(
        families(placed(own, stored_rows())),
        evidence.display_names,
        frozenset(ran["entrant"]),
        own[own["entrant"].isin(ran["entrant"]) & ~own["family"].isin(ran["family"])],
    )
