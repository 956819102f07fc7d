"""Times what the loop does: fetches, epochs, updates and saves. This code runs in every step."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from types import FrameType, GeneratorType
from typing import Any

from . import batches, library, trial
from .files import (
    FAILED,
    GRADIENTS_OFF,
    IN_BACKGROUND,
    REPEATED,
    UNKNOWN,
    Options,
    reraise_if_signalled,
    warn_once,
)
from .lanes import Lane
from .library import Probe
from .loaders import REGISTRY, Loader, Origin
from .proxy import Proxy, fitted
from .recording import Recording
from .session import STATE
from .stack_tree import stack_of
from .system import own_cpu_ns
from .tracing import TRACER

_FRONT_READS_AHEAD = 1

# PyTorch's own, once it is imported. What torch.compile traces must be as if we were not there.
is_compiling: Callable[[], bool] = bool
gradients_enabled: Callable[[], bool | None] = type(None)


class _Compiled:
    """A compiled graph can make no call of ours, but it does repeat an assignment."""

    has_updated = False


_COMPILED = _Compiled()


def open_loader(iterable: object, options: Options, at: FrameType | Origin) -> Loader | None:
    """The loader, with its recording begun. None if it is not to be recorded."""
    try:
        if STATE.in_worker:
            return None
        loader = REGISTRY.loader_of(iterable, options, at)
        recording = None if loader is None else STATE.recording_for(options, loader)
        if loader is None or recording is None:
            return None
        loader.library, facts = library.describe(iterable)
        if trial.IN_TRIAL and loader.library and loader.library.before_epoch:
            loader.library.before_epoch(iterable, loader.name)
            facts = library.describe(iterable)[1]
        recording.add_loader(loader, {**facts, **(loader.front or {})})
        STATE.current = recording
        lane = STATE.local.lane
        if recording.loop is None and (lane.is_main or lane.ident == loader.made_on):
            recording.loop = lane
    except Exception as error:
        reraise_if_signalled(error)
        warn_once("begin", f"a loader cannot be recorded ({error!r}).")
        return None
    return loader


def _is_part_of_another(lane: Lane, options: Options) -> bool:
    """A loader inside a dataset is part of that one's work."""
    outer = lane.inside
    return outer is not None and not (lane.in_wrapper and options.folder == outer.options.folder)


def begin_epoch(
    iterable: Any, begin: Callable[[Any], Any], options: Options, at: FrameType | Origin
) -> tuple[Any, Loader | None]:
    """`begin(iterable)`, timed, and the loader if its fetches are to be timed too."""
    lane = STATE.local.lane
    if _is_part_of_another(lane, options):
        return begin(iterable), None
    _note_compiled_update()
    loader = open_loader(iterable, options, at)
    if loader is None or loader.recording is None:
        return begin(iterable), None
    recording, outer, in_wrapper = loader.recording, lane.inside, lane.in_wrapper
    loader.worker_numbers, loader.in_epoch = itertools.count(), True
    loader.epochs += 1
    start_ns = lane.start_ns = perf_counter_ns()
    lane.inside, lane.in_wrapper = loader, False
    try:
        iterator = begin(iterable)
    finally:
        lane.inside, lane.in_wrapper = outer, in_wrapper
    try:
        caller = sys._getframe(1)
        details = {"gradients": gradients_enabled(), "frame": stack_of(caller)}
        _add_span("epoch_start", loader, lane, start_ns, **details)
    except Exception as error:
        recording.journal.fail(error)
    return iterator, loader


def end_epoch(loader: Loader, end: Callable[[], Any]) -> Any:
    """`end()`, timed, for a library that stops its workers in a call of its own."""
    lane = STATE.local.lane
    if lane.inside is not None:
        return end()
    start_ns = lane.start_ns = perf_counter_ns()
    lane.inside = loader
    try:
        return end()
    finally:
        lane.inside = None
        _end_epoch(loader, lane, start_ns)


def timed_iter(
    iterable: Any, begin: Callable[[Any], Iterator[Any]], options: Options, at: FrameType | Origin
) -> Iterator[Any]:
    """`begin(iterable)` with its fetches timed. If it cannot be recorded, the plain iterator."""
    if library.base_of(iterable) is not iterable:
        return timed_front(iterable, begin, options, at)
    iterator, loader = begin_epoch(iterable, begin, options, at)
    if loader is None:
        return iterator  # type: ignore[no-any-return]
    return timed_iterator(iterator, loader, is_wrapper=loader.library is None)


