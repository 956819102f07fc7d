"""Unpacks a .zip, .tar or .tar.gz: whole or not at all, within limits, and with no link out."""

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
from contextlib import suppress
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any, NamedTuple

from .. import limits
from ..errors import ProfileError
from ..readers.discovery import checked_path
from ..readers.tree import LINK_NOT_UNPACKED, File, is_member
from .cache import TemporaryFolder, cached_folder, digest

SUFFIX = re.compile(r"\.(zip|tar|tar\.gz|tgz)$", re.IGNORECASE)
_OTHER_ARCHIVE = re.compile(r"\.(7z|rar|t[bx]z2?|tar\.\w+)$", re.IGNORECASE)

_BLOCK_BYTES = 2**20
_MAX_ZIP_LISTING_BYTES = 64 * 2**20
_ZIP_NAME_IS_UTF8 = 0x800
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, LZMAError, EOFError),
    *(ValueError, OverflowError),
    RuntimeError,  # a password, or a compression method that Python lacks
)


class Unpacked(TemporaryFolder):
    """An archive or a single file, at `path` in a folder that goes when this object does."""

    def __init__(self, name: str, content: IO[bytes]) -> None:
        try:
            super().__init__()
            try:
                _fill(self.folder, name, content)
            except BaseException:
                self.remove()
                raise
        except OSError as error:
            raise ProfileError(f"{name}: cannot be unpacked ({error.strerror}).") from error
        self.path = self.folder / _run_name(name)


def is_archive(path: Path) -> bool:
    return SUFFIX.search(path.name) is not None and path.is_file()


def refuse_other_archives(name: str) -> None:
    if _OTHER_ARCHIVE.search(name) and not SUFFIX.search(name):
        raise ProfileError(
            f"{name}: only .zip, .tar and .tar.gz archives are opened. Unpack it first."
        )


def unpack(archive: str | Path | File) -> Path:
    """The folder with the archive's files. It is unpacked again only when it has changed."""
    file = archive if isinstance(archive, File) else File.at(checked_path(archive))

    def fill(folder: Path) -> None:
        with file.fetched().open("rb") as content:
            _fill(folder, file.name, content)

    try:
        return cached_folder("archives", digest(file.state()), fill) / _run_name(file.name)
    except OSError as error:
        raise ProfileError(f"{file.name}: cannot be unpacked ({error.strerror}).") from error


def _fill(folder: Path, name: str, content: IO[bytes]) -> None:
    target = folder / _run_name(name)
    if is_member(Path(_stem(name))):
        target /= _stem(name)
    target.mkdir(parents=True)
    if SUFFIX.search(name):
        _extract(name, content, target)
    else:
        with (target / (name or "upload")).open("wb") as copy:
            shutil.copyfileobj(content, copy)


def _stem(name: str) -> str:
    return SUFFIX.sub("", name).lstrip(".") or "upload"


def _run_name(name: str) -> str:
    # "PROF_1" names a piece of a run, so the run around it needs another name.
    return f"({_stem(name)})" if is_member(Path(_stem(name))) else _stem(name)


class _Refusal(Exception):
    """Completes the sentence "the archive ..."."""


class _Member(NamedTuple):
    name: str
    size: int = 0
    open: Callable[[], Any] | None = None  # None for a folder, link or device
    same_as: str | None = None  # tar stores a file with two names once
    is_symlink: bool = False


class _BoundedZip:
    """zipfile reads the list of members whole, however large it claims to be."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int = -1) -> bytes:
        _check_header(size, _MAX_ZIP_LISTING_BYTES)
        return self._stream.read(size)


class _BoundedInfo(tarfile.TarInfo):
    """tarfile does the same with a long name or an extended header."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:  # tarfile's hook for subclasses
        if self.type in b"xXgLK":
            _check_header(self.size, _BLOCK_BYTES)
        return super()._proc_member(archive)  # type: ignore[misc]


