"""Threads and processes that start while a loader is being read are that loader's workers."""

from __future__ import annotations

import functools
import operator
import runpy
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .files import THREAD_NAME
from .lanes import WORKER_MARK
from .library import LIBRARIES
from .loaders import Loader
from .session import STATE
from .worker_process import Assignment, WorkerProcess

_STARTUP = Path(__file__).with_name("startup") / "sitecustomize.py"


def watch_threads() -> None:
    plain = threading.Thread.start

    @functools.wraps(plain)
    def start(self: threading.Thread) -> None:
        if self.name != THREAD_NAME:
            with suppress(Exception):
                _note_thread(self)
        plain(self)

    threading.Thread.start = start  # type: ignore[method-assign]


def _note_thread(thread: threading.Thread) -> None:
    is_worker = any(one.is_worker(thread) for one in LIBRARIES if one.is_worker is not None)
    if STATE.worker is not None:
        STATE.worker.watch(thread, is_worker)
        return
    loader = STATE.local.lane.inside
    if loader is None or loader.recording is None or not loader.recording.journal.is_open:
        return
    # Such a loader's other threads only carry batches, and a dataset's own are part of its work.
    if _times_batches(loader) and not is_worker:
        return
    setattr(thread, WORKER_MARK, loader)
    worker = loader.next_worker() if is_worker else None
    spare = loader.facts.get("workers") or 0
    loader.recording.threads.watch(thread, loader.id, worker, spare)


def _times_batches(loader: Loader) -> bool:
    return loader.library is not None and loader.library.fetchers is not None


def watch_processes(module: Any) -> None:
    kind = module.BaseProcess
    plain_start = kind.start

    @functools.wraps(plain_start)
    def start(self: Any) -> None:
        assignment = None
        with suppress(Exception):
            assignment = _assign(self)
        recording = STATE.current
        plain_start(self)
        if assignment is not None and recording is not None and self._popen is not None:
            recording.workers[self._popen.pid] = self._popen, assignment.loader, assignment.worker

    def ending(plain: Callable[[Any], None]) -> Callable[[Any], None]:
        @functools.wraps(plain)
        def end(self: Any) -> None:
            if STATE.current is not None:  # what the job ends itself was not killed
                STATE.current.workers.pop(getattr(self._popen, "pid", 0), None)
            plain(self)

        return end

    kind.start, kind.terminate, kind.kill = start, ending(kind.terminate), ending(kind.kill)


def _assign(process: Any) -> Assignment | None:
    loader, target = STATE.local.lane.inside, process._target
    if loader is None:
        if any(getattr(target, "__module__", "") in one.launchers for one in LIBRARIES):
            STATE.withdraw_look()
        return None
    recording = loader.recording
    if recording is None or target is None or STATE.in_worker or not _STARTUP.exists():
        return None
    journal = recording.journal
    assignment = Assignment(
        path=str(recording.mailbox.address()) if journal.is_open else "",
        origin_ns=journal.origin_ns,
        started_ns=recording.started_ns,
        loader=loader.id,
        worker=loader.next_worker(),
        workers=loader.facts.get("workers") or 1,
        is_restart=loader.epochs > 1,
        times_batches=_times_batches(loader),
        keeps_source=recording.options.source,
        dense_until_us=recording.dense_until_us,
        may_be_dense=recording.options.may_be_dense,
        stop_us=recording.stop_us,
    )
    process._target = functools.partial(_RunWorker(), tuple(assignment), target)
    return assignment


def run_worker(
    assignment: Any, target: Callable[..., object], /, *args: Any, **kwargs: Any
) -> None:
    with suppress(Exception):
        if Assignment(*assignment).path:
            if not hasattr(threading.Thread.start, "__wrapped__"):
                watch_threads()
            top = run_worker.__code__
            STATE.worker = WorkerProcess(Assignment(*assignment), top, STATE.start_up)
            STATE.watch_process()
    STATE.in_worker, STATE.start_up = True, None
    try:
        target(*args, **kwargs)
    finally:
        if STATE.worker is not None:
            STATE.worker.finish()


class _RunWorker:
    """`run_worker`, pickled by its file: a spawned process may not be able to import us."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        run_worker(*arguments, **keywords)

    def __reduce__(self) -> Any:
        return operator.getitem, (_StartupGlobals(), "run_worker")


class _StartupGlobals:
    def __reduce__(self) -> Any:
        return runpy.run_path, (str(_STARTUP),)
