"""Reads a run: from the cache if it is there, else its parts in parallel."""

import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ..model import Run, long_tables
from ..readers.contract import Part, Reading, ReadOptions
from ..readers.discovery import RunSource
from ..readers.merge import merge_readings
from ..readers.notes import read_notes
from ..readers.registry import READERS, read_part, unreadable
from ..readers.tree import File
from . import buckets
from .cache import digest, reading_code_digest
from .parquet import Entry, read_entry, write_entry

Failures = dict[str, list[str]]

_MOST_WORKERS = 8
# A process takes a second to start and 300 MB, and then does at most half of what is left.
_WORTH_A_PROCESS_S = 4.0
_WORTH_A_PROCESS_BYTES, _WORTH_A_PROCESS_PARTS = 400 * 2**20, 800
_TIME_TO_JUDGE_S = 1.0
# A part this large is cached by itself too, so that one more trace does not cost all the others.
_LARGE_PART_BYTES = 8 * 2**20
_SMALL_PARTS_AT_ONCE = 16
_MANY_BATCHES = 4 * _MOST_WORKERS
_EVIDENCE = "evidence"

_source_keys: dict[int, str] = {}


def load_run(
    source: RunSource,
    options: ReadOptions,
    *,
    cached: bool = True,
    failures: Failures | None = None,
) -> Run:
    """Raises ProfileError. `failures` is given the notices of parts that could not be read."""
    failures = {} if failures is None else failures
    cached = cached and not options.follow
    key = run_key(source, options.fetch_label) if cached else None
    entry = None if key is None else read_entry(key)
    if entry is not None and fail_again(source, entry.failures, options.fetch_label):
        failures.update(entry.failures)
        return run_from(entry, source.name, source.notes_files)
    readings = read_parts(source.parts, options, cached=cached and len(source.parts) > 1)
    failures.update(failures_in(readings))
    return merge_and_store(source, readings, key)


def run_from(entry: Entry, name: str, notes_files: Sequence[File]) -> Run:
    notices = list(entry.notices)
    notes = read_notes(notes_files, notices)
    return Run.from_tables(
        entry.facts, entry.tables, name=name, notices=tuple(notices), notes=notes
    )


def merge_and_store(source: RunSource, readings: Sequence[Reading], key: str | None) -> Run:
    run = merge_readings(source, readings)
    if key is not None:
        facts = {device.id: device.facts for device in run.devices}
        # run.json is read each time, so that editing it costs no profile's reading.
        notices = tuple(n for n in run.notices if n.code != "bad_notes")
        write_entry(key, Entry(facts, long_tables(run.devices), notices, failures_in(readings)))
    return run


def failures_in(readings: Sequence[Reading]) -> Failures:
    found = ((str(place), _failures_of(reading)) for place, reading in enumerate(readings))
    return {place: texts for place, texts in found if texts}


def fail_again(source: RunSource, failures: Mapping[str, list[str]], label: str | None) -> bool:
    """Whether what could not be read still cannot. A disk error or a lock may have passed."""
    parts = [source.parts[int(place)] for place in failures]
    readings = read_parts(parts, ReadOptions(fetch_label=label), cached=False)
    return [_failures_of(reading) for reading in readings] == list(failures.values())


def _failures_of(reading: Reading) -> list[str]:
    return [str(n) for n in reading.notices if n.code == "unreadable"]


def run_key(source: RunSource, fetch_label: str | None) -> str:
    """The same key means the same files, read by the same code."""
    return _key("run", source.parts, fetch_label)


def source_key(source: RunSource) -> str:
    """Tells versions of a run apart. Worked out once per listing: pages ask on every click."""
    key = _source_keys.get(id(source))
    if key is None:
        notes = [file.state() for file in source.notes_files]
        key = _source_keys[id(source)] = digest(run_key(source, None), notes)
        weakref.finalize(source, _source_keys.pop, id(source), None)
    return key


def _key(kind: str, parts: Sequence[Part], fetch_label: str | None) -> str:
    versions = {name: reader.VERSION for name, reader in READERS.items()}
    about = [(part.reader, part.device_id, part.worker, part.started, part.hints) for part in parts]
    files = [[file.state() for file in (*part.files, *part.context)] for part in parts]
    return digest(kind, reading_code_digest(), versions, fetch_label, about, files)


def read_parts(parts: Sequence[Part], options: ReadOptions, *, cached: bool) -> list[Reading]:
    """One reading per part. `options.on_progress` gets the share of all bytes, from any thread."""
    keys = {
        place: _key("part", [part], options.fetch_label)
        for place, part in enumerate(parts)
        if cached and part.size >= _LARGE_PART_BYTES
    }
    known = {place: reading for place, key in keys.items() if (reading := _cached_reading(key))}
    missing = [place for place in range(len(parts)) if place not in known]
    unread = [parts[place] for place in missing]
    if unread:
        options = buckets.fetch_for_reading(unread, options)
        known.update(zip(missing, _read_in_parallel(unread, options), strict=True))
    for place in missing:
        if place in keys and not _failures_of(known[place]):
            _cache_reading(keys[place], known[place])
    return [known[place] for place in range(len(parts))]


