"""Where unpacked archives live: in the cache, or in a private temporary folder."""

import re
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO

from ..errors import ProfileError
from ..readers.discovery import checked_path
from ..readers.tree import File, is_member
from . import disk
from .archives import SUFFIX, extract
from .identity import digest, file_state


class Unpacked:
    """`path` is in a private folder, which is removed when this object is collected."""

    def __init__(self, name: str, content: IO[bytes]) -> None:
        try:
            folder = Path(tempfile.mkdtemp(prefix="stallscope-")).resolve()
            self.remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            _temporary.add(self)
            try:
                _fill(folder, name, content)
            except BaseException:
                self.remove()
                raise
        except OSError as error:
            raise ProfileError(f"{name}: cannot be unpacked ({error.strerror}).") from error
        self.path = folder / _run_name(name)


_lock = threading.Lock()
_temporary: weakref.WeakSet[Unpacked] = weakref.WeakSet()
_outside_cache: dict[str, Unpacked] = {}


def is_archive(path: Path) -> bool:
    return SUFFIX.search(path.name) is not None and path.is_file()


def readable_path(path: str | Path) -> Path:
    """The resolved path, or for an archive the folder that it was unpacked to."""
    target = checked_path(path)
    return unpack(target) if is_archive(target) else target


def unpack(archive_path: str | Path) -> Path:
    """The folder with the archive's files. It is unpacked again only when it has changed."""
    archive = checked_path(archive_path)
    try:
        key = digest(file_state(File.at(archive)))
        content = archive.open("rb")
    except OSError as error:
        raise ProfileError(f"{archive.name}: cannot be read ({error.strerror}).") from error
    with content, _lock:
        if key not in _outside_cache:
            try:
                return _unpack_in_cache(key, archive.name, content)
            except OSError:
                content.seek(0)
                _outside_cache[key] = Unpacked(archive.name, content)
        return _outside_cache[key].path


def unpack_upload(name: str, binary_file: IO[bytes]) -> Unpacked:
    """An uploaded archive, or a single profile file, for one viewer only."""
    binary_file.seek(0)
    return Unpacked(re.split(r"[/\\]", name)[-1].replace("\0", "").lstrip("."), binary_file)


def remove_temporary_folders() -> None:
    """For a process that ends without running its exit handlers."""
    _outside_cache.clear()
    for unpacked in list(_temporary):
        unpacked.remove()


def _unpack_in_cache(key: str, name: str, content: IO[bytes]) -> Path:
    entry = disk.entry_path("archives", key)
    if not entry.is_dir():
        draft = Path(tempfile.mkdtemp(**disk.unfinished_beside(entry)))
        try:
            size = _fill(draft, name, content)
            if not entry.is_dir():  # another process may have been faster
                disk.mark_used(draft)
                draft.rename(entry)
                disk.account_for(size)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    disk.mark_used(entry)
    return entry.resolve() / _run_name(name)


def _fill(folder: Path, name: str, content: IO[bytes]) -> int:
    target = folder / _run_name(name)
    if is_member(Path(_stem(name))):
        target /= _stem(name)
    target.mkdir(parents=True)
    if SUFFIX.search(name):
        return extract(name, content, target)
    with (target / (name or "upload")).open("wb") as copy:
        shutil.copyfileobj(content, copy)
        return copy.tell()


def _stem(name: str) -> str:
    return SUFFIX.sub("", name).lstrip(".") or "upload"


def _run_name(name: str) -> str:
    # "PROF_1" names a piece of a run, so the run around it needs another name.
    return f"({_stem(name)})" if is_member(Path(_stem(name))) else _stem(name)
