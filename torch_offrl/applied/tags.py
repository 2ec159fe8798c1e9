"""The names by which a saved policy refers to classes.

A class of this package is tagged with its own name, so it is free to move. To rename it, give it
the line `tag = "OldName"`. Any other class is `module:name`, and must be imported already.
"""

import importlib
import re
import sys
from pathlib import Path
from typing import TypeVar

from torch_offrl.errors import InputError

_Kind = TypeVar("_Kind")
_PACKAGE = Path(__file__).parents[1]


def tag_of(kind: type) -> str:
    if kind.__module__.startswith("torch_offrl."):
        return str(vars(kind).get("tag", kind.__name__))
    return f"{kind.__module__}:{kind.__qualname__}"


def class_of(tag: str, base: type[_Kind]) -> type[_Kind]:
    """The subclass of `base` with that `tag`. Only this package is imported for a file's sake."""
    home, is_foreign, name = tag.partition(":")
    if is_foreign:
        is_allowed = home.startswith("torch.nn.modules.") or not home.startswith("torch.")
        if is_allowed and home in sys.modules:
            current = vars(sys.modules[home]).get(name)
            if isinstance(current, type) and issubclass(current, base) and tag_of(current) == tag:
                return current
            if kind := _loaded(tag, base):  # one that a function or another class defines
                return kind
        raise InputError(
            f"this policy needs the class {name} from {home}; "
            "give the --config-dir that it was fitted with, or in Python import it first"
        )
    if kind := _loaded(tag, base):
        return kind
    for module in _modules_defining(tag):
        importlib.import_module(module)
    if kind := _loaded(tag, base):
        return kind
    raise InputError(f"this policy has a part {tag!r} that this release lacks; upgrade torch_offrl")


def _loaded(tag: str, base: type[_Kind]) -> type[_Kind] | None:
    known = [base]
    for kind in known:
        known += kind.__subclasses__()
    # The latest, since a function may have defined a class several times.
    return next((kind for kind in reversed(known) if tag_of(kind) == tag), None)


def _modules_defining(tag: str) -> list[str]:
    """Reading the package's source takes milliseconds, where importing all of it takes seconds."""
    name = re.escape(tag)
    definition = re.compile(rf'\nclass {name}\b|\n    tag\b.*= "{name}"')
    return [
        ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in _PACKAGE.rglob("*.py")
        if definition.search(path.read_text(encoding="utf-8"))
    ]
