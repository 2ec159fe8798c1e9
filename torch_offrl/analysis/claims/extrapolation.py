"""The claims of `experiment=extrapolation`."""

import numpy as np
import pandas as pd

from torch_offrl.analysis.evidence import Claims, Evidence, Measured, NotMeasuredError
from torch_offrl.analysis.inference import Mean, paired

claims = Claims("What goes wrong away from the data, and which of it does a penalty repair?")
MODELS = ("linear", "kernel", "neural")
PENALTIES = ("none", "elliptical", "ensemble")


def _final(evidence: Evidence, model: str, penalty: str) -> pd.DataFrame:
    """Each traced seed's errors after the last backup."""
    trace = evidence[model].iterations(penalty=penalty)
    return trace.drop_duplicates("seed", keep="last")


@claims.add(
    "Without a penalty, every model overestimates off the data",
    "the largest overestimate is over twice the mean error on the data",
)
def overestimation(evidence: Evidence) -> Measured:
    finals = {model: _final(evidence, model, "none") for model in MODELS}
    text = "; ".join(
        f"{model} {final['q_overestimate'].mean():.2f} against {final['logged_q_error'].mean():.2f}"
        for model, final in finals.items()
    )
    excesses = (Mean.of(f["q_overestimate"] - 2 * f["logged_q_error"]) for f in finals.values())
    return Measured(text, all(excess.above(0) for excess in excesses))


@claims.add(
    "Wrong values lead to wrong actions",
    "the linear model errs in cells it never saw; the kernel and the network miss the goal",
)
def wrong_actions(evidence: Evidence) -> Measured:
    maps = evidence["linear"].job(penalty="none").maps
    if not maps:
        raise NotMeasuredError("no seed was traced")
    unseen = maps["counts"][0] == 0
    wrong = int((maps["regret"][0][unseen] > 1e-9).sum())
    kernel, neural = (
        Mean.of(evidence[model].rows(penalty="none")["suboptimality"]) for model in MODELS[1:]
    )
    return Measured(
        f"linear: {wrong} of {unseen.sum()} unseen cells; suboptimality {kernel} and {neural}",
        wrong > 0 and kernel.above(0) and neural.above(0),
    )


def recursive_bound(trace: pd.DataFrame) -> "pd.Series[float]":
    """For each row of a trace with a horizon: this backup's error plus the error it inherits."""
    return trace["bellman_error"] + trace.groupby("seed")["q_error"].shift(fill_value=0.0)


@claims.add(
    "Errors propagate, within the recursive bound",
    "error <= Bellman error + the previous error, and the inherited part matters",
)
def propagation(evidence: Evidence) -> Measured:
    traces = [evidence[m].iterations(penalty=penalty) for m in MODELS for penalty in PENALTIES]
    slack = np.concatenate([recursive_bound(trace) - trace["q_error"] for trace in traces])
    finals = [_final(evidence, model, "none") for model in MODELS]
    inherited = [Mean.of(final["q_error"] - final["bellman_error"]) for final in finals]
    broken = int((~(slack > -1e-9)).sum())
    return Measured(
        f"broken in {broken} of {len(slack):,} backups; the naive error exceeds the Bellman "
        f"error by {', '.join(f'{part.value:.1f}' for part in inherited)}",
        broken == 0 and all(part.above(0) for part in inherited),
    )


def _add_repair(penalty: str) -> None:
    @claims.add(
        f"The {penalty} penalty repairs the kernel model and the network",
        "less overestimation and less suboptimality than with no penalty",
    )
    def repairs(evidence: Evidence) -> Measured:
        words, holds = [], True
        for model in MODELS[1:]:
            before, after = (_final(evidence, model, name) for name in ("none", penalty))
            values = paired(after, before, "q_overestimate")
            policy = paired(
                evidence[model].rows(penalty=penalty), evidence[model].rows(penalty="none")
            )
            words.append(f"{model}: overestimate {values}, suboptimality {policy}")
            holds &= values.below(0) and policy.below(0)
        return Measured("; ".join(words), holds)


_add_repair("elliptical")
_add_repair("ensemble")


@claims.add(
    "Neither penalty repairs the linear model, to which far cells look familiar",
    "over a third of the naive overestimate remains",
)
def linear_stays_wrong(evidence: Evidence) -> Measured:
    naive, *penalized = (
        Mean.of(_final(evidence, "linear", p)["q_overestimate"]) for p in PENALTIES
    )
    return Measured(
        f"naive {naive}, elliptical {penalized[0]}, ensemble {penalized[1]}",
        all(mean.above(naive.value / 3) for mean in penalized),
    )
