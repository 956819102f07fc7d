"""The totals that are written for each span of time: the rank's process, and its fetches."""

from __future__ import annotations

import os
import time
from typing import Any

from . import resources, system
from .gauge import Gauge
from .journal import Journal
from .loaders import Loader

_EARLY_REPORT_US, _LATE_REPORT_US = 950_000, 5_000_000

Span = dict[str, int]


class Reports:
    """The spans that totals are written for: short at first, as are the sampler's periods."""

    def __init__(self, start_us: int, short_until_us: int) -> None:
        self._start_us, self._short_until_us = start_us, short_until_us

    def due(self, now_us: int, at_once: bool) -> Span | None:
        every_us = _EARLY_REPORT_US if now_us < self._short_until_us else _LATE_REPORT_US
        if not at_once and now_us - self._start_us < every_us:
            return None
        span, self._start_us = {"start_us": self._start_us, "end_us": now_us}, now_us
        return span


class Usage:
    def __init__(self, journal: Journal) -> None:
        self.gauge = Gauge()
        self._journal = journal
        self._totals: dict[Any, Any] = {}
        self._resources = resources.ProcessResources()

    def report(
        self, span: Span | None, loop_id: int, loaders: list[Loader], is_settled: bool
    ) -> None:
        """Without a span, only notes where the counters stand."""
        grown = self._growth
        used, ticks = system.host_ticks() or (None, None)
        used, ticks = grown("used", used), grown("ticks", ticks)
        usage = {
            "running_us": grown("running", time.process_time_ns() // 1000),
            "throttled_us": grown("throttled", system.throttled_us()),
            "host_cpu_share": round(used / ticks, 3) if ticks and used is not None else None,
            "gauge_ns": self.gauge.take_mean_ns(),
            "memory_bytes": system.memory_bytes(),
            "read_bytes": grown("read", system.read_bytes()),
            "shared_memory_used_bytes": resources.shared_memory_used_bytes(),
        }
        on_core, queued = system.schedule_us(loop_id) or (None, None)
        on_core, queued = grown((loop_id, "on core"), on_core), grown((loop_id, "queued"), queued)
        if span is None:
            return
        in_use = self._resources.in_use(is_settled)
        of_loop = {"loop_running_us": on_core, "loop_queued_us": queued}
        self._journal.add("usage", **span, **usage, **in_use, **of_loop)
        for loader in loaders:
            busy_us, running_us, batches = (
                grown((loader.id, name), getattr(loader, name), 0) or 0
                for name in ("busy_us", "running_us", "batches")
            )
            # Reading the scheduler's clock in each fetch would cost more than all the rest, so
            # the fetches get their share of the thread's queueing.
            queued_us = None
            if queued is not None and on_core is not None:
                share = min(1.0, running_us / max(on_core, 1))
                queued_us = max(0, min(busy_us - running_us, round(queued * share)))
            if batches:
                who = {"pid": os.getpid(), "loader": loader.id, "worker": -1}
                times = {"busy_us": busy_us, "running_us": running_us, "queued_us": queued_us}
                self._journal.add("worker_time", **who, **span, **times, batches=batches)

    def _growth(self, counter: object, value: int | None, first: int | None = None) -> int | None:
        before, self._totals[counter] = self._totals.get(counter, first), value
        return None if value is None or before is None else value - before
