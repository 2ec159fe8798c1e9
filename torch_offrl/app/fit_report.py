"""The page, table and TensorBoard log that go with a fitted policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml

from torch_offrl import __version__
from torch_offrl.app.events import EventFile
from torch_offrl.app.pages import render
from torch_offrl.app.policy_commands import spreadsheet_csv
from torch_offrl.applied.description import Description
from torch_offrl.applied.fitting import Fitted
from torch_offrl.applied.policy_module import SingleAction
from torch_offrl.applied.review import Mix, Review
from torch_offrl.applied.saving import CONFIG_FILE, DEPARTURES_FILE, EVENTS_FILE, REPORT_FILE
from torch_offrl.logs.reading import Log
from torch_offrl.randomness import Floats

COLORS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"
SHADES = "#c6dbef", "#9ecae1", "#4f9fcf", "#1f6fb2", "#08306b"
OTHER_COLOR = "#9aa3af"


@dataclass(frozen=True)
class Outcome:
    """Values in the user's terms: a rate as a percentage, and a cost as a cost.

    Attributes:
        sign: -1 for a cost, which is the negative of the reward.
        digits: As many decimals as the gain's interval justifies.
    """

    name: str
    measure: str
    sign: int
    is_rate: bool
    digits: int

    @classmethod
    def of(cls, log: Log, about: Description) -> "Outcome":
        sign, verdict = -1 if log.roles.one("cost") else 1, about.verdict
        is_rate = about.horizon == 1 and bool(np.isin(sign * log.reward, (0, 1)).all())
        width = (verdict.gain_high or 0) - (verdict.gain_low or 0) if verdict else 0
        spread = float(log.reward.std()) or 1
        width = (width if width > 1e-6 * spread else spread / 10) * (100 if is_rate else 1)
        measure = f"the total of an episode, where each later step counts {about.discount} as much"
        if about.horizon:
            measure = f"the total of an episode of {about.horizon} steps"
        if about.horizon == 1:
            measure = f"the {'rate over all decisions' if is_rate else 'average for one decision'}"
        digits = max(0, 1 - math.floor(math.log10(2 * width)))
        return cls(log.roles.objective, measure, sign, is_rate, digits)

    def value(self, number: float) -> str:
        return self._shown(number, "") + "%" * self.is_rate

    def change(self, number: float) -> str:
        return self._shown(number, "+") + " points" * self.is_rate

    def interval(self, low: float, high: float) -> str:
        """The side of zero that an end lies on decides the verdict, so it must not round to 0."""
        low, high = (low, high)[:: self.sign]
        least = min(abs(low), abs(high)) * (100 if self.is_rate else 1)
        digits = next((self.digits + n for n in range(4) if round(least, self.digits + n)), 0)
        finer = replace(self, digits=max(digits, self.digits))
        return f"{finer._shown(low, '+')} to {finer.change(high)}"

    def headline(self, value: float, today: float) -> str:
        return f"{self.name}: {self.value(value)} against {self.value(today)} today"

    def _shown(self, number: float, plus: str) -> str:
        return f"{self.sign * number * (100 if self.is_rate else 1):{plus}z,.{self.digits}f}"


class Legend:
    """The order and the colors of a mix's labels, which all of its bars and tables share."""

    def __init__(self, mix: Mix, is_ordered: bool) -> None:
        self.mix, common = mix, np.argsort(-np.maximum(mix.today, mix.policy), kind="stable")
        self.order = np.arange(len(common)) if is_ordered else common
        self.colors = dict(zip(self.order, SHADES if is_ordered else COLORS, strict=False))

    def rows(self, most: int, *columns: Floats) -> list[tuple[str, str, Floats]]:
        """The label, color and counts of about the `most` commonest, and of the others together."""
        counts = np.stack(columns, 1)
        order = np.argsort(-counts.max(1), kind="stable")[: np.count_nonzero(counts.max(1))]
        named, rest = np.split(order, [most + (len(order) == most + 1)])
        rows = [
            (self.mix.labels[place], self.colors.get(place, OTHER_COLOR), counts[place])
            for place in self.order[np.isin(self.order, named)]
        ]
        return rows + [(f"{len(rest):,} others", OTHER_COLOR, counts[rest].sum(0))] * (
            len(rest) > 0
        )


def _amounts(log: Log, means: Floats) -> str:
    """Continuous actions [m], to about a hundredth of their ranges."""
    digits = (2 - np.floor(np.log10(np.ptp(log.action_range, axis=0)))).clip(min=0).astype(int)
    columns = zip(log.roles.found["action"], means, digits, strict=True)
    return ", ".join(f"{name} {mean:z,.{places}f}" for name, mean, places in columns)


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    shown, is_exact = f"{share:.0%}", min(share, 1 - share) < 1e-9
    return shown if is_exact else {"0%": "under 1%", "100%": "over 99%"}.get(shown, shown)


def fit_files(
    fitted: Fitted, review: Review, log: Log, notes: Sequence[str], warnings: Sequence[str]
) -> dict[str, bytes]:
    """`notes` and `warnings` are all that the command prints of each."""
    about = fitted.policy.description
    planned, only = review.overall.policy, None  # the policy's action, if it has just one
    if isinstance(fitted.trained.rule, SingleAction):
        only = fitted.choice.name.removeprefix("always ")
    elif not log.is_continuous and np.count_nonzero(planned) == 1:
        only = log.actions[planned.argmax()]
    page = render(
        "fit.html",
        title=f"Policy from {Path(log.source).name}",
        version=__version__,
        log=log,
        about=about,
        verdict=about.verdict,
        choice=fitted.choice,
        outcome=Outcome.of(log, about),
        review=review,
        only=only,
        notes=notes,
        warnings=warnings,
        legends=[Legend(mix, is_ordered=log.is_continuous) for mix in review.mixes],
        amounts=lambda sums, decisions: _amounts(log, sums / decisions),
        percent=percent,
    )
    timing = about.model_dump(mode="json", include={"horizon", "discount", "reward_range"})
    columns = about.columns.model_dump(mode="json", exclude_none=True)
    config = timing | about.settings | {"columns": columns}
    return {
        REPORT_FILE: page.encode(),
        DEPARTURES_FILE: spreadsheet_csv(review.departures),
        CONFIG_FILE: yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode(),
        EVENTS_FILE: _events(fitted, review),
    }


def _events(fitted: Fitted, review: Review) -> bytes:
    events, earned = EventFile(), fitted.policy.description.facts["average_return"]
    for name, series in fitted.trained.history.items():
        for backup, value in enumerate(series, 1):
            events.scalar(
                f"value/{name}" if name == "estimate" else f"training/{name}", value, backup
            )
    if verdict := fitted.policy.verdict:
        for name in ("gain", "policy_value", "logger_value", "overlap"):
            value = getattr(verdict, name)
            events.scalar(f"verdict/{name}", np.nan if value is None else value, 0)
    for backup in {1, len(fitted.trained.history["estimate"]) or 1} if earned is not None else ():
        events.scalar("value/average_return_of_the_log", earned or 0, backup)
    events.scalar("coverage/agreement", review.overall.kept / review.overall.decisions, 0)
    return events.content()
