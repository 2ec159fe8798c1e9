"""On `lqr` every Q-function is linear in the features, so only the log's coverage can fail."""

import pandas as pd
from matplotlib.figure import Figure

from torch_offrl.analysis.claims import Measured
from torch_offrl.analysis.evidence import Evidence
from torch_offrl.analysis.inference import Mean, paired
from torch_offrl.analysis.results import logger_scores
from torch_offrl.experiments import Experiment
from torch_offrl.figures.style import NAIVE, PESSIMISTIC, REFERENCE, THEORY, error_bars, panels
from torch_offrl.instances.lqr import FLOOR

experiment = Experiment("With continuous actions, what does the penalty change?", by_score=True)
WIDTH, NO_NOISE = "behavior.noise", "instance.noise=0"
NARROW, WIDE, GAIN_ERROR = 0.01, 0.5, 0.01
LEAST_CHANGE = 0.01  # in a score, that counts as one


def _scored(rows: pd.DataFrame) -> pd.DataFrame:
    """A fit that never settles gives no policy, which is no better than the worst."""
    return rows.assign(score=rows["score"].fillna(FLOOR))


def _both(evidence: Evidence, width: float) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    naive, cautious = (
        _scored(evidence["widths"].rows(behavior__noise=width, beta=b)) for b in ("0", "auto")
    )
    text = (
        f"scores {Mean.of(cautious['score'])} with it and {Mean.of(naive['score'])} without, "
        f"where {(~naive['converged']).sum()} of {len(naive)} fits never settle"
    )
    return naive, cautious, text


@experiment.claim(
    "On a narrow log the penalty wins",
    "beta=auto scores higher than no penalty, and no lower than the logger",
    NO_NOISE,
)
def narrow(evidence: Evidence) -> Measured:
    naive, cautious, text = _both(evidence, NARROW)
    over_logger = Mean.of(cautious["score"] - logger_scores(cautious))
    gain = paired(cautious, naive, "score")
    return Measured(
        text, {"gain": gain.above(LEAST_CHANGE), "over the logger": over_logger.at_least(0)}
    )


@experiment.claim("On a wide log it loses", "beta=auto scores lower than no penalty", NO_NOISE)
def wide(evidence: Evidence) -> Measured:
    naive, cautious, text = _both(evidence, WIDE)
    return Measured(text, {"gain": paired(cautious, naive, "score").below(-LEAST_CHANGE)})


@experiment.claim(
    "With ample data the learner finds Riccati's gain",
    "the relative error of its gain falls below 1%",
    "learner.ridge=1e4",
)
def riccati(evidence: Evidence) -> Measured:
    most = evidence["ample"].along("size")[-1]
    error = Mean.of(most["gain_error"])
    return Measured(
        f"{error} with {most['size'].iloc[0]:,} episodes", {"error": error.below(GAIN_ERROR)}
    )


@experiment.figure(
    "The less the logger's actions vary, the less the log says about any others. Without a penalty "
    "the learner then goes where its errors flatter it; with one it stays near the logger. On a "
    "wide log the penalty only costs. The floor, -1, stands for all that is worse, and for a fit "
    "that never settles. Bars are two standard errors."
)
def draw(evidence: Evidence) -> Figure:
    figure, (scores, gains) = panels(2)
    for beta, label, color in (("0", "no penalty", NAIVE), ("auto", "beta=auto", PESSIMISTIC)):
        parts = evidence["widths"].along(WIDTH, beta=beta)
        widths = [rows[WIDTH].iloc[0] for rows in parts]
        means = [Mean.of(_scored(rows)["score"]) for rows in parts]
        error_bars(scores, widths, means, color=color, linestyle="-", label=label)
    loggers = [logger_scores(rows).mean() for rows in parts]
    scores.plot(widths, loggers, color=REFERENCE, linestyle=":", label="the logger")
    scores.set(title="What the penalty changes", xscale="log", ylabel="score")
    scores.set_xlabel("the logger's noise (behavior.noise)")
    scores.set_xticks(widths, [f"{width:g}" for width in widths])
    scores.minorticks_off()

    parts = evidence["ample"].along("size")
    sizes, errors = [p["size"].iloc[0] for p in parts], [Mean.of(p["gain_error"]) for p in parts]
    error_bars(gains, sizes, errors, color=NAIVE, linestyle="-")
    gains.axhline(GAIN_ERROR, label="1%", **THEORY)
    gains.set(title="Uniform actions, little noise", xscale="log", yscale="log")
    gains.set(xlabel="episodes", ylabel="relative error of the gain")
    gains.set_yticks([0.002, GAIN_ERROR, 0.05], ["0.2%", "1%", "5%"])
    gains.minorticks_off()
    figure.legend(loc="outside lower center", ncols=4)
    return figure
