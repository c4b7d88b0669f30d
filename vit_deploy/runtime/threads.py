"""How many threads this process can keep busy."""

import contextlib
import math
import os
from pathlib import Path

import psutil

from vit_deploy.errors import InputError

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def thread_count(wanted: int | None = None) -> int:
    """`wanted`, or the least of the physical cores, the CPU affinity and the container's quota."""
    if wanted is not None:
        if wanted < 1:
            raise InputError(f"threads must be at least 1, not {wanted}.")
        return wanted
    usable = os.process_cpu_count() or 1
    limits = [usable, psutil.cpu_count(logical=False) or usable]
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no such cgroup, or a quota of "max"
            quota, period = map(int, " ".join((_CGROUP / n).read_text() for n in names).split())
            if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)
