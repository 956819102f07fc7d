"""Where unpacked archives live: in the cache, or in a private temporary folder."""

import re
import shutil
import tempfile
import threading
import weakref
from functools import partial
from pathlib import Path
from typing import IO

from ..errors import ProfileError
from ..readers.discovery import checked_path
from ..readers.tree import File, is_member
from .archives import SUFFIX, extract
from .folders import cached_folder
from .identity import digest, file_state

_OTHER_ARCHIVE = re.compile(r"\.(7z|rar|t[bx]z2?|tar\.\w+)$", re.IGNORECASE)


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
    if is_archive(target):
        return unpack(target)
    if target.is_file() and _OTHER_ARCHIVE.search(target.name):
        raise ProfileError(
            f"{target.name}: only .zip, .tar and .tar.gz archives are opened. Unpack it first."
        )
    return target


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
                fill = partial(_fill, name=archive.name, content=content)
                return cached_folder("archives", key, fill) / _run_name(archive.name)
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


def _fill(folder: Path, name: str, content: IO[bytes]) -> None:
    target = folder / _run_name(name)
    if is_member(Path(_stem(name))):
        target /= _stem(name)
    target.mkdir(parents=True)
    if SUFFIX.search(name):
        extract(name, content, target)
    else:
        with (target / (name or "upload")).open("wb") as copy:
            shutil.copyfileobj(content, copy)


def _stem(name: str) -> str:
    return SUFFIX.sub("", name).lstrip(".") or "upload"


def _run_name(name: str) -> str:
    # "PROF_1" names a piece of a run, so the run around it needs another name.
    return f"({_stem(name)})" if is_member(Path(_stem(name))) else _stem(name)
