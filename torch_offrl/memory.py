"""How much memory this process may take."""

import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from torch_offrl.errors import InputError

if TYPE_CHECKING:  # reading a log does not load torch
    import torch

_CGROUPS = Path("/sys/fs/cgroup")
_SHARE = 0.8  # of the memory that may be planned for, since the estimates are rough


def require_bytes(
    needed: float, what: str, advice: str = "", device: "torch.device | None" = None
) -> None:
    """Refuse work before any of it is allocated. `what` is the subject of the sentence.

    Work for a GPU must fit the host too, where its data and its MDP are made.
    """
    allowances = {"here": memory_allowance()}
    if device is not None and device.type == "cuda":
        from torch.cuda import get_device_properties

        total = get_device_properties(device).total_memory
        allowances["on the GPU, which device=cpu avoids"] = int(_SHARE * total)
    for place, allowed in allowances.items():
        if needed > allowed:
            raise InputError(
                f"{what} needs about {min(needed, 10**300) / 1e9:.3g} GB of memory, and "
                f"{allowed / 1e9:.3g} GB is allowed {place}{advice}"
            )


def require_memory(
    numbers: int, what: str, setting: str, device: "torch.device | None" = None
) -> None:
    """For that many float64s, of which a lower `setting` would need fewer."""
    require_bytes(8 * numbers, what, f"; lower {setting}", device)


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
    return int(_SHARE * min(allowances))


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
