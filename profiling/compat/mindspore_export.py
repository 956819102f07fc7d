"""Any run's waits as MindSpore's get-next files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..errors import ProfileError
from ..model import Device, column
from ..readers.intervals import NS_PER_MS

# A run keeps no clock's origin. A float holds stamps near this one exactly.
_ORIGIN_NS = 10**15
_UNKNOWN_LEVEL = -1


def get_next_paths(folder: Path, ids: Iterable[int], overwrite: bool) -> dict[int, Path]:
    """Raises ProfileError if one is taken, so that nothing is written."""
    paths = {id_: folder / f"minddata_getnext_profiling_{id_}.txt" for id_ in ids}
    if not overwrite and (taken := next(filter(os.path.lexists, paths.values()), None)):
        raise ProfileError(f"{taken} exists. Give another folder, or --force to replace it.")
    return paths


def write_get_next_file(path: Path, pieces: Iterable[Device]) -> bool:
    """From one device's steps, in pieces that follow each other. False if it has no waits."""
    texts = _get_next_texts(pieces)
    if not (first := next(texts, "")):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.touch(0o600, exist_ok=False)
        with path.open("w", encoding="ascii", newline="\n") as file:
            file.write(first)
            file.writelines(texts)
    except OSError as error:
        raise ProfileError(f"{path.parent}: cannot be written ({error.strerror}).") from error
    return True


def _get_next_texts(pieces: Iterable[Device]) -> Iterator[str]:
    origin_ns = _ORIGIN_NS
    for piece in pieces:
        if text := _get_next_text(piece, origin_ns):
            yield text
        last_step = (column(piece.iterations, n) for n in ("start_ms", "duration_ms", "tail_ms"))
        origin_ns += round(NS_PER_MS * np.nansum([ms[-1] for ms in last_step if ms is not None]))


def _get_next_text(device: Device, origin_ns: int) -> str:
    # Some formats time only each step's wait.
    fetches = device.iterations if device.fetches is None else device.fetches
    if (wait_ms := column(fetches, "wait_ms")) is None:
        return ""
    # Without starts, they are only numbered. End to end, they would read as a job that only waits.
    start_ms = column(fetches, "start_ms")
    start_ms = np.arange(len(wait_ms)) / NS_PER_MS if start_ms is None else start_ms
    levels = (column(fetches, name) for name in ("queue_level", "ready"))
    level = next((own for own in levels if own is not None), np.full(len(wait_ms), np.nan))

    known = ~np.isnan(wait_ms + start_ms)
    start_ns = origin_ns + np.rint(start_ms[known] * NS_PER_MS).astype(np.int64)
    end_ns = start_ns + np.rint(wait_ms[known] * NS_PER_MS).astype(np.int64)
    sizes = np.nan_to_num(level[known], nan=_UNKNOWN_LEVEL).astype(np.int64)
    rows = zip(start_ns.tolist(), end_ns.tolist(), sizes.tolist(), strict=True)
    return "".join(f"GetNext {start} {end} {size}\n" for start, end, size in rows)
