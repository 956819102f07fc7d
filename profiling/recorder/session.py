"""The recordings of this process: which loader has which, their clock, forks and the exit."""

from __future__ import annotations

import atexit
import gc
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path
from time import perf_counter_ns
from types import FrameType
from typing import Any

from . import loaders
from .files import Destination
from .identities import ByIdentity
from .job import current_job
from .recording import Recording
from .warning import warn_once
from .writer import Writer

# The wall clock is read this once, so setting it later changes no stamp.
ANCHOR_NS = time.time_ns() - perf_counter_ns()
MAX_LOADERS = 1000
SHORTEST_GC_PAUSE_NS = 1_000_000
EXIT_WAIT_S = 5.0


def now_ns() -> int:
    return ANCHOR_NS + perf_counter_ns()


def site_name(frame: FrameType) -> str:
    """Names a loader by its line of code, on which ranks agree even if some skip a loader."""
    script = re.sub(r"[^A-Za-z0-9_]+", "", Path(frame.f_code.co_filename).stem)[:60]
    return f"loader-{script}-line{frame.f_lineno}"


class Session:
    def __init__(self) -> None:
        self._known: ByIdentity[dict[Path, Recording]] = ByIdentity(_close)
        self._names: Counter[tuple[Path, str]] = Counter()
        self._writer: Writer | None = None
        self._gc_start_ns = 0

    def recording_of(self, iterable: object, destination: Destination, site: str) -> Recording:
        """One per loader and folder, however often the loader is wrapped."""
        by_folder = self._known.get(iterable) or self._known.add(iterable, {})
        if destination.folder not in by_folder:
            self._names[destination.folder, site] += 1
            count = self._names[destination.folder, site]
            name = site if count == 1 else f"{site}-{count}"
            by_folder[destination.folder] = Recording(destination, name)
        return by_folder[destination.folder]

    def begin_epoch(self, recording: Recording, iterable: object, start_ns: int) -> bool:
        """Notes an `iter()` that has just returned. False if the epoch is not to be recorded."""
        end_ns = now_ns()
        writer = self._writer or self._start_writer()
        if not recording.facts:
            if len(writer.recordings) >= MAX_LOADERS:
                warn_once("loaders", f"only the first {MAX_LOADERS} loaders are recorded.")
                return False
            recording.facts = {"started_ns": start_ns, **loaders.describe(iterable)}
            # Only now is the rank sure to be known: a loader may be made before its process group.
            writer.add(recording, current_job())
        others = sum(
            other.batches
            for other in writer.recordings
            if other is not recording and other.gradients is not False
        )
        before, recording.others_batches = recording.others_batches, others
        recording.gradients = loaders.gradients_enabled()
        recording.add_event(
            "epoch_start",
            start_ns,
            end_ns,
            gradients=recording.gradients,
            other_batches=None if before is None else max(others - before, 0),
        )
        return recording.is_open

    def flush(self) -> bool:
        """Waits until all steps so far are in their files. False if the disk is too slow."""
        return self._writer is None or self._writer.flush(EXIT_WAIT_S)

    def leave_to_parent(self) -> None:
        """After a fork, the steps that are waiting are the parent's to write."""
        if self._on_gc in gc.callbacks:
            gc.callbacks.remove(self._on_gc)
        self._writer = None

    def _start_writer(self) -> Writer:
        self._writer = Writer(self._known.release_unused)
        gc.callbacks.append(self._on_gc)
        atexit.register(self._finish)
        # A process that multiprocessing has forked ends without running `atexit`.
        if "multiprocessing.util" in sys.modules:
            sys.modules["multiprocessing.util"].Finalize(None, self._finish, exitpriority=0)
        return self._writer

    def _finish(self) -> None:
        if not self.flush():
            self._writer = None  # so that the other exit hook does not wait again
            warn_once("exit", "the disk does not answer, so the last steps are not recorded.")

    def _on_gc(self, phase: str, details: dict[str, Any]) -> None:
        if phase == "start":
            self._gc_start_ns = now_ns()
            return
        start_ns, end_ns = self._gc_start_ns, now_ns()
        if start_ns and end_ns - start_ns >= SHORTEST_GC_PAUSE_NS and self._writer is not None:
            for recording in self._writer.recordings:
                if recording.is_open:
                    recording.add_event("gc", start_ns, end_ns, generation=details["generation"])


def _close(by_folder: dict[Path, Recording]) -> None:
    for recording in by_folder.values():
        recording.is_open = False


_session = Session()


def current() -> Session:
    return _session


def _begin_anew() -> None:
    global _session
    _session.leave_to_parent()
    _session = Session()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_begin_anew)
