"""Records how long a training loop waits for each batch.

This package runs inside other people's training scripts. It needs Python 3.8 and the standard
library only, and imports nothing from the folders above it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar, cast

from .files import Destination
from .session import site_name
from .warning import warn_once
from .wrapper import wrap

__all__ = ["record"]

IterableT = TypeVar("IterableT", bound="Iterable[object]")


def record(
    iterable: IterableT, folder: str | os.PathLike[str], *, group_readable: bool = False
) -> IterableT:
    """Wrap a DataLoader, or any iterable, so that every `next()` is timed into `folder`.

    The result yields the same batches and keeps the `len` and the attributes of `iterable`.
    Each start of the job and each loader gets a subfolder, which its ranks share. The files are
    for their owner alone, unless `group_readable` is set. A failure to record logs one warning
    and never raises.
    """
    try:
        destination = Destination(Path(folder).expanduser().absolute(), group_readable)
    except (OSError, RuntimeError) as error:  # the working or the home folder is gone
        warn_once(f"write {folder}", f"cannot record into {folder} ({error}).")
        return iterable
    return cast(IterableT, wrap(iterable, destination, site_name(sys._getframe(1))))
