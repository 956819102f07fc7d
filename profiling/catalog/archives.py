"""Unpacks a .zip, .tar or .tar.gz into a folder: no links out of it, and within limits."""

import errno
import gzip
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any, NamedTuple

from .. import limits
from ..errors import ProfileError
from ..readers.tree import LINK_NOT_UNPACKED

SUFFIX = re.compile(r"\.(zip|tar|tar\.gz|tgz)$", re.IGNORECASE)

_BLOCK_BYTES = 2**20
_MAX_TAR_HEADER_BYTES = 2**20
_MAX_ZIP_LISTING_BYTES = 128 * 2**20
_ZIP_ENTRY_MARK = b"PK\x01\x02"
_ZIP_NAME_IS_UTF8 = 0x800
_GZIP_MARK = b"\x1f\x8b"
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


class _Refusal(Exception):
    """Completes the sentence "the archive ..."."""


class _Member(NamedTuple):
    name: str
    size: int = 0
    open: Callable[[], IO[bytes] | None] | None = None  # None for a folder, link or device
    same_as: str | None = None  # tar stores a file with two names once
    is_symlink: bool = False


class _Watched:
    """zipfile and tarfile read listings and headers whole, however large they claim to be."""

    def __init__(self, stream: Any, most_bytes: int, *, entry_mark: bytes = b"") -> None:
        self._stream = stream
        self._most_bytes = most_bytes
        self._entry_mark = entry_mark
        self._header_bytes: int | None = None

    @contextmanager
    def reading_headers(self) -> Iterator[None]:
        self._header_bytes = 0
        yield
        self._header_bytes = None

    def read(self, size: int = -1) -> bytes:
        if self._header_bytes is not None:
            self._header_bytes += max(size, 0)
            if self._header_bytes > self._most_bytes:
                raise _Refusal(f"has a header over the limit of {self._most_bytes >> 20} MiB")
        content: bytes = self._stream.read(size)
        if self._header_bytes is not None and self._entry_mark:
            _check_limits(content.count(self._entry_mark), 0)
        return content

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def extract(name: str, archive: IO[bytes], folder: Path) -> None:
    """Raises ProfileError, or OSError if `folder` cannot take the files."""
    members = _zip_members if name.lower().endswith(".zip") else _tar_members
    size = 0
    links: list[Path] = []
    try:
        for count, member in enumerate(members(archive), start=1):
            size += member.size
            _check_limits(count, size)
            _write(member, folder)
            if member.is_symlink:
                links.append(_path_inside(folder, member.name))
        _mark_links(links)
    except _Refusal as reason:
        raise ProfileError(f"{name}: refused, because the archive {reason}.") from reason
    except _DAMAGE as error:
        # A zip's list of members is at its end, so zipfile takes a cut one for no zip at all.
        cause = "cut off, or no zip file" if "not a zip file" in str(error) else error
        raise ProfileError(f"{name}: the archive cannot be unpacked ({cause}).") from error


def _zip_members(archive: IO[bytes]) -> Iterator[_Member]:
    watched: Any = _Watched(archive, _MAX_ZIP_LISTING_BYTES, entry_mark=_ZIP_ENTRY_MARK)
    with watched.reading_headers():
        opened = zipfile.ZipFile(watched)
    with opened:
        # A zip lists its members up front, so it is refused before anything is written.
        _check_limits(0, sum(info.file_size for info in opened.infolist()))
        for info in opened.infolist():
            if _ZIP_ENTRY_MARK in info.comment + info.extra:  # zipfile would drop that member
                raise zipfile.BadZipFile("its list of members is damaged")
            name = info.filename
            if not info.flag_bits & _ZIP_NAME_IS_UTF8:
                with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
                    name = name.encode("cp437").decode()
            if stat.S_ISLNK(info.external_attr >> 16):
                yield _Member(name, is_symlink=True)
            elif name.endswith(("/", "\\")):
                yield _Member(name)
            else:
                yield _Member(name, info.file_size, partial(opened.open, info))


def _tar_members(archive: IO[bytes]) -> Iterator[_Member]:
    # Some browsers undo the compression of a download and keep its name.
    is_gzip = archive.read(len(_GZIP_MARK)) == _GZIP_MARK
    archive.seek(0)
    watched: Any = _Watched(
        gzip.GzipFile(fileobj=archive) if is_gzip else archive, _MAX_TAR_HEADER_BYTES
    )
    with watched.reading_headers():
        opened = tarfile.TarFile(fileobj=watched)
    while True:
        with watched.reading_headers():
            info = opened.next()
        if info is None:
            break
        vars(opened)["members"].clear()  # tarfile would keep every header
        if info.size < 0:
            raise tarfile.ReadError("a member has a negative size")
        if info.isfile():
            yield _Member(info.name, info.size, partial(opened.extractfile, info))
        else:
            same_as = info.linkname if info.islnk() else None
            yield _Member(info.name, same_as=same_as, is_symlink=info.issym())
    # tarfile takes a damaged header for the end, and stops short of gzip's checksum.
    if watched.read(_BLOCK_BYTES).strip(b"\0"):
        raise tarfile.ReadError("a member's header is damaged")


def _check_limits(member_count: int, size: int) -> None:
    if member_count > limits.MAX_ARCHIVE_MEMBERS:
        raise _Refusal(f"has more than the limit of {limits.MAX_ARCHIVE_MEMBERS:,} members")
    if size > limits.MAX_UNPACKED_BYTES:
        raise _Refusal(
            f"unpacks to more than the limit of {limits.MAX_UNPACKED_BYTES / 2**30:g} GiB"
        )


def _path_inside(folder: Path, member_name: str) -> Path:
    # Some Windows tools write backslashes.
    steps = [step for step in re.split(r"[/\\]", member_name) if step not in ("", ".")]
    if ".." in steps or re.match(r"[/\\]", member_name) or any(map(_names_a_drive, steps)):
        raise _Refusal(f"would put {member_name[:200]!r} outside its folder")
    if len(steps) > limits.MAX_FOLDER_DEPTH:
        raise _Refusal(f"is deeper than the limit of {limits.MAX_FOLDER_DEPTH} folders")
    return folder.joinpath(*steps)


def _names_a_drive(step: str) -> bool:
    return step[1:2] == ":" and step[0].isalpha()


def _mark_links(links: list[Path]) -> None:
    """So that discovery names what is missing. Last, so that no file is written through one."""
    for link in links:
        with suppress(OSError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(LINK_NOT_UNPACKED)


def _write(member: _Member, folder: Path) -> None:
    target = _path_inside(folder, member.name)
    # Asked first, since others share the disk that a failing write would have filled.
    if member.size > _BLOCK_BYTES and member.size > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    try:
        if member.open is not None and (content := member.open()) is not None:
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as copy:
                shutil.copyfileobj(content, copy, _BLOCK_BYTES)
        elif member.same_as is not None:
            original = _path_inside(folder, member.same_as)
            if original.is_file() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.hardlink_to(original)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise _Refusal(f"has a file and a folder of one name, at {member.name[:200]!r}") from error
