"""The files of a recording, and the user's options. docs/formats/recording.md has the format."""

from __future__ import annotations

import errno
import json
import logging
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FORMAT = "stallscope-recording"
# New keys and new kinds of event need no new version, because readers skip what they don't know.
VERSION = 3
SIDE_NAME = "stallscope_recording_{rank}.jsonl"
# A long recording goes on in numbered files beside that one.
LINES_NAME = "stallscope_recording_{rank}.lines-{number:06d}.jsonl"
MINUTES_NAME = "stallscope_recording_{rank}.minutes-{number:06d}.csv"
SEGMENTS_NAME = "stallscope_recording_{rank}.segments-{number:06d}.gz"
# What rows refer to is defined anew this often, so that a range needs only so much of the past.
DEFINED_FOR_US = 30 * 60 * 10**6
TRACE_NAME = "stallscope_trace_rank{rank}.pt.trace.json.gz"
UNKNOWN = -1
GRADIENTS_OFF, IN_BACKGROUND, FAILED, REPEATED = 1, 2, 4, 8  # the flags of a fetch
SAVING = 2  # the flag of a sample
NO_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)

OPTIONS_VARIABLE = "STALLSCOPE_RECORD"
THREAD_NAME = "stallscope"
DEFAULT_MOST_MB = 2000

_warned: set[str] = set()


class Options(NamedTuple):
    """What the user asked for."""

    folder: Path
    group_readable: bool = False
    fetch: tuple[str, ...] = ()
    source: bool = True
    seconds: float | None = None  # of training, after which the recording stops
    trace: bool = False  # PyTorch's profiler captures a few steps
    most_mb: float = DEFAULT_MOST_MB  # on disk, for each rank
    may_be_dense: bool = True  # its stack samples
    launch: str | None = None  # tells the files of one command from those of any other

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
        _write(path, content, os.O_CREAT | os.O_EXCL)  # a mounted bucket takes only one opening
        self._share(path, 0o040)

    def _share(self, path: Path, group_bits: int) -> None:
        # Set after creation, so that the umask cannot veto it. Some mounts have no modes.
        if self.group_readable:
            with suppress(OSError):
                path.chmod(path.stat().st_mode | group_bits)


def options_from_environment() -> Options | None:
    if OPTIONS_VARIABLE not in os.environ:
        return None
    given = json.loads(os.environ[OPTIONS_VARIABLE])
    return Options(**{**given, "folder": Path(given["folder"]), "fetch": tuple(given["fetch"])})


def warn_once(subject: str, message: str) -> None:
    # Not `warnings.warn`: under `-W error` that would end the training.
    if subject not in _warned:
        _warned.add(subject)
        logging.getLogger("stallscope").warning("Stallscope warning: %s Training goes on.", message)


def reraise_if_signalled(error: BaseException) -> None:
    """A signal handler of the script may raise while our code runs. That error is the script's."""
    handlers = map(signal.getsignal, signal.valid_signals())
    plain = (getattr(handler, "func", handler) for handler in handlers)  # inside a `partial`
    codes = {getattr(handler, "__code__", None) for handler in plain}
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def start_thread(run: Callable[..., None], *arguments: object) -> None:
    """With all signals blocked, so that the system gives none of the job's to our thread."""
    thread = threading.Thread(target=run, args=arguments, name=THREAD_NAME, daemon=True)
    if not hasattr(signal, "pthread_sigmask"):
        thread.start()
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def format_lines(objects: Iterable[Mapping[str, object]]) -> bytes:
    return "".join(json.dumps(item, separators=(",", ":")) + "\n" for item in objects).encode()


def format_header(facts: Mapping[str, object]) -> bytes:
    return format_lines([{"format": FORMAT, "version": VERSION, **facts}])


def append(path: Path, content: bytes, flags: int = 0) -> None:
    if content:
        _write(path, content, os.O_APPEND | flags)


def _write(path: Path, content: bytes, flags: int) -> None:
    # Closing each time is what shows the new bytes to other hosts on a network disk.
    descriptor = _open(path, flags)
    try:
        _write_whole_lines(descriptor, content)
    finally:
        os.close(descriptor)


def _open(path: Path, flags: int) -> int:
    return os.open(path, os.O_WRONLY | flags | getattr(os, "O_BINARY", 0), 0o600)


def _write_whole_lines(descriptor: int, content: bytes) -> None:
    """Even if the disk fills up."""
    left = memoryview(content)
    try:
        while left:
            left = left[os.write(descriptor, left) :]
    except OSError:
        written = len(content) - len(left)
        torn = written - content.rfind(b"\n", 0, written) - 1
        with suppress(OSError):
            end = os.lseek(descriptor, 0, os.SEEK_CUR)
            if torn and end == os.fstat(descriptor).st_size:  # nobody has written since
                os.ftruncate(descriptor, end - torn)
        raise


class GrowingFile:
    """A file to append to, also when the job has used up all its descriptors."""

    def __init__(self, path: Path, flags: int = 0) -> None:
        self._path, self._flags = path, flags
        self._spare: tuple[int, os.stat_result] | None = None
        with suppress(OSError):
            descriptor = _open(path, os.O_APPEND | flags)
            self._spare = descriptor, os.fstat(descriptor)

    def append(self, content: bytes) -> None:
        try:
            append(self._path, content, self._flags)
        except OSError as error:
            if error.errno not in NO_DESCRIPTORS or (spare := self._own_spare()) is None:
                raise
            _write_whole_lines(spare, content)

    def close(self) -> None:
        spare, self._spare = self._own_spare(), None
        if spare is not None:
            with suppress(OSError):
                os.close(spare)

    def _own_spare(self) -> int | None:
        """A script may close descriptors that it does not know, and get the number again."""
        with suppress(OSError):
            if self._spare and os.path.samestat(os.fstat(self._spare[0]), self._spare[1]):
                return self._spare[0]
        return None
