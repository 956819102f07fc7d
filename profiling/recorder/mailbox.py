"""How worker processes get their lines to their rank, which alone writes to the shared disk.

It is a file in the host's temporary folder. Unlike a pipe, that never makes a worker wait.
"""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from .files import GrowingFile

# A worker may have opened the file just before it is set aside, so that one is read for this long.
_SET_ASIDE_EVERY_US = 60_000_000
_PATIENCE_US = 60_000_000
# A rank whose disk hangs takes nothing out, and the job needs its temporary folder too.
MOST_BYTES = 64 * 2**20
_CURRENT, _ASIDE = "lines", "earlier"


def _prefix_of(launch: str | None, pid: int) -> str:
    return f"stallscope-{launch or 'rank'}-{pid}-"


def remove_left_over(launch: str | None, pid: int) -> None:
    """That of a rank that was killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix_of(launch, pid)}*"):
        shutil.rmtree(folder, ignore_errors=True)


class Mailbox:
    """The rank's end."""

    def __init__(self, launch: str | None) -> None:
        self._launch = launch
        self._folder: Path | None = None
        self._offsets = {_ASIDE: 0, _CURRENT: 0}
        self._set_aside_us = 0

    def address(self) -> Path:
        """The folder is made for the first worker."""
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix=_prefix_of(self._launch, os.getpid())))
        return self._folder / _CURRENT

    def take(self, now_us: int) -> bytes:
        if (folder := self._folder) is None:
            return b""
        with suppress(OSError):
            folder.mkdir(0o700)  # a cleaner of the temporary folder has removed it
            self._offsets = {_ASIDE: 0, _CURRENT: 0}
        lines = self._new_lines(folder / _ASIDE) + self._new_lines(folder / _CURRENT)
        if lines and now_us - self._set_aside_us >= _SET_ASIDE_EVERY_US:
            with suppress(OSError):
                (folder / _CURRENT).replace(folder / _ASIDE)
                self._offsets = {_ASIDE: self._offsets[_CURRENT], _CURRENT: 0}
                self._set_aside_us = now_us
        return lines

    def remove(self) -> None:
        folder, self._folder = self._folder, None
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)

    def _new_lines(self, path: Path) -> bytes:
        with suppress(OSError), path.open("rb") as file:
            file.seek(self._offsets[path.name])
            content = file.read()
            content = content[: content.rfind(b"\n") + 1]
            self._offsets[path.name] += len(content)
            return content
        return b""


class Sender:
    """A worker's end. It fails once the folder has stayed away or full, which ends the journal."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, GrowingFile(path, os.O_CREAT)
        self._unsent = b""
        self._sent_us: int | None = None

    def write(self, lines: bytes, now_us: int) -> None:
        self._unsent += lines
        self._sent_us = self._sent_us or now_us
        try:
            if self._is_full():
                raise OSError(errno.EFBIG, "the rank takes no lines")
            self._file.append(self._unsent)
        except OSError:
            if now_us - self._sent_us > _PATIENCE_US:
                raise
        else:
            self._unsent, self._sent_us = b"", now_us

    write_end = write

    def _is_full(self) -> bool:
        with suppress(FileNotFoundError):  # it has just been set aside
            return self._path.stat().st_size >= MOST_BYTES
        return False

    def close(self) -> None:
        self._file.close()
