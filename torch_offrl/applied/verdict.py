"""The answer to "is this policy better than what we do now?", as it is saved and shown."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

from torch_offrl.settings import Settings

ASSUMPTION = (
    "This assumes that the state holds everything that drove the logged actions. If something "
    "unlogged did, the gain may be that thing's doing."
)
# A number that cannot be given is None, which JSON writes as null.
Figure = Annotated[
    float | None, BeforeValidator(lambda x: x if x is None or math.isfinite(x) else None)
]


class Verdict(Settings):
    """A policy against the logger, with the same horizon, discount and starting states.

    A number that cannot be given is None, or `null` in JSON.

    Attributes:
        format_version: 2. Version 1 still opens.
        verdict: `better`, `worse` or `cannot_tell`.
        gain, gain_low, gain_high: The policy's value less the logger's, and its 95% interval.
        policy_value, policy_low, policy_high: The policy's value, and its interval.
        logger_value: The value of the logger, or of the other policy in a comparison of two.
        reasons: Sentences: any doubts, then what would settle the question, then caveats.
        trusted: False if there is a doubt. The figures should then not be relied on.
        about, against, unit: Which policy is judged, against what, and what values measure.
        episodes, episodes_needed: How many were judged, and about how many would show a gain of the
            estimated size four times in five.
        effective_rows: (sum of weights)^2 / sum of squared weights, of the rows in the estimate.
        overlap: The share of the policy's decisions that the judging rows have tried.
        best_action, best_action_value: The best action to take always, and its value.
        lead, lead_low, lead_high: The policy's lead over that action, and its interval.
        unseen_loss, unseen_loss_rarity: A loss of that size, once in so many choices, would cancel
            the gain.
        effective_episodes, estimators: Only version 1 has these.
    """

    format_version: Literal[1, 2] = 2
    verdict: Literal["better", "worse", "cannot_tell"] = "cannot_tell"
    gain: Figure = None
    gain_low: Figure = None
    gain_high: Figure = None
    policy_value: Figure = None
    policy_low: Figure = None
    policy_high: Figure = None
    logger_value: Figure = None
    reasons: list[str]
    trusted: bool = False
    about: str = ""
    against: str = "the logger"
    unit: str = ""
    episodes: int = 0
    episodes_needed: int | None = None
    effective_rows: Figure = None
    overlap: Figure = None
    best_action: str | None = None
    best_action_value: Figure = None
    lead: Figure = None
    lead_low: Figure = None
    lead_high: Figure = None
    unseen_loss: Figure = None
    unseen_loss_rarity: Figure = None
    # Only a verdict of format 1 has these, and keeps them.
    effective_episodes: Figure = None
    estimators: dict[str, tuple[Figure, Figure, Figure]] = Field(default_factory=dict)

    @model_serializer(mode="wrap")
    def _in_its_format(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        gone = ("effective_episodes", "estimators") * (self.format_version > 1)
        return {name: figure for name, figure in dump(self).items() if name not in gone}

    @property
    def sentence(self) -> str:
        if self.verdict == "cannot_tell":
            return f"This log cannot tell whether the policy is better than {self.against}."
        return f"The policy is {self.verdict} than {self.against}."

    def show(self, number: float | None, sign: str = "") -> str:
        """With as many digits as the interval justifies, or as it takes to show a `sign`."""
        if number is None:
            return "unknown"
        width = (self.gain_high or 0) - (self.gain_low or 0)
        if not 1e-6 < width < 1e9:
            return f"{number:{sign}z.4g}"
        digits = max(0, 1 - math.floor(math.log10(width)))
        digits += next((n for n in range(4) if sign and round(number, digits + n)), 0)
        return f"{number:{sign}z,.{digits}f}"

    def __str__(self) -> str:
        lines = [f"verdict: {self.verdict}. {self.sentence}"]
        if self.gain is not None:
            gain, low, high = (
                self.show(x, "+") for x in (self.gain, self.gain_low, self.gain_high)
            )
            caveat = "" if self.trusted else " (not to be trusted here)"
            lines += [
                f"gain: {gain}, approximately within {low} to {high} at 95%{caveat}",
                f"{self.unit}: {self.show(self.policy_value)} for the policy, "
                f"{self.show(self.logger_value)} for {self.against}",
                f"overlap: the log has tried {self.overlap or 0:.0%} of the policy's decisions",
            ]
        if self.best_action is not None:
            low, high = (self.show(x, "+") for x in (self.lead_low, self.lead_high))
            lines.append(
                f"best single action: {self.best_action}, with {self.show(self.best_action_value)}"
                + f"; the policy's lead over it is within {low} to {high}"
                * bool(self.lead_low or self.lead_high)
            )
        remarks = *self.reasons, self.about
        return "\n".join([*lines, *(f"- {line}" for line in remarks if line)])


def value_unit(horizon: int | None, discount: float | None) -> str:
    if horizon:
        return "reward per decision" if horizon == 1 else f"total reward over {horizon} steps"
    return f"total reward, discounted by {discount:g} a step"
