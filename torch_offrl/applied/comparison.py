"""From two paired values to a verdict, with its doubts and its advice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from torch_offrl.applied.evidence import FEW_UNITS
from torch_offrl.applied.verdict import ASSUMPTION, Verdict, value_unit
from torch_offrl.estimators.base import Value, effective_size
from torch_offrl.estimators.bound import RULE_OF_THREE
from torch_offrl.estimators.catalog import reward_span
from torch_offrl.estimators.log_model import LogModel
from torch_offrl.estimators.simulator import simulator_of
from torch_offrl.problem import Problem

FEW_EPISODES, FEW_ROWS = 30, 20
MAX_UNTRIED = 0.2
# Two halves that pick the same one of some equal actions look steady, and both flatter it. That
# doubles the chance of a false gain with two actions, and about triples it with more.
LUCKY_AGREEMENT = 3
_FOR_POWER = (1.96 + 0.84) / 1.96  # a gain of this many margins shows four times in five


def episodes_or_decisions(problem: Problem) -> str:
    return "decisions" if problem.horizon == 1 else "episodes"


@dataclass(frozen=True, eq=False)
class Comparison:
    """A policy's `value` and its `rival`'s, from the rows of the same `models`.

    Attributes:
        against: What the rival is called.
        given_doubts: Reasons not to trust the result, besides those found here.
        among: How many policies this one was picked as the best of, on these rows.
    """

    value: Value
    rival: Value
    against: str
    models: Sequence[LogModel]
    given_doubts: Sequence[str] = ()
    among: int = 1

    @property
    def problem(self) -> Problem:
        return self.models[0].problem

    def verdict(self, **more: Any) -> Verdict:
        if self.has_diverged:
            return Verdict(reasons=self.doubts, against=self.against, episodes=self._episodes)
        (gain, low, high), doubts = self.gain_figures, self.doubts
        found = "better" if low > self._rounding else "worse" if high < -self._rounding else None
        advice, needed = ([], None) if found and not doubts else self._advice()
        loss, rarity = self._break_even() if gain > self._rounding else (None, None)
        if found == "better" and not doubts and self._may_hide_a_loss:
            advice.append(
                f"A rare loss that the log never saw could cancel the gain: a loss of {loss:,.3g} "
                f"once in {rarity:,.0f} of the policy's new choices, or any rarer loss that is "
                "larger in proportion. If one is possible, say so with reward_range."
            )
        policy_low, policy_high = self._possible(self.value.interval(self._among))
        return Verdict(
            verdict=found if found and not doubts else "cannot_tell",  # type: ignore[arg-type]
            gain=gain,
            gain_low=low,
            gain_high=high,
            policy_value=self.rival_value + gain,
            policy_low=policy_low,
            policy_high=policy_high,
            logger_value=self.rival_value,
            reasons=[*doubts, *advice, *self._cut_off(), ASSUMPTION],
            trusted=not doubts,
            against=self.against,
            unit=value_unit(self.problem.horizon, self.problem.discount),
            episodes=self._episodes,
            episodes_needed=needed,
            effective_rows=effective_size(self.value.weights),
            overlap=1 - self._gain.untried,
            unseen_loss=loss,
            unseen_loss_rarity=rarity,
            **more,
        )

    @property
    def lower_bound(self) -> float:
        """The one-sided 95% limit of the policy's value, or the least possible one in any doubt."""
        limit = -math.inf if self.doubts else self.value.limit(-1, 0.05 / self._among)
        return self._possible([limit])[0]

    @property
    def rival_value(self) -> float:
        return self._possible([self.rival.estimate])[0]

    @cached_property
    def gain_figures(self) -> tuple[float, float, float]:
        """The gain and its interval, which reaches no further than possible values allow."""
        gain = self._possible([self.value.estimate])[0] - self.rival_value
        (floor, cap), (low, high) = self.problem.possible_values(), self._gain.interval(self._among)
        rival_low, rival_high = self._possible(self.rival.interval())
        return gain, min(max(low, floor - rival_high), gain), max(min(high, cap - rival_low), gain)

    @cached_property
    def has_diverged(self) -> bool:
        """Whether an estimate lies further outside the possible values than noise explains."""
        floor, cap = self.problem.possible_values()
        slack = np.clip(2 * self._gain.error, 0.1 * (cap - floor), cap - floor) + self._rounding
        return not all(floor - slack <= v.estimate <= cap + slack for v in (self.value, self.rival))

    @cached_property
    def doubts(self) -> list[str]:
        """Why the intervals cannot be trusted, if they cannot."""
        if self.has_diverged:
            return ["The evaluation diverged: this log does not pin down the policy's value."]
        doubts, needs = [*self.given_doubts], "where an interval needs about"
        counted = episodes_or_decisions(self.problem)
        if self._episodes < FEW_EPISODES:
            doubts.append(f"There are too few {counted}: {self._episodes}, {needs} {FEW_EPISODES}.")
        elif (units := len(self.value.influence)) < FEW_UNITS:
            doubts.append(
                f"There are too few units that stand apart: {units}, {needs} {FEW_UNITS}."
            )
        elif (rows := effective_size(self.value.weights)) < FEW_ROWS:
            doubts.append(f"The estimate rests on too few rows: about {rows:.0f}.")
        if self._gain.untried > MAX_UNTRIED and not self._is_same:
            doubts.append(
                f"The policy leaves the data: in {self._gain.untried:.0%} of its decisions, the "
                "rows that judge it never tried its action in such a state at such a time."
            )
        if not self._is_same and any(
            found and found.creeps and not found.is_faithful
            for found in map(simulator_of, self.models)
        ):
            doubts.append(
                "The actions move the state in steps too small to value, and its motion is too "
                "irregular to simulate, so the figures can be far off."
            )
        can_end = any(model.rows.terminated.any() for model in self.models)
        if np.ptp(self._reward_span) <= 1e-14 * abs(self._reward_span[0]) and not can_end:
            doubts.append("Every row has the same reward, so the log shows no effect of anything.")
        return doubts

    def _advice(self) -> tuple[list[str], int | None]:
        """Why the interval holds zero, and about how many episodes would settle it."""
        if self._is_same:
            return [f"The policy acts as {self.against} does throughout the log."], None
        gain, low, high = self.gain_figures
        said = [] if self.doubts else ["The interval includes zero: the gain may be chance."]
        if self._gain.untried > MAX_UNTRIED:
            said.append("More of the same helps only if the logger sometimes tries those actions.")
        margin = gain - low if gain > 0 else high - gain
        factor = (_FOR_POWER * margin / gain) ** 2 if abs(gain) > self._rounding else math.inf
        if factor > 100:
            said.append("No gain is in sight. Four times the data would halve the interval.")
            return said, None
        needed = int(float(f"{max(factor * self._episodes, FEW_EPISODES):.2g}"))
        if needed <= self._episodes:
            return said, None
        counted = episodes_or_decisions(self.problem)
        more = f"If the gain is as estimated, about {needed:,} {counted} would settle it"
        return [*said, f"{more}; the log has {self._episodes:,}."], needed

    def _break_even(self) -> tuple[float, float]:
        """The loss that would cancel the gain, if it were as common as the log could have missed.

        And once in how many it would come, of the choices that the policy makes more often.
        """
        exposure = self._gain.weights.clip(min=0)
        rarity = max(float(f"{effective_size(exposure) / RULE_OF_THREE:.2g}") // 1, 1)
        total = float(exposure.sum(dtype=float))
        return self.gain_figures[0] * rarity / (total or math.nan), rarity

    @property
    def _may_hide_a_loss(self) -> bool:
        """Not if the interval allows for a declared one, or if the outcome is a yes or a no."""
        is_declared = self.problem.reward_range[0] < self._reward_span[0]
        return not (is_declared or all(np.isin(m.reward, (-1, 0, 1)).all() for m in self.models))

    def _cut_off(self) -> list[str]:
        problem, share = self.problem, 0.0
        for model in self.models:
            after = model.rows.step[model.cut_off] + 1
            rest = 1 - after / problem.horizon if problem.horizon else problem.discount**after
            share += float(model.starts[model.episode[model.cut_off]] @ rest) / len(self.models)
        return [
            f"Episodes are cut off, so {share:.0%} of both values lies past their last rows, "
            "and is continued from the logged transitions."
        ] * (share > 0.1)

    def _possible(self, values: Sequence[float]) -> list[float]:
        return [float(np.clip(value, *self.problem.possible_values())) for value in values]

    @cached_property
    def _gain(self) -> Value:
        return self.value - self.rival

    @cached_property
    def _among(self) -> int:
        """More than `among`, where the gain could come of the halves' lucky agreement."""
        if self.value.unsteady is None or self.among >= LUCKY_AGREEMENT:
            return self.among
        steady = replace(self._gain, unsteady=None)
        return self.among if steady.interval(LUCKY_AGREEMENT)[0] > 0 else LUCKY_AGREEMENT

    @cached_property
    def _is_same(self) -> bool:
        return np.array_equal(self.value.weights, self.rival.weights)

    @cached_property
    def _reward_span(self) -> tuple[float, float]:
        return reward_span(self.models)

    @property
    def _rounding(self) -> float:
        return 1e-9 * max(map(abs, self.problem.possible_values()))

    @property
    def _episodes(self) -> int:
        return sum(len(model.first_rows) for model in self.models)