def timed_front(
    front: Any,
    begin: Callable[[Any], Iterator[Any]],
    options: Options,
    at: FrameType | Origin,
    **facts: Any,
) -> Iterator[Any]:
    """The same for a loader that reads ahead from a real one, whose epoch its first fetch begins.

    The rows hold the front's time, which is the loop's wait, and the real loader's id.
    """
    if _is_part_of_another(STATE.local.lane, options):
        return begin(front)
    loader = open_loader(library.base_of(front), options, at)
    if loader is None or loader.recording is None:
        return begin(front)
    loader.front = {**(loader.front or {}), **facts}
    loader.recording.add_loader(loader, {**loader.facts, **facts})
    loader.read_ahead.clear()
    return timed_iterator(begin(front), loader, is_wrapper=True)


def timed_iterator(iterator: Any, loader: Loader, is_wrapper: bool = False) -> Iterator[Any]:
    return fitted(TimedIterator, iterator)(iterator, loader, is_wrapper)


def probe_of(iterator: object, loader: Loader) -> Probe | None:
    make = None if loader.library is None else loader.library.probe
    return None if make is None else make(iterator, loader.facts)


def timed_fetch(
    loader: Loader,
    fetch: Callable[[Any], Any],
    iterator: object,
    probe: Probe | None = None,
    is_wrapper: bool = False,
) -> Any:
    """`fetch(iterator)`, with its row."""
    lane, recording = STATE.local.lane, loader.recording
    if lane.inside is not None:
        return _inner_fetch(lane, loader, fetch, iterator, probe, is_wrapper)
    if trial.IN_TRIAL:
        trial.before_fetch(STATE.finish)
        trial.keep_to_this_machine(_is_fetching)
    if recording is None or not recording.journal.is_open:
        return fetch(iterator)
    flags = 0
    if lane.is_main or lane.ident == loader.made_on:
        if _COMPILED.has_updated:
            _note_compiled_update()
        STATE.current, recording.loop = recording, lane
        if recording.options.trace:
            recording.trace_step()
    else:
        flags = IN_BACKGROUND
        if lane.prefetches is not loader:
            lane.prefetches = loader
            recording.threads.watch(lane.thread, loader.id, None, loader.facts.get("workers") or 0)
    lane.ready = UNKNOWN if probe is None else probe.ready(iterator)
    lane.in_wrapper, lane.inner, lane.inner_fetches, lane.inner_ns = is_wrapper, None, 0, 0
    lane.start_ns, lane.cpu_ns = perf_counter_ns(), own_cpu_ns()
    lane.inside = loader
    try:
        batch = fetch(iterator)
    except StopIteration:
        if not flags or loader.front is None:  # else the front still has batches to give
            _end_epoch(loader, lane, lane.start_ns)
        raise
    except Exception:
        _add_fetch(recording, loader, lane, flags | FAILED, None, None, None)
        raise
    finally:
        lane.inside, lane.in_wrapper = None, False
    _add_fetch(recording, loader, lane, flags, batch, iterator, probe)
    return batch


