"""A process's time before its first step and after its last, and how it ended."""

import numpy as np
import pandas as pd

from ..intervals import Intervals
from .activities import Marks
from .log import Log
from .pauses import Pauses
from .timeline import Steps


def how_it_ended(log: Log) -> str | None:
    """None if the recording stopped before the job did, or cannot tell killed from running."""
    end = log.end
    if end is None:
        return "running" if (log.version or 2) >= 3 and log.until_us is None else None
    if end.reason == "killed" or end.error_type == "KeyboardInterrupt":
        return "killed"
    if end.reason != "exit":
        return None
    return "failed" if end.error_type or end.exit_code else "finished"


def outside_steps(
    log: Log, steps: Steps | None, marks: Marks, paused: Pauses
) -> pd.DataFrame | None:
    last_us = max(log.latest_us, log.end.at_us if log.end else 0)
    first_ns = until_ns = last_ns = 1000 * int(paused.running_us(np.array([float(last_us)]))[0])
    if steps is not None:
        first_ns, until_ns = steps.origin_ns, int(steps.spans.end_ns[-1])
    before = paused.at_ns <= first_ns
    after = (paused.at_ns >= until_ns) & ~before
    saves, compiles = marks.saves, marks.compiles
    windows = []
    if (log.version or 2) >= 3 and log.since_us is None:  # version 2 began with the first loader
        windows.append(("start_up", 0, first_ns, paused.lengths_ms[before].sum()))
    if log.end is not None and log.end.reason in ("exit", "killed"):
        windows.append(
            ("shut_down", until_ns, max(last_ns, until_ns), paused.lengths_ms[after].sum())
        )
    rows = [] if log.since_us is None else [("training", log.since_us / 1e3, True)]
    for activity, start_ns, end_ns, pauses_ms in windows:
        window = Intervals(np.array([start_ns]), np.array([end_ns]))
        saving_ms, marked_ms = (
            spans.within(window)[0] / 1e6 for spans in (saves, saves + compiles)
        )
        time_ms = {
            activity: (end_ns - start_ns) / 1e6 - marked_ms,
            "checkpoint": saving_ms,
            "compile": marked_ms - saving_ms,
            "paused": pauses_ms,
        }
        is_before = activity == "start_up"
        rows += [(name, ms, is_before) for name, ms in time_ms.items() if ms or name == activity]
    return pd.DataFrame(rows, columns=["activity", "time_ms", "is_before"]) if rows else None
