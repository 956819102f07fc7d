"""What a process may run out of: private memory, shared memory and open files."""

from __future__ import annotations

import os
import re
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import resource

PROC = Path("/proc")
SHARED_MEMORY = Path("/dev/shm")
# The kernel walks every page for private memory, so it is read in this share of the time at most.
_PRIVATE_TIME_SHARE, _SETTLED_PRIVATE_TIME_SHARE = 0.002, 0.0001
# Memory that grows this fast may end the process before the next reading is due.
_FAST_GROWTH = 1.25
# A reading holds up a new worker's page faults, and a job with short epochs starts many of them.
_RESTART_UNREAD_S = 3.0


class ProcessResources:
    def __init__(self, is_restart: bool = False) -> None:
        self._private_due_s = time.monotonic() + _RESTART_UNREAD_S if is_restart else 0.0
        self._last_private_kib = 0

    def in_use(self, is_settled: bool) -> dict[str, int | None]:
        return {"private_bytes": self._private_bytes(is_settled), "open_files": _open_files()}

    def _private_bytes(self, is_settled: bool) -> int | None:
        began_s, cpu_s = time.monotonic(), time.process_time()
        if began_s < self._private_due_s:
            return None
        sizes_kib = re.findall(r"^Private_\w+:\s*(\d+)", _text("self/smaps_rollup"), re.MULTILINE)
        took_s = min(time.monotonic() - began_s, time.process_time() - cpu_s)
        private_kib = sum(map(int, sizes_kib))
        if is_settled:
            self._private_due_s = began_s + took_s / _SETTLED_PRIVATE_TIME_SHARE
        elif private_kib <= _FAST_GROWTH * self._last_private_kib:
            self._private_due_s = began_s + took_s / _PRIVATE_TIME_SHARE
        self._last_private_kib = private_kib
        return 1024 * private_kib if sizes_kib else None


def machine_facts() -> dict[str, object]:
    model = re.search(r"^model name\s*:\s*(.+)", _text("cpuinfo", 4096), re.MULTILINE)
    facts: dict[str, object] = {"cpu_model": model and model[1]}
    with suppress(OSError):
        facts["shared_memory_bytes"] = shutil.disk_usage(SHARED_MEMORY).total
    if sys.platform != "win32":
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        facts["open_files_limit"] = limit if limit >= 0 else None
    return facts


def shared_memory_used_bytes() -> int | None:
    with suppress(OSError):
        return shutil.disk_usage(SHARED_MEMORY).used
    return None


def process_age_ns() -> int:
    """0 where the system does not tell."""
    fields = _text("self/stat").rpartition(")")[2].split()
    if sys.platform != "linux" or len(fields) < 20:
        return 0
    started_ns = int(fields[19]) * 10**9 // os.sysconf("SC_CLK_TCK")
    return max(0, time.clock_gettime_ns(time.CLOCK_BOOTTIME) - started_ns)


def _open_files() -> int | None:
    with suppress(OSError):
        return len(os.listdir(PROC / "self/fd")) - 1  # noqa: PTH208 (they may be many)
    return None


def _text(name: str, size: int = -1) -> str:
    with suppress(OSError), (PROC / name).open("rb") as file:
        return file.read(size).decode(errors="replace")
    return ""
