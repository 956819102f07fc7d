"""The memory cache that all viewers share, bounded in bytes."""

import dataclasses
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

T = TypeVar("T")

BOUND_BYTES = 2 * 2**30
# Whatever their size, these stay: a comparison has two runs in use, each with a few results.
_RUNS_IN_USE = 2
_VALUES_IN_USE = 16
_SAMPLED_ITEMS = 8


@dataclass
class _Value:
    lock: threading.Lock = field(default_factory=threading.Lock)
    content: Any = None
    size: int | None = None  # None until it is computed


@dataclass
class _Shelf:
    """What is known of one version of one run."""

    version: str
    values: OrderedDict[str, _Value] = field(default_factory=OrderedDict)

    @property
    def size(self) -> int:
        return sum(value.size or 0 for value in self.values.values())


class MemoryCache:
    def __init__(self, bound_bytes: int) -> None:
        self._bound_bytes = bound_bytes
        self._lock = threading.Lock()
        self._shelves: OrderedDict[Hashable, _Shelf] = OrderedDict()

    def get(self, run: Hashable, version: str, key: str, compute: Callable[[], T]) -> T:
        """`compute()`, once for all who ask. A run's new version replaces the one before."""
        with self._lock:
            shelf = self._shelves.get(run)
            if shelf is None or shelf.version != version:
                shelf = self._shelves[run] = _Shelf(version)
            value = shelf.values.setdefault(key, _Value())
            self._shelves.move_to_end(run)
            shelf.values.move_to_end(key)
        with value.lock:
            if value.size is None:
                value.content = compute()
                value.size = estimated_bytes(value.content, set())
                with self._lock:
                    # Other runs may have pushed this one out while it was computed.
                    self._shelves.setdefault(run, shelf)
                    self._shelves.move_to_end(run)
                    self._trim()
        return cast(T, value.content)

    def _trim(self) -> None:
        excess = sum(shelf.size for shelf in self._shelves.values()) - self._bound_bytes
        for run in list(self._shelves)[:-_RUNS_IN_USE]:
            if excess <= 0:
                return
            excess -= self._shelves.pop(run).size
        for shelf in self._shelves.values():
            while excess > 0 and len(shelf.values) > _VALUES_IN_USE:
                excess -= shelf.values.popitem(last=False)[1].size or 0


def estimated_bytes(value: object, seen: set[int]) -> int:
    """Rough and quick: measuring 1,000 devices exactly would take longer than loading them."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, pd.DataFrame | pd.Series):
        return 8 * int(value.size) + 4096
    if isinstance(value, np.ndarray):
        return value.nbytes
    if dataclasses.is_dataclass(value):
        names = (member.name for member in dataclasses.fields(value))
        return sum(estimated_bytes(getattr(value, name), seen) for name in names)
    if isinstance(value, Mapping | list | tuple | set) and value:
        items = value.values() if isinstance(value, Mapping) else value
        sample = islice(items, 0, None, max(1, len(value) // _SAMPLED_ITEMS))
        sizes = [estimated_bytes(item, seen) for item in sample]
        return sys.getsizeof(value) + sum(sizes) * len(value) // len(sizes)
    return sys.getsizeof(value)


MEMORY = MemoryCache(BOUND_BYTES)
