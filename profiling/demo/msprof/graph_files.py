"""A device's graphs and their steps, and the SQLite files and exports that msprof makes of them."""

import csv
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...model import Floats, Ints
from ..simulation import Timeline

MEGAHERTZ = 50
TICKS_PER_MS = MEGAHERTZ * 1000
BOOT_TICK = 3_100_000_000_000  # the counter when the collection starts
MONOTONIC_US = 74_000_000_000  # the host's clock at that moment
EPOCH_US = 1_741_000_000_000_000
NO_MODEL = 2**32 - 1


@dataclass(frozen=True)
class Graph:
    """One model's steps. Each waits until `forward` and computes until `backward`."""

    model: int
    start: Ints
    forward: Ints  # 0 in a graph without marks, as is `backward`
    backward: Ints
    end: Ints
    levels: Ints  # batches ready before each fetch
    capacity: int = 0
    listed: bool = True  # in ge_info.db

    @property
    def numbers(self) -> Ints:
        return np.arange(1, len(self.start) + 1)

    @property
    def marked(self) -> bool:
        return bool(self.forward.any())

    def interval(self) -> Ints:
        """msprof's data_aug_bound: from one step's end to the next one's forward pass."""
        since = self.forward - np.append(self.forward[:1], self.end[:-1])
        return np.where(self.forward > 0, since, 0)


def ticks(time_ms: Floats) -> Ints:
    return np.rint(time_ms * TICKS_PER_MS).astype(np.int64)


def monotonic_us(tick: Ints) -> Floats:
    """0 stays 0: not recorded."""
    return np.where(tick > 0, (tick - BOOT_TICK) / MEGAHERTZ + MONOTONIC_US, 0.0)


def training_graph(model: int, timeline: Timeline, first_tick: int) -> Graph:
    wait, compute, communication, gap = map(
        ticks, (timeline.wait_ms, timeline.compute_ms, timeline.communication_ms, timeline.gap_ms)
    )
    end = first_tick + np.cumsum(gap + wait + compute + communication)
    backward = end - communication
    forward = backward - compute
    # Workers finish out of turn, but the queue hands over in order.
    levels = np.where(timeline.wait_ms > 1, 0, timeline.ready_batches)
    return Graph(model, forward - wait, forward, backward, end, levels, timeline.capacity)


def plain_graph(model: int, start: Ints, end: Ints, *, listed: bool = True) -> Graph:
    """A graph with only a start and an end per step."""
    unmarked = np.zeros_like(start)
    return Graph(model, start, unmarked, unmarked, end, unmarked, listed=listed)


# Rows in columns. A single value stands for all its rows.
Block = dict[str, Any]
Tables = Mapping[str, Sequence[Block]]


@dataclass(frozen=True)
class Placement:
    """A rank's place in a parallel job."""

    rank: int
    world_size: int
    mode: str
    stages: int

    def strategy(self) -> Block:
        members = [part.tolist() for part in np.array_split(range(self.world_size), self.stages)]
        return {
            "ai_frame_type": "MindSpore",
            "stage_num": self.stages,
            "rankid": self.rank,
            "stageid": next(stage for stage, ranks in enumerate(members) if self.rank in ranks),
            "paralleltype": "data_parallel" if self.mode == "data" else "semi_auto_parallel",
            "stagedevices": str(members),
            "parallel_mode": f"{self.mode}_parallel",
        }


def write_database(path: Path, tables: Tables) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("BEGIN")
        for name, blocks in tables.items():
            if blocks:
                columns = ", ".join(f'"{column}"' for column in blocks[0])
                connection.execute(f"CREATE TABLE {name} ({columns})")
            for block in blocks:
                slots = ", ".join("?" * len(block))
                connection.executemany(f"INSERT INTO {name} VALUES ({slots})", rows(block))


def rows(block: Block) -> Iterator[tuple[Any, ...]]:
    columns = np.broadcast_arrays(*map(np.atleast_1d, block.values()))
    return zip(*(column.tolist() for column in columns), strict=True)


def write_device_databases(folder: Path, device: int, graphs: Sequence[Graph]) -> None:
    marked = [graph for graph in graphs if graph.marked]
    write_database(folder / "step_trace.db", _step_tables(graphs))
    trace = {
        "training_trace": [{"device_id": device, **_training(graph)} for graph in graphs],
        "get_next": [
            {**_ids(graph), "start_time": graph.start, "end_time": graph.forward}
            for graph in marked
        ],
    }
    write_database(folder / "trace.db", trace)
    queues = {"DataQueue": [dequeues(graph) for graph in marked], "HostQueue": _batches(marked)}
    write_database(folder / "data_preprocess.db", queues)


def write_parallel_database(folder: Path, graph: Graph, place: Placement) -> None:
    times = {
        "step_time": (graph.end - graph.start) * 1.0,
        "computation_time": (graph.backward - graph.forward) * 1.0,
    }
    tables = {
        "ParallelStrategy": [place.strategy()],
        "HcclOperatorOverlap": _operators(graph, place.mode),
        "ComputationTime": [_ids(graph) | times],
    }
    write_database(folder / "parallel.db", tables)


