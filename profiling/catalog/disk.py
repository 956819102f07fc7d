"""The cache folder: private, written atomically and bounded. Its failures only cost time."""

import json
import os
import re
import shutil
import tempfile
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import platformdirs

Section = Literal["parts", "results", "archives", "demo"]

DEFAULT_BOUND_MB = 10_240
# Another process may be reading an unpacked archive, or writing an entry, this recent.
_IN_USE_S = 600
_OUR_NAME = re.compile(r"[0-9a-f]{32}(\..*)?")
_UNFINISHED = ".unfinished"

_lock = threading.Lock()
_used_bytes: dict[Path, int] = {}


class _Entry(NamedTuple):
    used_at: float
    size: int
    path: Path


def cache_folder() -> Path:
    chosen = os.environ.get("STALLSCOPE_CACHE_DIR") or platformdirs.user_cache_dir("stallscope")
    return Path(chosen).expanduser().absolute()


def bound_bytes() -> int:
    try:
        return int(float(os.environ["STALLSCOPE_CACHE_MB"]) * 2**20)
    except (KeyError, ValueError, OverflowError):
        return DEFAULT_BOUND_MB * 2**20


def entry_path(section: Section, name: str) -> Path:
    return cache_folder() / section / name


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def unfinished_beside(path: Path) -> dict[str, Any]:
    """Arguments for `tempfile` that place a draft of this entry. Raises OSError if unwritable."""
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    return {"dir": path.parent, "prefix": f"{path.name}.", "suffix": _UNFINISHED}


def is_writable() -> bool:
    try:
        tempfile.NamedTemporaryFile(**unfinished_beside(entry_path("parts", "trial"))).close()
    except OSError:
        return False
    return True


def write_entry(path: Path, write: Callable[[Path], object]) -> None:
    """Have `write` fill a draft that then takes the entry's place, if it can."""
    with suppress(OSError):
        descriptor, name = tempfile.mkstemp(**unfinished_beside(path))
        os.close(descriptor)
        draft = Path(name)
        try:
            write(draft)
            if (size := draft.stat().st_size) <= bound_bytes():
                draft.replace(path)
                account_for(size)
        finally:
            draft.unlink(missing_ok=True)


def sealed(value: object) -> bytes:
    """JSON behind its checksum, since a damaged digit would still parse."""
    text = json.dumps(value, default=np.generic.item).encode()
    return b"%08x%b" % (zlib.crc32(text), text)


def unsealed(content: bytes) -> Any:
    if content[:8] != b"%08x" % zlib.crc32(content[8:]):
        raise ValueError("the checksum differs")
    return json.loads(content[8:])


def read_result(key: str) -> dict[str, Any] | None:
    path = entry_path("results", key)
    try:
        result: dict[str, Any] = unsealed(path.read_bytes())
    except (OSError, ValueError):
        return None
    mark_used(path)
    return result


def write_result(key: str, result: dict[str, Any]) -> None:
    write_entry(entry_path("results", key), lambda draft: draft.write_bytes(sealed(result)))


def account_for(added_bytes: int) -> None:
    """Count a new entry. The folder is listed once, and again only when it seems full."""
    folder, bound = cache_folder(), bound_bytes()
    with _lock:
        if folder in _used_bytes and _used_bytes[folder] + added_bytes <= bound:
            _used_bytes[folder] += added_bytes
        else:
            _used_bytes[folder] = _prune(folder, bound)


def _prune(folder: Path, bound: int) -> int:
    """Remove the least recently used entries, and return the bytes that are left."""
    entries = sorted(entry for name in get_args(Section) for entry in _entries(folder / name))
    used = sum(entry.size for entry in entries)
    # Well under the bound, so that the next entry does not cause another listing.
    target = bound if used <= bound else 0.8 * bound
    for entry in entries:
        unfinished = entry.path.name.endswith(_UNFINISHED)
        if used <= target and not unfinished:
            continue
        if (unfinished or entry.path.is_dir()) and time.time() - entry.used_at < _IN_USE_S:
            continue
        with suppress(OSError):
            remove(entry.path)
            used -= entry.size
    return used


def _entries(section: Path) -> list[_Entry]:
    entries = []
    with suppress(OSError):
        for path in section.iterdir():
            if _OUR_NAME.fullmatch(path.name):
                with suppress(OSError):
                    status = path.lstat()
                    size = _folder_size(path) if path.is_dir() else status.st_size
                    entries.append(_Entry(status.st_mtime, size, path))
    return entries


def _folder_size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


def remove(entry: Path) -> None:
    if entry.is_dir():
        shutil.rmtree(entry)
    else:
        entry.unlink()
