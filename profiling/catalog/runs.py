"""The runs under some folders, with what is known of each, shared by all viewers."""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

from ..errors import ProfileError
from ..model import Run
from ..notices import Notice
from ..readers.contract import ReadOptions
from ..readers.discovery import RunSource
from ..readers.tree import is_within, printable, run_folder
from ..tuning import with_trials
from . import cache, long_runs
from .buckets import in_background, url_of
from .loading import Failures, fail_again, source_key
from .opening import checked_root, no_profile_error, readable_path, scan

T = TypeVar("T")

_FRESH_S = 5.0
_FRESH_SCANS = 30  # a listing also stays fresh for this many times what it cost
_RETRY_S = 30.0
_PROGRESS_INTERVAL_S = 0.4  # each update costs the server and the browser a redraw
_RUNS_IN_MEMORY = 8
_RESULTS_PER_RUN = 64
_LARGE_RESULTS_PER_RUN = 2


class _Once:
    """A value that the first to ask computes, while the others wait for it."""

    def __init__(self, _key: str) -> None:
        self._lock = threading.Lock()
        self._values: list[object] = []

    def get(self, compute: Callable[[], T]) -> T:
        with self._lock:
            if not self._values:
                self._values.append(compute())
        return cast(T, self._values[0])


class _Shelf:
    """What is known of one version of one run."""

    def __init__(self, version: str) -> None:
        self.version = version
        self.result = lru_cache(_RESULTS_PER_RUN)(_Once)
        self.large_result = lru_cache(_LARGE_RESULTS_PER_RUN)(_Once)
        self.share_read = 0.0
        self.failures: Failures = {}
        self.tried_at = time.monotonic()


_shelves_lock = threading.Lock()


@lru_cache(_RUNS_IN_MEMORY)
def _place_of_shelf(*_run: object) -> list[_Shelf]:
    """One place per run, for all catalogs, so that a new version replaces the one before."""
    return [_Shelf("")]


