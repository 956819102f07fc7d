"""Records every DataLoader of a script that `stallscope record` has started."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from . import loaders, session
from .files import Destination
from .timing import timed_iter

_FOLDER_VARIABLE = "STALLSCOPE_RECORD_FOLDER"
_GROUP_VARIABLE = "STALLSCOPE_RECORD_GROUP_READABLE"


def recording_environment(destination: Destination) -> Mapping[str, str]:
    """This process's environment, changed so that any Python started with it records."""
    startup = str(Path(__file__).resolve().with_name("startup"))
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
        _FOLDER_VARIABLE: str(destination.folder),
        _GROUP_VARIABLE: str(int(destination.group_readable)),
    }


def patch(loader_class: Any) -> None:
    """Times the iterators of this class, and of the subclasses that build on its `__iter__`."""
    if _FOLDER_VARIABLE not in os.environ:
        return
    destination = Destination(
        Path(os.environ[_FOLDER_VARIABLE]), os.environ.get(_GROUP_VARIABLE) == "1"
    )
    plain_init, plain_iter = loader_class.__init__, loader_class.__iter__

    @functools.wraps(plain_init)
    def named_init(self: Any, *arguments: Any, **options: Any) -> None:
        plain_init(self, *arguments, **options)
        caller = sys._getframe(1)
        while caller.f_code.co_name == "__init__" and caller.f_back is not None:
            caller = caller.f_back  # a subclass says less than the line that uses it
        session.current().recording_of(self, destination, session.site_name(caller))

    @functools.wraps(plain_iter)
    def recorded_iter(self: Any) -> Iterator[Any]:
        if vars(self).get(loaders.WRAPPED_MARK):
            iterator: Iterator[Any] = plain_iter(self)
            return iterator
        # This name serves a loader that was made elsewhere: a copy, or one sent to this process.
        return timed_iter(self, plain_iter, destination, session.site_name(sys._getframe(1)))

    loader_class.__init__, loader_class.__iter__ = named_init, recorded_iter
