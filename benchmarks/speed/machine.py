"""The hardware and versions that a result belongs to."""

import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path

import psutil

_LIBRARIES = ("numpy", "pandas", "pyarrow", "msgspec", "streamlit", "plotly")


def described(load_at_start: float) -> str:
    found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {found[1] if found else platform.machine()}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB of memory, {platform.system()}. "
        f"Load average before the run: {load_at_start:.1f}.\n"
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {libraries}."
    )
