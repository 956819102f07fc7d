"""What the JSON lines of every version share: the header, and the count of damaged lines."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, TypeVar

import msgspec

from ...errors import ProfileError
from ...recorder import files
from ..text import Skipped, fold_lines
from ..tree import File

Count = Annotated[int, msgspec.Meta(ge=0, le=2**50)]
Stamp = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, LookupError)
_NEWEST_VERSION = 3


class _Version(msgspec.Struct):
    format: str
    version: int


class Header(msgspec.Struct):
    version: int | None = None
    started_ns: Stamp | None = None
    rank: Count | None = None
    world_size: Count | None = None
    host: str | None = None
    pid: Count | None = None
    job_id: str | None = None
    script: str | None = None
    command: str | None = None
    code: str | None = None
    fingerprint: str | None = None
    trial: bool | None = None
    folder: str | None = None
    python: str | None = None
    owner: str | None = None
    commit: str | None = None
    job_name: str | None = None

    @property
    def collected_at(self) -> str | None:
        if self.started_ns is None:
            return None
        return datetime.fromtimestamp(self.started_ns // 10**9, UTC).isoformat()


AnyHeader = TypeVar("AnyHeader", bound=Header)


class AnyEvent(msgspec.Struct):
    event: str


@dataclass(frozen=True)
class Lines:
    """How far a file has been read."""

    count: int = 0
    first: bytes = b""
    skipped: Skipped = field(default_factory=Skipped)
    has_header: bool = True

    def feed(self, block: bytes, take: Callable[[bytes], None]) -> "Lines":
        """Hands each event's line to `take`, and counts those that it cannot read."""
        lines = block.splitlines()
        bad_lines = []
        for number, line in enumerate(lines, start=self.count + 1):
            if (number > 1 or not self.has_header) and line.strip(b" \t\x1a"):
                try:
                    take(line)
                except UNREADABLE:
                    bad_lines.append(number)
        skipped = self.skipped
        if bad_lines:
            skipped = skipped.plus(len(bad_lines), bad_lines, "it is cut off or damaged")
        first = self.first if self.count or not lines else lines[0]
        return Lines(self.count + len(lines), first, skipped, self.has_header)


def version_of(file: File) -> int | None:
    """None if the first line is damaged. Raises ProfileError for a version that is too new."""
    line, unfinished = fold_lines(
        file, b"", lambda _, blocks: next(blocks, b""), key="first block", follow=False
    )
    return checked_version(file, next(iter((line or unfinished).splitlines()), b""))


def checked_version(file: File, line: bytes) -> int | None:
    try:
        mark = msgspec.json.decode(line, type=_Version)
    except UNREADABLE:
        return None
    if mark.format == files.FORMAT and mark.version > _NEWEST_VERSION:
        raise ProfileError(
            f"{file.label}: a recording of version {mark.version}, and this Stallscope reads "
            f"up to version {_NEWEST_VERSION}. Upgrade Stallscope to open it."
        )
    return mark.version


def parse_header(line: bytes, shape: type[AnyHeader]) -> AnyHeader | None:
    try:
        msgspec.json.decode(line, type=_Version)
        return msgspec.json.decode(line, type=shape)
    except UNREADABLE:
        return None
