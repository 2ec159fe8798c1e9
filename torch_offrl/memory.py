"""How much memory this process may take."""

import functools
import sys
from pathlib import Path

import psutil

from torch_offrl.errors import InputError

_CGROUPS = Path("/sys/fs/cgroup")


def require_bytes(needed: float, what: str, advice: str = "") -> None:
    """Refuse work before any of it is allocated. `what` is the subject of the sentence."""
    if needed > (allowed := memory_allowance()):
        raise InputError(
            f"{what} needs about {min(needed, 10**300) / 1e9:.3g} GB of memory, and "
            f"{allowed / 1e9:.3g} GB is allowed here{advice}"
        )


def require_memory(numbers: int, what: str, setting: str) -> None:
    """For that many float64s, of which a lower `setting` would need fewer."""
    require_bytes(8 * numbers, what, f"; lower {setting}")


@functools.cache
def memory_allowance() -> int:
    """Bytes this process can add: the least of the machine, `ulimit -v` and its control groups."""
    usage = psutil.Process().memory_info()
    allowances = [psutil.virtual_memory().total - usage.rss]
    if sys.platform == "linux":
        import resource

        for limit, used in ((resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, usage.data)):
            if (cap := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
                allowances.append(cap - used)
        allowances += [cap - usage.rss for cap in _control_group_caps()]
    return int(0.8 * min(allowances))  # the estimates are rough


def _control_group_caps() -> list[int]:
    """The limits that containers and Slurm set, in either version of the interface."""
    membership = Path("/proc/self/cgroup")
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            files += [
                _CGROUPS / level / "memory.max",
                _CGROUPS / "memory" / level / "memory.limit_in_bytes",
            ]
    caps = (file.read_text().strip() for file in files if file.is_file())
    return [int(cap) for cap in caps if cap.isdigit()]
