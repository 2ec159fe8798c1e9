"""The `offrl` command. Heavy imports wait until a command needs them, so help is instant."""

import argparse
import io
import os
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn

from torch_offrl import __version__
from torch_offrl.app import process
from torch_offrl.app.catalog import GROUPS, options
from torch_offrl.errors import InputError, InputWarning, one_line

EXAMPLES = """examples:
  offrl run experiment=quickstart
  offrl run experiment=leaderboard sweep=small
  offrl run instance=frozen_lake penalty.beta=[0,auto,3] data.size=[100,1000] seeds=20
  offrl run -m learner=linear,neural penalty=none,elliptical,ensemble
  offrl run instance=linear_mdp learner=neural --cfg job    # every key, with its value
  offrl run instance=gymnasium instance.id=CartPole-v1 behavior=trained
  offrl report runs/quickstart
  offrl sample --out log.hdf5 instance=pendulum && offrl score policy.pt instance=pendulum
  offrl inspect log.csv
  offrl fit log.csv --out policy discount=0.9"""
LOG_FORMATS = "CSV or other text, JSON lines, Parquet, HDF5, .npz, or a Minari id or folder"
FIT_KEYS = """keys:
  horizon=N or discount=G      by default discount=0.99
  learner=NAME, learner.KEY=...  by default tabular for labels and neural for vectors
  penalty=NAME, penalty.beta=auto or a number
  reward_range=[LOW,HIGH]      by default the log's
  action_range=[LOW,HIGH]      of continuous actions, or [[LOWS],[HIGHS]]; by default the log's
  columns.state=NAME or [A,B], and likewise episode, step, action, reward, next_state,
                               terminated, truncated, done, available, propensity, environment,
                               weight, unit; columns.state=others takes all remaining columns
  columns.ignore=[A,B]         columns that play no part
  columns.cost=NAME            a column to minimize, in place of a reward
  columns.categorical=[A,B], columns.numeric=[A,B]    overrule the kinds of columns
  terminal_states=[A,B]        states that end an episode without a flag
  columns.autoreset=same_step|next_step|disabled, columns.after_terminal=padding|episodes
  columns.reward_lag, columns.trust, ...    a refusal names the key that it needs
  verdict=false                skip the comparison with the logger
  seed, device, threads"""
