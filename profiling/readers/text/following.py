"""Remembers how far growing files were read, so that the next reading starts there."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import BinaryIO

from .damage import Skipped
from .row_blocks import RowLayout, Rows

_MAX_BYTES = 512 * 2**20
_MAX_FILES = 4096
_WITNESS_BYTES = 256


@dataclass(frozen=True)
class Progress:
    """What the finished lines before `offset` held."""

    offset: int
    layout: RowLayout
    rows: Rows = field(default_factory=dict)
    line_count: int = 0
    skipped: Skipped = field(default_factory=Skipped)

    @property
    def size(self) -> int:
        return sum(values.nbytes for values in self.rows.values())


_lock = threading.Lock()
_known: OrderedDict[Hashable, tuple[Hashable, int, Progress]] = OrderedDict()


def recall(key: Hashable, stream: BinaryIO) -> Progress | None:
    """The last progress, unless the file has since been replaced, shortened or rewritten."""
    with _lock:
        entry = _known.get(key)
    if entry is None:
        return None
    witness, _, progress = entry
    return progress if witness == _witness(stream, progress.offset) else None


def remember(key: Hashable, stream: BinaryIO, progress: Progress) -> None:
    for values in progress.rows.values():
        values.flags.writeable = False  # every viewer of the file gets these same arrays
    entry = (_witness(stream, progress.offset), progress.size, progress)
    with _lock:
        _known[key] = entry
        _known.move_to_end(key)
        total_bytes = sum(size for _, size, _ in _known.values())
        while total_bytes > _MAX_BYTES or len(_known) > _MAX_FILES:
            _, (_, size, _) = _known.popitem(last=False)
            total_bytes -= size


def _witness(stream: BinaryIO, offset: int) -> Hashable:
    """The file's identity, and the first and last bytes that were read."""
    length = min(offset, _WITNESS_BYTES)
    stream.seek(0)
    head = stream.read(length)
    stream.seek(offset - length)
    return os.fstat(stream.fileno()).st_ino, head, stream.read(length)
