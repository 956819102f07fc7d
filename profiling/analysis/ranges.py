"""A recording cut down to a range of its steps."""

from dataclasses import replace

from ..model import Run
from .steps import StepRange, rows_between

_BY_STEP = ("iterations", "fetches", "batches", "stacks")
_PEAKS = ("threads", "memory_bytes")


def run_between(run: Run, step_range: StepRange | None) -> Run:
    """Any other profile stays whole: its queues and operators are not recorded by step."""
    if step_range is None or "worker_spans" not in run.tables:
        return run
    tables = {name: table for name, table in run.tables.items() if name != "outside_steps"}
    for name in tables.keys() & _BY_STEP:
        tables[name] = rows_between(tables[name], "iteration", step_range).reset_index(drop=True)
    spans, (first, last) = tables["worker_spans"], step_range
    is_inside = (spans["iteration"] >= first) & (spans["last_iteration"] <= last)
    overlaps = (spans["last_iteration"] >= first) & (spans["iteration"] <= last)
    spans = tables["worker_spans"] = spans[is_inside if is_inside.any() else overlaps]
    groups = spans.drop(columns=["iteration", "last_iteration"]).groupby(
        ["device", "loader", "worker"]
    )
    peaks = {name: groups[name].max() for name in _PEAKS if name in spans}
    tables["workers"] = groups.sum(min_count=1).assign(**peaks).reset_index()
    facts = {device.id: device.facts for device in run.devices}
    return replace(run, devices=Run.from_tables(facts, tables, name=run.name).devices)
