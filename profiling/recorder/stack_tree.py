"""The stacks that a process has been seen in: numbered, written once, with the user's lines."""

from __future__ import annotations

import dis
import gc
import itertools
import linecache
import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any, TypeVar, cast

from . import origins
from .files import UNKNOWN
from .journal import Journal
from .library import LIBRARIES
from .redaction import blank_source
from .sites import Site, site_at

ResultT = TypeVar("ResultT")
_CALL, _CALLER_OF = operator.methodcaller("__call__"), operator.attrgetter("f_back")

MAX_FRAMES = 50_000  # held at a time
MAX_DEPTH = 1000
SOURCE_MARGIN_LINES = 3
MAX_SOURCE_CHARACTERS = 300
_WAITING_MODULES = (
    *("threading", "queue", "selectors", "concurrent.futures"),
    *("multiprocessing.connection", "multiprocessing.synchronize", "multiprocessing.queues"),
    *("multiprocessing.pool", "multiprocessing.popen_fork", "socket"),
)

# From the innermost frame: its code, its instruction's offset and its globals. Holding the frame
# itself would keep the job's variables alive.
Entry = tuple[CodeType, int, dict[str, Any]]
Stack = list[Entry]


def without_collection(call: Callable[[], ResultT]) -> ResultT:
    """For a call into C that makes another thread's frame objects.

    Before Python 3.12, a collection can begin inside it and let that thread run. The call then
    deadlocks, or reads a frame that is gone.
    """
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return call()
    # As one instruction, so that the job cannot fork, or turn collection off, in between.
    _, result, _ = map(_CALL, (gc.disable, call, gc.enable))
    return cast(ResultT, result)


def stack_of(frame: FrameType | None) -> Stack:
    frames = [] if frame is None else [frame]
    # The list grows as it is read, so the whole walk is one call into C.
    without_collection(partial(frames.extend, filter(None, map(_CALLER_OF, frames))))
    return [(one.f_code, one.f_lasti, one.f_globals) for one in frames]


def stack_of_error(level: TracebackType | None) -> Stack:
    stack = []
    while level is not None:
        stack.append((level.tb_frame.f_code, level.tb_lasti, level.tb_frame.f_globals))
        level = level.tb_next
    return stack[::-1]


class Node:
    """A stack: its innermost frame, and what follows from all of its frames."""

    __slots__ = ("children", "id", "in_dataset", "is_importing", "is_seen", "is_waiting", "site")

    def __init__(self) -> None:
        self.id = UNKNOWN
        self.children: dict[tuple[int, int], Node] = {}
        self.site = UNKNOWN
        self.is_seen = False  # as a whole stack
        self.in_dataset = False  # beyond the machinery that only moves batches
        self.is_waiting = False  # in a lock or a queue of the standard library
        self.is_importing = False


