"""A claim, the conditions that decide it, and the broken learners on which it must fail."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

from torch_offrl.analysis.evidence import Evidence, NotMeasuredError


class Broken(StrEnum):
    """tests/analysis/test_claims.py builds each."""

    NO_PENALTY = "a learner whose penalty is 0"
    WEAK_PENALTY = "a learner whose penalty is a quarter too small"
    BONUS = "a learner that adds its penalty"
    INVERTED = "a learner that takes the reciprocal of its elliptical width"
    UNUSED_PENALTY = "a learner that reports its penalty but does not subtract it"
    CLONING = "a learner whose penalty is a million times too large"
    FIXED_RIDGE = "a learner that ignores its ridge"
    BLIND = "a learner whose targets are all 0"
    BIASED = "a learner whose targets are 0.1 too high"
    NOISY = "a learner that adds noise of deviation 2 to each target"
    SLOW = "a learner whose error falls only as the fourth root of the count"
    LINEAR = "a linear model in place of the network"
    ORACLE = "an oracle that returns the true values"
    PURE_NOISE = "the true values plus noise of mean 0, larger off the data"


@dataclass(frozen=True)
class Condition:
    """A measured `value` against an `expected` one. It is true if it is met; a NaN meets none.

    `above` and `below` must clear the expected value by the tolerance. The others may miss it by
    that much.
    """

    value: float
    relation: Literal["near", "above", "below", "at least", "at most"]
    expected: float
    tolerance: float

    @property
    def margin(self) -> float:
        """How far the value is from failing."""
        excess = 0.0 if self.value == self.expected else self.value - self.expected
        return {
            "near": self.tolerance - abs(excess),
            "above": excess - self.tolerance,
            "below": -excess - self.tolerance,
            "at least": excess + self.tolerance,
            "at most": self.tolerance - excess,
        }[self.relation]

    def __bool__(self) -> bool:
        return bool(self.margin > 0 if self.relation in ("above", "below") else self.margin >= 0)

    def __str__(self) -> str:
        sign = {"near": "±", "above": "+", "below": "-", "at least": "-", "at most": "+"}
        allowance = f" {sign[self.relation]} {self.tolerance:.2g}" if self.tolerance else ""
        relation = "" if self.relation == "near" else f"{self.relation} "
        return f"{self.value:.3g} must be {relation}{self.expected:.3g}{allowance}"


class Measured(NamedTuple):
    """What was seen, and all that it must meet, by the name of each quantity."""

    text: str
    conditions: Mapping[str, Condition | Sequence[Condition]]


class Verdict(NamedTuple):
    """`tolerance` has each quantity with its expected value and the allowance for chance."""

    claim: str
    predicted: str
    measured: str
    holds: bool | None
    tolerance: str
    control: str


def verdict_word(holds: bool | None) -> str:
    return {True: "holds", False: "FAILS", None: "undecided"}[holds]


Check = Callable[[Evidence], Measured]


class Claim(NamedTuple):
    """`controls` are broken learners, or overrides that remove the effect. It fails on each."""

    text: str
    predicted: str
    controls: tuple[Broken | str, ...]
    check: Check

    def verdict(self, evidence: Evidence) -> Verdict:
        holds, tolerance = None, ""
        try:
            measured, conditions = self.check(evidence)
        except NotMeasuredError as reason:
            measured = f"not measured: {reason}"
        else:
            groups = {k: [c] if isinstance(c, Condition) else c for k, c in conditions.items()}
            unmet = [condition for group in groups.values() for condition in group if not condition]
            is_undefined = unmet and all(math.isnan(condition.margin) for condition in unmet)
            holds = None if is_undefined else not unmet
            tolerance = "; ".join(_closest(*named) for named in groups.items() if named[1])
        return Verdict(
            self.text, self.predicted, measured, holds, tolerance, "; ".join(self.controls)
        )


def _closest(name: str, group: Sequence[Condition]) -> str:
    closest = min(group, key=lambda c: (bool(c), c.margin / (c.tolerance or 1)))
    return f"{name} {closest}" + (f" (the tightest of {len(group)})" if len(group) > 1 else "")
