"""A trace file's bytes as UTF-8, in blocks, whether it is plain or gzip, UTF-8 or UTF-16."""

import codecs
import gzip
import io
import json
import zlib

from ...errors import ProfileError
from ...limits import MAX_UNPACKED_BYTES
from ..tree import File

_GZIP_MAGIC = b"\x1f\x8b"


class Stream:
    """`broken` turns true where a gzip stream ends early or is damaged; its good part is read."""

    def __init__(self, raw: io.BufferedReader, file: File) -> None:
        self.file = file
        self.broken = False
        self.compressed = raw.peek(2)[:2] == _GZIP_MAGIC
        self._raw = raw
        self._source = gzip.GzipFile(fileobj=raw) if self.compressed else raw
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
            # `read` would throw away what it had unpacked before it met the damage.
            while size > 0 and not self.broken and (piece := self._source.read1(size)):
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
        return block
