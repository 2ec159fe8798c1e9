"""What `offrl inspect` does."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from torch_offrl.app.column_keys import as_typed
from torch_offrl.applied.inspection import inspect_log
from torch_offrl.logs.columns import Columns

if TYPE_CHECKING:
    from torch_offrl.algorithms.base import Learner

_NOT_ABOUT_READING = ("horizon", "discount", "reward_range", "penalty", "verdict", "seed")


def inspect(source: str, overrides: Sequence[str], config_dir: Path | None) -> int:
    """Takes all the keys of `fit`, so that one line serves both. Few of them affect the reading."""
    columns, learner = _only_columns(overrides), None
    if columns is None:
        columns, learner = _as_fit_reads(overrides, config_dir)
    print(inspect_log(source, learner=learner, columns=columns.model_dump()))
    return 0


def _only_columns(overrides: Sequence[str]) -> Columns | None:
    """None if a learner or a mistake is among the keys. Those need Hydra and torch."""
    keys = {}
    for override in overrides:
        key, equals, text = override.lstrip("+").partition("=")
        if equals and (key.startswith("columns.") or key == "terminal_states"):
            keys[key.removeprefix("columns.")] = as_typed(text)
        elif not (equals and key.partition(".")[0] in _NOT_ABOUT_READING):
            return None
    with contextlib.suppress(ValidationError):
        return Columns.of(keys)
    return None


def _as_fit_reads(
    overrides: Sequence[str], config_dir: Path | None
) -> tuple[Columns, "Learner | None"]:
    from torch_offrl.app.hydra_bridge import Composer
    from torch_offrl.app.log_commands import FIT_KEYS, parse_keys
    from torch_offrl.app.schema import choose, refuse_unknown, typed
    from torch_offrl.applied.fit_options import FitOptions

    composer = Composer(config_dir)
    plain, groups = parse_keys(composer, overrides, ("columns", "learner", "penalty"))
    refuse_unknown(plain, FIT_KEYS, "")
    columns, learner = typed(Columns, groups["columns"], "columns."), None
    if name := plain.get("learner"):
        defaults = composer.compose({"learner": name})["learner"]
        chosen, _ = choose(composer, "learner", {**defaults, **groups["learner"]})
        learner = typed(FitOptions, {"learner": chosen}, "").learner
    return columns, learner
