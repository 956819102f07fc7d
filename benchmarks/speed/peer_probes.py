"""The peers' side of each row. Each imports its peer itself, as only its environment has it."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from .stopwatch import run_probe, timed

_RANK_BY_COUNTING = """
    SELECT index_id, place FROM (
        SELECT index_id, (
            SELECT count(*) FROM step_trace_data AS other
            WHERE other.model_id = own.model_id
              AND other.step_end - other.step_start > own.step_end - own.step_start
        ) AS place
        FROM step_trace_data AS own
    ) WHERE place < 5 ORDER BY place
"""


def mindinsight(path: str) -> dict[str, Any]:
    from mindinsight.profiler.analyser.minddata_analyser import MinddataAnalyser

    def analyse() -> tuple[Any, Any]:
        analyser = MinddataAnalyser(f"{path}/profiler", "0")
        fetch_queue, fetch_times = analyser.analyse_get_next_info()
        device_queue, _ = analyser.analyse_device_queue_info()
        return analyser.analyse_queue_summary(fetch_queue, device_queue), fetch_times

    queues, times = timed(analyse)
    fetches, batches = (queues[f"{name}_queue_info"]["summary"] for name in ("get_next", "device"))
    return {
        "fetches": fetches["total_batch"],
        "mean_wait_ms": round(float(times["summary"]["time_summary"]["avg_cost"]), 6),
        "longest_wait_ms": round(max(times["info"]["get_next"]), 6),
        "empty_fetches": fetches["empty_batch_count"],
        "batches": batches["total_batch"],
        "empty_batches": batches["empty_batch_count"],
        "full_batches": batches["full_batch_count"],
    }


def correlated_subquery(path: str) -> list[int]:
    (database,) = Path(path).rglob("step_trace.db")

    def query() -> list[int]:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            return [number for number, _ in connection.execute(_RANK_BY_COUNTING)]

    return timed(query)


def holistic_trace_analysis(path: str) -> list[float]:
    """Each step's duration in ms."""
    from hta.trace_analysis import TraceAnalysis

    trace = timed(lambda: TraceAnalysis(trace_dir=path, include_last_profiler_step=True)).t
    symbols, events = trace.symbol_table.get_sym_id_map(), trace.get_trace(0)
    steps = [number for name, number in symbols.items() if name.startswith("ProfilerStep#")]
    return [float(us) / 1000 for us in events["dur"][events["name"].isin(steps)]]


def xprof(path: str) -> int:
    """The steps in its overview. From a copy, since it keeps its results beside the capture."""
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    (capture,) = Path(path).rglob("*.xplane.pb")
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(capture, folder)
        overview, _ = timed(lambda: xspace_to_tool_data([copy], "overview_page", {}))
    return max(len(table.get("rows", ())) for table in json.loads(overview))


def json_load(path: str) -> list[float]:
    """Each step's duration in ms."""
    (file,) = Path(path).iterdir()
    with file.open() as stream:
        events = timed(lambda: json.load(stream))["traceEvents"]
    return [event["dur"] / 1000 for event in events if event["name"].startswith("ProfilerStep#")]


if __name__ == "__main__":
    run_probe(mindinsight, correlated_subquery, holistic_trace_analysis, xprof, json_load)
