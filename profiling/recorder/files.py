"""The files of a recording. docs/recording.md describes them; that format must stay readable."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FORMAT = "stallscope-recording"
# New keys and new kinds of event need no new version, because readers skip what they don't know.
VERSION = 1
ROWS_NAME = "minddata_getnext_profiling_{rank}.txt"
SIDE_NAME = "stallscope_recording_{rank}.jsonl"
ROW_FIELDS = 3  # start_ns, end_ns, level
UNKNOWN_LEVEL = -1

# One formatting call holds the interpreter lock throughout, so each stays near a millisecond.
_FIELDS_PER_CALL = 2048 * ROW_FIELDS


def format_rows(fields: Sequence[int]) -> bytes:
    """GetNext lines from start, end and level, repeated."""
    pieces = []
    for offset in range(0, len(fields), _FIELDS_PER_CALL):
        piece = tuple(fields[offset : offset + _FIELDS_PER_CALL])
        pieces.append(b"GetNext %d %d %d\n" * (len(piece) // ROW_FIELDS) % piece)
    return b"".join(pieces)


def format_lines(objects: Iterable[Mapping[str, object]]) -> bytes:
    return "".join(json.dumps(item) + "\n" for item in objects).encode()


def format_header(facts: Mapping[str, object]) -> bytes:
    return format_lines([{"format": FORMAT, "version": VERSION, **facts}])


class Destination(NamedTuple):
    """The folder that the user named, and who may read what is put into it."""

    folder: Path
    group_readable: bool

    def make_folder(self, path: Path, mode: int = 0o700) -> None:
        """Raises FileExistsError if it is there."""
        path.mkdir(mode)
        self._share(path, 0o050)

    def make_top_folder(self) -> None:
        """With the usual mode, because the script may keep its checkpoints there too."""
        for path in (*reversed(self.folder.parents), self.folder):
            if not path.exists():
                with suppress(FileExistsError):
                    self.make_folder(path, 0o777)

    def create(self, path: Path, content: bytes = b"") -> None:
        """Raises FileExistsError if it is there: nothing is ever overwritten."""
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        self._share(path, 0o040)
        append(path, content)

    def _share(self, path: Path, group_bits: int) -> None:
        # Set after creation, so that the umask cannot veto it. Some mounts have no modes.
        if self.group_readable:
            with suppress(OSError):
                path.chmod(path.stat().st_mode | group_bits)


def append(path: Path, content: bytes) -> None:
    """Leaves whole lines only, even if the disk fills up."""
    if not content:
        return
    # Closing each time is what shows the new bytes to other hosts on a network disk.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
    try:
        size = os.fstat(descriptor).st_size
        left = memoryview(content)
        try:
            while left:
                left = left[os.write(descriptor, left) :]
        except OSError:
            written = len(content) - len(left)
            with suppress(OSError):
                os.ftruncate(descriptor, size + content.rfind(b"\n", 0, written) + 1)
            raise
    finally:
        os.close(descriptor)
