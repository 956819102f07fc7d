"""A table keyed by which object something is, that keeps no loader alive."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class ByIdentity(Generic[T]):
    """Unlike a WeakKeyDictionary, it takes lists and other objects without a hash or weak link."""

    def __init__(self, on_death: Callable[[T], None]) -> None:
        self._on_death = on_death
        self._values: dict[int, T] = {}
        self._held: dict[int, object] = {}

    def get(self, key: object) -> T | None:
        return self._values.get(id(key))

    def add(self, key: object, value: T) -> T:
        self._values[id(key)] = value
        try:
            weakref.finalize(key, self._forget, id(key)).atexit = False
        except TypeError:
            self.release_unused()
            self._held[id(key)] = key
        return value

    def release_unused(self) -> None:
        """Lets go of the objects without a weak link that nobody else holds."""
        for identity in list(self._held):
            # The two references are this table's and the argument.
            if sys.getrefcount(self._held.get(identity)) <= 2:
                self._forget(identity)

    def _forget(self, identity: int) -> None:
        value = self._values.pop(identity, None)
        self._held.pop(identity, None)
        if value is not None:
            self._on_death(value)
