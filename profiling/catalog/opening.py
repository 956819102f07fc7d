"""Finding and opening runs, in a folder, an archive or a bucket."""

import os
import re
from collections import UserDict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from ..errors import ProfileError
from ..model import Run
from ..notices import Notice
from ..readers.contract import ReadOptions
from ..readers.discovery import LOOKED_FOR, RunSource, checked_path, discover
from ..readers.tree import (
    File,
    Folder,
    is_inside_capture,
    list_tree,
    printable,
    run_folder,
    state_of_tree,
)
from ..tuning import with_trials
from . import buckets, cache, long_runs
from .archives import SUFFIX, Unpacked, refuse_other_archives, unpack
from .loading import run_from, run_key
from .parquet import read_entry

_MOST_LISTED = 50
_PARTS_WORTH_A_SHORTCUT = 64


def find_runs(path: str | Path) -> list[RunSource]:
    """The runs in a folder, an archive or a bucket, by name. Pass one to `open_run` to read it."""
    return scan(readable_path(path))[0]


def open_run(
    path: str | Path | RunSource,
    *,
    fetch_label: str | None = None,
    steps: tuple[int, int] | None = None,
    device: int | None = None,
) -> Run:
    """Read one run: its folder, its parent, one file in it, or a .zip or .tar.gz.

    The path may be an s3://, gs:// or az:// address. `fetch_label` is your own `record_function`
    label around get-next in a PyTorch trace. The tables are yours to change. Raises ProfileError
    unless the path holds one readable run.

    Of a recording that is too large to read at once, the tables hold an excerpt, with a notice.
    `steps` and `device` say what it is to hold. Any other run is read whole.
    """

    def read(source: RunSource) -> Run:
        options = ReadOptions(fetch_label=fetch_label)
        return with_trials(long_runs.load(source, options, steps=steps, device=device), source.path)

    if isinstance(path, RunSource):
        return read(path)
    target = readable_path(path)
    shortcut = _shortcut_key(target, fetch_label)
    if shortcut is not None and (run := _by_shortcut(shortcut)) is not None:
        return run
    sources, notices = scan(target)
    if not sources:
        raise no_profile_error(str(path), notices)
    if len(sources) > 1:
        raise _several_runs_error(str(path), sources)
    if shortcut is not None and not notices and len(sources[0].parts) >= _PARTS_WORTH_A_SHORTCUT:
        _make_shortcut(shortcut, sources[0], fetch_label)
    run = read(sources[0])
    return replace(run, notices=(*notices, *run.notices))


def read_afresh(folder: Path) -> Run:
    """A recording that may still be growing, past the cache. Raises ProfileError."""
    sources, notices = scan(folder, cached=False)
    if not sources:
        raise no_profile_error(str(folder), notices)
    return long_runs.load(sources[0], ReadOptions(), cached=False)


def unpack_upload(name: str, binary_file: IO[bytes]) -> Unpacked:
    """An uploaded archive or profile file, for one viewer. Raises ProfileError if it has no run."""
    name = re.split(r"[/\\]", name)[-1].replace("\0", "").lstrip(".")
    refuse_other_archives(name)
    if not binary_file.seek(0, 2):
        raise ProfileError(f"{name}: the file is empty.")
    binary_file.seek(0)
    unpacked = Unpacked(name, binary_file)
    sources, notices = scan(unpacked.path, (unpacked.path,), cached=False)
    if not sources:
        unpacked.remove()
        raise no_profile_error(name, notices)
    return unpacked


def checked_root(path: str | Path) -> Path | str:
    """What a user typed, as a resolved path or a bucket's URL. Raises ProfileError."""
    if buckets.is_url(path):
        return buckets.checked_url(path)
    return buckets.url_of(Path(path)) or checked_path(path)


def readable_path(path: str | Path) -> Path:
    """Where to `scan`: for an archive the folder it was unpacked to, for a URL its copy's place."""
    root = checked_root(path)
    if isinstance(root, Path):
        file = File.at(root) if root.is_file() else None
    else:
        file = buckets.look_up(root)
    if file is None:
        return root if isinstance(root, Path) else buckets.copy_path(root)
    refuse_other_archives(file.name)
    try:
        return unpack(file) if SUFFIX.search(file.name) else file.path
    except buckets.StoreFailure as error:
        raise ProfileError(str(error)) from error


