"""JSON documents that are small enough to read whole."""

import json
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
        data = b"".join(utf8_chunks(stream, encoding))
    if not data or data.isspace():
        raise ProfileError(f"{file.label}: the file is empty.")
    if _is_too_deep(data):
        raise ProfileError(
            f"{file.label}: nested deeper than the limit of {MAX_JSON_NESTING} levels."
        )
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _decode_leniently(file, data)


def _decode_leniently(file: File, data: bytes) -> Any:
    """Python's own decoder takes NaN, which Python writers emit, and names the line of a fault."""
    try:
        return json.loads(data.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ProfileError(f"{file.label}: the JSON is cut off or damaged{where}.") from error


def _is_too_deep(data: bytes) -> bool:
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), dtype=np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    depth = np.cumsum(2 * opens.astype(np.int8) - 1, dtype=np.int32)
    return bool(depth.max(initial=0) > MAX_JSON_NESTING)