class StackTree:
    """Numbers the stacks of one process, and writes each frame once. For our own threads only."""

    def __init__(self, journal: Journal, keeps_source: bool, top: CodeType | None = None) -> None:
        self.modules: set[str] = set()  # those that have run since training began
        self._journal = journal
        self._keeps_source = keeps_source
        self._top = top  # what lies above it in a forked worker is the parent's stack
        self._machinery = tuple(name for library in LIBRARIES for name in library.machinery)
        self._lock = threading.Lock()
        self._numbers = {event: itertools.count() for event in ("codes", "frames", "sites")}
        self._new_rows: dict[str, list[list[object]]] = {event: [] for event in self._numbers}
        self._wanted_source: deque[tuple[str, int]] = deque()
        self._written_source: set[tuple[str, int]] = set()
        self._forget_stacks()

    def node_of(self, stack: Stack, is_start_up: bool = False) -> Node:
        if self._top is not None:
            stack = list(itertools.takewhile(lambda entry: entry[0] is not self._top, stack))
        with self._lock:
            if self._nodes >= MAX_FRAMES:
                self._forget_stacks()
            node = self._root
            for entry in reversed(stack[:MAX_DEPTH]):
                key = id(entry[0]), entry[1]
                child = node.children.get(key)
                if child is None:
                    child = node.children[key] = self._grow(node, entry)
                node = child
            if not node.is_seen:
                node.is_seen = True
                if not is_start_up and not node.is_importing:
                    self.modules.update(origins.module_in(names) for _, _, names in stack)
                node.site = self._site_of(stack[0], node) if stack else UNKNOWN
                self._define_new_rows()
        return node

    def frame_of(self, stack: Stack) -> int:
        return self.node_of(stack).id

    def forget(self) -> None:
        """Each stack and line of source is written again when it is next seen."""
        with self._lock:
            self._forget_stacks()
            self._written_source = set()

    def keep_source(self, file: str, line: int) -> None:
        if self._keeps_source:
            self._wanted_source.append((file, line))

    def write_source(self) -> None:
        """Reads files, so it is for the journal's thread."""
        while self._wanted_source:
            file, line = self._wanted_source.popleft()
            near = range(max(1, line - SOURCE_MARGIN_LINES), line + SOURCE_MARGIN_LINES + 1)
            numbers = [number for number in near if (file, number) not in self._written_source]
            lines = _blanked_lines(file) if numbers else []
            rows = [[n, lines[n - 1][:MAX_SOURCE_CHARACTERS]] for n in numbers if n <= len(lines)]
            self._written_source.update((file, number) for number in numbers)
            if rows:
                self._journal.define("source", file=file, rows=rows)

    def _forget_stacks(self) -> None:
        """Bounds the memory. A stack that comes again gets new numbers, which readers join."""
        self._root, self._nodes = Node(), 0
        self._names: dict[int, tuple[CodeType, str]] = {}  # held, so that their `id` stays theirs
        self._ids: dict[tuple[str, tuple[object, ...]], int] = {}
        self._sites: dict[tuple[int, int], Site] = {}

    def _number(self, event: str, row: tuple[object, ...]) -> int:
        if (event, row) not in self._ids:
            self._ids[event, row] = next(self._numbers[event])
            self._new_rows[event].append([self._ids[event, row], *row])
        return self._ids[event, row]

    def _define_new_rows(self) -> None:
        for event, rows in self._new_rows.items():
            if rows:
                self._journal.define(event, pid=os.getpid(), rows=rows[:])
                rows.clear()

    def _grow(self, parent: Node, entry: Entry) -> Node:
        (code, offset, global_names), node = entry, Node()
        file, module = code.co_filename, origins.module_in(global_names)
        self._nodes += 1
        if id(code) not in self._names:
            self._names[id(code)] = code, qualified_name(code, global_names)
        node.id, node.in_dataset = parent.id, parent.in_dataset
        node.is_importing = parent.is_importing or file.startswith("<frozen importlib")
        if origins.is_recorders(file):
            return node
        origin, line = origins.origin_of(file), _line_number(code, offset)
        node.is_waiting = origin == "standard" and module.startswith(_WAITING_MODULES)
        if module.startswith(self._machinery):
            node.in_dataset |= code.co_name == "__getitem__"
        else:
            node.in_dataset |= origin != "standard"
        if origins.is_users(file, module):
            self.keep_source(file, line)
        code_id = self._number("codes", (file, self._names[id(code)][1], module, origin))
        node.id = self._number("frames", (parent.id, code_id, line))
        return node

    def _site_of(self, entry: Entry, node: Node) -> int:
        code, offset, global_names = entry
        # A library's whole module takes long to disassemble, and tells only that it is imported.
        is_import = node.is_importing and origins.origin_of(code.co_filename) != "other"
        if is_import or origins.is_recorders(code.co_filename):
            return UNKNOWN
        if (id(code), offset) not in self._sites:
            self._sites[id(code), offset] = site_at(code, offset, global_names)
        return self._number("sites", self._sites[id(code), offset])


def qualified_name(code: CodeType, global_names: dict[str, Any]) -> str:
    """Such as `Resize.forward`. Before Python 3.11 only the function knows it, not its code."""
    name = getattr(code, "co_qualname", None)
    if name is None and not code.co_name.startswith("<"):
        functions = (one for one in _functions_in(global_names) if one.__code__ is code)
        name = next((function.__qualname__ for function in functions), None)
    return (name or code.co_name).replace(".<locals>", "")


def _functions_in(global_names: dict[str, Any]) -> Iterator[FunctionType]:
    """The methods of a module's classes, also below their decorators."""
    for kind in list(global_names.values()):
        if not issubclass(type(kind), type):
            continue
        for member in list(vars(kind).values()):
            if type(member) in (staticmethod, classmethod):
                member = member.__func__
            elif type(member) is property:
                member = member.fget
            while type(member) is FunctionType:
                yield member
                member = vars(member).get("__wrapped__")


@lru_cache(maxsize=64)
def _blanked_lines(file: str) -> list[str]:
    return blank_source(linecache.getlines(file))


def _line_number(code: CodeType, offset: int) -> int:
    line = code.co_firstlineno
    for start, starting_line in dis.findlinestarts(code):
        if start > offset:
            break
        line = starting_line or line
    return line
