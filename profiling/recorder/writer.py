"""The thread that does all of the recorder's disk work, so that no step waits for a disk."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .job import Job, usable_cores
from .recording import Recording
from .starts import claim_start
from .warning import warn_once

WRITE_EVERY_S = 0.25


class Writer:
    def __init__(self, tidy_up: Callable[[], None]) -> None:
        self.recordings: list[Recording] = []
        self._tidy_up = tidy_up
        self._jobs: dict[Recording, Job] = {}  # of the recordings that have no files yet
        self._starts: dict[tuple[Path, int | None], Path] = {}
        self._requests: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="stallscope-recorder", daemon=True).start()

    def add(self, recording: Recording, job: Job) -> None:
        self._jobs[recording] = job
        self.recordings.append(recording)
        self.flush(0)

    def flush(self, timeout_s: float) -> bool:
        """Asks for a write now. True if it was done in time."""
        done = threading.Event()
        self._requests.put(done)
        return done.wait(timeout_s)

    def _run(self) -> None:
        while True:
            request = None
            with suppress(queue.Empty):
                request = self._requests.get(timeout=WRITE_EVERY_S)
            for recording in self.recordings[:]:
                self._write(recording)
            self._tidy_up()
            if request is not None:
                request.set()

    def _write(self, recording: Recording) -> None:
        try:
            if recording in self._jobs:
                self._create_files(recording, self._jobs.pop(recording))
            recording.write()
        except Exception as error:
            recording.abandon_files()
            folder = recording.destination.folder
            reason = getattr(error, "strerror", None) or repr(error)
            warn_once(f"write {folder}", f"recording into {folder} has stopped ({reason}).")

    def _create_files(self, recording: Recording, job: Job) -> None:
        key = recording.destination.folder.resolve(), job.rank
        # A notebook may delete its recordings and go on to make more.
        if key not in self._starts or not self._starts[key].is_dir():
            self._starts[key] = claim_start(recording.destination, job)
        job_facts = {
            "rank": job.rank,
            "world_size": job.world_size,
            "host": job.host,
            "pid": os.getpid(),
            "job_id": job.job_id,
            "cores": usable_cores(job),
        }
        recording.create_files(self._starts[key], job_facts)
