"""A rank's events as arrays, one for each kind."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...model import Floats, Ints
from .events import COLUMNS, End, JobFacts, LoaderFacts, Member
from .json_lines import Header, Lines, parse_header
from .places import Code, FrameKey, Site


class Table:
    """The events of one kind, in the order of the file. What is unknown is NaN."""

    def __init__(self, names: tuple[str, ...], values: Floats) -> None:
        self._names, self._values = names, values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, name: str) -> Floats:
        return self._values[:, self._names.index(name)]

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def plus(self, rows: Floats) -> "Table":
        return Table(self._names, np.concatenate([self._values, rows]))

    def ints(self, name: str) -> Ints:
        return np.nan_to_num(self[name], nan=-1).astype(np.int64)

    def ns(self, name: str) -> Ints:
        return self.ints(name) * 1000

    def where(self, rows: Any) -> "Table":
        return Table(self._names, self._values[rows])


@dataclass(frozen=True)
class Process:
    codes: dict[int, Code] = field(default_factory=dict)
    frames: dict[int, int] = field(default_factory=dict)  # to the ids of the whole rank
    sites: dict[int, int] = field(default_factory=dict)  # likewise


@dataclass
class Log:
    """All that a rank has recorded. Frames are numbered across its processes."""

    lines: Lines = field(default_factory=Lines)
    facts: JobFacts = field(default_factory=JobFacts)
    end: End | None = None
    loaders: dict[int, LoaderFacts] = field(default_factory=dict)
    frames: dict[FrameKey, int] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # by file; empty in version 2
    sites: dict[int, Site] = field(default_factory=dict)
    shapes: dict[int, tuple[Member, ...]] = field(default_factory=dict)
    sources: dict[tuple[str, int], str] = field(default_factory=dict)  # as stored, not yet blanked
    processes: dict[int, Process] = field(default_factory=dict)
    arrays: dict[str, Floats] = field(default_factory=dict)
    is_packed: bool = False  # its first file says that the rest lies beside it
    since_us: int | None = None  # what came before has been let go
    until_us: int | None = None  # and so has what came later
    steps_before: int = 0
    unread_us: tuple[tuple[int, int], ...] = ()  # segments in its middle that were passed over
    latest_us: int = 0  # the latest moment of any event so far
    lost_at_us: tuple[int, ...] = ()  # for each unreadable line, the latest moment before it

    @property
    def header(self) -> Header | None:
        return parse_header(self.lines.first, Header)

    @property
    def version(self) -> int | None:
        return (self.header or Header()).version

    @property
    def has_peers(self) -> bool:
        return ((self.header or Header()).world_size or 1) > 1

    def __getitem__(self, event: str) -> Table:
        names = COLUMNS[event]
        return Table(names, self.arrays.get(event, np.empty((0, len(names)))))

    def copy(self) -> "Log":
        return Log(**{name: copy(value) for name, value in vars(self).items()})

    def since(self, moment_us: int, steps_let_go: int) -> "Log":
        """Without earlier events, except those that tell what later ones are."""
        log = self.copy()
        log.since_us, log.steps_before = moment_us, self.steps_before + steps_let_go
        for name in self.arrays.keys() - {"epoch_start", "worker_killed"}:
            log.arrays[name] = self.arrays[name][self._moments_us(name) >= moment_us]
        return log

    def until(self, moment_us: int) -> "Log":
        log = self.copy()
        log.until_us, log.latest_us, log.end = moment_us, moment_us, None
        for name, rows in self.arrays.items():
            log.arrays[name] = rows[self._moments_us(name) < moment_us]
        return log

    def _moments_us(self, event: str) -> Floats:
        return self[event]["at_us" if "at_us" in COLUMNS[event] else "start_us"]
