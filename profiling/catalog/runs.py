"""The runs under some folders, with what is known of each, shared by all viewers."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ..errors import ProfileError
from ..model import Run
from ..readers.contract import ReadOptions
from ..readers.discovery import RunSource, checked_path
from ..readers.merge import merge_readings
from ..readers.tree import is_within, run_folder
from . import disk
from .identity import code_digest, digest, source_key
from .loading import in_background, read_parts
from .memory import MEMORY
from .parts import may_pass
from .scanning import scan, with_unique_names
from .unpacking import readable_path

T = TypeVar("T")

_FRESH_S = 5.0
_FRESH_SCANS = 30  # a listing also stays fresh for this many times what it cost
_RETRY_S = 30.0
_PROGRESS_INTERVAL_S = 0.4  # each update costs the server and the browser a redraw

# By source key, and for all catalogs, as the memory cache is.
_share_read: dict[str, float] = {}
_failed_at: dict[str, float] = {}
_retries: dict[str, int] = {}


class Catalog:
    """Thread-safe. What it returns is shared between viewers, so callers must not change it.

    With `confined`, links that lead out of the roots are not followed.
    """

    def __init__(
        self, roots: Sequence[str | Path], *, fetch_label: str | None = None, confined: bool = False
    ) -> None:
        self.fetch_label = fetch_label
        self._confined = confined
        self._paths = list(dict.fromkeys(checked_path(root) for root in roots))
        self._targets = {path: readable_path(path) for path in self._paths}
        self._lock = threading.RLock()
        self._sources: dict[str, RunSource] = {}
        self._notices: list[str] = []
        self._fresh_until: float | None = None

    @property
    def folders(self) -> tuple[Path, ...]:
        """The folders that were given whole, resolved. An archive stands for its unpacked files."""
        return tuple(target for target in self._targets.values() if target.is_dir())

    @property
    def notices(self) -> list[str]:
        """What the search for runs left out."""
        with self._lock:
            self._scan_if_old()
            return list(self._notices)

    def sources(self, refresh: bool = False) -> list[RunSource]:
        with self._lock:
            self._scan_if_old(refresh)
            return list(self._sources.values())

    def source(self, name: str) -> RunSource | None:
        with self._lock:
            self._scan_if_old()
            return self._sources.get(name)

    def refreshed(self, source: RunSource) -> RunSource:
        """This run as its files are now, or as it was if they are gone."""
        found: list[RunSource] = []
        for place in self._places_of(source):
            if not self._confined or is_within(place, self._confined_to):
                with suppress(ProfileError):
                    found += scan(place, self._confined_to)[0]
        known = {file.path.resolve() for part in source.parts[:8] for file in part.files}
        for candidate in found:
            files = (file for part in candidate.parts for file in part.files)
            if any(file.path.resolve() in known for file in files):
                latest = replace(candidate, name=source.name, path=source.path)
                with self._lock:
                    if source.name in self._sources:
                        self._sources[source.name] = latest
                return latest
        return source

    def load(
        self,
        source: RunSource,
        *,
        on_progress: Callable[[float], None] | None = None,
        follow: bool = False,
    ) -> Run:
        """Raises ProfileError. `on_progress` is called from this thread, if the load is slow."""

        def load() -> Run:
            return self.remember(source, "\0run", lambda: self._read(source, follow))

        if on_progress is None:
            return load()
        # In a thread of its own, a load survives the click that interrupts the page.
        loading = in_background(load)
        while not wait([loading], _PROGRESS_INTERVAL_S).done:
            on_progress(_share_read.get(source_key(source), 0.0))
        return loading.result()

    def remember(self, source: RunSource, key: str, compute: Callable[[], T]) -> T:
        """`compute()`, once for all viewers, until the run's files change."""
        files = source_key(source)
        if time.monotonic() - _failed_at.get(files, float("inf")) > _RETRY_S:
            _failed_at.pop(files, None)
            _retries[files] = _retries.get(files, 0) + 1
        version = f"{files} {_retries.get(files, 0)}"
        return MEMORY.get((source.path, source.name, self.fetch_label), version, key, compute)

    def stored(
        self, source: RunSource, key: str, compute: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """`compute()` as JSON on disk, until the run's files, its run.json or our code change."""
        files = source_key(source)
        entry = digest(key, source.name, files, self.fetch_label, code_digest())

        def compute_and_store() -> dict[str, Any]:
            result: dict[str, Any] = json.loads(json.dumps(compute()))  # as a hit will give it
            if files not in _failed_at:
                disk.write_result(entry, result)
            return result

        hit = disk.read_result(entry)
        return self.remember(source, entry, compute_and_store) if hit is None else hit

    @property
    def _confined_to(self) -> tuple[Path, ...]:
        return tuple(map(_folder_of, self._targets.values())) if self._confined else ()

    def _places_of(self, source: RunSource) -> list[Path]:
        """Where a scan finds this run again, and no more of it than was asked for."""
        home = run_folder(source.path)
        if any(home.is_relative_to(folder) for folder in self.folders):
            return [home]
        return [target for target in self._targets.values() if target.is_relative_to(home)]

    def _scan_if_old(self, refresh: bool = False) -> None:
        started = time.monotonic()
        if not refresh and self._fresh_until is not None and started < self._fresh_until:
            return
        found: list[tuple[Path, RunSource]] = []
        notices: list[str] = []
        for path in self._paths:
            try:
                if self._targets[path] != path:  # the archive may have changed, or been pruned
                    self._targets[path] = readable_path(path)
                sources, left_out = scan(self._targets[path], self._confined_to)
            except ProfileError as error:
                sources, left_out = [], [str(error).replace(str(path), path.name)]
            found += [(_folder_of(self._targets[path]), source) for source in sources]
            notices += left_out
        self._sources = {source.name: source for source in with_unique_names(found)}
        self._notices = notices
        ended = time.monotonic()
        self._fresh_until = ended + max(_FRESH_S, _FRESH_SCANS * (ended - started))

    def _read(self, source: RunSource, follow: bool) -> Run:
        self._refuse_escapes(source)
        files = source_key(source)
        options = ReadOptions(
            fetch_label=self.fetch_label,
            follow=follow,
            on_progress=lambda share: _share_read.update({files: share}),
        )
        try:
            readings = read_parts(source.parts, options)
        finally:
            _share_read.pop(files, None)
        if any(may_pass(reading.notices) for reading in readings):
            _failed_at[files] = time.monotonic()
        return merge_readings(source, readings)

    def _refuse_escapes(self, source: RunSource) -> None:
        # A file may have been replaced with a link since it was listed.
        if roots := self._confined_to:
            for part in source.parts:
                for file in (*part.files, *part.context):
                    if not is_within(file.path, roots):
                        raise ProfileError(f"{file.label}: leads outside the served folders.")


def _folder_of(target: Path) -> Path:
    return run_folder(target.parent) if target.is_file() else target
