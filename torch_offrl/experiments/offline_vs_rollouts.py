"""Offline learners need exponentially many samples, where rollouts need few."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Broken, Condition, Measured
from torch_offrl.analysis.evidence import Evidence, NotMeasuredError
from torch_offrl.analysis.inference import Mean, fitted_slope, size_needed
from torch_offrl.analysis.theory import amplifier_error_floor, amplifier_sample_floor
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import (
    GREEN,
    NAIVE,
    PESSIMISTIC,
    THEORY,
    error_bars,
    from_logs,
    panels,
)
from torch_offrl.instances.amplifier import SAFE_REWARD
from torch_offrl.randomness import Floats

experiment = Experiment("Does pessimism get around the exponential lower bound? Do rollouts?")
HORIZON, SIGNAL = "instance.horizon", "instance.signal"
OFFLINE = ("linear", "tabular", "neural")
BETAS = {"0": "naive", "1": "beta 1"}
ALLOWED_ERROR = 0.1
COLORS = {"0": NAIVE, "1": PESSIMISTIC}


def mistakes(evidence: Evidence, sweep: str, beta: str) -> dict[int, pd.DataFrame]:
    """For each horizon, the chance of the wrong first action: [size x signal, seed]."""
    rows = evidence[sweep].rows(HORIZON, "size", SIGNAL, beta=beta)
    if (rows.groupby([HORIZON, "size"])[SIGNAL].nunique() != 2).any():
        raise NotMeasuredError("both values of instance.signal are needed")
    rows = rows.assign(mistake=rows["suboptimality"] / SAFE_REWARD)
    return {
        int(part[HORIZON].iloc[0]): part.pivot_table(
            "mistake", ["size", SIGNAL], "seed", dropna=False
        )
        for _, part in rows.groupby(HORIZON)
    }


def _excess_error(table: Floats) -> Floats:
    worse: Floats = table.mean(-1).reshape(-1, 2).max(-1)
    return worse - ALLOWED_ERROR


def samples_needed(evidence: Evidence, sweep: str, beta: str) -> dict[int, Mean]:
    """For each horizon, the log of the size at which the worse signal errs one time in ten."""
    tables = mistakes(evidence, sweep, beta)
    return {horizon: size_needed(table, _excess_error) for horizon, table in tables.items()}


def dim(evidence: Evidence) -> int:
    return int(evidence["linear"].results["instance.dim"].iloc[0])


def _add_growth(beta: str, name: str) -> None:
    @experiment.claim(
        f"Linear LSVI needs exponentially many samples: {name}",
        "from d/2 to d times more for each step, to err under one time in ten on both signals",
        Broken.ORACLE,
    )
    def growth(evidence: Evidence) -> Measured:
        needed, k = samples_needed(evidence, "linear", beta), dim(evidence) / 2
        logs, last = needed.values(), max(needed)
        slope = fitted_slope(list(needed), [m.value for m in logs], [m.error for m in logs])
        return Measured(
            f"{math.exp(slope.value):.2f} times per step; "
            f"{math.exp(needed[last].value) / k**last:.0f} (d/2)^H at H = {last}",
            # d/2 is the limit. Each step adds a penalty too, so short horizons grow a bit faster.
            {
                "log of the factor": [
                    slope.above(0),
                    slope.at_least(math.log(k)),
                    slope.below(math.log(2 * k)),
                ]
            },
        )


for weight in BETAS.items():
    _add_growth(*weight)


@experiment.claim(
    "No offline learner beats the floor",
    "an error chance of at least (1 - TV) / 2 on the worse signal",
    Broken.ORACLE,
)
def floor_holds(evidence: Evidence) -> Measured:
    margins: list[float] = []
    chances: list[Condition] = []
    for sweep in OFFLINE:
        for beta in BETAS:
            for horizon, table in mistakes(evidence, sweep, beta).items():
                floors = {
                    s: amplifier_error_floor(dim(evidence), horizon, s) for s, _ in table.index
                }
                for size, floor in floors.items():
                    worse = float(np.max(table.loc[size].mean(axis="columns", skipna=False)))
                    error = math.sqrt(floor * (1 - floor) / table.shape[1])
                    chances += [Mean(worse, error).at_least(floor)] if floor >= 1e-3 else []
                    margins += [worse - floor] if floor > ALLOWED_ERROR else []
    return Measured(
        f"where the floor is over 0.1, the closest of {len(margins)} is "
        f"{min(margins, default=np.nan):+.3f} from it",
        {"error chance": chances},
    )


@experiment.claim(
    "LSPI with rollouts, which is not offline, needs few samples",
    "under 50 per step at every horizon",
    Broken.BLIND,
)
def rollouts(evidence: Evidence) -> Measured:
    needed = samples_needed(evidence, "rollouts", "0")
    text = ", ".join(f"{math.exp(m.value):.0f} at H = {horizon}" for horizon, m in needed.items())
    tables = mistakes(evidence, "rollouts", "0").values()
    last = [table.loc[table.index[-1][0]].to_numpy().mean(-1).max() for table in tables]
    return Measured(
        text,
        {
            "error chance at the largest size": [Mean(x, 0).at_most(ALLOWED_ERROR) for x in last],
            "log of the size": [mean.below(math.log(50)) for mean in needed.values()],
        },
    )


@experiment.figure(
    "Left: offline learners need exponentially more samples as the horizon grows, while LSPI, "
    "which may use the simulator, needs few. Right: with more data the linear learners come to "
    "solve both signals, and the table and the network do not."
)
def draw(evidence: Evidence) -> Figure:
    figure, (samples, errors) = panels(2, height=3.4, width=10)
    methods = [("linear", beta, f"LSVI, {name}", COLORS[beta]) for beta, name in BETAS.items()]
    for sweep, beta, name, color in [*methods, ("rollouts", "0", "LSPI (not offline)", GREEN)]:
        needed = samples_needed(evidence, sweep, beta)
        error_bars(
            samples,
            list(needed),
            from_logs(needed.values()),
            color=color,
            linestyle="-",
            label=name,
        )
    floors = [amplifier_sample_floor(dim(evidence), horizon) for horizon in needed]
    samples.plot(list(needed), floors, label="floor for offline methods", **THEORY)
    samples.set(yscale="log", xlabel="horizon H", ylabel="samples per step")
    samples.set_title("Samples to err under one time in ten")
    samples.legend()

    horizon = min(mistakes(evidence, "tabular", "0"))
    sizes: set[int] = set()
    for sweep, line in zip(OFFLINE, ("o-", "s:", "^-."), strict=True):
        for beta, name in BETAS.items():
            if (table := mistakes(evidence, sweep, beta).get(horizon)) is not None:
                worse = table.mean(axis="columns").groupby("size").max()
                errors.plot(worse, line, color=COLORS[beta], label=f"{sweep}, {name}")
                sizes |= set(worse.index)
    floor = [amplifier_error_floor(dim(evidence), horizon, size) for size in sorted(sizes)]
    errors.plot(sorted(sizes), floor, label="floor", **THEORY)
    errors.set(xscale="log", xlabel="samples per step", ylabel="error chance on the worse signal")
    errors.set_title(f"Offline learners at H = {horizon}")
    errors.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=3)
    return figure
