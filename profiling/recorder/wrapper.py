"""What `record()` returns."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import GeneratorType
from typing import Any

from . import loaders, session
from .files import Destination
from .proxy import Proxy, fitted
from .timing import timed_iter


def wrap(iterable: Any, destination: Destination, site: str) -> Any:
    if issubclass(type(iterable), Recorded):
        iterable = iterable.__wrapped__
    if loaders.is_data_loader(iterable):
        with suppress(Exception):
            setattr(iterable, loaders.WRAPPED_MARK, True)
    # Numbered now, in the order of the code, because ranks may use their loaders in another.
    recording = session.current().recording_of(iterable, destination, site)
    recording.loop_thread = threading.current_thread()
    base = RecordedIterator if hasattr(type(iterable), "__next__") else Recorded
    return fitted(base, iterable)(iterable, destination, site)


class Recorded(Proxy):
    """Holds no recording, so that a copy in another process finds its own."""

    __slots__ = ("_stallscope_place",)

    def __init__(self, iterable: object, destination: Destination, site: str) -> None:
        super().__init__(iterable)
        self._stallscope_place = destination, site

    def __iter__(self) -> Iterator[Any]:
        return timed_iter(self.__wrapped__, iter, *self._stallscope_place)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return wrap, (self.__wrapped__, *self._stallscope_place)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return wrap(copy.deepcopy(self.__wrapped__, memo), *self._stallscope_place)


class RecordedIterator(Recorded):
    """For generators and the like, which also answer `next()` without an `iter()`."""

    __slots__ = ("__timed",)

    def __init__(self, iterable: object, destination: Destination, site: str) -> None:
        super().__init__(iterable, destination, site)
        self.__timed: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        # A generator goes on where it stopped. Any other kind may rewind, so it is asked.
        if self.__timed is None or not isinstance(self.__wrapped__, GeneratorType):
            self.__timed = super().__iter__()
        return self.__timed

    def __next__(self) -> Any:
        if self.__timed is None:
            self.__timed = timed_iter(self.__wrapped__, lambda same: same, *self._stallscope_place)
        return next(self.__timed)
