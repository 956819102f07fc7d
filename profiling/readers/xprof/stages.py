"""The stages of a tf.data or Grain pipeline, and how much of the loop's wait each one holds."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ...model import Ints
from ..intervals import NS_PER_MS, Intervals, merged, without
from ..timeline import groups
from .xspace import Batch

_TF_DATA = "Iterator::"
_SOURCE_PLACE = re.compile(r" @ [^,)]*")  # a path on the user's machine
_GRAIN_THREADS = re.compile(r"num_(?:threads|workers)=([0-9]{1,6})")
_LONGEST_NAME = 120
_EVENTS_TO_TELL_NESTING = 10_000


@dataclass(eq=False)
class _Stage:
    name: str
    workers: int | None
    path: str | None = None  # tf.data's, which names the stages that consume it
    reads_ahead: bool = False
    pieces: list[Ints] = field(default_factory=list)  # of thread, start and end

    @property
    def events(self) -> Ints:
        self.pieces = self.pieces if len(self.pieces) == 1 else [np.hstack(self.pieces)]
        return self.pieces[0]


class Stages:
    def __init__(self) -> None:
        self._stages: dict[str | int, _Stage] = {}

    @property
    def library(self) -> str | None:
        paths = [stage.path for stage in self._stages.values()]
        return None if not paths else "tf.data" if all(paths) else "Grain"

    def add(self, batch: Batch) -> None:
        def keep(stage: _Stage, rows: Ints) -> None:
            thread = np.full(len(rows), batch.thread)
            stage.pieces.append(np.array([thread, batch.start_ns[rows], batch.end_ns[rows]]))

        for kind, path in enumerate(batch.names):
            if path.startswith(_TF_DATA):
                rows = np.flatnonzero(batch.kind == kind)
                if path not in self._stages:
                    self._stages[path] = _tf_data_stage(path, batch.stats.of(rows[0]))
                keep(self._stages[path], rows)
        rows, ids = batch.stats.numbers("_ipl_stage_id")
        for key, own in groups(ids, rows >= 0):
            if key not in self._stages:
                self._stages[key] = _grain_stage(batch.stats.of(rows[own[0]]))
            keep(self._stages[key], rows[own])

    def operators(self, loop_thread: int, waits: Intervals) -> pd.DataFrame | None:
        """The wait is followed down from the loop, to the last stage that still holds it."""
        stages = list(self._stages.values())
        consumers = _tf_data_consumers(stages) | _grain_consumers(stages, loop_thread)
        inputs: dict[_Stage | None, list[_Stage]] = defaultdict(list)
        for stage in stages:
            inputs[consumers.get(stage)].append(stage)
        busy_ns = {stage: int(waits.overlap_ns(*stage.events[1:]).sum()) for stage in stages}
        active = {stage: merged(*stage.events[1:]) for stage in stages}
        own_ns: dict[_Stage, float] = {}

        def share(stage: _Stage, source: _Stage) -> float:
            if np.isin(source.events[0], stage.events[0]).all():
                return busy_ns[source] / max(busy_ns[stage], 1)
            # On other threads, a source holds the wait for as long as any of them runs it.
            asked = without(active[stage], without(active[stage], waits))
            held_ns = active[source].overlap_ns(asked.start_ns, asked.end_ns).sum()
            return float(held_ns / max((asked.end_ns - asked.start_ns).sum(), 1))

        pending = [
            (root, float(active[root].overlap_ns(waits.start_ns, waits.end_ns).sum()))
            for root in inputs[None]
        ]
        while pending:
            stage, held_ns = pending.pop()
            shares = np.array([share(stage, source) for source in inputs[stage]])
            shares = shares / max(shares.sum(), 1)
            own_ns[stage] = held_ns * max(1 - shares.sum(), 0)
            pending += zip(inputs[stage], (held_ns * shares).tolist(), strict=True)
        ids = {stage: number for number, stage in enumerate(own_ns)}
        repeats = Counter(stage.name for stage in ids)

        def name(stage: _Stage) -> str:
            is_ambiguous = repeats[stage.name] > 1 and stage in consumers
            return f"{stage.name} before {consumers[stage].name}" if is_ambiguous else stage.name

        rows = [
            (
                ids[stage],
                name(stage),
                [ids[source] for source in inputs[stage]],
                time_ns / NS_PER_MS,
            )
            for stage, time_ns in own_ns.items()
        ]
        table = pd.DataFrame(rows, columns=["id", "name", "inputs", "own_ms"])
        table["workers"] = pd.array([stage.workers for stage in ids], dtype="Int64")
        return table if rows else None


def _tf_data_stage(path: str, stats: Mapping[str, Any]) -> _Stage:
    parallelism = str(stats.get("parallelism"))
    workers = int(parallelism) if re.fullmatch(r"[1-9][0-9]{0,5}", parallelism) else None
    name = path.rpartition("::")[2]
    is_parallel = "Parallel" in name or name == "MapAndBatch"
    return _Stage(name, workers if is_parallel else 1, path)


def _grain_stage(stats: Mapping[str, Any]) -> _Stage:
    """A map before the read threads has no event, and is named by the call that those make."""
    stage_name = str(stats.get("_ipl_stage_name", ""))
    name = _SOURCE_PLACE.sub("", str(stats.get("_ipl_dataset_name", stage_name)))
    threads = _GRAIN_THREADS.search(stage_name)
    reads_ahead = stats.get("_ipl_stage_cat") == "prefetch"
    name = name.partition("(")[0] if reads_ahead else name[:_LONGEST_NAME]
    return _Stage(name, int(threads[1]) if threads else None, reads_ahead=reads_ahead)


def _tf_data_consumers(stages: list[_Stage]) -> dict[_Stage, _Stage]:
    by_path = {stage.path: stage for stage in stages if stage.path}
    consumers = {}
    for path, stage in by_path.items():
        while "::" in path and stage not in consumers:
            # "FlatMap[0]::Generator" is the first input of "FlatMap".
            path = re.sub(r"\[[^\]:]*\]\Z", "", path.rpartition("::")[0])
            if path in by_path:
                consumers[stage] = by_path[path]
    return consumers


def _grain_consumers(stages: list[_Stage], loop_thread: int) -> dict[_Stage, _Stage]:
    """A stage's consumer is the one around it; on a thread of its own, one that reads ahead."""
    stages = [stage for stage in stages if stage.path is None]
    if not stages:
        return {}
    samples = [stage.events[:, :_EVENTS_TO_TELL_NESTING] for stage in stages]
    thread, start_ns, end_ns = np.hstack(samples)
    owner = np.repeat(np.arange(len(stages)), [sample.shape[1] for sample in samples])
    order = np.lexsort((-end_ns, start_ns, thread))
    around: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    open_events: list[tuple[int, int, int]] = []
    for at, own, start, end in zip(
        *(c[order].tolist() for c in (thread, owner, start_ns, end_ns)), strict=True
    ):
        while open_events and (open_events[-1][0] != at or open_events[-1][2] <= start):
            open_events.pop()
        if open_events and open_events[-1][1] != own:
            around[own][open_events[-1][1]] += 1
        open_events.append((at, own, end))
    consumers = {
        stages[own]: stages[max(counts, key=counts.__getitem__)] for own, counts in around.items()
    }

    def top(stage: _Stage) -> _Stage:
        for _ in stages:
            stage = consumers.get(stage, stage)
        return stage

    waiting = [stage for stage in stages if stage.reads_ahead and stage not in consumers.values()]
    tops = [s for s in stages if s not in consumers and loop_thread not in s.events[0]]
    # A chain that waits in turn feeds the loop's own prefetch, so it is placed first.
    for stage in sorted(tops, key=lambda stage: all(top(other) is not stage for other in waiting)):
        reachable = [other for other in waiting if loop_thread in top(other).events[0]]
        if reachable:
            consumers[stage] = next(
                (o for o in reachable if o.workers == stage.workers), reachable[0]
            )
            waiting.remove(consumers[stage])
    return consumers
