"""A log of the changes that a trial makes to files, with what it takes to undo them.

Each change is logged before it is made, and may then fail. So undoing an entry looks at what is
there, and is safe to repeat. Several processes may write to one log.
"""

from __future__ import annotations

import filecmp
import json
import os
import shutil
import stat
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

LOG = "log.jsonl"
MOST_COPIED_BYTES = 2 << 30  # of one file

_EXEMPT = "exempt.json"  # its time is the trial's start
_DEVICES = ("/proc/", "/sys/", "/dev/")


class Refusal(Exception):
    """A change that could not be undone, so it must not be made."""


class UndoLog:
    """Paths are absolute, with the links in their folders resolved."""

    def __init__(self, folder: Path, is_in_use: Callable[[Path], bool] = lambda _: False) -> None:
        self._folder, self._is_in_use = folder, is_in_use
        self._exempt, self._despite = map(tuple, json.loads((folder / _EXEMPT).read_bytes()))
        self._started_ns = _start_ns(folder)
        self._made: set[str] = set()
        self._copied: set[str] = set()
        self._dated: set[str] = set()
        self._read_bytes = 0
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    @staticmethod
    def create(folder: Path, exempt: Sequence[str], despite: Sequence[str] = ()) -> None:
        """New files whose paths begin with one of `exempt`, and none of `despite`, stay."""
        (folder / _EXEMPT).write_text(json.dumps([exempt, despite]), encoding="utf-8")
        (folder / LOG).touch()

    def is_exempt(self, path: Path) -> bool:
        if f"{path}/".startswith(self._despite):
            return False
        if "__pycache__" in path.parts:
            return True
        return f"{path}/".startswith(self._exempt) and not self._holds_earlier_data(path)

    def _holds_earlier_data(self, path: Path) -> bool:
        """A cache may hold the only copy of a dataset. A lock or half a download is no data."""
        if str(path).startswith(_DEVICES) or path.suffix == ".incomplete":
            return False
        try:
            status = path.lstat()
        except OSError:
            return False
        return status.st_size > 0 and status.st_mtime_ns < self._started_ns

    def before_create(self, path: Path, *, with_contents: bool = False) -> None:
        """`with_contents` is for a folder in which files may appear without being logged."""
        if self._is_watched(path):
            with self._turn(path):
                if not os.path.lexists(path) and os.access(path.parent, os.W_OK):
                    self._add("made", path, with_contents=with_contents)

    def before_write(self, path: Path) -> None:
        if not os.path.lexists(path):
            self.before_create(path)
        elif self._is_watched(path):
            with self._turn(path):
                status = path.lstat()
                is_own = str(path) in self._made and status.st_nlink == 1
                is_kept = is_own or str(path) in self._copied
                if stat.S_ISREG(status.st_mode) and not is_kept and os.access(path, os.W_OK):
                    if self._is_in_use(path):
                        raise Refusal(f"{path} is being written by another program")
                    self._add("written", path, kept=self._copy(path), **_attributes(status))

    def before_attributes_change(self, path: Path) -> None:
        if self._is_watched(path) and os.path.lexists(path):
            with self._turn(path):
                if str(path) not in self._made:
                    self._add("touched", path, **_attributes(path.lstat()))

    def before_remove(self, path: Path) -> None:
        if self._is_watched(path) and os.path.lexists(path):
            with self._turn(path):
                self._set_aside(path)

    def before_rename(self, source: Path, target: Path) -> None:
        if not (self._is_watched(source) or self._is_watched(target)) or source == target:
            return
        with self._turn(target):
            if self._folder.is_relative_to(source):
                raise Refusal(f"{source} holds the tuning's own output")
            is_folder = stat.S_ISDIR(source.lstat().st_mode)
            if os.path.lexists(target):
                if stat.S_ISDIR(target.lstat().st_mode) and (
                    not is_folder or any(target.iterdir())
                ):
                    return  # the rename will fail
                self._set_aside(target)
            if str(source) in self._made and not is_folder:
                self._add("made", target, with_contents=False)
            else:
                self._add("renamed", target, source=str(source))

    def _is_watched(self, path: Path) -> bool:
        if path.is_relative_to(self._folder):
            raise Refusal(f"{self._folder.parent} holds the tuning's own output")
        return not self.is_exempt(path)

    @contextmanager
    def _turn(self, path: Path) -> Iterator[None]:
        try:
            with self._lock, (self._folder / LOG).open("rb+", buffering=0) as self._file:
                os.lockf(self._file.fileno(), os.F_LOCK, 0)
                self._file.seek(self._read_bytes)
                for line in self._file.read().splitlines(keepends=True):
                    self._note(line)
                # Where there is no such file, the job's own call fails too.
                with suppress(FileNotFoundError, NotADirectoryError):
                    yield
        except OSError as error:
            raise Refusal(f"{path} cannot be set aside ({error.strerror})") from error

    def _add(self, change: str, path: Path, **details: Any) -> None:
        if change in ("made", "removed", "removed_folder", "renamed"):
            for entry in (path, Path(details.get("source", path))):
                self._keep_date_of(entry.parent)
        line = json.dumps({"change": change, "path": str(path), **details}).encode() + b"\n"
        if self._file.write(line) != len(line):
            raise Refusal(f"{path} cannot be set aside, because {self._folder.parent} is full")
        self._note(line)

    def _keep_date_of(self, folder: Path) -> None:
        """Trainer deletes the checkpoint whose folder has the oldest date."""
        if str(folder) not in self._dated and str(folder) not in self._made:
            with suppress(PermissionError):
                self._add("dated", folder, names=_names_in(folder), **_attributes(folder.stat()))

    def _note(self, line: bytes) -> None:
        self._read_bytes += len(line)
        entry = json.loads(line)
        path = entry["path"]
        if entry["change"] == "made":
            self._made.add(path)
            self._copied.discard(path)  # that was another file of this name
        elif entry["change"] == "written":
            self._copied.add(path)
        elif entry["change"] == "dated":
            self._dated.add(path)
        elif entry["change"] == "renamed":
            for known in (self._made, self._copied, self._dated):
                known -= {one for one in known if f"{one}/".startswith(f"{path}/")}

    def _set_aside(self, path: Path) -> None:
        status = path.lstat()
        if str(path) in self._made:
            return
        if stat.S_ISDIR(status.st_mode):
            self._add("removed_folder", path, **_attributes(status))
            return
        kept = str(self._read_bytes)
        try:
            os.link(path, self._folder / kept, follow_symlinks=False)
        except OSError:  # it is on another disk, or on one without hard links
            if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                return
            self._copy(path)
        self._add("removed", path, kept=kept)

    def _copy(self, path: Path) -> str:
        kept = str(self._read_bytes)
        if path.lstat().st_size > min(MOST_COPIED_BYTES, shutil.disk_usage(self._folder).free // 2):
            raise Refusal(f"{path} is too large to be copied into {self._folder.parent}")
        shutil.copy2(path, self._folder / kept, follow_symlinks=False)
        return kept


def _start_ns(folder: Path) -> int:
    return (folder / _EXEMPT).stat().st_mtime_ns


def _attributes(status: os.stat_result) -> dict[str, Any]:
    return {"mode": stat.S_IMODE(status.st_mode), "times": [status.st_atime_ns, status.st_mtime_ns]}


def _names_in(folder: Path) -> int:
    return zlib.crc32(ascii(sorted(entry.name for entry in folder.iterdir())).encode())


def changed_after(folder: Path, time_s: float) -> list[Path]:
    """The logged paths that have changed since then."""
    changed = set()
    for _, entry in _entries(folder):
        with suppress(OSError):
            if entry["change"] != "dated" and os.lstat(entry["path"]).st_ctime > time_s:
                changed.add(Path(entry["path"]))
    return sorted(changed)


def undo(folder: Path) -> None:
    """The last change first, and then the log is deleted. After an OSError, it can be resumed."""
    for offset, entry in reversed(_entries(folder)):
        _undo_entry(folder, entry)
        os.truncate(folder / LOG, offset)
    shutil.rmtree(folder)


def _entries(folder: Path) -> list[tuple[int, dict[str, Any]]]:
    entries, offset = [], 0
    for line in (folder / LOG).read_bytes().splitlines(keepends=True):
        if line.endswith(b"\n"):
            entries.append((offset, json.loads(line)))
        offset += len(line)
    return entries


def _undo_entry(folder: Path, entry: dict[str, Any]) -> None:
    change, path = entry["change"], Path(entry["path"])
    is_there = os.path.lexists(path)
    if change == "made" and is_there:
        if entry["with_contents"] and not path.is_symlink():
            _remove_new_contents(path, _start_ns(folder))
        _remove(path)
    elif change == "renamed" and is_there and not os.path.lexists(entry["source"]):
        Path(entry["source"]).parent.mkdir(parents=True, exist_ok=True)
        path.rename(entry["source"])
    elif change == "removed_folder" and not is_there:
        path.mkdir(parents=True)
        _set_attributes(path, entry)
    elif change == "removed" and os.path.lexists(folder / entry["kept"]):
        _put_back(folder / entry["kept"], path)
    elif change == "written":
        kept = folder / entry["kept"]
        if not is_there or not filecmp.cmp(kept, path, shallow=False):
            with suppress(OSError):
                path.chmod(entry["mode"])
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(kept, path)  # in place, to keep its owner and its other names
        _set_attributes(path, entry)
    elif change == "touched" and is_there and not path.is_symlink():
        _set_attributes(path, entry)
    elif change == "dated":
        with suppress(OSError):
            if _names_in(path) == entry["names"]:  # else another program has changed it too
                os.utime(path, ns=tuple(entry["times"]))


def _put_back(kept: Path, path: Path) -> None:
    if os.path.lexists(path):
        if os.path.samestat(kept.lstat(), path.lstat()):
            return  # the removal failed
        if not kept.is_symlink() and path.is_file() and filecmp.cmp(kept, path, shallow=False):
            with suppress(PermissionError):
                shutil.copystat(kept, path)
            return
        path.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(kept, path)


def _set_attributes(path: Path, entry: dict[str, Any]) -> None:
    with suppress(PermissionError):  # only its owner may
        path.chmod(entry["mode"])
        os.utime(path, ns=tuple(entry["times"]))


def _remove_new_contents(top: Path, started_ns: int) -> None:
    """An older file was moved here unseen, and this is its only copy."""
    for parent, folders, files in os.walk(top, topdown=False):
        for path in (Path(parent, name) for name in files + folders):
            if path.lstat().st_mtime_ns >= started_ns:
                _remove(path)


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink()
    else:
        for socket in filter(Path.is_socket, list(path.iterdir())):
            socket.unlink()
        # What else is in it is exempt, or another program's.
        if not any(path.iterdir()):
            path.rmdir()
