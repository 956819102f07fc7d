"""A process beside the job, for what the job cannot say: that it was killed, or gave nothing."""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import mailbox
from .files import LINES_NAME, SIDE_NAME, Options, append, format_lines

_LOOK_EVERY_S = 2.0
_LIST_EVERY_S = 60.0  # once it knows ranks: the folder of a large job holds many files
_DYING_S = 1.0  # a process closes its files a moment before it is gone
_TAIL_BYTES = 2**20
_NOTHING_RECORDED = (
    "Stallscope warning: nothing was recorded into {folder}. The job read from no loader that "
    "Stallscope knows, and made no step with PyTorch or Keras{named}. If a function makes its "
    "batches, name it with --fetch NAME. Python's -I, -E and -S, or a script that replaces "
    "PYTHONPATH, also keep the recorder out.\n"
)


class Watcher:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._command_pid = os.getpid()  # the command takes this process's place
        self._earlier = self._files()
        self._known = set(self._earlier)
        self._running: dict[Path, dict[str, Any]] = {}  # this command's, with their headers

    def start(self) -> int:
        """It is nobody's child, so that the job cannot wait for it, and it outlives the job.

        The job holds the returned end of a pipe, which closes when the job ends.
        """
        reading, writing = os.pipe()
        if child := os.fork():
            with suppress(ChildProcessError):  # where SIGCHLD is ignored, the system has reaped it
                os.waitpid(child, 0)
            os.close(reading)
            os.set_inheritable(writing, True)
            return writing
        try:
            os.setsid()
            if os.fork() == 0:
                for descriptor in (writing, 0, 1):
                    with suppress(OSError):
                        os.close(descriptor)
                signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to all
                self._watch(reading)
        finally:
            os._exit(0)

    def warn_if_nothing_was_recorded(self) -> None:
        if self._files() <= self._earlier:
            fetch = self._options.fetch
            named = f", and called no function named {' or '.join(fetch)}" if fetch else ""
            text = _NOTHING_RECORDED.format(folder=self._options.folder, named=named)
            os.write(2, os.fsencode(text))

    def _watch(self, pipe: int) -> None:
        listed_s = time.monotonic()
        while not select.select([pipe], [], [], _LOOK_EVERY_S)[0]:
            if not self._running or time.monotonic() - listed_s >= _LIST_EVERY_S:
                self._find_ranks()
                listed_s = time.monotonic()
            self._mark_killed_ranks()
            if not _is_running(self._command_pid):
                # What the command left in the background holds the pipe. Whoever reads its
                # errors must not have to wait for that.
                with Path(os.devnull).open("wb") as nowhere:
                    os.dup2(nowhere.fileno(), 2)
        if os.read(pipe, 1):  # the command could not be started
            return
        self.warn_if_nothing_was_recorded()
        self._find_ranks()
        deadline_s = time.monotonic() + _DYING_S
        self._mark_killed_ranks()
        while self._running and time.monotonic() < deadline_s:
            time.sleep(0.01)
            self._mark_killed_ranks()

    def _find_ranks(self) -> None:
        for path in self._files() - self._known:
            with suppress(OSError, ValueError), path.open("rb") as file:
                header = json.loads(file.readline())
                self._known.add(path)
                if (header.get("launch"), header.get("host")) == self._identity():
                    self._running[path] = header

    def _mark_killed_ranks(self) -> None:
        for path, header in list(self._running.items()):
            if not _is_running(header["pid"]):
                del self._running[path]
                with suppress(OSError):
                    mailbox.remove_left_over(self._options.launch, header["pid"])
                    _mark_if_it_has_no_end(path, header, self._options)

    def _identity(self) -> tuple[str | None, str]:
        return self._options.launch, socket.gethostname()

    def _files(self) -> set[Path]:
        with suppress(OSError):
            found = self._options.folder.glob("start-*/" + SIDE_NAME.format(rank="*"))
            return {path for path in found if len(path.suffixes) == 1}
        return set()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    with suppress(OSError):  # one that has ended, and that nobody has waited for yet
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    return True


def _mark_if_it_has_no_end(path: Path, header: dict[str, Any], options: Options) -> None:
    if path.with_name(f".rank-{header['rank'] or 0}.stopped").exists():
        return  # it could no longer write, so how it ended is unknown
    later = sorted(path.parent.glob(f"{path.stem}.lines-*.jsonl"), key=_number_of)
    last = later[-1] if later else path
    with last.open("rb") as file:
        file.seek(max(0, last.stat().st_size - _TAIL_BYTES))
        tail = file.read()
    if b'{"event":"end",' in tail:
        return
    at_us = (time.time_ns() - header["started_ns"]) // 1000
    end = format_lines([{"event": "end", "at_us": at_us, "reason": "killed"}])
    try:
        append(last, end if tail.endswith(b"\n") else b"\n" + end)
    except OSError:  # the disk cannot append
        number = _number_of(last) + 1 if later else 1
        name = LINES_NAME.format(rank=header["rank"] or 0, number=number)
        options.create(path.with_name(name), end)


def _number_of(lines: Path) -> int:
    return int(lines.stem.rpartition("-")[2])
