"""This process: its start-up, its recordings, and which of them the sampler serves."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from . import exits, job, pace, recording, resources
from .files import Options, warn_once
from .lanes import Local
from .loaders import Loader
from .recording import Recording
from .sampler import SWITCH_INTERVAL, Frames, Sampler
from .stack_tree import stack_of
from .start_up import StartUp
from .tracing import TRACER

if TYPE_CHECKING:
    from .worker_process import WorkerProcess


class State:
    """Steps and samples go to the recording that fetched last."""

    def __init__(self) -> None:
        self.options: Options | None = None  # the command's
        self.in_worker = False
        self.found_fetches: set[str] = set()  # of the names given with --fetch
        self._watches_exit = False
        self._reset(perf_counter_ns() - resources.process_age_ns())

    def _reset(self, started_ns: int) -> None:
        self.local = Local()
        self.recordings: dict[Path, Recording] = {}
        self.current: Recording | None = None
        self.worker: WorkerProcess | None = None
        # Kept until a recording is sure to stay, since one that was only a look is withdrawn.
        self.start_up: StartUp | None = StartUp(started_ns)
        self._is_sampling = False
        self._lock = threading.RLock()

    def watch_process(self) -> None:
        """From now on the main thread is sampled, and the way in which the process ends is seen."""
        if not self._watches_exit:
            self._watches_exit = True
            exits.watch(self.finish)
        if not self._is_sampling:
            self._is_sampling = True
            Sampler(self).start()

    def recording_for(self, options: Options, loader: Loader | None = None) -> Recording | None:
        """Begins one if need be. None if it has stopped."""
        # Only now is the rank sure to be known: a loader may be made before its process group.
        rank, folder = job.current_job(), options.folder
        with self._lock:
            found = self.recordings.get(folder)
            if found is not None and not found.has_run_out:
                path, is_new = found.path, loader and loader.recording is not found
                if rank.rank is not None and rank[:2] != found.job[:2]:
                    found.withdraw_if_only_a_look()
                    found = None
                elif is_new and path is not None and not path.exists():
                    found.finish()  # a notebook may delete its recordings and go on to make more
                    found, self.start_up = None, None
            if found is None:
                found = self._begin(options, rank)
        return found if found.journal.is_open else None

    def training(self) -> Recording | None:
        """The recording for a backward pass or an update, which show that the process trains."""
        found = self.current
        if found is None:
            if self.options is not None and not self.in_worker:
                found = self.recording_for(self.options)
        elif not found.optimizers and found.beats + 1 >= found.next_look_at_beat:
            found = self.recording_for(found.options)  # the rank may have become known
        return found if found is not None and found.journal.is_open else None

    def withdraw_look(self) -> None:
        """Call it when the process starts ranks. If it has not trained, it is their launcher."""
        if self.current is not None and not self.current.optimizers:
            self.recordings.pop(self.current.options.folder).withdraw_if_only_a_look()
            self.current = None

    def add_span(self, event: str, start_ns: int, end_ns: int, **details: Any) -> None:
        """For what may also happen before there is a recording."""
        if (start_up := self.start_up) is not None:
            start_up.spans.append((event, start_ns, end_ns, details))
        if (current := self.current) is not None and current.journal.is_open:
            current.journal.add_span(event, start_ns, end_ns, **details)

    def flush(self) -> bool:
        """Waits until all steps so far are in their files. False if the disk is too slow."""
        waited_s = recording.EXIT_WAIT_S
        return all(one.journal.flush(waited_s) for one in list(self.recordings.values()))

    def finish(self, how: dict[str, Any] | None = None) -> None:
        if self.worker is not None:
            self.worker.finish()
        for one in list(self.recordings.values()):
            if one.options.trace:
                TRACER.finish()
            one.finish(how)
            for name in {*one.options.fetch} - self.found_fetches:
                warn_once(f"fetch {name}", f"--fetch {name}: no function of that name was found.")

    def leave_to_parent(self) -> None:
        for one in self.recordings.values():
            one.leave_to_parent()
        self._reset(perf_counter_ns())
        TRACER.leave_to_parent()
        SWITCH_INTERVAL.restore()

    def _begin(self, options: Options, rank: job.Job) -> Recording:
        if not self.recordings:
            exits.watch_child(self.finish)
        is_first = all(folder == options.folder for folder in self.recordings)
        start_up = (self.start_up if is_first else None) or StartUp(perf_counter_ns())
        begun = self.recordings[options.folder] = Recording(options, rank, start_up)
        self.current = begun
        begun.begin()
        self.watch_process()
        return begun

    # The rest is for the sampler.

    def period_us(self, now_ns: int) -> int | None:
        subject = self._subject()
        if subject is not None:
            return subject.period_us(now_ns)
        if self.start_up is not None and not self.recordings and not self.in_worker:
            return self.start_up.period_us
        if any(one.journal.is_open for one in list(self.recordings.values())):
            return pace.THIN_PERIOD_US
        self._is_sampling = False
        if self._subject() is not None and not self._is_sampling:  # it has just begun
            self.watch_process()
        return None

    def look(self, frames: Frames) -> Any:
        subject = self._subject()
        seen = None if subject is None else subject.look(frames)
        main = self.start_up and stack_of(frames.get(threading.main_thread().ident or 0))
        return subject, seen, main

    def take(self, seen: Any, at_ns: int, weight_us: int) -> None:
        subject, seen, main = seen
        if subject is not None:
            subject.take(seen, at_ns, weight_us)
        current, start_up = self.current, self.start_up
        if current is not None and (current.optimizers or current.job.rank is not None):
            self.start_up = None
        elif start_up is not None and main is not None:
            start_up.add_sample(main, at_ns, weight_us)

    def note_suspension(self, start_ns: int, end_ns: int) -> None:
        self.add_span("suspended", start_ns, end_ns)

    def fail(self, error: Exception) -> None:
        if (subject := self._subject()) is not None:
            subject.journal.fail(error)
        self._is_sampling = False

    def _subject(self) -> Recording | WorkerProcess | None:
        subject = self.worker or self.current
        return subject if subject is not None and subject.journal.is_open else None


STATE = State()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=STATE.leave_to_parent)
