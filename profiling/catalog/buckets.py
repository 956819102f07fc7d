"""Runs in an object store. They are listed there, and a file is copied only when it is read.

A URL has a fixed place among the cache's copies, such as buckets/s3/team/runs for s3://team/runs.
Everything else works with those paths, so a run has the same names and labels as on disk.
"""

import errno
import functools
import io
import os
import re
import shutil
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from ..errors import ProfileError
from ..notices import Notice
from ..quantities import counted
from ..readers.contract import Part, Reading, ReadOptions
from ..readers.tree import File, Folder, is_member, printable, tree_of
from ..recorder.redaction import blank_message
from . import cache

T = TypeVar("T")

# Scheme: the package that fsspec needs for it. The scheme is also the name of our extra.
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}
_ALIASES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", re.DOTALL)  # Path() folds "//" into "/"
_CREDENTIAL = re.compile(r"\A[^/]*:.*@|\?[\w-]+=")
_AZURE_ACCOUNT = re.compile(r"\Aaz://(?P<container>[^/@]+)@(?P<account>[^/.]+)[^/]*")

_FIRST_ANSWER_S = 20.0
_ANSWER_S = 60.0
_LISTING_S = 300.0
_LOOK_BYTES = 2**18
_BLOCK_BYTES = 2**23
_REQUESTS_AT_ONCE = 8
_TIME_KEYS = ("LastModified", "updated", "last_modified", "mtime", "created")
_VERSION_KEYS = ("ETag", "etag", "generation", "created")


class StoreFailure(Exception):
    """The store as a whole failed. No OSError, so that a reader does not blame one file."""


def is_url(path: str | Path) -> bool:
    return _URL.match(str(path)) is not None


def checked_url(path: str | Path) -> str:
    """In one spelling. Raises ProfileError for a store that is not read."""
    match = _URL.match(str(path))
    assert match is not None
    scheme = _ALIASES.get(match[1].lower(), match[1].lower())
    steps = [step for step in match[2].split("/") if step]
    if _CREDENTIAL.search(match[2]):
        # Said without the address, which would also reach names, notices and the cache's paths.
        raise ProfileError(
            f"This {scheme}:// address holds a query or a password. Give the path alone, and "
            "your credentials through the store's own settings."
        )
    if scheme not in _PACKAGES:
        raise ProfileError(
            f"{path}: only local paths and s3://, gs:// or az:// addresses can be read. Copy the "
            "run to this machine, or mount it."
        )
    if not steps or not all(map(_is_plain, steps)):
        raise ProfileError(f"{path}: name a bucket, as in {scheme}://bucket/runs, without '..'.")
    return f"{scheme}://{'/'.join(steps)}"


def copy_path(url: str) -> Path:
    return _copies().joinpath(*url.replace("://", "/", 1).split("/"))


def url_of(path: Path) -> str | None:
    """The URL that this path is the copy of, if any."""
    if "buckets" not in path.parts or not path.is_relative_to(top := _copies()):
        return None
    steps = path.relative_to(top).parts
    return f"{steps[0]}://{'/'.join(steps[1:])}" if len(steps) > 1 else None


