"""The stacks that a process has been seen in: numbered, written once, with the user's lines."""

from __future__ import annotations

import dis
import linecache
import os
from collections import deque
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

from . import places
from .files import Journal

MAX_FRAMES = 50_000
MAX_DEPTH = 200
SOURCE_MARGIN_LINES = 3
MAX_SOURCE_CHARACTERS = 300
_PARALLEL_LIBRARIES = (
    ("torch.nn.parallel.distributed", "DDP"),
    ("torch.distributed.fsdp._fully_shard", "FSDP2"),
    ("torch.distributed._composable.fsdp", "FSDP2"),
    ("torch.distributed.fsdp", "FSDP"),
)

# From the innermost frame: its code, its instruction's offset and its globals. Holding the frame
# itself would keep the job's variables alive.
Stack = list[tuple[CodeType, int, dict[str, Any]]]


def stack_of(frame: FrameType | None) -> Stack:
    stack = []
    while frame is not None:
        stack.append((frame.f_code, frame.f_lasti, frame.f_globals))
        frame = frame.f_back
    return stack


class Node:
    """A stack: its innermost frame, and what follows from all of its frames."""

    __slots__ = ("children", "id", "in_dataset", "is_waiting", "own_line", "place", "settled")

    def __init__(self) -> None:
        self.id = -1
        self.children: dict[tuple[int, int], Node] = {}
        self.place = places.UNMARKED
        self.settled: int | None = None
        self.own_line: tuple[str, int] | None = None
        self.in_dataset = self.is_waiting = False


class StackTree:
    """Numbers the stacks of one process, and writes each frame once."""

    def __init__(self, journal: Journal, keeps_source: bool, top: CodeType | None = None) -> None:
        self.parallel_library: str | None = None
        self._journal = journal
        self._keeps_source = keeps_source
        self._top = top  # what lies above it in a forked worker is the parent's stack
        self._root = Node()
        self._nodes = 0
        self._codes: dict[int, CodeType] = {}  # held, so that their `id` stays theirs
        self._code_ids: dict[tuple[str, str, str], int] = {}
        self._frame_ids: dict[tuple[int, int, int], int] = {}
        self._sampled_lines: set[tuple[str, int] | None] = {None}
        self._wanted_source: deque[tuple[str, int]] = deque()
        self._written_source: set[tuple[str, int]] = set()

    def node_of(self, stack: Stack) -> Node:
        if self._top is not None:
            stack = list(takewhile(lambda entry: entry[0] is not self._top, stack))
        node = self._root
        new_codes: list[list[object]] = []
        new_frames: list[list[int]] = []
        for entry in reversed(stack[-MAX_DEPTH:]):
            key = id(entry[0]), entry[1]
            child = node.children.get(key)
            if child is None:
                if self._nodes >= MAX_FRAMES:
                    break
                child = node.children[key] = self._grow(node, entry, new_codes, new_frames)
            node = child
        for event, rows in (("codes", new_codes), ("frames", new_frames)):
            if rows:
                self._journal.define(event, pid=os.getpid(), rows=rows)
        return node

    def keep_source(self, node: Node) -> None:
        if self._keeps_source and node.own_line not in self._sampled_lines and node.own_line:
            self._sampled_lines.add(node.own_line)
            self._wanted_source.append(node.own_line)

    def write_source(self) -> None:
        """Reads files, so it is for the journal's thread."""
        while self._wanted_source:
            file, line = self._wanted_source.popleft()
            rows = []
            for near in range(line - SOURCE_MARGIN_LINES, line + SOURCE_MARGIN_LINES + 1):
                if (file, near) not in self._written_source:
                    self._written_source.add((file, near))
                    if text := linecache.getline(file, near):
                        rows.append([near, text.rstrip()[:MAX_SOURCE_CHARACTERS]])
            if rows:
                self._journal.define("source", file=file, rows=rows)

    def _grow(
        self,
        parent: Node,
        entry: tuple[CodeType, int, dict[str, Any]],
        codes: list[list[object]],
        frames: list[list[int]],
    ) -> Node:
        (code, offset, global_names), node = entry, Node()
        file, function, module = code.co_filename, code.co_name, places.module_in(global_names)
        line = _line_number(code, offset)
        self._nodes += 1
        self._codes[id(code)] = code
        node.id, node.place, node.own_line = parent.id, parent.place, parent.own_line
        node.in_dataset = parent.in_dataset or places.is_dataset_code(file, module, function)
        node.is_waiting = places.is_waiting(module)
        if places.is_recorders(file):
            return node
        own = places.is_own(file, module)
        node.place = places.place_within(parent.place, module, function, own)
        if own:
            node.own_line = file, line
        if self.parallel_library is None:
            names = (name for prefix, name in _PARALLEL_LIBRARIES if module.startswith(prefix))
            self.parallel_library = next(names, None)
        if (file, function, module) not in self._code_ids:
            codes.append([len(self._code_ids), file, function, module, own])
            self._code_ids[file, function, module] = len(self._code_ids)
        place_in_tree = parent.id, self._code_ids[file, function, module], line
        if place_in_tree not in self._frame_ids:
            frames.append([len(self._frame_ids), *place_in_tree])
            self._frame_ids[place_in_tree] = len(self._frame_ids)
        node.id = self._frame_ids[place_in_tree]
        return node


def _line_number(code: CodeType, offset: int) -> int:
    starts = [line for start, line in dis.findlinestarts(code) if start <= offset and line]
    return starts[-1] if starts else code.co_firstlineno
