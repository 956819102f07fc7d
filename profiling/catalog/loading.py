"""Reads a run's parts: from the cache where it can, and in parallel where that pays."""

import errno
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ..readers.contract import Part, Reading, ReadOptions
from ..readers.registry import read_part
from .identity import part_key
from .parquet import cache_reading, cached_reading

_MOST_WORKERS = 8
_UNEXPECTED = "could not be read because of an unexpected error"
# Readers report every fault as a notice, so its words are all that tells which may pass.
_MAY_PASS = re.compile(
    "|".join(
        re.escape(words)
        for words in (*map(os.strerror, errno.errorcode), "is locked", "I/O error", _UNEXPECTED)
    )
)


def may_pass(notices: Iterable[str]) -> bool:
    """Whether reading the same files again could go better."""
    return any(_MAY_PASS.search(notice) for notice in notices)


def read_guarded(part: Part, options: ReadOptions) -> Reading:
    try:
        return read_part(part, options)
    except Exception as error:
        return failed_reading(part, error)


def failed_reading(part: Part, error: BaseException) -> Reading:
    # The type alone: an exception's text may hold a path on the server.
    return Reading(notices=(f"{part.files[0].label}: {_UNEXPECTED} ({type(error).__name__}).",))


def keep(key: str, reading: Reading) -> bool:
    return not may_pass(reading.notices) and cache_reading(key, reading)


def read_parts(parts: Sequence[Part], options: ReadOptions) -> list[Reading]:
    """One reading per part. `options.on_progress` gets the share of all bytes, from any thread."""
    progress = _Progress(parts, options.on_progress)

    def read(index: int) -> Reading:
        own = replace(options, on_progress=lambda share: progress.report(index, share))
        reading = _read_through_cache(parts[index], own)
        progress.report(index, 1.0)
        return reading

    workers = min(len(parts), usable_cores(), _MOST_WORKERS)
    if workers < 2:
        return [read(index) for index in range(len(parts))]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(read, range(len(parts))))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _read_through_cache(part: Part, options: ReadOptions) -> Reading:
    if options.follow:
        return read_guarded(part, options)
    key = part_key(part, options.fetch_label)
    reading = cached_reading(key)
    if reading is None:
        reading = read_guarded(part, options)
        keep(key, reading)
    return reading


class _Progress:
    def __init__(self, parts: Sequence[Part], tell: Callable[[float], None] | None) -> None:
        self._sizes = [part.size + 1 for part in parts]
        self._total = sum(self._sizes)
        self._read = [0.0] * len(parts)
        self._tell = tell

    def report(self, index: int, share: float) -> None:
        if self._tell is not None:
            self._read[index] = self._sizes[index] * min(share, 1.0)
            self._tell(sum(self._read) / self._total)