def look_up(url: str) -> "RemoteFile | None":
    """The file at this URL, or None for a folder, whose place is then made. Raises ProfileError."""
    try:
        info = _ask(url, lambda store: store.info(url), _FIRST_ANSWER_S)
        path = copy_path(url)
        _copies().mkdir(mode=0o700, exist_ok=True)
        (path.parent if info["type"] == "file" else path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ProfileError(f"{url}: cannot be opened ({error.strerror}).") from error
    except StoreFailure as error:
        raise ProfileError(str(error)) from error
    return _remote_file(url, path, info) if info["type"] == "file" else None


def list_tree(
    root: Path,
    *,
    confined_to: tuple[Path, ...] = (),
    probes: MutableMapping[str, Any] | None = None,
    one_run: bool = False,
) -> tuple[Folder, list[Notice]]:
    """As `tree.list_tree`. A store has no links, so nothing listed lies outside `root`."""
    url = url_of(root)
    if url is None:  # above the bucket
        return tree_of(root, [], probes)

    def listing(store: Any) -> list[dict[str, Any]]:
        if not one_run:
            return list(store.find(url, detail=True).values())
        found: list[dict[str, Any]] = store.ls(url, detail=True)
        for info in [info for info in found if info["type"] == "directory"]:
            if is_member(root / (name := info["name"].rstrip("/").rpartition("/")[2])):
                found += store.find(f"{url}/{name}", detail=True).values()
        return found

    try:
        infos = _ask(url, listing, _LISTING_S)
    except OSError as error:
        raise ProfileError(f"{url}: cannot be listed ({error.strerror}).") from error
    # Azure lists container/path, without the account.
    prefix = _AZURE_ACCOUNT.sub(r"az://\g<container>", url).partition("://")[2] + "/"
    files = []
    for info in infos:
        name = info["name"].lstrip("/")
        steps = name.removeprefix(prefix).split("/")
        if info["type"] == "file" and name.startswith(prefix) and all(map(_is_plain, steps)):
            files.append(_remote_file("/".join([url, *steps]), root.joinpath(*steps), info))
    return tree_of(root, files, probes)


@dataclass(frozen=True)
class RemoteFile(File):
    url: str
    errors: list[OSError] = field(default_factory=list, compare=False, repr=False)

    def state(self) -> tuple[object, ...]:
        return self.url, self.size, self.mtime_ns

    def is_readable(self) -> bool:
        return not self.errors

    def refusal(self) -> str:
        return f"{printable(self.url)}: cannot be fetched ({self.errors[-1].strerror})."

    def open(self) -> BinaryIO:
        if self.is_here():
            return super().open()
        from fsspec.spec import AbstractBufferedFile

        class Ranges(AbstractBufferedFile):  # type: ignore[misc]
            _fetch_range = self.read_range  # the store's own file would have no time limit

        ranges = Ranges(None, self.url, size=self.size, cache_type="none")
        return io.BufferedReader(ranges, _LOOK_BYTES)

    def is_here(self) -> bool:
        try:
            copy = File.at(self.path)
        except OSError:
            return False
        return (copy.size, copy.mtime_ns) == (self.size, self.mtime_ns)

    def fetched(self, on_bytes: Callable[[int], object] = int) -> Path:
        if not self.is_here():
            with cache.drafted(self.path) as draft:
                if self.size > shutil.disk_usage(draft.parent).free:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                with draft.open("wb") as copy:
                    for start in range(0, self.size, _BLOCK_BYTES):
                        on_bytes(copy.write(self.read_range(start, start + _BLOCK_BYTES)))
                os.utime(draft, ns=(self.mtime_ns, self.mtime_ns))
        cache.mark_used(self.path)
        return self.path

    def read_range(self, start: int, end: int) -> bytes:
        if start >= (end := min(end, self.size)):
            return b""
        try:
            content: bytes = _ask(
                self.url, lambda s: s.cat_file(self.url, start=start, end=end), _ANSWER_S
            )
        except OSError as error:
            self.errors.append(error)
            raise
        return content


def fetch_for_reading(parts: Sequence[Part], options: ReadOptions) -> ReadOptions:
    """Copies what these parts need. Returns options whose progress goes on from there.

    Raises ProfileError if the store fails. A file that it refuses is left to `with_refusals`.
    """
    needed = (file for part in parts for file in (*part.files, *part.context))
    remote = list({file.path: file for file in needed if isinstance(file, RemoteFile)}.values())
    for file in remote:
        cache.mark_used(file.path)  # so that the new copies do not push it out
    missing = [file for file in remote if not file.is_here()]
    if not missing:
        return options
    if (report := options.on_progress) is None:
        _fetch_aloud(missing)
        return options
    # Fetching takes most of the time.
    _fetch(missing, lambda share: report(0.8 * share))
    return replace(options, on_progress=lambda share: report(0.8 + 0.2 * share))


def with_refusals(part: Part, reading: Reading) -> Reading:
    """To its reader a refused file was merely absent. This gives the store's reason instead."""
    refused = [
        file
        for file in (*part.files, *part.context)
        if isinstance(file, RemoteFile) and file.errors and not file.is_here()
    ]
    if not refused:
        return reading
    labels = tuple(f"{file.label}:" for file in refused)
    others = [notice for notice in reading.notices if not notice.startswith(labels)]
    reasons = [Notice("unreadable", file.refusal()) for file in refused]
    return replace(reading, notices=(*reasons, *others))


def mirror(folder: Path, wanted: Callable[[Folder], Iterable[File]]) -> None:
    """Makes the folder hold today's copy of each wanted file, and no outdated copy."""
    folders = list(list_tree(folder)[0].walk())
    listed = [file for own in folders for file in own.files.values()]
    remote = [file for file in listed if isinstance(file, RemoteFile)]
    current = {file.path for file in remote if file.is_here()}
    for copy in list(folder.rglob("*")):
        if copy.is_file() and copy not in current and not cache.is_draft(copy):
            copy.unlink(missing_ok=True)
    needed = {file.path for own in folders for file in wanted(own)} - current
    if missing := [file for file in remote if file.path in needed]:
        _fetch_aloud(missing)
    for file in missing:
        if not file.is_here() and any(isinstance(e, PermissionError) for e in file.errors):
            raise ProfileError(file.refusal())


def _fetch_aloud(files: Sequence[RemoteFile]) -> None:
    """With a bar on a terminal, and one line in a log."""
    from rich.console import Console
    from rich.filesize import decimal
    from rich.progress import Progress

    title = f"Fetching {counted(len(files), 'file')}, {decimal(sum(file.size for file in files))}"
    console = Console(stderr=True)
    if not console.is_terminal:
        print(f"{title}.", file=sys.stderr)
        return _fetch(files, float)
    with Progress(console=console, transient=True) as progress:
        task = progress.add_task(title, total=1.0)
        return _fetch(files, lambda share: progress.update(task, completed=share))


def on_this_machine(part: Part) -> Part:
    """For a part that was listed on another machine, whose cache is elsewhere."""

    def moved(files: tuple[File, ...]) -> tuple[File, ...]:
        return tuple(
            replace(file, path=copy_path(file.url)) if isinstance(file, RemoteFile) else file
            for file in files
        )

    return replace(part, files=moved(part.files), context=moved(part.context))


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one does not hold up a process that was told to stop."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _fetch(files: Sequence[RemoteFile], on_progress: Callable[[float], object]) -> None:
    total_bytes, fetched_bytes = sum(file.size for file in files) or 1, 0
    stopped = threading.Event()

    def count(size: int) -> None:
        nonlocal fetched_bytes
        if stopped.is_set():
            raise StoreFailure
        fetched_bytes += size
        on_progress(fetched_bytes / total_bytes)

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        fetches = {threads.submit(file.fetched, count): file for file in files}
        try:
            for fetch in as_completed(fetches):
                if fetch.exception() in fetches[fetch].errors:
                    # One refused file hides no other, and no outdated copy may stand in for it.
                    fetches[fetch].path.unlink(missing_ok=True)
                else:
                    fetch.result()
        except OSError as error:
            url = fetches[fetch].url
            raise ProfileError(f"{url}: cannot be fetched ({error.strerror}).") from error
        except StoreFailure as error:
            raise ProfileError(str(error)) from error
        finally:
            stopped.set()
            threads.shutdown(cancel_futures=True)


def _ask(url: str, request: Callable[[Any], T], within_s: float) -> T:
    """The store's answer. Each client retries in its own way, some for many minutes.

    Raises OSError if this object is absent or forbidden, and else StoreFailure.
    """
    scheme, _, rest = url.partition("://")
    bucket = f"{scheme}://{rest.partition('/')[0]}"
    account = azure["account"] if (azure := _AZURE_ACCOUNT.match(url)) else None
    answer = in_background(lambda: request(_store(scheme, account)))
    try:
        return answer.result(within_s)
    except ImportError as error:
        raise StoreFailure(
            f"{url}: reading it needs the package {_PACKAGES[scheme]}. Install it with: "
            f'pip install {_PACKAGES[scheme]}, or install Stallscope with its "{scheme}" extra.'
        ) from error
    except FileNotFoundError as error:
        cause = f"no such bucket or path, or {bucket} is hidden from your credentials"
        raise FileNotFoundError(errno.ENOENT, cause) from error
    except Exception as error:
        if _is_forbidden(error):
            cause = f"permission denied: your credentials must allow listing and reading {bucket}"
            raise PermissionError(errno.EACCES, cause) from error
        if not answer.done():
            raise StoreFailure(f"{url}: the store gave no answer in {within_s:g} s.") from error
        # A client's message may hold a signed URL.
        cause = blank_message(str(error))[:300] or type(error).__name__
        raise StoreFailure(f"{url}: the store cannot be read ({cause}).") from error


def _is_forbidden(error: Exception) -> bool:
    """s3fs raises PermissionError, gcsfs a plain OSError, and adlfs the Azure client's own."""
    return (
        isinstance(error, PermissionError)
        or (isinstance(error, OSError) and str(error).startswith("Forbidden"))
        or getattr(error, "status_code", None) == 403
    )


@functools.cache  # fsspec keeps a client per thread, and each request has a thread of its own
def _store(scheme: str, account: str | None) -> Any:
    import fsspec

    options = {} if account is None else {"account_name": account}
    return fsspec.filesystem(scheme, use_listings_cache=False, skip_instance_cache=True, **options)


def _copies() -> Path:
    return cache.folder_for_copies("buckets")


def _is_plain(step: str) -> bool:
    """Whether a key's piece stays one name on any disk."""
    return step not in ("", ".", "..") and not re.search(r"[\\\0]|^[A-Za-z]:", step)


def _remote_file(url: str, path: Path, info: dict[str, Any]) -> RemoteFile:
    written = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
    if isinstance(written, str):
        written = datetime.fromisoformat(written)
    seconds = int(written.timestamp() if isinstance(written, datetime) else written)
    # S3's times are whole seconds. The version takes the fraction's place, so that a file's size
    # and time tell its versions apart, as on disk.
    version = str(next((info[key] for key in _VERSION_KEYS if info.get(key)), ""))
    fraction_us = zlib.crc32(version.encode()) % 10**6
    return RemoteFile(path, int(info["size"]), seconds * 10**9 + fraction_us * 1000, url)