class Catalog:
    """Thread-safe. What it returns is shared between viewers, so callers must not change it.

    With `confined`, links that lead out of the roots are not followed. With `private`, nothing of
    the runs is written to the cache.
    """

    def __init__(
        self,
        roots: Sequence[str | Path],
        *,
        fetch_label: str | None = None,
        confined: bool = False,
        private: bool = False,
    ) -> None:
        self.fetch_label = fetch_label
        self._confined = confined
        self._cached = not private
        self._targets = {root: readable_path(root) for root in map(checked_root, roots)}
        self._lock = threading.RLock()
        self._sources: dict[str, RunSource] = {}
        self._notices: list[Notice] = []
        self._fresh_until: float | None = None
        # A folder may get its runs later. A file will not.
        are_files = all(isinstance(root, Path) and root.is_file() for root in self._targets)
        if roots and are_files and not self.sources():
            raise no_profile_error(", ".join(Path(root).name for root in roots), self.notices)

    @property
    def folders(self) -> tuple[Path, ...]:
        """The folders that were given whole, resolved. An archive stands for its unpacked files.

        A bucket gives none: only some of its files are here.
        """
        return tuple(path for path in self._targets.values() if path.is_dir() and not url_of(path))

    @property
    def notices(self) -> list[Notice]:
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
                    found += scan(place, self._confined_to, cached=self._cached)[0]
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
        steps: tuple[int, int] | None = None,
        device: int | None = None,
    ) -> Run:
        """Raises ProfileError. `on_progress` is called from this thread, if the load is slow.

        `steps` and `device` choose the excerpt of a run that has an outline.
        """
        shelf = self._shelf(source)
        # A tuning's result lies beside the run, which may be outside the served folders.
        is_served = any(source.path.parent.is_relative_to(top) for top in self.folders)
        key = f"\0run {is_served} {follow} {steps} {device}"

        def read() -> Run:
            self._refuse_escapes(source)
            options = ReadOptions(
                fetch_label=self.fetch_label,
                follow=follow,
                on_progress=lambda share: setattr(shelf, "share_read", share),
            )
            run = long_runs.load(
                source,
                options,
                cached=self._cached,
                failures=shelf.failures,
                steps=steps,
                device=device,
            )
            return with_trials(run, source.path) if is_served else run

        if on_progress is None:
            return _once(shelf, key, read)
        # In a thread of its own, a load survives the click that interrupts the page.
        loading = in_background(lambda: _once(shelf, key, read))
        while not wait([loading], _PROGRESS_INTERVAL_S).done:
            on_progress(shelf.share_read)
        return loading.result()

    def remember(
        self, source: RunSource, key: str, compute: Callable[[], T], *, large: bool = False
    ) -> T:
        """`compute()`, once for all viewers, until the run's files change.

        Of `large` results, which take as much memory as the run, only the latest are kept.
        """
        return _once(self._shelf(source), key, compute, large)

    def stored(
        self, source: RunSource, key: str, compute: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """`compute()` as JSON on disk, until the run's files, its run.json or our code change."""
        entry = cache.digest(
            key, source.name, source_key(source), self.fetch_label, cache.code_digest()
        )
        hit = cache.read_result(entry) if self._cached else None
        if hit is not None and (not hit["failures"] or self._fails_again(source, hit["failures"])):
            return dict(hit["result"])
        shelf = self._shelf(source)

        def compute_and_store() -> dict[str, Any]:
            result: dict[str, Any] = json.loads(json.dumps(compute()))  # as a hit will give it
            if self._cached:
                cache.write_result(entry, {"result": result, "failures": shelf.failures})
            return result

        return _once(shelf, entry, compute_and_store)

    def _shelf(self, source: RunSource) -> _Shelf:
        version = source_key(source)
        with _shelves_lock:
            place = _place_of_shelf(source.path, source.name, self.fetch_label)
            if place[0].version != version:
                place[0] = _Shelf(version)
            shelf = place[0]
            if is_due := shelf.failures and time.monotonic() - shelf.tried_at > _RETRY_S:
                shelf.tried_at = time.monotonic()
        if is_due and not self._fails_again(source, shelf.failures):
            shelf = place[0] = _Shelf(version)
        return shelf

    def _fails_again(self, source: RunSource, failures: Failures) -> bool:
        try:
            self._refuse_escapes(source)
            return fail_again(source, failures, self.fetch_label)
        except ProfileError:
            return True

    @property
    def _confined_to(self) -> tuple[Path, ...]:
        return tuple(map(_folder_of, self._targets.values())) if self._confined else ()

    def _places_of(self, source: RunSource) -> list[Path]:
        """Where a scan finds this run again, and no more of it than was asked for."""
        home = run_folder(source.path)
        if any(home.is_relative_to(folder) for folder in self._targets.values()):
            return [home]
        return [target for target in self._targets.values() if target.is_relative_to(home)]

    def _scan_if_old(self, refresh: bool = False) -> None:
        started = time.monotonic()
        if not refresh and self._fresh_until is not None and started < self._fresh_until:
            return
        found: list[tuple[Path, RunSource]] = []
        notices: list[Notice] = []
        for root in self._targets:
            try:
                if self._targets[root] != root:  # an archive may have changed, or a copy be gone
                    self._targets[root] = readable_path(root)
                sources, left_out = scan(
                    self._targets[root], self._confined_to, cached=self._cached
                )
            except ProfileError as error:
                shown = root.name if isinstance(root, Path) else root
                sources, left_out = [], [Notice("search", str(error).replace(str(root), shown))]
            found += [(_folder_of(self._targets[root]), source) for source in sources]
            notices += left_out
        self._sources = {source.name: source for source in _with_unique_names(found)}
        self._notices = notices
        ended = time.monotonic()
        self._fresh_until = ended + max(_FRESH_S, _FRESH_SCANS * (ended - started))

    def _refuse_escapes(self, source: RunSource) -> None:
        # A file may have been replaced with a link since it was listed.
        if roots := self._confined_to:
            folders: dict[Path, bool] = defaultdict(bool)
            opened = [part for part in source.parts if part.unlisted_because is None]
            for file in (file for part in opened for file in (*part.files, *part.context)):
                folder = file.path.parent
                folders[folder] = folders[folder] or is_within(folder, roots)
                is_plain = folders[folder] and not file.path.is_symlink()
                if not is_plain and not is_within(file.path, roots):
                    raise ProfileError(f"{file.label}: leads outside the served folders.")


def _once(shelf: _Shelf, key: str, compute: Callable[[], T], large: bool = False) -> T:
    with _shelves_lock:  # by itself, lru_cache may make two values for one key
        result = (shelf.large_result if large else shelf.result)(key)
    return result.get(compute)


def _folder_of(target: Path) -> Path:
    return target if target.is_dir() else run_folder(target.parent)


def _with_unique_names(found: Sequence[tuple[Path, RunSource]]) -> list[RunSource]:
    """Each run once, though roots overlap. Equal names gain the folders that tell them apart."""
    distinct: dict[Path, tuple[Path, RunSource]] = {}
    for root, source in found:
        distinct.setdefault(source.parts[0].files[0].path, (root, source))
    sources = [source for _, source in distinct.values()]
    above = [
        list((root.parent if source.name == root.name and source.path == root else root).parts[1:])
        for root, source in distinct.values()
    ]
    names = [source.name for source in sources]
    while True:
        uses = Counter(names)
        clashing = [i for i, name in enumerate(names) if uses[name] > 1 and above[i]]
        if not clashing:
            break
        for index in clashing:
            names[index] = f"{printable(above[index].pop())}/{names[index]}"
    renamed = [replace(source, name=name) for source, name in zip(sources, names, strict=True)]
    return sorted(renamed, key=lambda source: source.name)
