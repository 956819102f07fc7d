"""Cache entries that are whole folders: unpacked archives and the demo runs."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import disk

_LISTING = ".listing"


def cached_folder(section: disk.Section, key: str, fill: Callable[[Path], object]) -> Path:
    """The entry, filled anew if any of its files is gone or changed. Raises OSError."""
    entry = disk.entry_path(section, key)
    if not _is_whole(entry):
        draft = Path(tempfile.mkdtemp(**disk.unfinished_beside(entry)))
        try:
            fill(draft)
            size = _write_listing(draft)
            if not _is_whole(entry):  # another process may have been faster
                if entry.exists():
                    disk.remove(entry)
                draft.rename(entry)
                disk.account_for(size)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    disk.mark_used(entry)
    return entry.resolve()


def _write_listing(folder: Path) -> int:
    """Returns the size of the files."""
    files = (path for path in folder.rglob("*") if path.is_file())
    listing = {str(path.relative_to(folder)): _size_and_time(path) for path in files}
    (folder / _LISTING).write_bytes(disk.sealed(listing))
    return sum(size for size, _ in listing.values())


def _is_whole(folder: Path) -> bool:
    try:
        listing = disk.unsealed((folder / _LISTING).read_bytes())
        return all(_size_and_time(folder / name) == state for name, state in listing.items())
    except (OSError, ValueError):
        return False


def _size_and_time(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
