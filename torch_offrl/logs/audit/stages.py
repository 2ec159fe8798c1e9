"""Whether a row holds two decisions, so that part of its state is the first one's outcome."""

import re
from collections.abc import Iterator, Sequence

import pandas as pd

from torch_offrl.logs import regression
from torch_offrl.logs.audit.questions import Finding, Question, Sample
from torch_offrl.logs.regression import Input
from torch_offrl.logs.schema import ACTION_JOINER


def in_one_row(sample: Sample, header: Sequence[str]) -> Iterator[Finding]:
    """The `header` shows it by numbers such as state_2 and action_2, or by the columns' order."""
    found = sample.log.roles.found
    states, actions = (sorted(found[role], key=header.index) for role in ("state", "action"))
    if len(actions) < 2 or len(states) < 2:
        return
    number = {name: re.sub(r"\D", "", name) for name in states + actions}
    stages = {number[name] for name in actions}
    are_paired = all(stages) and stages == {number[name] for name in states}
    first, last = header.index(actions[0]), header.index(actions[-1])
    later = [name for name in states if header.index(name) > first]
    are_in_turn = 0 < len(later) < len(states) and header.index(later[0]) < last
    if not are_in_turn:
        # Stages count from 1. The parts of a vector count from 0, or if continuous, from either.
        if not are_paired or "0" in stages or sample.log.is_continuous:
            return
        later = [name for name in states if number[name] != number[actions[0]]]
    earlier = [name for name in states if name not in later]
    if later and ((are_paired and are_in_turn) or _tells_of(sample, actions[0], earlier)):
        yield Finding(
            "stages",
            f"a row seems to hold two stages, so that {later[0]} is an outcome of {actions[0]} "
            f"and was not known when that was chosen",
            f"write a row for each stage, or judge the first alone with "
            f"columns.state=[{','.join(earlier)}] columns.action={actions[0]}",
        )


def _tells_of(sample: Sample, action: str, earlier: list[str]) -> bool:
    """Whether the whole state says more about one column of the action than its `earlier` part."""
    log, found = sample.log, sample.log.roles.found
    place = found["action"].index(action)
    if log.is_continuous:
        taken = sample.choice.target[:, [place]]
    else:
        parts = pd.Series(log.actions).str.split(ACTION_JOINER, regex=False)
        taken = regression.indicators(pd.factorize(parts.str[place])[0][sample.action()])
    places = [found["state"].index(name) for name in earlier]
    states = sample.cells(log.state[sample.rows])
    known: Input = pd.DataFrame(states).groupby(places, dropna=False).ngroup().to_numpy()
    if not sample.are_labels:
        columns = [log.schema.state[place] for place in places]
        known = regression.features(regression.coordinates(states[:, places], columns))
    choice = Question(taken, [[known]], sample.every, sample.episode)
    return choice.saves(sample.state(), [known], sample.every) > 0
