"""What the recorder knows of PyTorch's DataLoader. It never imports torch itself."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .files import UNKNOWN_LEVEL
from .warning import warn_once

# Set on a loader that `record()` has wrapped, so that `stallscope record` leaves it alone.
WRAPPED_MARK = "_stallscope_wrapped"


def is_data_loader(iterable: object) -> bool:
    """True for a DataLoader, and for its iterator."""
    return any(
        kind.__name__ in ("DataLoader", "_BaseDataLoaderIter") for kind in type(iterable).__mro__
    )


def in_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def gradients_enabled() -> bool | None:
    torch = sys.modules.get("torch")
    return None if torch is None else bool(torch.is_grad_enabled())


def describe(iterable: object) -> dict[str, Any]:
    """The loader's entries in the side file. What is unknown is None."""
    workers = _setting(iterable, "num_workers", int)
    prefetch_factor = _setting(iterable, "prefetch_factor", int) if workers else None
    return {
        "framework": "PyTorch" if is_data_loader(iterable) else None,
        "workers": workers,
        "prefetch_factor": prefetch_factor,
        "capacity": workers * prefetch_factor if workers and prefetch_factor else None,
        "persistent_workers": _setting(iterable, "persistent_workers", bool),
        "pin_memory": _setting(iterable, "pin_memory", bool),
        "batch_size": _setting(iterable, "batch_size", int),
    }


def level_reader(iterator: Any, capacity: int) -> Callable[[], int]:
    """A function that counts the batches that are ready. It reads private attributes."""

    def ready_batches() -> int:
        try:
            # A task is (worker,) until its batch arrives out of turn, and then (worker, batch).
            tasks = iterator._task_info
            parked = sum(map(len, tasks.values())) - len(tasks)
            ready = int(iterator._data_queue.qsize() + parked)
        except Exception as error:
            warn_once("level", f"the loader's queue level cannot be read ({error!r}).")
            return UNKNOWN_LEVEL
        # The end markers of an IterableDataset pass through the same queue.
        return capacity if ready > capacity else ready

    return ready_batches


def _setting(iterable: object, name: str, kind: type) -> Any:
    # A loader's iterator has the same settings, with an underscore.
    for spelling in (name, f"_{name}"):
        try:
            value = getattr(iterable, spelling)
        except Exception:
            continue
        if hasattr(value, "__index__"):  # NumPy's integers too
            return kind(value)
    return None
