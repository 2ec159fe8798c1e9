"""Changing several files of a folder at once, and leaving its other files alone."""

import contextlib
import ctypes
import glob
import itertools
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from torch_offrl.files import naming, write_durably

SCRATCH = ".offrl-partial"
MAX_LINKS = 2000  # a folder with more entries is no mere policy's, and gets no stand-in
_SWAP, _CURRENT_FOLDER = 2, -100  # RENAME_EXCHANGE or RENAME_SWAP, and Linux's AT_FDCWD


def replace_files(
    folder: Path, contents: Mapping[str, bytes], is_ours: Callable[[Path], bool]
) -> None:
    """Make `contents` the only files in `folder` that are ours. The first is the main one.

    A failure changes nothing. After a kill, the folder is the old one or the new one wherever two
    folders can be swapped. Elsewhere the main file is whole, and those beside it are its own.
    """
    with naming(folder):
        folder = folder.resolve()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _lock(folder.parent):
            for abandoned in folder.parent.glob(f"{glob.escape(_twin_prefix(folder))}*"):
                _discard(abandoned, {path.name for path in abandoned.glob("*") if is_ours(path)})
            names = {*contents, *(path.name for path in folder.glob("*") if is_ours(path))}
            twin = folder.with_name(f"{_twin_prefix(folder)}{uuid.uuid4().hex[:8]}")
            try:
                if folder.exists():
                    with _standing_in(twin, folder, contents, names) as original:
                        _replace_in_turn(original, contents, names)
                else:
                    _write_all(twin, contents)
                    twin.rename(folder)
            finally:
                _discard(twin, names)


def _replace_in_turn(folder: Path, contents: Mapping[str, bytes], names: set[str]) -> None:
    """The old companions go before the main file changes, and the new ones come after it."""
    scratch, main = folder / SCRATCH, next(iter(contents))
    new, old = scratch / "new", scratch / "old"
    moves = [(folder / n, old / n) for n in sorted(names - {main}) if (folder / n).exists()]
    moves += [(new / name, folder / name) for name in contents]
    begun = []
    try:
        _write_all(new, contents)
        old.mkdir(exist_ok=True)
        if had_main := (folder / main).exists():
            shutil.copy2(folder / main, old / main)
        for source, target in moves:
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if source.exists():  # the move that failed
                continue
            if target == folder / main and had_main:
                (old / main).replace(target)
            else:
                target.replace(source)
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def _standing_in(
    twin: Path, folder: Path, contents: Mapping[str, bytes], names: set[str]
) -> Iterator[Path]:
    """Show a finished copy in the folder's place, while the folder itself is changed out of sight.

    It then comes back, with its permissions, its subfolders and any shell that is in it.
    """
    if not (_copy(folder, twin, contents, names) and _swap(folder, twin)):
        _discard(twin, names)
        yield folder
        return
    try:
        yield twin
    finally:
        _swap(folder, twin)
        for path in list(twin.rglob("*")):  # what someone saved into the copy meanwhile
            home = folder / path.relative_to(twin)
            if _is_only_copy(path) and not (path.parent == twin and path.name in names):
                with contextlib.suppress(OSError):
                    if not home.exists() or home.stat().st_mtime < path.stat().st_mtime:
                        home.parent.mkdir(parents=True, exist_ok=True)
                        path.replace(home)


def _copy(folder: Path, twin: Path, contents: Mapping[str, bytes], names: set[str]) -> bool:
    """Make `twin` what the folder is to be, with hard links to its other files, if that can be."""

    def left_out(place: str, _: list[str]) -> set[str]:
        return {*names, SCRATCH} if Path(place) == folder else set()

    if sys.platform == "win32" or any(itertools.islice(folder.rglob("*"), MAX_LINKS, None)):
        return False
    try:
        shutil.copytree(folder, twin, symlinks=True, ignore=left_out, copy_function=os.link)
        _write_all(twin, contents)
    except OSError:
        return False
    return True


def _swap(first: Path, second: Path) -> bool:
    """Exchange two paths in one step, if the system and the file system can."""
    libc, paths = ctypes.CDLL(None), (os.fsencode(first), os.fsencode(second))
    if hasattr(libc, "renamex_np"):  # macOS
        return not libc.renamex_np(*paths, _SWAP)
    if hasattr(libc, "renameat2"):  # Linux
        return not libc.renameat2(_CURRENT_FOLDER, paths[0], _CURRENT_FOLDER, paths[1], _SWAP)
    return False


def _write_all(folder: Path, contents: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        write_durably(folder / name, content)


def _twin_prefix(folder: Path) -> str:
    return f".{folder.name[:50]}{SCRATCH}-"


def _discard(twin: Path, names: set[str]) -> None:
    """Remove all of it but a user's file that exists nowhere else."""
    shutil.rmtree(twin / SCRATCH, ignore_errors=True)
    for path in [*sorted(twin.rglob("*"), reverse=True), twin]:
        with contextlib.suppress(OSError):
            if path.is_dir() and not path.is_symlink():
                path.rmdir()
            elif (path.parent == twin and path.name in names) or not _is_only_copy(path):
                path.unlink()


def _is_only_copy(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1


@contextlib.contextmanager
def _lock(folder: Path) -> Iterator[None]:
    """Writers take turns, where a folder can be locked. The lock dies with its process."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