def read_guarded(part: Part, options: ReadOptions) -> Reading:
    """No fault in one part reaches the others."""
    try:
        return buckets.with_refusals(part, read_part(part, options))
    except Exception as error:
        # The type alone: an exception's text may hold a path on the server.
        return unreadable(part, f"an unexpected {type(error).__name__}")


def _cached_reading(key: str) -> Reading | None:
    if (entry := read_entry(key)) is None:
        return None
    tables = dict(entry.tables)
    evidence = tables.pop(_EVIDENCE, None)
    return Reading(Run.from_tables(entry.facts, tables, name="").devices, entry.notices, evidence)


def _cache_reading(key: str, reading: Reading) -> None:
    tables = long_tables(reading.devices)
    if reading.evidence is not None:
        tables[_EVIDENCE] = reading.evidence
    facts = {device.id: device.facts for device in reading.devices}
    write_entry(key, Entry(facts, tables, reading.notices, {}))


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


def _read_batch(parts: Sequence[Part], fetch_label: str | None) -> list[Reading]:
    return [read_guarded(part, ReadOptions(fetch_label=fetch_label)) for part in parts]


def _reader_process() -> Executor:
    # multiprocessing would run the user's script, or the dashboard's, again in the new process.
    from loky import ProcessPoolExecutor

    executor: Executor = ProcessPoolExecutor(max_workers=1)
    return executor


class _Abandoned(BaseException):
    """Ends a helper thread's reading, after Ctrl+C on the thread that wanted it."""


class _Progress:
    """The share of all bytes that is read, which any thread may add to."""

    def __init__(self, parts: Sequence[Part], show: Callable[[float], None] | None) -> None:
        self.is_abandoned = False
        self._show, self._started = show, time.monotonic()
        self._sizes = np.array([part.size + 1.0 for part in parts])
        self._read_bytes = np.zeros(len(parts))

    def report(self, places: int | list[int], share: float) -> None:
        if self.is_abandoned:
            raise _Abandoned
        self._read_bytes[places] = min(share, 1.0) * self._sizes[places]
        if self._show is not None:
            self._show(self._share())

    def is_worth_a_process(self) -> bool:
        spent_s, share = time.monotonic() - self._started, self._share()
        is_long = spent_s > _TIME_TO_JUDGE_S and spent_s * (1 - share) > _WORTH_A_PROCESS_S * share
        is_large = bool(self._sizes.sum() > _WORTH_A_PROCESS_BYTES)
        return is_long or is_large or len(self._sizes) > _WORTH_A_PROCESS_PARTS

    def _share(self) -> float:
        return float(self._read_bytes.sum() / self._sizes.sum())


def _read_in_parallel(parts: Sequence[Part], options: ReadOptions) -> list[Reading]:
    """A thread per core takes parts. Once the work proves long, each helper uses a process."""
    progress, readings = _Progress(parts, options.on_progress), dict[int, Reading]()
    pending = deque(_batches(parts))

    def read_here(until: Callable[[], bool]) -> None:
        while not until() and (batch := _next_of(pending)):
            for place in batch:
                own = replace(options, on_progress=partial(progress.report, place))
                readings[place] = read_guarded(parts[place], own)
                progress.report(place, 1.0)

    def read_in(process: Executor) -> None:
        with suppress(BrokenExecutor, OSError):
            process.submit(_read_batch, [], None).result()  # take no part until it is ready
            while batch := _next_of(pending):
                work = process.submit(_read_batch, [parts[at] for at in batch], options.fetch_label)
                readings.update(zip(batch, work.result(), strict=True))
                progress.report(batch, 1.0)

    def help_to_read() -> None:
        # With Follow, only this process knows how far each file was read.
        read_here(until=lambda: not options.follow and progress.is_worth_a_process())
        if pending:
            # Of many batches it gets two at a time, so that it reads one while the other travels.
            count = 2 if len(pending) > _MANY_BATCHES else 1
            with suppress(OSError), _reader_process() as process, ThreadPoolExecutor() as feeders:
                list(feeders.map(read_in, [process] * count))

    with ThreadPoolExecutor(_MOST_WORKERS) as threads:
        helpers = [threads.submit(help_to_read) for _ in range(min(len(parts), worker_count()) - 1)]
        try:
            read_here(until=lambda: False)
            for helper in helpers:
                helper.result()
        finally:
            pending.clear()
            progress.is_abandoned = True
    cause = "its reader was stopped, perhaps for lack of memory"
    return [readings.get(place) or unreadable(part, cause) for place, part in enumerate(parts)]


def _next_of(pending: deque[list[int]]) -> list[int]:
    try:
        return pending.popleft()
    except IndexError:
        return []


def _batches(parts: Sequence[Part]) -> list[list[int]]:
    """Largest first, so that no worker is left with a large part at the end."""
    places = sorted(range(len(parts)), key=lambda place: -parts[place].size)
    large = [[place] for place in places if parts[place].size >= _LARGE_PART_BYTES]
    count = min(len(parts) // _MANY_BATCHES + 1, _SMALL_PARTS_AT_ONCE)
    return large + [places[first : first + count] for first in range(len(large), len(parts), count)]