def _add_fetch(
    recording: Recording,
    loader: Loader,
    lane: Lane,
    flags: int,
    batch: object,
    iterator: object,
    probe: Probe | None,
) -> None:
    running_us, end_ns = (own_cpu_ns() - lane.cpu_ns) // 1000, perf_counter_ns()
    try:
        start_us = (lane.start_ns - recording.journal.origin_ns) // 1000
        wait_us = (end_ns - lane.start_ns) // 1000
        shape, inner = batches.shape_of(batch), lane.inner
        is_front = loader.front is not None and not loader.facts.get("dispatches")
        if flags & FAILED:
            items, batch_flags, tokens = UNKNOWN, 0, UNKNOWN
        elif inner is not None and inner.read_ahead and (is_front or lane.inner_fetches == 1):
            ahead = inner.read_ahead
            items, batch_flags, tokens = ahead.popleft() if is_front else ahead.pop()
        else:
            items, batch_flags, tokens = _contents(loader, batch, shape, iterator, probe)
            if flags & IN_BACKGROUND and is_front:  # the front's own thread reads ahead
                loader.read_ahead.append((items, batch_flags, tokens))
        flags |= batch_flags | (GRADIENTS_OFF if gradients_enabled() is False else 0)
        if is_front and (skipped := lane.inner_fetches - 1 - _FRONT_READS_AHEAD) > 0:
            recording.journal.add("skipped", loader=loader.id, start_us=start_us, count=skipped)
        loader = inner or loader
        inner_us = UNKNOWN if inner is None else min(wait_us, lane.inner_ns // 1000)
        row = [start_us, wait_us, running_us, loader.id, lane.ready, items, flags]
        recording.fetches.add([*row, recording.shapes.id_of(shape), tokens, inner_us])
        if not flags & IN_BACKGROUND:
            loader.busy_us += wait_us
            loader.running_us += running_us
            loader.batches += 1
            _note_beat(recording)
    except Exception as error:
        recording.journal.fail(error)


def _contents(
    loader: Loader, batch: object, shape: batches.Shape, iterator: object, probe: Probe | None
) -> tuple[int, int, int]:
    """The dataset's items in a batch, its flags and its tokens."""
    leading = batches.leading_dimension(shape)
    items, is_repeated = (UNKNOWN, False) if probe is None else probe.drawn(iterator, leading)
    if items == UNKNOWN and leading != UNKNOWN:
        read_ahead = [drawn for drawn, _, _ in loader.read_ahead.copy()]
        if leading == loader.facts.get("batch_size") or leading in read_ahead:
            items = leading
    return items, REPEATED if is_repeated else 0, batches.count_tokens(batch)


def _is_fetching() -> bool:
    return STATE.local.lane.inside is not None


def _inner_fetch(
    lane: Lane,
    loader: Loader,
    fetch: Callable[[Any], Any],
    iterator: object,
    probe: Probe | None,
    is_wrapper: bool,
) -> Any:
    """A wrapper's fetch takes the id and the level of the real loader that it reads from."""
    outer, recording = lane.inside, loader.recording
    if outer is None or not lane.in_wrapper or recording is None:
        return fetch(iterator)
    if recording is not outer.recording or (is_wrapper and loader.front is not None):
        return fetch(iterator)
    if not lane.inner_fetches and probe is not None:
        lane.ready = probe.ready(iterator)
    lane.inside, lane.in_wrapper, lane.inner = loader, False, loader
    lane.inner_fetches += 1
    start_ns = perf_counter_ns()
    try:
        batch = fetch(iterator)
    except StopIteration:
        if loader is not outer:  # a front still has a batch to give
            _end_epoch(loader, lane, start_ns)
        raise
    finally:
        lane.inner_ns += max(0, perf_counter_ns() - max(start_ns, lane.start_ns))
        lane.inside, lane.in_wrapper = outer, True
    try:
        loader.read_ahead.append(_contents(loader, batch, batches.shape_of(batch), iterator, probe))
    except Exception as error:
        recording.journal.fail(error)
    return batch


def _end_epoch(loader: Loader, lane: Lane, start_ns: int) -> None:
    if loader.in_epoch:  # an iterator may be asked again after its end
        loader.in_epoch = False
        _add_span("epoch_end", loader, lane, start_ns)


def _add_span(event: str, loader: Loader, lane: Lane, start_ns: int, **details: object) -> None:
    """Ends now. A wrapper's fetch around it begins anew, so that the two do not overlap."""
    if loader.recording is not None:
        journal = loader.recording.journal
        journal.add_span(event, start_ns, perf_counter_ns(), loader=loader.id, **details)
        lane.start_ns, lane.cpu_ns = perf_counter_ns(), own_cpu_ns()


def _note_beat(recording: Recording) -> None:
    recording.beats += 1
    if recording.beats >= recording.next_look_at_beat:
        recording.look_around(sys._getframe(1))


class TimedIterator(Proxy):
    """A class and no generator, because a loop may catch a bad batch's error and go on."""

    __slots__ = ("__fetch",)

    def __init__(self, iterator: Iterator[Any], loader: Loader, is_wrapper: bool) -> None:
        super().__init__(iterator)
        probe = None if is_wrapper else probe_of(iterator, loader)
        self.__fetch = functools.partial(timed_fetch, loader, next, iterator, probe, is_wrapper)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if is_compiling():
            return next(self.__wrapped__)
        return self.__fetch()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return iter, (self.__wrapped__,)


def timed_function(function: Callable[..., Any], options: Options, origin: Origin) -> Any:
    """Each call is a fetch. If it is a generator function, each value that it yields is."""
    is_generator = inspect.isgeneratorfunction(function)
    found: list[Loader] = []

    @functools.wraps(function)
    def fetch_function(*arguments: Any, **keywords: Any) -> Any:
        if is_compiling() or STATE.in_worker:
            return function(*arguments, **keywords)
        if is_generator:
            generator: GeneratorType[Any, Any, Any] = function(*arguments, **keywords)
            return timed_iter(generator, iter, options, origin)
        recording = found[0].recording if found else None
        # The first call opens it, and so does the first after a fork or a change of rank.
        if recording is None or (not recording.journal.is_open and _is_replaced(recording)):
            if STATE.local.lane.inside is not None:
                return function(*arguments, **keywords)
            loader = open_loader(function, options, origin)
            if loader is None or loader.recording is None:
                return function(*arguments, **keywords)
            found[:] = [loader]
        return timed_fetch(found[0], _call, (function, arguments, keywords), None, True)

    return fetch_function


def _is_replaced(recording: Recording) -> bool:
    return STATE.recordings.get(recording.options.folder) is not recording


def _call(call: tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]) -> Any:
    return call[0](*call[1], **call[2])