def fetched_path(path: str | Path, wanted: Callable[[Folder], Iterable[File]]) -> Path:
    """As `readable_path`, for code that lists the disk itself.

    From a bucket, it fetches the files that `wanted` picks in each folder.
    """
    target = readable_path(path)
    if buckets.url_of(target) is not None:
        folder = target if target.is_dir() else target.parent
        try:
            buckets.mirror(run_folder(folder), wanted)
        except buckets.StoreFailure as error:
            raise ProfileError(str(error)) from error
    return target


def scan(
    path: Path, confined_to: tuple[Path, ...] = (), *, cached: bool = True
) -> tuple[list[RunSource], list[Notice]]:
    """Discovery that remembers what it learnt of each file, so that a rescan opens none."""
    key = cache.digest("probes", str(path), cache.reading_code_digest())
    earlier = (cached and cache.read_result(key)) or {}
    probes = _Probes(earlier)
    in_bucket = buckets.url_of(path) is not None
    try:
        sources, notices = discover(
            path if in_bucket else checked_path(path),
            confined_to=confined_to,
            probes=probes,
            list_tree=buckets.list_tree if in_bucket else list_tree,
        )
    except buckets.StoreFailure as error:
        raise ProfileError(str(error)) from error
    if cached and probes.keys() != earlier.keys():
        cache.write_result(key, probes.data)
    if not sources:
        notices += _why_none(path)
    return list(map(_with_url, sources)) if in_bucket else sources, notices


def no_profile_error(where: str, notices: list[Notice]) -> ProfileError:
    return ProfileError(
        " ".join([f"{where}: no profile was found.", *notices[:5], f"Looked for {LOOKED_FOR}."])
    )


def _shortcut_key(folder: Path, fetch_label: str | None) -> str | None:
    """From a folder straight to its tables: sorting the files of many ranks takes far longer."""
    if is_inside_capture(folder) or buckets.url_of(folder) or not (state := state_of_tree(folder)):
        return None
    notes_above = os.access(folder.parent / "run.json", os.F_OK)
    return cache.digest("shortcut", cache.reading_code_digest(), fetch_label, state, notes_above)


def _make_shortcut(key: str, source: RunSource, fetch_label: str | None) -> None:
    notes = [str(file.path) for file in source.notes_files]
    tables = run_key(source, fetch_label)
    cache.write_result(key, {"name": source.name, "notes": notes, "tables": tables})


def _by_shortcut(key: str) -> Run | None:
    shortcut = cache.read_result(key)
    if shortcut is None or (entry := read_entry(shortcut["tables"])) is None or entry.failures:
        return None
    return run_from(entry, shortcut["name"], [File.at(Path(path)) for path in shortcut["notes"]])


class _Probes(UserDict[str, Any]):
    """Takes over an earlier answer when it is asked for, so that stale ones fall away."""

    def __init__(self, earlier: dict[str, Any]) -> None:
        super().__init__()
        self._earlier = earlier

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str) and key in self._earlier:
            self.data.setdefault(key, self._earlier[key])
        return key in self.data


def _with_url(source: RunSource) -> RunSource:
    return replace(source, url=buckets.url_of(source.path))


def _why_none(path: Path) -> list[Notice]:
    try:
        if path.is_file():
            is_empty = path.stat().st_size == 0
            return [Notice("search", "The file is empty.")] if is_empty else []
        names = sorted(entry.name for entry in path.iterdir() if SUFFIX.search(entry.name))
    except OSError:
        return []
    advice = "an archive opens only if you name it"
    return [Notice("search", f"{printable(name)}: {advice}.") for name in names[:1]]


def _several_runs_error(where: str, sources: list[RunSource]) -> ProfileError:
    advice = "Unpack it and pick one" if SUFFIX.search(where) else "Pick one"
    lines = [f"{where} holds {len(sources):,} runs. {advice}:"]
    for source in sources[:_MOST_LISTED]:
        # Its folder would only give this list again.
        shares_folder = sum(other.path.is_relative_to(source.path) for other in sources) > 1
        by_file = f" (by one of its files, such as {source.parts[0].files[0].label})"
        lines.append(f"  {source.name}{by_file if shares_folder else ''}")
    if len(sources) > _MOST_LISTED:
        lines.append(f"  and {len(sources) - _MOST_LISTED:,} more")
    return ProfileError("\n".join(lines))
