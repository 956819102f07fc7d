"""Turns a rank's lines and packed tables into its log. A growing file is parsed only once."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain, islice, repeat
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from ...model import Floats, Ints
from ...recorder.files import IN_BACKGROUND, SAVING
from ..text import fold_lines
from ..tree import File
from . import places
from .events import (
    ANY_EVENT,
    COLUMNS,
    DECODERS,
    FOR_OTHER,
    FOR_SHAPE,
    PLACED_SAMPLES,
    PLAIN_ROWS,
    CodeRow,
    End,
    EpochStart,
    FrameRow,
    SiteRow,
)
from .json_lines import UNREADABLE, Header, Lines, parse_header
from .log import Log, Process, Table
from .places import Site

_BLOCKS_HELD = 16  # between two shortenings


def read_log(file: File, shorten: Callable[[Log], Log] | None = None) -> Log:
    """With `shorten`, it follows the file, and keeps only what that leaves of the log."""
    advance = partial(_advance, shorten=shorten)
    log, unfinished = fold_lines(file, Log(), advance, key="version 2", follow=bool(shorten))
    if unfinished and not shorten:
        # A whole line that only lacks its line end counts. A running job may be amid a write.
        whole = advance(log, iter([unfinished]))
        return whole if whole.lines.skipped == log.lines.skipped else log
    return log


def _advance(log: Log, blocks: Iterator[bytes], shorten: Callable[[Log], Log] | None) -> Log:
    for first in blocks:
        log = _parsed(log, chain([first], islice(blocks, _BLOCKS_HELD if shorten else None)))
        log = shorten(log) if shorten else log
    return log


def _parsed(known: Log, blocks: Iterator[bytes]) -> Log:
    parser = Parser(known.copy())
    for block in blocks:
        if not parser.log.lines.count:  # its events need the header
            parser.log.lines = Lines(first=next(iter(block.splitlines()), b""))
        parser.log.lines = parser.feed(block, parser.log.lines)
    return parser.finished()


def _places_of(log: Log, samples: Table) -> Ints:
    frames = list(log.frames)
    reached = places.frame_places(frames)
    job = places.Job(bool(log.facts.runs_ahead), log.has_peers)

    def settle(frame: int, site: int) -> int:
        if frame < 0:
            return places.MODEL  # the thread was in a library's own code
        file, _, module, _ = frames[frame][1]
        is_standard = log.origins.get(file) == "standard"
        return places.settle(reached[frame], module or "", is_standard, log.sites.get(site), job)

    width = len(log.sites) + 1
    pairs = (samples.ints("frame") + 1) * width + samples.ints("site") + 1
    pairs, rows = np.unique(pairs, return_inverse=True)
    place = np.array([settle(pair // width - 1, pair % width - 1) for pair in pairs.tolist()])[rows]

    fetches = log["fetches"]
    fetches = fetches.where((fetches.ints("flags") & IN_BACKGROUND) == 0)
    is_after = places.follows_the_models_work(
        samples["at_us"], log["backwards"]["start_us"], log["updates"]["at_us"], fetches["start_us"]
    )
    is_tensor_call = place == places.TENSOR_CALL
    place[is_tensor_call] = places.MODEL
    if not job.runs_ahead:
        place[is_tensor_call & is_after] = places.HOST
    place[(samples.ints("flags") & SAVING) > 0] = places.CHECKPOINT
    place[samples["loader"] >= 0] = places.LOADER
    return np.asarray(place, np.int64)


class Parser:
    def __init__(self, log: Log) -> None:
        self.log = log
        self._rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._pieces: dict[str, list[Floats]] = defaultdict(list)
        self._copied: set[int] = set()
        self._frames = list(log.frames)
        self._site_ids = {site: id_ for id_, site in log.sites.items()}

    @cached_property
    def _header(self) -> Header:
        return self.log.header or Header()

    def feed(self, block: bytes, so_far: Lines) -> Lines:
        lines = so_far.feed(block, self._take)
        for name, rows in self._rows.items():
            self._pieces[name].append(np.array(rows, np.float64).reshape(-1, len(COLUMNS[name])))
        self._note_latest_moment()
        self._rows.clear()
        return lines

    def add_table(self, keys: dict[str, Any], columns: Ints) -> None:
        """The rows of one line, had they stayed text."""
        name = keys["event"]
        if name == "samples":
            at_us, weight_us, frame, loader, flags, site = columns[:6]
            frame, site = self._of_the_rank(keys["pid"], frame, site)
            own = [at_us, weight_us, frame, -1, loader, flags, site]
        elif name == "worker_samples":
            at_us, weight_us, frame, running_us, site = columns[:5]
            frame, site = self._of_the_rank(keys["pid"], frame, site)
            own = [at_us, weight_us, frame, running_us, site, keys["loader"], keys["worker"]]
        elif name in PLAIN_ROWS:
            own = list(columns[: len(COLUMNS[name])])
        else:  # a later release has added it
            return
        rows = np.empty((columns.shape[1], len(COLUMNS[name])))
        for place, values in enumerate(own):
            rows[:, place] = values
        self._pieces[name].append(rows)
        self.log.latest_us = max(self.log.latest_us, int(columns[0, -1]))

    def finished(self) -> Log:
        log = self.log
        while self._pieces:
            name, new = self._pieces.popitem()
            earlier = [log.arrays[name]] if name in log.arrays else []
            log.arrays[name] = np.concatenate([*earlier, *new])
        if (unplaced := log["samples"]["flags"] >= 0).any():
            # Later events may change what an earlier sample means, so all are placed anew.
            samples = log.arrays["samples"] = log.arrays["samples"].copy()
            column = COLUMNS["samples"].index("place")
            samples[unplaced, column] = _places_of(log, log["samples"].where(unplaced))
        return log

    def _of_the_rank(self, pid: int, frames: Ints, sites: Ints) -> tuple[list[int], list[int]]:
        process, unknown = self._process(pid), repeat(-1)
        return (
            list(map(process.frames.get, frames.tolist(), unknown)),
            list(map(process.sites.get, sites.tolist(), unknown)),
        )

    def _take(self, line: bytes) -> None:
        try:
            self._take_event(line)
        except UNREADABLE:
            if parse_header(line, Header) is None:  # a file that was joined to another has two
                self._note_latest_moment()
                self.log.lost_at_us += (self.log.latest_us,)
                raise

    def _note_latest_moment(self) -> None:
        for name, rows in self._rows.items():
            columns = COLUMNS[name]
            moment = next(key for key in ("end_us", "at_us", "start_us") if key in columns)
            if rows:  # those of one kind are in time order
                self.log.latest_us = max(self.log.latest_us, rows[-1][columns.index(moment)])

    def _take_event(self, line: bytes) -> None:
        name = ANY_EVENT.decode(line).event
        self.log.is_packed |= name == "packed"
        if name not in DECODERS:  # a later release has added it
            return
        if name == "samples":
            self._add_samples(line)
            return
        event: Any = DECODERS[name].decode(line)
        log = self.log
        match name:
            case "worker_samples":
                process, owner = self._process(event.pid), (event.loader, event.worker)
                frame_of, site_of = process.frames.get, process.sites.get
                self._rows[name] += [
                    (at_us, weight_us, frame_of(frame, -1), running_us, site_of(site, -1), *owner)
                    for at_us, weight_us, frame, running_us, site in map(astuple, event.rows)
                ]
            case _ if name in PLAIN_ROWS:
                self._rows[name] += map(astuple, event.rows)
            case "epoch_start":
                self._add_epoch_start(event)
            case "compile":
                reasons = {None: None, "shape": FOR_SHAPE}
                reason = reasons.get(event.recompiled_for, FOR_OTHER)
                self._rows[name].append((event.start_us, event.end_us, reason))
            case "codes":
                self._add_codes(self._process(event.pid), event.rows)
            case "frames":
                self._add_frames(self._process(event.pid), event.rows)
            case "sites":
                self._add_sites(self._process(event.pid), event.rows)
            case "shapes":
                log.shapes.update(map(astuple, event.rows))
            case "source":
                log.sources.update(((event.file, row.line), row.text) for row in event.rows)
            case "process":
                log.processes.pop(event.pid, None)
                self._copied.discard(event.pid)
            case "facts":
                known = {k: v for k, v in msgspec.structs.asdict(event).items() if v is not None}
                log.facts = msgspec.structs.replace(log.facts, **known)
            case "loader":
                log.loaders[event.id] = event
            case "end":
                self._end(event)
            case _:
                if getattr(event, "frame", None) is not None:
                    event.frame = self._frame_of(event.frame, getattr(event, "pid", None))
                self._rows[name].append(astuple(event))

    def _add_samples(self, line: bytes) -> None:
        """A version 3 row gets its place later. Under a damaged header, a row's width tells."""
        if self._header.version != 2:
            try:
                event: Any = DECODERS["samples"].decode(line)
            except msgspec.ValidationError:
                if self._header.version is not None:
                    raise
            else:
                process = self._process(event.pid)
                frame_of, site_of = process.frames.get, process.sites.get
                self._rows["samples"] += [
                    (at_us, weight_us, frame_of(frame, -1), -1, loader, flags, site_of(site, -1))
                    for at_us, weight_us, frame, loader, flags, site in map(astuple, event.rows)
                ]
                return
        event = PLACED_SAMPLES.decode(line)
        frame_of = self._process(event.pid).frames.get
        self._rows["samples"] += [
            (at_us, weight_us, frame_of(frame, -1), place, loader, None, -1)
            for at_us, weight_us, frame, place, loader in map(astuple, event.rows)
        ]

    def _add_epoch_start(self, event: EpochStart) -> None:
        evaluation, function, frame = event.evaluation, event.function, self._frame_of(event.frame)
        if frame is not None:
            stack = list(places.stack_of(self._frames, frame))
            evaluation = places.trainer_evaluates(stack)
            function = next((function for _, function, _, own in stack if own), None)
        span, named = (event.start_us, event.end_us), places.is_named_evaluation(function)
        row = (event.loader, *span, evaluation, named, event.gradients, frame)
        self._rows["epoch_start"].append(row)

    def _end(self, end: End) -> None:
        if end.reason == "killed" and self.log.end is not None:
            return
        if end.reason == "exit":
            end.error_type = end.detail = end.error_type or end.detail
        end.error_frame = self._frame_of(end.error_frame)
        self.log.end = end

    def _frame_of(self, frame: int | None, pid: int | None = None) -> int | None:
        if frame is None:
            return None
        return self._process(pid or self._header.pid or 0).frames.get(frame)

    def _process(self, pid: int) -> Process:
        """Viewers share the earlier log, so this gives a copy."""
        if pid not in self._copied:
            known = self.log.processes.get(pid, Process())
            self.log.processes[pid] = Process(
                dict(known.codes), dict(known.frames), dict(known.sites)
            )
            self._copied.add(pid)
        return self.log.processes[pid]

    def _add_codes(self, process: Process, rows: list[CodeRow]) -> None:
        for row in rows:
            if isinstance(row.origin, bool):
                own = row.origin
            else:
                own = places.is_own(row.file, row.module, row.origin)
                self.log.origins[row.file] = row.origin
            process.codes[row.id] = row.file, row.function, row.module, own

    def _add_sites(self, process: Process, rows: list[SiteRow]) -> None:
        for row in rows:
            site = Site(row.opcode, row.names, row.calls, row.callee)
            process.sites[row.id] = self._site_ids.setdefault(site, len(self._site_ids))
            self.log.sites[process.sites[row.id]] = site

    def _add_frames(self, process: Process, rows: list[FrameRow]) -> None:
        for row in rows:
            # One that rests on a lost line is left out, and so are its samples.
            parent = -1 if row.parent < 0 else process.frames.get(row.parent)
            if parent is not None and row.code in process.codes:
                key = (parent, process.codes[row.code], row.line)
                process.frames[row.id] = self.log.frames.setdefault(key, len(self.log.frames))
                if len(self._frames) < len(self.log.frames):
                    self._frames.append(key)
