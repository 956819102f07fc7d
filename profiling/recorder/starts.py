"""How the ranks of one start come to share a folder without talking to each other.

The first to arrive makes `start-<n>` and says in it which launch it belongs to. The others join
the newest folder of their launch, unless their rank is taken there: that is an earlier start.
"""

from __future__ import annotations

import hashlib
import json
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .files import Destination, format_lines
from .job import Job

_LAUNCH_NAME = ".launch"
# Ranks of one start may begin this far apart, differences between their clocks included.
_START_SPREAD_S = 600
_LAUNCH_WRITTEN_WITHIN_S = 2
_PROCESS_STARTED_S = time.time()


def claim_start(destination: Destination, job: Job) -> Path:
    """The folder of this start, in which no other process has this rank."""
    destination.make_top_folder()
    launch = {
        "mark": _digest(job.start_mark),
        "node": _digest(job.node),
        "launcher": _digest(job.launcher),
        "time_s": time.time(),
    }
    claim_name = f".rank-{job.rank or 0}"
    has_peers = job.rank is not None and job.world_size != 1
    starts = _existing_starts(destination.folder)
    while True:
        joinable = _newest_of_launch(starts, launch) if has_peers else None
        if joinable is not None:
            with suppress(FileExistsError):
                destination.create(joinable / claim_name)
                return joinable
        number = max(starts, default=0) + 1
        start = starts[number] = destination.folder / f"start-{number:03d}"
        try:
            destination.make_folder(start)
        except FileExistsError:
            continue  # someone was quicker, most likely a rank to join
        destination.create(start / claim_name)
        destination.create(start / _LAUNCH_NAME, format_lines([launch]))
        return start


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _existing_starts(folder: Path) -> dict[int, Path]:
    matches = ((re.fullmatch(r"start-(\d+)", path.name), path) for path in folder.iterdir())
    return {int(match[1]): path for match, path in matches if match}


def _newest_of_launch(starts: dict[int, Path], launch: dict[str, Any]) -> Path | None:
    for number in sorted(starts, reverse=True):
        other = _read_launch(starts[number])
        if other is None or other["mark"] != launch["mark"]:
            continue
        relaunched = other["node"] == launch["node"] and other["launcher"] != launch["launcher"]
        stale = other["time_s"] < _PROCESS_STARTED_S - _START_SPREAD_S
        return None if relaunched or stale else starts[number]
    return None


def _read_launch(start: Path) -> dict[str, Any] | None:
    """Waits a moment for a folder that another rank has only just made."""
    deadline = time.monotonic() + _LAUNCH_WRITTEN_WITHIN_S
    while True:
        try:
            launch: dict[str, Any] = json.loads((start / _LAUNCH_NAME).read_bytes())
        except (FileNotFoundError, ValueError):
            is_old = start.stat().st_mtime < _PROCESS_STARTED_S - _START_SPREAD_S
            if is_old or time.monotonic() > deadline:
                return None
            time.sleep(0.01)
        except OSError:  # another user's
            return None
        else:
            return launch
