"""The error that is shown to users as one line."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A setting or a file that cannot be used. The message names the cause."""


class UnsuitedError(InputError):
    """A job that cannot run for its kind of learner or a missing extra. A suite leaves it out."""


class DivergenceWarning(RuntimeWarning):
    """Some fits did not converge, so their scores are empty."""


class InputWarning(UserWarning):
    """A file that can be used, but may not mean what it seems to."""


class Caution(str):
    """A note that is also given as a warning."""


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    message = " ".join(str(error).split())
    return message if isinstance(error, InputError) else f"{type(error).__name__}: {message}"


@contextmanager
def users_code(owner: str) -> Iterator[None]:
    """Turn an exception in a plug-in into one line, which says where in the plug-in it arose."""
    try:
        yield
    except Exception as error:
        # The frames are this one, the `with` block, and then the plug-in's.
        frames = traceback.extract_tb(error.__traceback__)[2:]
        # A comprehension of ours, or a library's wrapper, may come between.
        frames = [frame for frame in frames if not _is_library(frame.filename)] or frames
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        raise InputError(f"{owner}: {one_line(error)}{place}") from error


def _is_library(file: str) -> bool:
    return file.startswith((str(Path(__file__).parent), "<")) or "site-packages" in file
