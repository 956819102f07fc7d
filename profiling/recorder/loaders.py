"""Which loader is which. Each is named by the user's line that made it, so that ranks agree."""

from __future__ import annotations

import itertools
import re
import sys
import threading
import weakref
from collections import Counter, deque
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from . import origins
from .files import Options, warn_once
from .library import LIBRARIES, Facts, Library, base_of

if TYPE_CHECKING:
    from .recording import Recording

MAX_LOADERS = 1000


class Origin(NamedTuple):
    file: str
    line: int
    own_lines: tuple[tuple[str, int], ...] = ()  # those on the stack, which tell callers apart
    library_calls: tuple[str, ...] = ()  # those between that line and the loader


class Loader:
    """One loader as the user thinks of it, even if a new object stands for it in every epoch."""

    def __init__(self, name: str, origin: Origin, options: Options) -> None:
        self.name, self.origin, self.options = name, origin, options
        self.made_on = threading.get_ident()
        self.is_wrapped = False  # by `record()`, so that the command leaves it alone
        self.recording: Recording | None = None
        self.id = -1
        self.in_epoch = False
        self.epochs = 0  # that have begun
        self.library: Library | None = None
        self.facts: Facts = {}
        self.front: Facts | None = None  # what a loader that reads ahead from this one adds
        # For the batches that it has read ahead: their items, their flags and their tokens.
        self.read_ahead: deque[tuple[int, int, int]] = deque(maxlen=2)
        self.busy_us = self.running_us = self.batches = 0  # the loop's, in its fetches
        self.worker_numbers = itertools.count()
        self.dataset_id: int | None = None

    def next_worker(self) -> int:
        """Workers start in the order of their numbers, and anew in each epoch."""
        return next(self.worker_numbers) % (self.facts.get("workers") or sys.maxsize)


def origin_at(frame: FrameType, made: object) -> Origin:
    stack = list(origins.frames_from(frame)) or [frame]
    # A subclass says less than the line that uses it.
    inits = [getattr(vars(kind).get("__init__"), "__code__", None) for kind in type(made).__mro__]
    while len(stack) > 1 and any(stack[0].f_code is init for init in inits):
        del stack[0]
    own = [frame for frame in stack if origins.is_users_frame(frame)]
    site = own[0] if own else stack[0]
    return Origin(
        site.f_code.co_filename,
        site.f_lineno,
        tuple((frame.f_code.co_filename, frame.f_lineno) for frame in own or stack),
        tuple(frame.f_code.co_name for frame in stack[: stack.index(site)]),
    )


class Registry:
    def __init__(self) -> None:
        self._by_object: dict[int, dict[Options, Loader]] = {}
        self._held: dict[int, object] = {}  # lists and the like, to which there is no weak link
        self._origins: dict[int, Origin] = {}
        self._by_lines: dict[tuple[Options, object], list[Loader]] = {}
        self._names: Counter[tuple[Path, str]] = Counter()

    def note_origin(self, made: object, frame: FrameType) -> None:
        """For a pipeline's stages, of which only the last will be iterated."""
        self._watch(made)
        self._origins[id(made)] = origin_at(frame, made)

    def origin_of(self, made: object) -> Origin | None:
        return self._origins.get(id(made))

    def known(self, iterable: object) -> list[Loader]:
        return list(self._by_object.get(id(iterable), {}).values())

    def loader_of(
        self, iterable: object, options: Options, at: FrameType | Origin
    ) -> Loader | None:
        """None past the limit. `at` names it, if it is new and was not seen being made."""
        loader = self._by_object.get(id(iterable), {}).get(options)
        if loader is not None:
            return loader
        if isinstance(at, FrameType):
            loader = self._rebuilt_from(at, options)
            at = self.origin_of(iterable) or origin_at(at, iterable)
        loader = loader or self._made_at(at, options, getattr(iterable, "__dict__", {}))
        if loader is not None:
            self._watch(iterable)
            self._by_object.setdefault(id(iterable), {})[options] = loader
        return loader

    def release_unused(self) -> None:
        """Lets go of the objects without a weak link that nobody else holds."""
        for identity in list(self._held):
            # The two references are this table's and the argument.
            if sys.getrefcount(self._held.get(identity)) <= 2:
                self._forget(identity)

    def _rebuilt_from(self, innermost: FrameType, options: Options) -> Loader | None:
        rebuilders = [name for one in LIBRARIES if one.rebuilds_loaders for name in one.packages]
        for frame in origins.frames_from(innermost):
            if origins.is_users_frame(frame):
                break
            code = frame.f_code
            has_given = "dataloader" in code.co_varnames[: code.co_argcount]
            if has_given and origins.module_of(frame).partition(".")[0] in rebuilders:
                given = base_of(frame.f_locals.get("dataloader"))
                if loader := self._by_object.get(id(given), {}).get(options):
                    return loader
        return None

    def _made_at(self, origin: Origin, options: Options, members: dict[str, Any]) -> Loader | None:
        dataset_id = id(members["dataset"]) if "dataset" in members else None
        siblings = self._by_lines.setdefault((options, origin.own_lines), [])
        # One that has been used and is made again, as in every epoch or evaluation, is the same.
        used = [loader for loader in siblings if loader.id >= 0]
        same_data = [one for one in used if dataset_id and one.dataset_id == dataset_id]
        same_way = [one for one in used if one.origin.library_calls == origin.library_calls]
        for loader in [one for one in same_way if one in same_data] or same_way or same_data:
            return loader
        if sum(self._names.values()) >= MAX_LOADERS:
            warn_once("loaders", f"only the first {MAX_LOADERS} loaders are recorded.")
            return None
        script = re.sub(r"[^A-Za-z0-9_]+", "", Path(origin.file).stem)[:60]
        name = f"loader-{script}-line{origin.line}"
        self._names[options.folder, name] += 1
        count = self._names[options.folder, name]
        loader = Loader(name if count == 1 else f"{name}-{count}", origin, options)
        loader.dataset_id = dataset_id
        siblings.append(loader)
        return loader

    def _watch(self, made: object) -> None:
        if id(made) in self._by_object or id(made) in self._origins:
            return
        try:
            weakref.finalize(made, self._forget, id(made)).atexit = False
        except TypeError:
            self.release_unused()
            self._held[id(made)] = made

    def _forget(self, identity: int) -> None:
        self._by_object.pop(identity, None)
        self._origins.pop(identity, None)
        self._held.pop(identity, None)


REGISTRY = Registry()
