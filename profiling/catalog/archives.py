"""Unpacks a .zip or .tar.gz into a folder: plain files only, inside it, and within limits."""

import gzip
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import IO, NamedTuple

from .. import limits
from ..errors import ProfileError

SUFFIX = re.compile(r"\.(zip|tar\.gz|tgz|tar)$", re.IGNORECASE)
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    LZMAError,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,  # a password, or a compression method that Python lacks
)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a folder, link or device


def extract(name: str, archive: IO[bytes], folder: Path) -> int:
    """Returns the bytes written. Raises ProfileError, or OSError if `folder` cannot take them."""
    is_zip = name.lower().endswith(".zip")
    size = 0
    try:
        members = _zip_members(name, archive) if is_zip else _tar_members(archive)
        for count, member in enumerate(members, start=1):
            size += member.size
            _check_limits(name, count, size)
            target = folder.joinpath(*_safe_steps(name, member.name))
            if member.open is not None and target != folder:
                _write(name, member, target)
    except _DAMAGE as error:
        raise ProfileError(f"{name}: the archive cannot be unpacked ({error}).") from error
    return size


def _zip_members(name: str, archive: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        listing = opened.infolist()
        # A zip lists its members up front, so it is refused before anything is written.
        _check_limits(name, len(listing), sum(info.file_size for info in listing))
        for info in listing:
            is_folder = info.filename.endswith(("/", "\\"))
            is_plain = not is_folder and not stat.S_ISLNK(info.external_attr >> 16)
            opener = partial(opened.open, info) if is_plain else None
            yield _Member(info.filename, info.file_size, opener)


def _tar_members(archive: IO[bytes]) -> Iterator[_Member]:
    with tarfile.open(fileobj=archive, mode="r:*") as opened:
        for info in opened:
            opener = partial(opened.extractfile, info) if info.isfile() else None
            yield _Member(info.name, max(info.size, 0), opener)


def _check_limits(name: str, member_count: int, size: int) -> None:
    if member_count > limits.MAX_ARCHIVE_MEMBERS:
        raise ProfileError(
            f"{name}: the archive has more than {limits.MAX_ARCHIVE_MEMBERS:,} members, "
            "which is the limit. Unpack it yourself and open the folder."
        )
    if size > limits.MAX_UNPACKED_BYTES:
        raise ProfileError(
            f"{name}: the archive unpacks to more than {limits.MAX_UNPACKED_BYTES / 2**30:g} GiB, "
            "which is the limit. Unpack it yourself and open the folder."
        )


def _safe_steps(name: str, member_name: str) -> list[str]:
    # Some Windows tools write backslashes.
    steps = [step for step in re.split(r"[/\\]", member_name) if step not in ("", ".")]
    if ".." in steps or re.match(r"[/\\]|[A-Za-z]:", member_name):
        raise ProfileError(
            f"{name}: refused, because {member_name[:200]!r} would land outside its folder."
        )
    if len(steps) > limits.MAX_FOLDER_DEPTH:
        raise ProfileError(
            f"{name}: the archive is more than {limits.MAX_FOLDER_DEPTH} folders deep, "
            "which is the limit."
        )
    return steps


def _write(name: str, member: _Member, target: Path) -> None:
    assert member.open is not None
    content = member.open()
    assert content is not None
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with content, target.open("wb") as copy:
            shutil.copyfileobj(content, copy, 2**20)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise ProfileError(
            f"{name}: the archive uses a name in {member.name!r} for both a file and a folder."
        ) from error
