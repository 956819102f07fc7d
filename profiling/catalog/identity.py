"""Cache keys: the same key means the same files, read by the same code."""

import hashlib
import weakref
from functools import cache
from pathlib import Path

from ..readers.contract import Part
from ..readers.discovery import RunSource
from ..readers.registry import READERS
from ..readers.tree import File

_PACKAGE = Path(__file__).resolve().parent.parent
_source_keys: dict[int, str] = {}


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


@cache
def code_digest(*patterns: str) -> str:
    """Of these files of our source, or of all of it, so that no old result outlives it."""
    content = hashlib.sha256()
    for pattern in patterns or ("**/*.py",):
        for path in sorted(_PACKAGE.glob(pattern)):
            content.update(path.read_bytes())
    return content.hexdigest()[:32]


def reading_code_digest() -> str:
    # The top level has the model, the limits and the wording of notices.
    return code_digest("*.py", "readers/**/*.py", "catalog/**/*.py")


def file_state(file: File | None) -> tuple[object, ...]:
    """The file as listed and as it is now. The change time tells what `cp -p` would hide."""
    if file is None:
        return ()
    listed = (str(file.path), file.size, file.mtime_ns)
    try:
        status = file.path.stat()
    except OSError:
        return listed
    return (*listed, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def part_key(part: Part, fetch_label: str | None) -> str:
    return digest(
        reading_code_digest(),
        (part.reader, READERS[part.reader].VERSION, fetch_label),
        (part.device_id, part.worker, part.started, sorted(part.hints.items())),
        [file_state(file) for file in part.files],
        [file_state(file) for file in part.context],
    )


def source_key(source: RunSource) -> str:
    """Worked out once per listing: pages ask on every click, and a run may have 1,000 parts."""
    key = _source_keys.get(id(source))
    if key is None:
        parts = [part_key(part, None) for part in source.parts]
        key = _source_keys[id(source)] = digest(parts, file_state(source.notes_file))
        weakref.finalize(source, _source_keys.pop, id(source), None)
    return key
