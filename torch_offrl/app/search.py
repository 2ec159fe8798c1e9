"""`offrl run hydra/sweeper=optuna`: trials that a Hydra sweeper proposes, and their objective."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml
from omegaconf import open_dict

from torch_offrl.analysis.results import COLUMNS, LABELS
from torch_offrl.app import storage
from torch_offrl.app.execution import announce, execute
from torch_offrl.app.hydra_bridge import Composer, suggestion
from torch_offrl.app.launching import HydraRun
from torch_offrl.app.planning import Plan, Request, make_plan
from torch_offrl.app.report import USUAL_FILES
from torch_offrl.app.report_files import ReportFiles
from torch_offrl.errors import InputError, one_line

OBJECTIVES = [*(name for name in COLUMNS if name not in LABELS), "absolute_error"]
BEST = "optimization_results.yaml"  # Hydra's sweepers write it


@dataclass(frozen=True)
class _Trials:
    composer: Composer
    fixed: list[str]
    objectives: list[str]
    out: Path

    def plan(self, proposed: list[str]) -> Plan:
        return make_plan(self.composer, [*proposed, *self.fixed], multirun=True)

    def run(self, proposed: list[str]) -> float | list[float]:
        """The mean of each objective over the trial's rows; NaN if one of them has none."""
        tables = []
        for planned in self.plan(proposed).jobs:
            announce(planned, self.out)
            if error := execute(planned, self.out, wait=True).error:
                raise InputError(f"{planned.name}: {error}")
            tables.append(storage.read_table(self.out / planned.name / storage.RESULTS))
        rows = pd.concat(tables)
        rows["absolute_error"] = (rows["estimate"] - rows["value"]).abs()
        usual = "suboptimality" if (rows["task"] == "control").all() else "absolute_error"
        means = rows[self.objectives or [usual]].astype(float).mean(skipna=False)
        scores = ", ".join(f"mean {name} {mean:.4g}" for name, mean in means.items())
        print(f"offrl: {' '.join(proposed)}: {scores}", file=sys.stderr)
        return means.tolist() if len(means) > 1 else float(means.iloc[0])


def search(composer: Composer, overrides: Sequence[str]) -> tuple[Path, str]:
    """Run the sweeper's trials. Returns their folder, and a sentence on the best of them."""
    space = [text for text in overrides if composer.is_sweep(text)]
    fixed = [text for text in overrides if text not in space]
    request = Request(composer, fixed)
    objectives = _objectives(request.asked.pop("objective", [request.config.get("objective")])[0])
    out = request.out() or Path("runs", f"search-{request.digest(space)}")
    report = ReportFiles(out)
    report.require_free([*USUAL_FILES, BEST])
    # A sweeper writes over whatever has the name of its findings, so it gets a folder of its own.
    findings = report.own_folder / "sweeper" / BEST
    hydra = HydraRun(request.config, findings.parent)
    if params := hydra.config.hydra.sweeper.get("params"):
        with open_dict(params):  # a value on the command line ends the search over its key
            for key in params.keys() & request.asked.keys():
                del params[key]
    if not space and not params:
        raise InputError("the sweeper has nothing to search; try 'penalty.beta=interval(0.1,10.0)'")
    fixed = [text for text in fixed if not text.lstrip("+").startswith("objective=")]
    trials = _Trials(composer, fixed, objectives, out.resolve())
    try:
        with hydra.announced(is_sweep=True):
            hydra.sweep(space, trials.plan, trials.run)
    except (InputError, OSError):
        raise
    except Exception as error:  # the sweeper's own refusals have no common type
        raise InputError(f"the sweeper stopped: {one_line(error)[:300]}") from None
    if not findings.exists():
        return out, f"The sweeper's findings are in {findings.parent}."
    with report.lock():
        report.write({BEST: findings.read_bytes()})
    findings.unlink()
    return out, _best(out / BEST)


def _objectives(asked: object) -> list[str]:
    names = [] if asked is None else [asked] if isinstance(asked, str | float | int) else asked
    listed = [str(name) for name in names]  # type: ignore[attr-defined]
    for name in listed:
        if name not in OBJECTIVES:
            raise InputError(f"unknown objective {name!r}; {suggestion(name, OBJECTIVES)}")
    return listed


def _best(path: Path) -> str:
    found = yaml.safe_load(path.read_text())
    if "best_params" not in found:
        return f"The sweeper's findings are in {path}."
    words = " ".join(f"{key}={value}" for key, value in found["best_params"].items())
    return (
        f"Best trial:   {words} ({found['best_value']:.4g})\n"
        f"              It was chosen on these seeds, so confirm it with another first_seed."
    )
