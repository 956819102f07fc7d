"""The iterator that times each `next()`: the only code that runs in every step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import Any

from . import loaders, session
from .files import UNKNOWN_LEVEL, Destination
from .proxy import Proxy, fitted
from .recording import MAX_WAITING_FIELDS, Recording
from .session import ANCHOR_NS, now_ns
from .warning import warn_once


def timed_iter(
    iterable: Any, begin: Callable[[Any], Iterator[Any]], destination: Destination, site: str
) -> Iterator[Any]:
    """`begin(iterable)`, timed. If it cannot be recorded, the plain iterator."""
    start_ns = now_ns()
    iterator = begin(iterable)
    try:
        if loaders.in_loader_worker():
            return iterator
        recording = session.current().recording_of(iterable, destination, site)
        if not session.current().begin_epoch(recording, iterable, start_ns):
            return iterator
        return fitted(TimedIterator, iterator)(iterator, iterable, recording)
    except Exception as error:
        warn_once("begin", f"a loader cannot be recorded ({error!r}).")
        return iterator


class TimedIterator(Proxy):
    """A class and no generator, because a loop may catch a bad batch's error and go on."""

    __slots__ = ("__begun", "__ended", "__iterable", "__read_level", "__recording")

    def __init__(self, iterator: Iterator[Any], iterable: object, recording: Recording) -> None:
        super().__init__(iterator)
        capacity = recording.facts["capacity"]
        self.__read_level = loaders.level_reader(iterator, capacity) if capacity else None
        self.__recording = recording
        self.__iterable = iterable  # a recording closes when its iterable is freed
        self.__begun = self.__ended = False

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if not self.__begun:
            self.__begun = True
            self.__recording.note_thread(now_ns())
        read_level = self.__read_level
        level = UNKNOWN_LEVEL if read_level is None else read_level()
        start_ns = ANCHOR_NS + perf_counter_ns()
        try:
            batch = next(self.__wrapped__)
        except StopIteration:
            if not self.__ended:
                self.__ended = True
                self.__read_level = None
                self.__recording.add_event("epoch_end", start_ns, now_ns())
            raise
        end_ns = ANCHOR_NS + perf_counter_ns()
        fields = self.__recording.fields
        if len(fields) < MAX_WAITING_FIELDS:
            fields.fromlist([start_ns, end_ns, level])
        else:
            self.__recording.drop_step(start_ns)
        return batch

    def __reduce_ex__(self, protocol: Any) -> Any:
        return iter, (self.__wrapped__,)
