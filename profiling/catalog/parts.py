"""Reads one part, from the cache if it is there. No fault in it reaches the other parts."""

import errno
import os
import re
from collections.abc import Iterable

from ..readers.contract import Part, Reading, ReadOptions
from ..readers.registry import read_part
from .identity import part_key
from .parquet import cache_reading, cached_reading

_UNEXPECTED = "could not be read because of an unexpected error"
# Readers report every fault as a notice, so its words are all that tells which may pass.
_MAY_PASS = re.compile(
    "|".join(
        re.escape(words)
        for words in (*map(os.strerror, errno.errorcode), "is locked", "I/O error", _UNEXPECTED)
    )
)


def read_through_cache(part: Part, options: ReadOptions) -> Reading:
    if options.follow:
        return read_guarded(part, options)
    key = part_key(part, options.fetch_label)
    reading = cached_reading(key)
    if reading is None:
        reading = read_guarded(part, options)
        keep(key, reading)
    return reading


def read_guarded(part: Part, options: ReadOptions) -> Reading:
    try:
        return read_part(part, options)
    except Exception as error:
        # The type alone: an exception's text may hold a path on the server.
        return failed_reading(part, type(error).__name__)


def failed_reading(part: Part, cause: str) -> Reading:
    return Reading(notices=(f"{part.files[0].label}: {_UNEXPECTED} ({cause}).",))


def keep(key: str, reading: Reading) -> None:
    if not may_pass(reading.notices):
        cache_reading(key, reading)


def may_pass(notices: Iterable[str]) -> bool:
    """Whether reading the same files again could go better."""
    return any(_MAY_PASS.search(notice) for notice in notices)
