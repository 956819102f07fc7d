"""MindSpore profiler folders: one rank, from whichever of its files are there and readable."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...errors import ProfileError
from ...model import Device, Facts
from ...notices import Notice
from ...quantities import counted
from ..arrays import Columns, row_count, without_repeats
from ..contract import Part, Reading, ReadOptions
from ..fetch_steps import SENDER_LEAD_BATCHES, infer_steps, known_column, ready_on_host
from .pipeline import OPERATOR_READERS, read_cpu_use
from .profiler_folders import (
    Kind,
    facts_from_cluster_name,
    facts_from_info,
    files_by_id,
    find_parts,
)
from .queue_traces import (
    HOST_TRACES,
    TICKS_PER_MS,
    fetch_table,
    iterator_fetches,
    read_batches,
    read_get_next_rows,
)
from .step_files import (
    Fetches,
    StepTrace,
    join_fetches,
    read_step_trace,
    refined_steps,
    steps_from_cluster_times,
)

__all__ = ["FORMAT", "VERSION", "find_parts", "read_part"]

FORMAT = "MindSpore"
VERSION = 2


def read_part(part: Part, options: ReadOptions) -> Reading:
    reader = _DeviceReader(part, options)
    if (device := reader.read()) is not None:
        return Reading((device,), tuple(reader.notices))
    raise ProfileError(" ".join(reader.notices) or f"{part.files[0].label}: holds no steps yet.")


class _DeviceReader:
    """Gathers facts and notices while it reads the tables."""

    def __init__(self, part: Part, options: ReadOptions) -> None:
        assert part.device_id is not None
        self._rank, self._options = part.device_id, options
        groups = files_by_id(part.files + part.context).values()
        self._files = {kind: file for files in groups for kind, file in files.items()}
        self._facts: dict[str, Any] = {"rank": self._rank, **part.hints}
        notice = self._facts.pop("notice", None)
        self.notices = [Notice("inferred", notice)] if notice else []
        # Any loop can write get-next rows, as our own recorder does.
        if self._files.keys() != {Kind.GPU_GET_NEXT}:
            self._learn(framework="MindSpore", loader_kind="MindSpore")

    def read(self) -> Device | None:
        self._read_job()
        batches, fetches = self._read_host_trace()
        self._report(0.6)
        sink_batches = batches if self._facts.get("sink_mode") else None
        fetches = self._read_get_next() or fetches
        self._check_sink_counts(fetches, sink_batches)
        self._report(0.9)
        iterations, fetch_rows = self._steps(self._read_marked_steps(), fetches, sink_batches)
        if fetches is None:
            self._learn(wait_unknown_because=self._why_no_wait(batches))
        sees_accelerator = known_column(iterations, "compute_ms") is not None
        accelerator = self._facts.pop("accelerator", None)
        if sees_accelerator:
            self._learn(accelerator=accelerator or "device")
        # Sink mode, like a step trace, exists only on an accelerator.
        if self._facts.get("framework") and (sees_accelerator or accelerator or sink_batches):
            self._learn(runs_ahead=True)
        tables = {
            "fetches": fetch_rows,
            "batches": batches,
            "iterations": iterations,
            "operators": self._read_operators(),
        }
        if not any(tables.values()):
            return None
        return Device.from_columns(self._rank, Facts(**self._facts), tables)

    @contextmanager
    def _salvaging(self) -> Iterator[None]:
        """A bad file costs a notice, and hides none of the others."""
        try:
            yield
        except ProfileError as error:
            self.notices.append(Notice("unreadable", str(error)))

    def _learn(self, **facts: object) -> None:
        self._facts |= {name: value for name, value in facts.items() if value is not None}

    def _report(self, share: float) -> None:
        if self._options.on_progress:
            self._options.on_progress(share)

    def _read_job(self) -> None:
        if file := self._files.get(Kind.JOB_INFO):
            with self._salvaging():
                self._learn(**facts_from_info(file, self._rank))
        if file := self._files.get(Kind.CLUSTER_TIMES):
            self._learn(**facts_from_cluster_name(file, self._rank))

    def _read_host_trace(self) -> tuple[Columns | None, Fetches | None]:
        for kind in (kind for kind in HOST_TRACES if kind in self._files):
            file = self._files[kind]
            with self._salvaging():
                batches = read_batches(file, self.notices, follow=self._options.follow)
                if batches is not None:
                    self._learn(sink_mode=kind is Kind.SINK_TRACE)
                    # In sink mode the get time is the sender's, and no step waits for it.
                    table = None if kind is Kind.SINK_TRACE else iterator_fetches(batches)
                    fetches = None if table is None else Fetches(file, table)
                    batches.pop("stamp_ms", None)
                    return batches, fetches
        return None, None

    def _read_get_next(self) -> Fetches | None:
        for kind in (kind for kind in TICKS_PER_MS if kind in self._files):
            file, ticks_per_ms = self._files[kind], TICKS_PER_MS[kind]
            with self._salvaging():
                rows = read_get_next_rows(file, self.notices, follow=self._options.follow)
                rows = without_repeats(file, self.notices, rows, "start", "end", "level")
                if (table := fetch_table(rows, ticks_per_ms)) is not None:
                    on_ascend = kind is Kind.ASCEND_GET_NEXT
                    self._learn(sink_mode=True, accelerator="NPU" if on_ascend else "GPU")
                    return Fetches(file, table, int(rows["start"].min()) / ticks_per_ms)
        return None

    def _check_sink_counts(self, fetches: Fetches | None, batches: Columns | None) -> None:
        """Neither file has a closing row, so only the other one can show a cut between lines."""
        if fetches is None or batches is None or self._options.follow:
            return
        fetch_count, batch_count = row_count(fetches.table), row_count(batches)
        if abs(batch_count - fetch_count) > SENDER_LEAD_BATCHES:
            message = (
                f"{fetches.file.label}: has {counted(fetch_count, 'fetch', 'fetches')} for "
                f"{counted(batch_count, 'batch', 'batches')} in the device queue trace. "
                "One of the two files may be cut off."
            )
            self.notices.append(Notice("mismatch", message))

    def _read_marked_steps(self) -> StepTrace | None:
        trace = None
        if file := self._files.get(Kind.STEP_TRACE):
            with self._salvaging():
                trace = read_step_trace(file, self.notices)
                has_tail = "communication_ms" in trace.iterations
                self._learn(communication_includes_update=has_tail or None)
        if file := self._files.get(Kind.CLUSTER_TIMES):
            with self._salvaging():
                if trace is None:
                    trace = StepTrace(steps_from_cluster_times(file, self.notices))
                elif (steps := refined_steps(file, self.notices, trace.iterations)) is not None:
                    trace = StepTrace(steps, trace.origin_ms)
                    self._learn(communication_includes_update=False)
        return trace

    def _steps(
        self, trace: StepTrace | None, fetches: Fetches | None, sink_batches: Columns | None
    ) -> tuple[Columns | None, Columns | None]:
        """The `iterations` and `fetches` tables."""
        if trace is not None:
            self._learn(steps_inferred=False)
            if fetches is None:
                return trace.iterations, None
            return join_fetches(trace, fetches, sink_batches, self.notices)
        if fetches is None:
            return None, None
        steps = infer_steps(fetches.table)
        if steps is not None:
            self._learn(steps_inferred=True)
            if (ready := ready_on_host(fetches.table, sink_batches)) is not None:
                steps["transfer_wait_ms"] = steps["wait_ms"] * ready
        return steps, fetches.table

    def _why_no_wait(self, batches: Columns | None) -> str:
        if self._facts.get("sink_mode"):
            return "the run used sink mode and has no get-next trace"
        if batches is not None:
            return "the iterator trace holds queue levels only"
        return "the profile has no get-next or iterator trace"

    def _read_operators(self) -> Columns | None:
        operators = None
        for kind, read in OPERATOR_READERS.items():
            if operators is None and kind in self._files:
                with self._salvaging():
                    operators = read(self._files[kind], self.notices)
        if file := self._files.get(Kind.CPU):
            with self._salvaging():
                use = read_cpu_use(file)
                self._learn(cores=use.cores, host_cpu_share=use.host_share)
                if operators is not None and use.cores_by_operator:
                    cores = [use.cores_by_operator.get(op, np.nan) for op in operators["id"]]
                    operators["cpu_cores"] = np.array(cores)
        return operators
