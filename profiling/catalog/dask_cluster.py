"""Fills the cache from a Dask cluster. Its workers read the files, and only tables travel."""

import asyncio
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import ProfileError
from ..readers.contract import Part, Reading, ReadOptions
from ..readers.discovery import RunSource
from ..readers.registry import unreadable
from . import buckets
from .cache import reading_code_digest
from .loading import failures_in, merge_and_store, read_guarded, run_key
from .long_runs import is_long
from .parquet import is_cached

_CONNECT_TIMEOUT_S = 10
_FIRST_WORKER_TIMEOUT_S = 60


def cache_from_cluster(
    address: str,
    sources: Sequence[RunSource],
    fetch_label: str | None,
    on_progress: Callable[[float], None],
) -> int:
    """How many parts the cluster read. Each run is stored as soon as its last part is in."""
    keys = [run_key(source, fetch_label) for source in sources]
    missing = {
        (number, place): part
        for number, source in enumerate(sources)
        if not is_cached(keys[number]) and not is_long(source)
        for place, part in enumerate(source.parts)
    }
    arrived: dict[int, dict[int, Reading]] = defaultdict(dict)
    read_count = 0
    with _connected(address) as client:
        answers = _read_remotely(client, missing, ReadOptions(fetch_label=fetch_label))
        for done, ((number, place), reading) in enumerate(answers, start=1):
            arrived[number][place] = reading
            if len(arrived[number]) == len(sources[number].parts):
                readings = [reading for _, reading in sorted(arrived.pop(number).items())]
                read_count += len(readings) - len(failures_in(readings))
                with suppress(ProfileError):  # opening it on this machine will tell
                    merge_and_store(sources[number], readings, keys[number])
            on_progress(done / len(missing))
    return read_count


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise ProfileError(
            '--scheduler needs Dask. Install it with: pip install "dask[distributed]"'
        ) from error
    try:
        asyncio.run(_knock(address))
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ProfileError(f"No Dask scheduler answers at {address} ({error}).") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_S)
        except TimeoutError as error:
            raise ProfileError(f"The Dask scheduler at {address} has no workers.") from error
        yield client


async def _knock(address: str) -> None:
    """A Client that was given a malformed address hangs, and then prints a traceback, at exit."""
    from distributed import Security
    from distributed.comm import connect

    arguments = Security().get_connection_args("client")
    await (await connect(address, _CONNECT_TIMEOUT_S, **arguments)).close()


def _read_remotely(
    client: Any, parts: dict[tuple[int, int], Part], options: ReadOptions
) -> Iterator[tuple[tuple[int, int], Reading]]:
    from distributed import CancelledError, KilledWorker, as_completed

    # As bytes, so that the scheduler needs no Stallscope to pass them on.
    requests = [pickle.dumps((part, options, reading_code_digest())) for part in parts.values()]
    futures = client.map(_task(), requests, pure=False)
    keys = dict(zip(futures, parts, strict=True))
    for future in as_completed(futures, loop=client.loop):
        key = keys[future]
        try:
            answer = pickle.loads(future.result())
        except KilledWorker:
            answer = unreadable(parts[key], "every Dask worker that tried it died")
        except ImportError as error:
            raise ProfileError(f"Stallscope is not installed on a worker ({error}).") from error
        except (CancelledError, OSError) as error:
            raise ProfileError(
                "The Dask scheduler went away. What was read is cached; run this again."
            ) from error
        except Exception as error:
            # Reading itself never raises, so the worker could not load our code or the request.
            raise ProfileError(
                f"A Dask worker failed ({type(error).__name__}: {error}). Workers need the same "
                "Python and Stallscope versions as this machine."
            ) from error
        if isinstance(answer, ProfileError):
            raise answer
        future.release()
        yield key, answer


def _task() -> Callable[[bytes], bytes]:
    module_name = __name__
    is_checkout = module_name.startswith("profiling.")
    checkout = str(Path(__file__).parents[2])

    # Nested, so that it travels as code: a worker can then find a checkout on a shared disk.
    def read_profile_part(request: bytes) -> bytes:
        import importlib
        import sys

        if is_checkout and module_name not in sys.modules:
            sys.path.insert(0, checkout)  # first: Python 3.15 has a `profiling` of its own
        answer: bytes = importlib.import_module(module_name).answer_request(request)
        return answer

    return read_profile_part


def answer_request(request: bytes) -> bytes:
    """Runs on a worker."""
    part, options, code_digest = pickle.loads(request)
    try:
        if code_digest != reading_code_digest():
            raise ProfileError("A Dask worker has another version of Stallscope than this one.")
        part = buckets.on_this_machine(part)
        buckets.fetch_for_reading([part], replace(options, on_progress=lambda share: None))
        for file in (*part.files, *part.context):
            if (
                not file.path.exists()
                and not part.unlisted_because
                and not isinstance(file, buckets.RemoteFile)
            ):
                raise ProfileError(
                    f"A Dask worker cannot see {file.path}. Workers need the files at the same "
                    "paths."
                )
    except ProfileError as error:
        return pickle.dumps(error)
    return pickle.dumps(read_guarded(part, options))
