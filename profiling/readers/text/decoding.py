"""Bytes in any usual encoding, as blocks of whole UTF-8 lines."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ...errors import ProfileError
from ...limits import MAX_JSON_DOCUMENT_BYTES, MAX_LINE_BYTES
from ..tree import File

_BLOCK_BYTES = 2**20
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@contextmanager
def opened(file: File) -> Iterator[tuple[BinaryIO, str]]:
    """The file, positioned after any byte-order mark, and its encoding."""
    try:
        with file.path.open("rb") as stream:
            encoding, mark_bytes = _encoding(stream.read(64))
            stream.seek(mark_bytes)
            yield stream, encoding
    except OSError as error:
        raise ProfileError(f"{file.label}: cannot be read ({error.strerror}).") from error


def _encoding(head: bytes) -> tuple[str, int]:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding, len(mark)
    even, odd = head[0::2], head[1::2]
    if len(head) >= 4 and all(even) and not any(odd):
        return "utf-16-le", 0
    if len(head) >= 4 and all(odd) and not any(even):
        return "utf-16-be", 0
    return "utf-8", 0


def utf8_chunks(stream: BinaryIO, encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    while chunk := stream.read(_BLOCK_BYTES):
        yield chunk if encoding == "utf-8" else decoder.decode(chunk).encode()
    if half_character := decoder.decode(b"", final=True):
        yield half_character.encode()


def line_blocks(file: File, stream: BinaryIO, encoding: str) -> Iterator[bytes]:
    """Blocks that end at a line end. An unfinished last line comes last, alone."""
    rest = b""
    for chunk in utf8_chunks(stream, encoding):
        # A final CR may be half of a CRLF, so it waits for the next chunk.
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        if len(rest) + (chunk.find(b"\n") if end else len(chunk)) > MAX_LINE_BYTES:
            raise ProfileError(
                f"{file.label}: has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB."
            )
        if end:
            yield b"".join((rest, memoryview(chunk)[:end]))
            rest = b""
        rest += chunk[end:]
    if rest:
        yield rest


def is_finished(block: bytes) -> bool:
    return block.endswith((b"\n", b"\r"))


def as_text(data: bytes) -> str:
    """With LF line ends. Bytes that are no UTF-8 can only spoil the cell that holds them."""
    return data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def check_fits_memory(file: File) -> None:
    """For the files that are read whole: JSON documents and CSV tables."""
    if file.path.stat().st_size > MAX_JSON_DOCUMENT_BYTES:
        limit = f"{MAX_JSON_DOCUMENT_BYTES >> 20:,} MiB"
        raise ProfileError(f"{file.label}: larger than the limit of {limit} for such a file.")


def read_text(file: File) -> str:
    """The whole file, with LF line ends and without the end mark of old Windows tools."""
    with opened(file) as (stream, encoding):
        check_fits_memory(file)
        return as_text(b"".join(line_blocks(file, stream, encoding))).rstrip("\x1a")
