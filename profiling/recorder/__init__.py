"""Records where a training loop's time goes.

This package runs inside other people's training scripts. It needs Python 3.9 and the standard
library only, and imports nothing from the folders above it. It also installs by itself, as
`stallscope_record`.
"""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from typing import Any, TypeVar, cast

from .files import warn_once

__all__ = ["record"]

SourceT = TypeVar("SourceT")

# A process may import this package under several names. The first to record serves them all.
_ACTIVE_COPY = "_stallscope_recorder"


def record(
    iterable: SourceT, folder: str | os.PathLike[str], *, group_readable: bool = False
) -> SourceT:
    """Wrap a loader, any iterable or a function, so that each fetch is timed into `folder`.

    The result gives the same batches and keeps the `len` and the attributes of `iterable`. Each
    start of the job gets a subfolder, which its ranks share. The files are for their owner alone,
    unless `group_readable` is set. A failure to record logs one warning and never raises.
    """
    try:
        path = Path(folder).expanduser().absolute()
    except (OSError, RuntimeError) as error:  # the working or the home folder is gone
        warn_once(f"write {folder}", f"cannot record into {folder} ({error}).")
        return iterable
    return cast(SourceT, _wrap(iterable, path, group_readable, sys._getframe(1)))


def _wrap(source: object, folder: Path, group_readable: bool, at: object) -> Any:
    try:
        package = sys.modules.setdefault(_ACTIVE_COPY, sys.modules[__name__])
        wrapper = importlib.import_module(f"{package.__name__}.wrapper")
        return wrapper.wrap(source, folder, group_readable, at, _wrap)
    except Exception as error:
        warn_once("begin", f"a loader cannot be recorded ({error!r}).")
        return source
