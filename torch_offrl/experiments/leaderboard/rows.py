"""The leaderboard's rows: from a folder's jobs, from the file that ships, and both together.

A row is one run, or with a `reason` and no seed, a case that the entrant cannot take. `setting` is
empty at the entrant's defaults, `form` except on a lower bound, and `score` if the fit diverged.
"""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from torch_offrl.analysis.evidence import Evidence, JobOutput
from torch_offrl.analysis.results import beta_label, differences, logger_scores, problem_columns

NAME = "leaderboard"
CHANGED = " (changed)"  # follows the name of a case that the command line has altered
TUNED = "_tuned"  # follows the name of an entrant, in the line that has its other settings
STORED = Path(__file__).with_name("rows.csv")
CELL = ["family", "case", "size"]
RUN = [*CELL, "form", "seed"]
METHOD = ["entrant", "setting"]
COLUMNS = {
    **{"family": "str", "case": "str", "size": "Int64", "form": "str"},
    **{"entrant": "str", "setting": "str", "seed": "Int64", "score": "float", "logger": "float"},
    **{"cpu_seconds": "float", "revision": "Int64", "reason": "str"},
}
DECIMALS, SAME_LOGGER = 4, 2e-4  # of a score, and how far rounding can part two loggers' scores
# What follows a family's name, in a table that stands apart from the family's own.
CHANGED_CASES = ", with changed cases"
OTHER_LOGS = ", as stored"
ALL_SEEDS = ", on all the seeds that were run here"


def typed(rows: pd.DataFrame) -> pd.DataFrame:
    texts = {name: "" for name, kind in COLUMNS.items() if kind == "str"}
    return rows.reindex(columns=list(COLUMNS)).astype(object).fillna(texts).astype(COLUMNS)


def stored_rows() -> pd.DataFrame:
    return typed(pd.read_csv(STORED, dtype={"form": "str"}))


def among(rows: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> "pd.Series[bool]":
    """Which `rows` agree with one of the `others` in all `keys`."""
    found = rows[keys].merge(others[keys].drop_duplicates(), how="left", indicator=True)
    return (found["_merge"] == "both").set_axis(rows.index)


def setting_name(keys: Mapping[str, object]) -> str:
    """The numbers among a tuned job's keys, which are what tells it from the entrant's others."""
    knobs = (key for key in sorted(keys) if key.startswith(("learner.", "penalty.")))
    texts = ((key.partition(".")[2], beta_label(str(keys[key]))) for key in knobs)
    return " ".join(f"{key}={text}" for key, text in texts if text[0].isdigit() or text == "True")


def own_rows(evidence: Evidence) -> pd.DataFrame:
    """Those of a folder's jobs."""
    rows = pd.concat(map(_labeled, evidence.jobs), ignore_index=True)
    by_sweep = rows[problem_columns(rows)].assign(instance=rows["sweep"], behavior=rows["sweep"])
    rows["sweep"] += (" " + differences(by_sweep, ["instance", "behavior", "data"])).str.rstrip()
    rows["entrant"] = pd.concat(_entrant_names(own) for _, own in rows.groupby("entrant"))
    rows = rows.assign(logger=logger_scores(rows)).dropna(subset="logger")  # no room for a score
    refused = pd.DataFrame(evidence.refusals, columns=["experiment", "sweep", "entrant", "reason"])
    rows = pd.concat(
        [rows, _as_settings(rows), refused.assign(entrant=refused["entrant"].map(_untuned))]
    )
    names = rows["sweep"].astype(str).str.extract("(?P<family>[^/]*)/?(?P<case>.*)")
    rows = typed(rows.assign(family=names["family"], case=names["case"]))
    rows = rows.round({"score": DECIMALS, "logger": DECIMALS})
    return rows.drop_duplicates([*RUN, *METHOD], ignore_index=True)


def _as_settings(rows: pd.DataFrame) -> pd.DataFrame:
    """`learner=X learner.KEY=V` is also a setting of the entrant `learner=X`, if there is one."""
    names = rows["entrant"].str.extract(r"^(?P<entrant>learner=\S+) (?P<setting>\S+=.*)")
    tried = rows.assign(entrant=names["entrant"], setting=names["setting"])
    return tried[tried["entrant"].isin(rows["entrant"])]


def _untuned(entrant: str) -> str:
    return entrant.removesuffix(TUNED) if entrant.isidentifier() else entrant


def _labeled(job: JobOutput) -> pd.DataFrame:
    rows, entrant = job.results, _untuned(str(job.entrant))
    keys = dict(text.split("=", 1) for text in job.changed)
    settings = {b: setting_name(keys | {"penalty.beta": b}) for b in rows["beta"].unique()}
    if rows["penalty"].iloc[0] == "none":
        settings = dict.fromkeys(settings, setting_name(keys))
    form = f"instance.{job.form_key}"
    return rows.drop(columns=form, errors="ignore").assign(
        sweep=job.sweep,
        form=rows[form].map(beta_label) if job.form_key else "",
        entrant=entrant,
        setting=rows["beta"].map(settings) if entrant != job.entrant else "",
        cpu_seconds=job.cpu_seconds / len(rows),
        revision=rows.get("learner.revision", 1),
    )


def _entrant_names(own: pd.DataFrame) -> "pd.Series[str]":
    """The name of one entrant's rows, and what tells them apart where that is needed."""
    names: pd.Series[str] = own["entrant"].astype(str)
    if own[own["setting"] == ""].groupby("sweep")["beta"].nunique().max() > 1:
        names += " at beta " + own["beta"]
    if "learner.source" in own and own["learner.source"].nunique() > 1:  # its code was edited
        names += " " + own["learner.source"].str[:13]
    return names


def placed(own: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """`own` rows, and the `stored` rows of other entrants on the same cases and seeds.

    Rows that cannot be compared with a family's are given a family of their own.
    """
    is_changed = own["case"].str.contains(CHANGED, regex=False)
    own = own.assign(
        family=own["family"].mask(is_changed, own["family"] + CHANGED_CASES),
        case=own["case"].str.replace(CHANGED, "", regex=False),
    )
    runs = own[own["reason"] == ""]
    parts = (_placed(own[own["family"] == name], stored) for name in runs["family"].unique())
    return pd.concat([own[:0], *(rows for part in parts for rows in part)], ignore_index=True)


def _placed(own: pd.DataFrame, stored: pd.DataFrame) -> list[pd.DataFrame]:
    """For one family."""
    runs, case = own[own["reason"] == ""], ["family", "case"]
    refusals = stored[(stored["reason"] != "") & among(stored, runs, case)]
    stored = stored[among(stored, runs, RUN)]
    # The logger's score is the mark of a log. It differs where its agent was trained anew.
    both = stored.drop_duplicates(RUN).merge(runs, on=RUN)
    if ((both["logger_x"] - both["logger_y"]).abs() > SAME_LOGGER).any():
        other = pd.concat([stored, refusals])
        return [own, other.assign(family=other["family"] + OTHER_LOGS)]
    is_outdated = among(stored, runs, [*case, "entrant"])
    is_outdated &= ~among(stored, runs, [*case, "entrant", "revision"])
    others = stored[~is_outdated & ~among(stored, runs, [*CELL, *METHOD])]
    # The stored entrants' fewer seeds must not hide those that were run here.
    rivals = others[others["setting"] == ""]
    has_more = (among(runs, rivals, CELL) & ~among(runs, rivals, RUN)).any()
    return [own, others, refusals] + [own.assign(family=own["family"] + ALL_SEEDS)] * bool(has_more)
