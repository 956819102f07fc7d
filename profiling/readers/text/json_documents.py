"""JSON documents that are small enough to read whole."""

import json
import re
from typing import Any, TypeVar

import msgspec

from ...errors import ProfileError
from ...limits import MAX_JSON_NESTING
from ...notices import Notice
from ..tree import File
from .lines import ENCODING_CAUSE, UNDECODED, read_text

T = TypeVar("T")


def read_json(file: File, notices: list[Notice] | None = None) -> Any:
    """The document. Raises ProfileError if it is empty, damaged, past a limit or not UTF-8.

    With `notices`, a wrong encoding is only noted, and costs the letters that it spoils.
    """
    try:
        text = read_text(file, errors="strict" if notices is None else "replace")
    except UnicodeDecodeError as error:
        is_cut = error.reason == "unexpected end of data"
        cause = "the JSON is cut off" if is_cut else ENCODING_CAUSE
        raise ProfileError(f"{file.label}: {cause}.") from error
    if not text or text.isspace():
        raise ProfileError(f"{file.label}: the file is empty.")
    too_deep = f"nested deeper than the limit of {MAX_JSON_NESTING} levels"
    try:
        document = json.loads(text, strict=False)
    except RecursionError as error:
        raise ProfileError(f"{file.label}: {too_deep}.") from error
    except ValueError as error:
        cause = f"the JSON is cut off or damaged ({_fault(error)})"
        raise ProfileError(f"{file.label}: {cause}.") from error
    if _is_too_deep(document):
        raise ProfileError(f"{file.label}: {too_deep}.")
    if notices is not None and UNDECODED in text:
        notices.append(Notice("damaged", f"{file.label}: {ENCODING_CAUSE}."))
    return document


def read_document(file: File, shape: type[T], what: str = "what its name promises") -> T:
    """As `read_json`, checked against a shape that msgspec knows."""
    try:
        return msgspec.convert(read_json(file), shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ProfileError(f"{file.label}: not {what} ({error}).") from error


def _fault(error: ValueError) -> str:
    """Python names a trailing comma, the usual fault of a typed file, only from 3.13 on."""
    if isinstance(error, json.JSONDecodeError) and re.search(
        r",\s*[]}]\Z", error.doc[: error.pos + 1]
    ):
        return f"a comma follows the last item: line {error.lineno}"
    return str(error)


def _is_too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, list | dict) else []
    for _ in range(MAX_JSON_NESTING):
        contents = (one.values() if isinstance(one, dict) else one for one in level)
        level = [value for values in contents for value in values if type(value) in (list, dict)]
    return bool(level)