def cluster_steps(device: int, graph: Graph) -> Block:
    """A graph's rows in its rank's ClusterStepTrace table."""
    in_ticks = _training(graph)
    spans = ("iteration_time", "fp_bp_time", "grad_refresh_bound", "data_aug_bound")
    return {
        "device_id": device,
        "model_id": graph.model,
        "iteration_id": graph.numbers,
        **{n.lower(): monotonic_us(in_ticks[n]) for n in ("FP_start", "BP_end", "iteration_end")},
        **{name: in_ticks[name] / MEGAHERTZ for name in spans},
        "ge_tag": int(graph.listed),
    }


def cluster_parallel_steps(device: int, graph: Graph, place: Placement) -> Block:
    first, second = _operators(graph, place.mode)
    first_us, second_us = (
        (op["end_time"] - op["start_time"]) / MEGAHERTZ for op in (first, second)
    )
    own_columns: dict[str, Block] = {
        "data": {
            "interval_of_communication_time": (second["start_time"] - first["end_time"])
            / MEGAHERTZ,
            "hccl_op_num": 2,
        },
        "pipeline": {
            "pure_communication_time_only_revice": first_us,
            "pure_communication_time_except_revice": second_us,
        },
    }
    return {
        "rank_id": place.rank,
        "device_id": device,
        "model_id": graph.model,
        "iteration_id": graph.numbers,
        "step_time": (graph.end - graph.start) / MEGAHERTZ,
        "computation_time": (graph.backward - graph.forward) / MEGAHERTZ,
        "pure_communication_time": (graph.end - graph.backward) / MEGAHERTZ,
        "communication_time": first_us + second_us,
        **own_columns.get(place.mode, {}),
    }


def dequeues(graph: Graph) -> Block:
    return {
        "node_name": "GetNext_dequeue_wait",
        "queue_size": graph.levels,
        "start_time": monotonic_us(graph.start),
        "end_time": monotonic_us(graph.forward),
        "duration": (graph.forward - graph.start) / MEGAHERTZ,
    }


def _ids(graph: Graph) -> Block:
    return {"model_id": graph.model, "index_id": graph.numbers}


def _step_tables(graphs: Sequence[Graph]) -> Tables:
    tables: dict[str, list[Block]] = {"step_trace_data": [], "StepTime": []}
    for graph in graphs:
        blocks = tables["StepTime" if graph.model == NO_MODEL else "step_trace_data"]
        earlier = sum(len(block["index_id"]) for block in blocks)
        times = {"step_start": graph.start, "step_end": graph.end}
        blocks.append({**_ids(graph), **times, "iter_id": earlier + graph.numbers})
    return tables


def _training(graph: Graph) -> Block:
    return {
        "model_id": graph.model,
        "iteration_id": graph.numbers,
        "FP_start": graph.forward,
        "BP_end": graph.backward,
        "iteration_end": graph.end,
        "iteration_time": graph.end - graph.start,
        "fp_bp_time": graph.backward - graph.forward,
        "grad_refresh_bound": (graph.end - graph.backward) * graph.marked,
        "data_aug_bound": graph.interval(),
    }


def _batches(graphs: Sequence[Graph]) -> list[Block]:
    levels = np.concatenate([graph.levels for graph in graphs])
    get_ms = np.concatenate([graph.forward - graph.start for graph in graphs]) // TICKS_PER_MS
    numbers = np.arange(1, len(levels) + 1)
    capacity = max(graphs[0].capacity, 1)
    return [
        {"type": kind, "extra_info": extra, "index_id": numbers, "value": value, "mode": 1}
        for kind, extra, value in (
            (0, 0, get_ms),
            (0, 1, 1),
            (0, 2, get_ms + 1),
            (1, capacity, levels),
        )
    ]


def _operators(graph: Graph, mode: str) -> list[Block]:
    """Two per step. The first receives from another stage, or is hidden behind compute."""

    def operator(kind: str, start: Any, end: Any, overlap: Any) -> Block:
        times = {"start_time": start * 1.0, "end_time": end * 1.0, "overlap_time": overlap * 1.0}
        return {**_ids(graph), "op_name": f"{kind}-op", "op_type": kind, **times}

    if mode == "pipeline":
        handed_over = graph.end - np.minimum(graph.end - graph.backward, TICKS_PER_MS)
        return [
            operator("Receive", graph.backward, handed_over, 0),
            operator("AllReduce", handed_over, graph.end, 0),
        ]
    tenth = (graph.backward - graph.forward) // 10
    return [
        operator("AllReduce", graph.backward - 4 * tenth, graph.backward - tenth, 3 * tenth),
        operator("AllReduce", graph.backward, graph.end, 0),
    ]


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
