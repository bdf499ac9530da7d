"""What the operating system says of the processor and the memory."""

import contextlib
import os
import platform
import re
from pathlib import Path

from hardware import commands


def processor() -> str:
    if platform.system() == "Darwin":
        return commands.run(["sysctl", "-n", "machdep.cpu.brand_string"], 5).stdout.strip()
    return _field("/proc/cpuinfo", "model name") or platform.machine()


def processors() -> int:
    """The logical ones that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def free_memory() -> int:
    available = _field("/proc/meminfo", "MemAvailable")
    free = int(available.split()[0]) * 1024 if available else total_memory() * 2 // 3
    # A container's limit. With none, the file says "max".
    with contextlib.suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def _field(file: str, name: str) -> str | None:
    try:
        found = re.search(rf"(?m)^{name}\s*:\s*(.+)", Path(file).read_text())
    except OSError:
        return None
    return found[1] if found else None