def _training(lane: Lane) -> Recording | None:
    """The recording that a backward pass or an update on this thread belongs to."""
    if lane.inside is not None:
        return None
    try:
        recording = STATE.training()
    except Exception as error:
        reraise_if_signalled(error)
        warn_once("begin", f"the job cannot be recorded ({error!r}).")
        return None
    # The thread that trains is the loop, unless the model is updated from a backward hook.
    if recording is not None and (recording.loop is None or lane.is_main):
        recording.loop = lane
    return recording


def note_update(optimizer: object) -> None:
    """An optimizer's step has ended."""
    if is_compiling():
        _COMPILED.has_updated = True
    elif (recording := _training(STATE.local.lane)) is not None:
        if trial.IN_TRIAL:
            trial.keep_to_this_machine(_is_fetching)
        try:
            recording.add_update(optimizer)
            _note_beat(recording)
        except Exception as error:
            recording.journal.fail(error)
    else:
        TRACER.stop_if_running()  # the recording has ended before the job


def _note_compiled_update() -> None:
    """At the loop's next call that is not compiled."""
    if _COMPILED.has_updated:
        _COMPILED.has_updated = False
        note_update(_COMPILED)


def timed_backward(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_backward)
    def backward(*arguments: Any, **keywords: Any) -> Any:
        if is_compiling():
            return run_backward(*arguments, **keywords)
        lane = STATE.local.lane
        _note_compiled_update()
        recording = None if lane.in_backward or lane.in_compiler else _training(lane)
        if recording is None or lane is not recording.loop:
            return run_backward(*arguments, **keywords)
        lane.in_backward, start_us = True, recording.journal.now_us()
        try:
            return run_backward(*arguments, **keywords)
        finally:
            lane.in_backward = False
            recording.backwards.add([start_us, recording.journal.now_us()])
            _note_beat(recording)

    return backward


def timed_save(save: Callable[..., Any], call: str) -> Callable[..., Any]:
    @functools.wraps(save)
    def save_checkpoint(*arguments: Any, **keywords: Any) -> Any:
        if is_compiling():
            return save(*arguments, **keywords)
        _note_compiled_update()
        recording, lane = STATE.current, STATE.local.lane
        caller = sys._getframe(1)
        # A tensor that is pickled saves itself into memory.
        is_pickling = caller.f_globals.get("__name__") == "torch.storage"
        if lane.is_saving or lane.inside is not None or is_pickling or STATE.in_worker:
            return save(*arguments, **keywords)
        if trial.IN_TRIAL:
            trial.before_save()
        if recording is None or not recording.journal.is_open:
            return save(*arguments, **keywords)
        journal, background = recording.journal, lane is not recording.loop
        start_ns, where = perf_counter_ns(), {"call": call, "frame": stack_of(caller)}
        at_us = journal.moment_us(start_ns)
        journal.add("checkpoint_start", at_us=at_us, **where, background=background)
        journal.flush(0)
        lane.is_saving = True
        try:
            return save(*arguments, **keywords)
        finally:
            lane.is_saving = False
            journal.add_span("checkpoint_end", start_ns, perf_counter_ns(), background=background)
            journal.flush(0)

    return save_checkpoint