def _extract(name: str, archive: IO[bytes], folder: Path) -> None:
    """Raises ProfileError, or OSError if `folder` cannot take the files."""
    packed_bytes = archive.seek(0, os.SEEK_END)
    archive.seek(0)
    if packed_bytes == 0:
        raise ProfileError(f"{name}: the file is empty.")
    list_members = _zip_members if name.lower().endswith(".zip") else _tar_members
    members: list[_Member] = []
    size = 0
    try:
        # All are listed before any is written, so that a refusal is quick and leaves nothing.
        for member in list_members(archive):
            members.append(member)
            size += member.size
            _check_limits(len(members), size, packed_bytes)
        targets = {member.name: _path_inside(folder, member.name) for member in members}
        # Asked first, since others share the disk that a failing write would have filled.
        if size > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # Links last, so that no file is written through one.
        for member in sorted(members, key=lambda member: member.is_symlink):
            _write(member, targets[member.name], folder)
    except _Refusal as reason:
        raise ProfileError(f"{name}: refused, because the archive {reason}.") from reason
    except _DAMAGE as error:
        # A zip's list of members is at its end, so zipfile takes a cut one for no zip at all.
        cause = "it is cut off, or no zip file" if "not a zip file" in str(error) else error
        if isinstance(error, EOFError) or "unexpected end" in str(error):
            cause = "it is cut off"
        raise ProfileError(f"{name}: the archive cannot be unpacked ({cause}).") from error


def _zip_members(archive: IO[bytes]) -> Iterator[_Member]:
    bounded: Any = _BoundedZip(archive)
    opened = zipfile.ZipFile(bounded)
    for info in opened.infolist():
        if b"PK\x01\x02" in info.comment + info.extra:  # zipfile would drop that member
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
    is_gzip = archive.read(2) == b"\x1f\x8b"
    archive.seek(0)
    stream: Any = gzip.GzipFile(fileobj=archive) if is_gzip else archive
    opened = tarfile.TarFile(fileobj=stream, tarinfo=_BoundedInfo)
    for info in opened:
        _check_compression(info.offset, archive.tell())
        if info.size < 0:
            raise tarfile.ReadError("a member has a negative size")
        if info.isfile():
            yield _Member(info.name, info.size, partial(opened.extractfile, info))
        else:
            same_as = info.linkname if info.islnk() else None
            yield _Member(info.name, same_as=same_as, is_symlink=info.issym())
    # tarfile takes a damaged header for the end, and stops short of gzip's checksum.
    if stream.read(_BLOCK_BYTES).strip(b"\0"):
        raise tarfile.ReadError("a member's header is damaged")


def _check_header(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise _Refusal(f"has a header over the limit of {most_bytes >> 20} MiB")


def _check_limits(member_count: int, size: int, packed_bytes: int) -> None:
    if member_count > limits.MAX_ARCHIVE_MEMBERS:
        raise _Refusal(f"has more than the limit of {limits.MAX_ARCHIVE_MEMBERS:,} members")
    if size > limits.MAX_UNPACKED_BYTES:
        most_gib = limits.MAX_UNPACKED_BYTES / 2**30
        raise _Refusal(f"unpacks to more than the limit of {most_gib:g} GiB")
    _check_compression(size, packed_bytes)


def _check_compression(size: int, packed_bytes: int) -> None:
    if size > max(limits.COMPRESSION_CHECKED_FROM_BYTES, limits.MAX_COMPRESSION * packed_bytes):
        raise _Refusal(f"unpacks to more than the limit of {limits.MAX_COMPRESSION} times its size")


def _path_inside(folder: Path, member_name: str) -> Path:
    # Some Windows tools write backslashes.
    steps = [step for step in re.split(r"[/\\]", member_name) if step not in ("", ".")]
    if ".." in steps or re.search(r"^[/\\]|(^|[/\\])[A-Za-z]:", member_name):
        raise _Refusal(f"would put {member_name[:200]!r} outside its folder")
    if len(steps) > limits.MAX_FOLDER_DEPTH:
        raise _Refusal(f"is deeper than the limit of {limits.MAX_FOLDER_DEPTH} folders")
    return folder.joinpath(*steps)


def _write(member: _Member, target: Path, folder: Path) -> None:
    if member.is_symlink:
        with suppress(OSError):  # leads nowhere, so that discovery names what is missing
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(LINK_NOT_UNPACKED)
        return
    try:
        if member.open is not None:
            target.parent.mkdir(parents=True, exist_ok=True)
            with member.open() as content, target.open("wb") as copy:
                shutil.copyfileobj(content, copy, _BLOCK_BYTES)
        elif member.same_as is not None:
            original = _path_inside(folder, member.same_as)
            if original.is_file() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.hardlink_to(original)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise _Refusal(f"has a file and a folder of one name, at {member.name[:200]!r}") from error
