"""Settings of a whole process, which the command may change and a library must not."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@contextmanager
def starting() -> Iterator[None]:
    """Imports make a million lasting objects, which the collector need never visit."""
    keep_freed_memory()
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def keep_freed_memory() -> None:
    """glibc would hand each table back to the system, and fault the next one in page by page."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**28)