EVALUATE_KEYS = """keys:
  against=POLICY               by default the logger
  estimator=marginalized|doubly_robust|importance_sampling|fitted_q
  horizon=N or discount=G      by default those of a fitted policy
  reward_range, columns.*, terminal_states, seed, threads    as for fit
  episodes=100, seed=0, kwargs.KEY=...    with --env"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    choices = "\n".join(
        textwrap.fill(
            f"  {group + ':':12}{', '.join(options(group))}", 88, subsequent_indent=" " * 14
        )
        for group in GROUPS
    )
    epilog, layout = f"choices:\n{choices}\n\n{EXAMPLES}", argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="offrl",
        description="Does a pessimistic learner beat a naive one on this problem and this data?",
        epilog=epilog,
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"torch_offrl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "run a job, a sweep or an experiment, and report on it"
    run = commands.add_parser(
        "run", help=about, description=about, epilog=epilog, formatter_class=layout
    )
    run.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides")
    run.add_argument(
        "-m", "--multirun", action="store_true", help="sweep over comma-separated values"
    )
    run.add_argument("-c", "--cfg", choices=["job"], help="print each job's config and stop")

    about = "gather the finished jobs under DIR into tables, figures and a page"
    report = commands.add_parser("report", help=about, description=about)
    report.add_argument("folder", metavar="DIR", type=Path)
    about = "also give the mean over this worst share of the seeds, such as 0.05; may be repeated"
    report.add_argument("--cvar", metavar="SHARE", type=float, action="append", help=about)

    about = "say how a log is read, and what in it looks wrong, without training"
    inspect = commands.add_parser(
        "inspect", help=about, description=about, epilog=FIT_KEYS, formatter_class=layout
    )
    inspect.add_argument("log", metavar="LOG", help=LOG_FORMATS)
    inspect.add_argument("overrides", nargs="*", metavar="key=value", default=[])

    about = "learn a pessimistic policy from your own log"
    fit = commands.add_parser(
        "fit", help=about, description=about, epilog=FIT_KEYS, formatter_class=layout
    )
    fit.add_argument("log", metavar="LOG", help=LOG_FORMATS)
    fit.add_argument("overrides", nargs="*", metavar="key=value", default=[])
    fit.add_argument("--out", required=True, metavar="DIR", type=Path, help="where the policy goes")
    fit.add_argument("--overwrite", action="store_true", help="replace a policy that is there")

    about = "print the policy's action for each row of STATES, as CSV"
    predict = commands.add_parser("predict", help=about, description=about)
    predict.add_argument("folder", metavar="DIR", type=Path)
    predict.add_argument("states", metavar="STATES")

    about = "estimate a policy's value from a log, and compare it with the logger or another"
    evaluate = commands.add_parser(
        "evaluate", help=about, description=about, epilog=EVALUATE_KEYS, formatter_class=layout
    )
    about = "a folder made by fit, a table, FILE.py:FUNCTION, column:NAME, uniform or one action"
    evaluate.add_argument("policy", metavar="POLICY", help=about)
    evaluate.add_argument("overrides", nargs="*", metavar="LOG key=value", default=[])
    evaluate.add_argument("--env", metavar="ID", help="play in this Gymnasium environment instead")

    about = "write the policy as a torch.export program"
    export = commands.add_parser("export", help=about, description=about)
    export.add_argument("folder", metavar="DIR", type=Path)
    export.add_argument("file", metavar="FILE.pt2", type=Path)
    export.add_argument("--overwrite", action="store_true", help="replace the file")

    about = "write an instance's log for another library, as offrl run would sample it"
    sample = commands.add_parser("sample", help=about, description=about)
    sample.add_argument("overrides", nargs="*", metavar="key=value", help="as for offrl run")
    about = "a .csv or .parquet file, or .hdf5 for D4RL's layout"
    sample.add_argument("--out", metavar="FILE", type=Path, help=about)
    sample.add_argument("--minari", metavar="ID", help="a Minari dataset, such as mine/pendulum-v0")
    sample.add_argument("--overwrite", action="store_true", help="replace the file")

    about = "print the true value and score of anyone's policy on an instance"
    score = commands.add_parser("score", help=about, description=about)
    about = (
        "a folder made by fit, an exported .pt2 file, a TorchScript .pt file such as d3rlpy's, "
        "FILE.py:FUNCTION, or a .npy or .csv file with an action for each state"
    )
    score.add_argument("policy", metavar="POLICY", help=about)
    score.add_argument("overrides", nargs="*", metavar="key=value", default=[], help="as for run")

    for command in (run, sample, score, inspect, fit, predict, evaluate, export):
        command.add_argument("-cd", "--config-dir", type=Path, help="a folder of your own configs")
    return parser


def _dispatch(argv: Sequence[str] | None) -> int:
    parser = _parser()
    # argparse stops collecting positionals at a flag, so overrides after one are left over.
    given, rest = parser.parse_known_args(argv)
    if any(word.startswith("-") or "overrides" not in given for word in rest):
        parser.error(f"unknown arguments: {' '.join(rest)}")
    given.overrides = [*getattr(given, "overrides", []), *rest]
    # Without `argv`, the process is this command's alone.
    reads_a_log = given.command in ("inspect", "fit", "evaluate")
    with process.starting(reads_a_log) if argv is None else nullcontext():
        command = _imported(given)
    return command()


def _imported(given: argparse.Namespace) -> Callable[[], int]:
    """The command with its arguments. Only its own module, and what that needs, is loaded."""
    match given.command:
        case "run":
            from torch_offrl.app.commands import run

            return lambda: run(given.overrides, given.multirun, given.config_dir, bool(given.cfg))
        case "report":
            from torch_offrl.app.commands import report

            return lambda: report(given.folder, given.cvar or ())
        case "sample":
            from torch_offrl.app.exchange_commands import sample

            return lambda: sample(
                given.overrides, given.out, given.minari, given.overwrite, given.config_dir
            )
        case "score":
            from torch_offrl.app.exchange_commands import score

            return lambda: score(given.policy, given.overrides, given.config_dir)
        case "inspect":
            from torch_offrl.app.inspect_command import inspect

            return lambda: inspect(given.log, given.overrides, given.config_dir)
        case "fit":
            from torch_offrl.app.log_commands import fit

            return lambda: fit(
                given.log, given.out, given.overrides, given.overwrite, given.config_dir
            )
        case "predict":
            from torch_offrl.app.policy_commands import load, predict

            return lambda: predict(load(given.folder, given.config_dir), given.states)
        case "export":
            from torch_offrl.app.policy_commands import export, load

            return lambda: export(load(given.folder, given.config_dir), given.file, given.overwrite)
        case _:
            from torch_offrl.app.evaluate_command import evaluate

            return lambda: evaluate(given.policy, given.overrides, given.env, given.config_dir)


@contextmanager
def _input_warnings_as_lines() -> Iterator[None]:
    shown: set[str] = set()
    with warnings.catch_warnings(action="always", category=InputWarning):
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if category is not InputWarning:
                usual(message, category, *place, **more)
            elif str(message) not in shown:
                shown.add(str(message))
                print(f"offrl: warning: {message}", file=sys.stderr)

        warnings.showwarning = show
        yield


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 1 if a job or a file failed, 2 for bad input, 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # labels and ± may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _input_warnings_as_lines():
            return _dispatch(argv)
    except BrokenPipeError:  # as in `offrl run --cfg job | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        print(f"offrl: {one_line(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\noffrl: stopped. Run the same command again to continue.", file=sys.stderr)
        return 130
