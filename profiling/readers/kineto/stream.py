"""A trace file's bytes, and the keys that stand before and after its events."""

import codecs
import gzip
import json
import re
import zlib
from dataclasses import dataclass
from typing import Any, BinaryIO

from ...errors import ProfileError
from ...limits import COMPRESSION_CHECKED_FROM_BYTES, MAX_COMPRESSION, MAX_UNPACKED_BYTES
from ..tree import File

# Long enough for the process groups of a very large job, which come before the events.
MAX_HEADER_BYTES = 16 * 2**20

_BARE_LIST = re.compile(rb"\s*\[")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_GZIP_MAGIC = b"\x1f\x8b"


class Stream:
    """Gives UTF-8 in blocks, whether the file is plain or gzip, UTF-8 or UTF-16.

    `broken` turns true where a gzip stream ends early or is damaged; its good part is read.
    """

    def __init__(self, raw: BinaryIO, file: File) -> None:
        self.file = file
        self.broken = False
        self.compressed = raw.read(2) == _GZIP_MAGIC
        raw.seek(0)
        self._raw = raw
        # Gzip's `read` would throw away what it had unpacked before it met any damage.
        self._read = gzip.GzipFile(fileobj=raw).read1 if self.compressed else raw.read
        self._unpacked_bytes = 0
        self._unread = self._read_bytes(4)
        self.encoding = json.detect_encoding(self._unread)
        self._decoder = None
        if self.encoding == "utf-8-sig":
            self._unread = self._unread.removeprefix(codecs.BOM_UTF8)
        elif self.encoding != "utf-8":
            self._decoder = codecs.getincrementaldecoder(self.encoding)(errors="replace")

    @property
    def share_read(self) -> float:
        return min(self._raw.tell() / max(self.file.size, 1), 1.0)

    def read(self, size: int) -> bytes:
        """About `size` more bytes; empty at the end."""
        # Four bytes hold a whole character in every encoding, so only the end gives none.
        block, self._unread = self._unread + self._read_bytes(max(size, 4)), b""
        return block if self._decoder is None else self._decoder.decode(block).encode()

    def _read_bytes(self, size: int) -> bytes:
        pieces = []
        try:
            while size > 0 and not self.broken and (piece := self._read(size)):
                pieces.append(piece)
                size -= len(piece)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.broken = True
        block = b"".join(pieces)
        self._unpacked_bytes += len(block)
        if self.compressed and self._unpacked_bytes > MAX_UNPACKED_BYTES:
            raise ProfileError(
                f"{self.file.label}: unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB, "
                "which is the limit."
            )
        allowed_bytes = max(MAX_COMPRESSION * self._raw.tell(), COMPRESSION_CHECKED_FROM_BYTES)
        if self.compressed and self._unpacked_bytes > allowed_bytes:
            raise ProfileError(
                f"{self.file.label}: unpacks to more than {MAX_COMPRESSION} times its size, which "
                "is the limit. If it is a trace, unpack it and open that."
            )
        return block


@dataclass(frozen=True)
class Header:
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    base_ns: int = 0
    names_accelerator: bool = False


def events_start(head: bytes) -> int | None:
    """The offset just after the bracket that opens the list of events."""
    found = _BARE_LIST.match(head) or _EVENTS_KEY.search(head)
    return found.end() if found else None


def read_header(outside_events: bytes) -> Header:
    """Each key is read alone, so that damage to one costs no other."""
    text = outside_events.decode(errors="replace")
    distributed, host = _value(text, "distributedInfo"), _value(text, "host_name")
    if not isinstance(distributed, dict):
        distributed = {}
    return Header(
        rank=whole_number(distributed.get("rank")),
        world_size=whole_number(distributed.get("world_size")),
        host=host.encode(errors="replace").decode() if isinstance(host, str) and host else None,
        base_ns=whole_number(_value(text, "baseTimeNanoseconds"), below=2**63) or 0,
        names_accelerator=bool(_value(text, "deviceProperties"))
        or "ccl" in str(distributed.get("backend")),
    )


def whole_number(value: object, below: int = 2**31) -> int | None:
    """The value if it is a count or an id, written as a number or as digits."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,19}", value):
        value = int(value)
    return value if type(value) is int and 0 <= value < below else None


def _value(text: str, key: str) -> Any:
    found = re.search(rf'"{key}"\s*:\s*', text)
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, found.end())[0] if found else None
    except (ValueError, RecursionError):
        return None
