"""What the recorder knows of each kind of loader and of its batches. It imports none of them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

from . import places
from .files import UNKNOWN, reraise_if_signalled, warn_once

_KINDS = (
    ("torchdata.nodes", "nodes"),
    ("grain.", "Grain"),
    ("tensorflow.", "tf.data"),
    ("mindspore.", "MindSpore"),
)
# Their iterable datasets give each worker shards of its own.
_SHARDING_LIBRARIES = ("datasets", "litdata", "streaming")
_MAX_STAGES, _MAX_MEMBERS, _MAX_FORMS = 200, 8, 1000
_ARRAY, _SEQUENCE, _MAPPING, _OTHER = "array", "sequence", "mapping", "other"
_FORMS: dict[type, str] = {}


def is_data_loader(iterable: object) -> bool:
    """True for a DataLoader, and for its iterator. Accelerate's wrappers are not: see `base_of`."""
    return _has_base(iterable, "torch", "DataLoader", "_BaseDataLoaderIter")


def base_of(iterable: object) -> object:
    """The DataLoader inside one of Accelerate's, which pass for it by their `__class__`."""
    if _has_base(iterable, "accelerate", "DataLoaderAdapter"):
        return vars(iterable).get("base_dataloader", iterable)
    return iterable


def describe(iterable: object) -> dict[str, Any]:
    """The keys of a `loader` event. What is unknown is None."""
    if is_data_loader(iterable):
        return _describe_data_loader(iterable)
    modules = [kind.__module__ for kind in type(iterable).__mro__]
    kind = next((k for prefix, k in _KINDS if any(m.startswith(prefix) for m in modules)), None)
    if kind == "Grain":
        return {"kind": kind, **_describe_grain(iterable)}
    if kind == "nodes":
        return {"kind": kind, **_describe_nodes(iterable)}
    if kind == "MindSpore":
        stages = list(_stages(iterable, "children"))
        return {
            "kind": kind,
            "workers": max(_each(stages, "num_parallel_workers"), default=None),
            "batch_size": next(_each(stages, "batch_size"), None),
        }
    return {"kind": kind}


def level_reader(iterator: Any, capacity: int) -> Callable[[], int]:
    """A function that counts a DataLoader's ready batches. It reads private attributes."""

    def ready_batches() -> int:
        try:
            # A task is (worker,) until its batch arrives out of turn, and then (worker, batch).
            tasks = iterator._task_info
            parked = sum(map(len, tasks.values())) - len(tasks)
            ready = int(iterator._data_queue.qsize() + parked)
        except Exception as error:
            reraise_if_signalled(error)
            warn_once("level", f"the loader's queue level cannot be read ({error!r}).")
            return UNKNOWN
        # The end markers of an IterableDataset pass through the same queue.
        return capacity if ready > capacity else ready

    return ready_batches


def count_samples(batch: object, batch_size: int | None) -> int:
    """The batch's leading dimension, unless that cannot count samples; then the batch size."""
    try:
        leading = _leading_dimension(batch, 3)
    except Exception as error:  # a shape that is symbolic, or the user's own
        reraise_if_signalled(error)
        leading = None
    # More than the batch size is time steps, or the nodes of graphs.
    if leading is None or (batch_size and leading > batch_size):
        return batch_size or UNKNOWN
    return leading


def _leading_dimension(batch: Any, depth: int) -> int | None:
    form = _FORMS.get(type(batch)) or _form_of(type(batch))
    if form is _ARRAY:
        shape = batch.shape
        return int(shape[0]) if len(shape) else None
    if form is _OTHER:
        return None
    # A list of arrays may be a batch that was not stacked, so an array beside it says more.
    nested = []
    for member in batch if form is _SEQUENCE else batch.values():
        if (_FORMS.get(type(member)) or _form_of(type(member))) is not _ARRAY:
            nested.append(member)
            if len(nested) > _MAX_MEMBERS:
                break
        elif len(shape := member.shape):
            return int(shape[0])
    found = (_leading_dimension(member, depth - 1) for member in nested) if depth else ()
    return next((leading for leading in found if leading is not None), None)


def _form_of(kind: type) -> str:
    if hasattr(kind, "shape"):
        form = _ARRAY
    elif issubclass(kind, (tuple, list)):
        form = _SEQUENCE
    else:
        form = _MAPPING if issubclass(kind, Mapping) else _OTHER
    if len(_FORMS) < _MAX_FORMS:
        _FORMS[kind] = form
    return form


