"""msprof's exported CSV files and step timeline."""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .databases import dequeues, rows
from .graphs import BOOT_TICK, EPOCH_US, MEGAHERTZ, Graph

_STAMP = "20250303191500"
_STEP_HEADER = (
    "Device_id,Iteration ID,FP Start(us),BP End(us),Iteration End(us),Iteration Time(us),"
    "FP to BP Time(us),Iteration Refresh(us),Data Aug Bound(us),Model ID,"
    "Reduce Start(us),Reduce Duration(us)"
)
_QUEUE_HEADER = "Device_id,Node Name,Start Time(us),End Time(us),Queue Size"


def write_exports(folder: Path, devices: Sequence[Sequence[Graph]], process_id: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    graphs = [(device, graph) for device, own in enumerate(devices) for graph in own]
    steps = [row for device, graph in graphs for row in _step_rows(device, graph)]
    _write_csv(folder / f"step_trace_{_STAMP}.csv", _STEP_HEADER, steps)
    queue = [
        (device, name, start, end, size)
        for device, graph in graphs
        if graph.marked
        for name, size, start, end, _ in rows(dequeues(graph))
    ]
    _write_csv(folder / f"aicpu_mi_{_STAMP}.csv", _QUEUE_HEADER, queue)
    events = [e for device, graph in graphs for e in _events(process_id << 10 | device, graph)]
    (folder / f"step_trace_{_STAMP}.json").write_text(json.dumps(events), encoding="utf-8")


def _write_csv(path: Path, header: str, lines: Sequence[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows([header.split(","), *lines])


def _epoch_us(tick: int) -> str:
    whole, part = divmod((tick - BOOT_TICK) * 1000 // MEGAHERTZ, 1000)
    return f"{EPOCH_US + whole}.{part:03}"


def _marks(graph: Graph) -> Iterator[tuple[int, ...]]:
    columns = (graph.numbers, graph.start, graph.forward, graph.backward, graph.end)
    return zip(*(column.tolist() for column in (*columns, graph.interval())), strict=True)


def _step_rows(device: int, graph: Graph) -> Iterator[list[Any]]:
    for number, start, forward, backward, end, interval in _marks(graph):
        refresh = end - backward if backward else 0
        points = [f"{_epoch_us(tick)}\t" if tick else "N/A" for tick in (forward, backward, end)]
        spans = [
            t / MEGAHERTZ or "N/A" for t in (end - start, backward - forward, refresh, interval)
        ]
        reduce = [points[1], spans[2]] if refresh else []
        yield [device, number, *points, *spans, graph.model, *reduce]


def _events(pid: int, graph: Graph) -> Iterator[dict[str, Any]]:
    thread = {"pid": pid, "tid": 70_000 + graph.model}
    title = f"Step Trace(Model ID:{graph.model})"
    yield {"name": "thread_name", "ph": "M", **thread, "args": {"name": title}}
    for number, start, forward, backward, end, _ in _marks(graph):
        spans = [("Iteration Time", f"Iteration {number}", start, end)]
        if graph.marked:
            spans += [
                ("GetNext Time", "GetNext", start, forward),
                ("FP_BP Time", f"FP_BP Time {number}", forward, backward),
                ("Iteration Refresh", f"Iteration Refresh {number}", backward, end),
            ]
        for category, name, begin, finish in spans:
            times = {"ts": _epoch_us(begin), "dur": (finish - begin) / MEGAHERTZ}
            args = {} if name == "GetNext" else {"Iteration ID": number}
            yield {"name": name, "cat": category, "ph": "X", **thread, **times, "args": args}
