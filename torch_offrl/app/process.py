"""Settings of a whole process, which the command may change and a library must not."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h


@contextmanager
def starting(reads_a_log: bool) -> Iterator[None]:
    """Imports make a million lasting objects, which the collector need never visit."""
    keep_freed_memory(reads_a_log)
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def keep_freed_memory(of_any_size: bool = False) -> None:
    """glibc would hand each table back to the system, and fault the next one in page by page.

    A long log's columns are all of one size, so they can be kept too, and leave few holes.
    """
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1 if of_any_size else 2**28)
        if of_any_size:
            mallopt(_M_MMAP_MAX, 0)
