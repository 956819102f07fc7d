"""The job's side of `stallscope tune`: other loader settings, a pulse, and a safe place to stop.

The two sides talk through files in one folder. Outside a trial, nothing here does anything.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "STALLSCOPE_TRIAL_FOLDER"
SETTINGS = "settings.json"  # by loader name, what to change
ANY_LOADER = "*"  # in place of a name: every other loader whose dataset is indexed
# pulse-PID has lines of monotonic seconds, a kind, a count and the loader's name. The kinds are
# "train" and "evaluate" for a fetch, with the process's page faults so far, and "begin" for a pass,
# with its length or 0. With each pass come "workers" and "prefetched", the batches that they may
# have ready.
PULSE = "pulse"
HOLD = "hold"  # the number of the fetch at which every loop is to wait, and say so with hold-PID
LEAVE = "leave"  # lets the waiting loops exit
SAVING = "saving"  # locked, shared, by every process that is writing a checkpoint

_FOLDER = os.environ.get(FOLDER_VARIABLE, "")
IN_TRIAL = bool(_FOLDER)
_APPLIED_MARK = "_stallscope_tuned"
_fetch_numbers = itertools.count()


def changes_settings() -> bool:
    return IN_TRIAL and bool(json.loads(Path(_FOLDER, SETTINGS).read_text(encoding="utf-8")))


def apply(loader: Any, name: str) -> None:
    """Gives a DataLoader this trial's settings. Call it whenever one is to make an iterator."""
    if not IN_TRIAL:
        return
    is_iterable = any(kind.__name__ == "IterableDataset" for kind in type(loader.dataset).__mro__)
    length = 0
    if not is_iterable:
        with contextlib.suppress(Exception):
            length = len(loader)
    settings = json.loads(Path(_FOLDER, SETTINGS).read_text(encoding="utf-8"))
    wanted = settings.get(name, {} if is_iterable else settings.get(ANY_LOADER, {}))
    if wanted and _APPLIED_MARK not in vars(loader):
        _change(loader, wanted)
    _pulse("begin", length, name)
    _pulse("workers", loader.num_workers, name)
    _pulse("prefetched", loader.num_workers * (loader.prefetch_factor or 0), name)


def _change(loader: Any, wanted: dict[str, Any]) -> None:
    if threads := wanted.pop("worker_threads", None):
        wanted["worker_init_fn"] = functools.partial(_limit_threads, loader.worker_init_fn, threads)
    if wanted.get("num_workers", loader.num_workers) == 0:
        wanted.update(prefetch_factor=None, persistent_workers=False, timeout=0)
    elif loader.prefetch_factor is None:
        wanted.setdefault("prefetch_factor", 2)
    # A DataLoader refuses some of these as attributes once it is made.
    vars(loader).update(wanted, **{_APPLIED_MARK: True})


def before_fetch(name: str) -> None:
    """Raises SystemExit when the trial is over: a loop that asks for a batch is not saving."""
    if not IN_TRIAL:
        return
    torch, number = sys.modules.get("torch"), next(_fetch_numbers)
    _pulse("train" if torch is None or torch.is_grad_enabled() else "evaluate", page_faults(), name)
    hold = Path(_FOLDER, HOLD)
    # Ranks stop at the same fetch, or else one would wait for the other in a collective.
    if hold.exists() and number >= int(hold.read_text(encoding="utf-8")):
        Path(_FOLDER, f"{HOLD}-{os.getpid()}").touch()
        while hold.exists() and not Path(_FOLDER, LEAVE).exists():
            time.sleep(0.02)
        raise SystemExit(0)


@contextlib.contextmanager
def saving() -> Iterator[None]:
    """Keeps the trial from being stopped meanwhile. It may be nested, and used on any thread."""
    if not IN_TRIAL:
        yield
        return
    import fcntl  # not on Windows, where no trial runs

    with Path(_FOLDER, SAVING).open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            yield
        finally:
            # A worker forked meanwhile shares the lock, so closing would not release it.
            fcntl.flock(lock, fcntl.LOCK_UN)


def page_faults() -> int:
    """Those of this process that needed no disk."""
    import resource  # not on Windows, where no trial runs

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _pulse(kind: str, count: int, name: str) -> None:
    with contextlib.suppress(OSError):
        line = f"{time.monotonic():.6f} {kind} {count} {json.dumps(name)}\n"
        os.write(_pulse_file(os.getpid()), line.encode())


@functools.cache
def _pulse_file(pid: int) -> int:
    return os.open(Path(_FOLDER, f"{PULSE}-{pid}"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def _limit_threads(own_init: Callable[[int], None] | None, threads: int, worker: int) -> None:
    if own_init is not None:
        own_init(worker)
    for module, setter in (("torch", "set_num_threads"), ("cv2", "setNumThreads")):
        if module in sys.modules:
            getattr(sys.modules[module], setter)(threads)