def _describe_data_loader(loader: object) -> dict[str, Any]:
    workers = _setting(loader, "num_workers", int)
    prefetch_factor = _setting(loader, "prefetch_factor", int) if workers else None
    dataset = getattr(loader, "dataset", None)
    if _has_base(dataset, "accelerate", "IterableDatasetShard"):
        dataset = vars(dataset).get("dataset")
    is_iterable = None if dataset is None else _has_base(dataset, "torch", "IterableDataset")
    batch_sampler = getattr(loader, "batch_sampler", None)
    return {
        "kind": "DataLoader",
        "workers": workers,
        "prefetch_factor": prefetch_factor,
        "capacity": workers * prefetch_factor if workers and prefetch_factor else None,
        "persistent_workers": _setting(loader, "persistent_workers", bool),
        "pin_memory": _setting(loader, "pin_memory", bool),
        "batch_size": _setting(loader, "batch_size", int) or _setting(batch_sampler, "batch_size"),
        "uses_threads": False,
        "iterable": is_iterable,
        "shards": _shards(dataset, getattr(loader, "worker_init_fn", None))
        if is_iterable
        else None,
    }


def _shards(dataset: object, start_worker: object) -> bool | None:
    """True if its code asks which of how many workers it runs in. It may do so out of sight."""
    kinds = type(dataset).__mro__
    if any(map(_is_of_a_sharding_library, kinds)):
        return True
    stages = getattr(dataset, "__dict__", {}).get("pipeline")  # WebDataset's
    if isinstance(stages, list) and any(
        getattr(stage, "__name__", None) == "split_by_worker" for stage in stages
    ):
        return True
    methods = (m for k in kinds if not k.__module__.startswith("torch") for m in vars(k).values())
    for function in (*methods, start_worker):
        code = getattr(function, "__code__", None)
        if isinstance(code, CodeType) and {"get_worker_info", "num_workers"} <= {*code.co_names}:
            return True
    return None


def _is_of_a_sharding_library(kind: type) -> bool:
    """Many projects have a `datasets.py` of their own."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or "<none>"
    is_named = kind.__module__.partition(".")[0] in _SHARDING_LIBRARIES
    return is_named and not places.is_own(file, kind.__module__)


def _describe_grain(dataset: object) -> dict[str, Any]:
    stages = list(_stages(dataset, "_parents", "_dataset", "_datasets"))
    processes = sum(type(stage).__name__ == "ProcessPrefetchIterDataset" for stage in stages)
    read_options = [
        vars(stage)["_read_options"] for stage in stages if "_read_options" in vars(stage)
    ]
    if not read_options and _has_base(dataset, "grain", "MapDataset"):
        read_options = [sys.modules["grain._src.python.options"].ReadOptions()]
    buffer_size = next(_each(read_options, "prefetch_buffer_size"), None)
    threads = 0 if buffer_size == 0 else next(_each(read_options, "num_threads"), None)
    return {
        "workers": processes or threads,
        "uses_threads": not processes and bool(threads),
        "batch_size": next(_each(stages, "batch_size"), None),
    }


def _describe_nodes(loader: object) -> dict[str, Any]:
    stages = list(_stages(loader, "root", "source"))
    mappers = [stage for stage in stages if _setting(stage, "num_workers")]
    prefetch_factor = next(_each(stages, "prefetch_factor"), None)
    widest = max(mappers, key=lambda stage: stage.num_workers, default=None)
    if widest is None:  # a Prefetcher's thread does all that comes before it
        workers, uses_threads = int(bool(prefetch_factor)), bool(prefetch_factor)
    else:
        workers, uses_threads = widest.num_workers, getattr(widest, "method", None) == "thread"
    return {"workers": workers, "uses_threads": uses_threads, "prefetch_factor": prefetch_factor}


def _stages(last: object, *links: str) -> Iterator[Any]:
    """A pipeline's stages from its end, through the attributes that hold each one's inputs."""
    library = ("grain.", "torchdata.", "mindspore.")
    waiting, seen = [last], {id(last)}
    while waiting and len(seen) < _MAX_STAGES:
        stage = waiting.pop(0)
        yield stage
        for link in links:
            held = vars(stage).get(link)
            for other in held[:_MAX_STAGES] if isinstance(held, (list, tuple)) else [held]:
                is_stage = any(k.__module__.startswith(library) for k in type(other).__mro__)
                if is_stage and id(other) not in seen and hasattr(other, "__dict__"):
                    seen.add(id(other))
                    waiting.append(other)


def _each(stages: list[Any], name: str) -> Iterator[int]:
    return (value for stage in stages if (value := _setting(stage, name)) is not None)


def _has_base(found: object, library: str, *names: str) -> bool:
    return any(
        kind.__name__ in names and kind.__module__.startswith(library)
        for kind in type(found).__mro__
    )


def _setting(holder: object, name: str, kind: type = int) -> Any:
    # A loader's iterator has the same settings, with an underscore.
    for spelling in (name, f"_{name}"):
        try:
            value = getattr(holder, spelling)
        except Exception:
            continue
        if hasattr(value, "__index__"):  # NumPy's integers too
            return kind(value)
    return None
