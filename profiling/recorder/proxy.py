"""Stand-ins that pass for the object they wrap."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import Any, TypeVar, cast

ProxyT = TypeVar("ProxyT", bound="Proxy")

# Python looks these up on the class, and having one is a promise, so a stand-in has only those
# that its object has.
_SPECIAL_METHODS = {
    "__len__": lambda self: len(self.__wrapped__),
    "__bool__": lambda self: bool(self.__wrapped__),
    "__getitem__": lambda self, key: self.__wrapped__[key],
    "__contains__": lambda self, item: operator.contains(self.__wrapped__, item),
    "__exit__": lambda self, *error: self.__wrapped__.__exit__(*error),
    "__enter__": lambda self: _or_stand_in(self, self.__wrapped__.__enter__()),
}


class Proxy:
    __slots__ = ("__weakref__", "__wrapped__")
    __wrapped__: Any

    def __init__(self, wrapped: object) -> None:
        self.__wrapped__ = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __dir__(self) -> list[str]:
        return dir(self.__wrapped__)

    def __repr__(self) -> str:
        return f"<recorded {self.__wrapped__!r}>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(loader, DataLoader)` hold, on which frameworks branch."""
        return type(self.__wrapped__)


def fitted(base: type[ProxyT], wrapped: object) -> type[ProxyT]:
    """The subclass of `base` that has the same special methods as `wrapped`."""
    names = tuple(name for name in _SPECIAL_METHODS if hasattr(type(wrapped), name))
    return cast("type[ProxyT]", _subclass(cast(type, base), names))


@lru_cache
def _subclass(base: type, names: tuple[str, ...]) -> type:
    methods = {name: _SPECIAL_METHODS[name] for name in names}
    return type(base.__name__, (base,), {"__slots__": (), **methods})


def _or_stand_in(proxy: Proxy, result: object) -> object:
    return proxy if result is proxy.__wrapped__ else result
