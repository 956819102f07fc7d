"""JSON documents that are small enough to read whole."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from ...errors import ProfileError
from ...limits import MAX_JSON_NESTING
from ..tree import File
from .decoding import check_fits_memory, opened, utf8_chunks

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def read_json(file: File) -> Any:
    """The document. Raises ProfileError if it is empty, damaged or past a limit."""
    with opened(file) as (stream, encoding):
        check_fits_memory(file)
        data = bytearray()
        for chunk in _within_nesting_limit(file, utf8_chunks(stream, encoding)):
            data += chunk
    if not data or data.isspace():
        raise ProfileError(f"{file.label}: the file is empty.")
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _decode_leniently(file, data)


def _decode_leniently(file: File, data: bytearray) -> Any:
    """Python's own decoder takes NaN, which Python writers emit, and names the line of a fault."""
    try:
        return json.loads(data.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ProfileError(f"{file.label}: the JSON is cut off or damaged{where}.") from error


def _within_nesting_limit(file: File, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The chunks, each checked as it comes, so that a refusal costs no memory."""
    depth, in_string, escape = 0, False, b""
    for chunk in chunks:
        unescaped = (escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if unescaped.endswith(b"\\") else b""
        marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), dtype=np.uint8)
        is_quote = marks == ord('"')
        brackets = marks[~((np.logical_xor.accumulate(is_quote) ^ in_string) | is_quote)]
        changes = np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1)
        if depth + changes.cumsum().max(initial=0) > MAX_JSON_NESTING:
            raise ProfileError(
                f"{file.label}: nested deeper than the limit of {MAX_JSON_NESTING} levels."
            )
        depth += int(changes.sum())
        in_string ^= bool(is_quote.sum() % 2)
        yield chunk
