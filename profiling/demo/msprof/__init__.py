"""Writes simulated jobs as msprof leaves them: one job with several models, or a cluster."""

import json
import string
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Literal

import numpy as np

from ..simulation import Timeline, jittered, simulate
from . import graph_files
from .graph_files import (
    BOOT_TICK,
    EPOCH_US,
    MEGAHERTZ,
    MONOTONIC_US,
    NO_MODEL,
    TICKS_PER_MS,
    Block,
    Graph,
    Placement,
    plain_graph,
    ticks,
    training_graph,
    write_database,
    write_exports,
)

_PROCESS_ID = 4242
_STARTED = datetime.fromtimestamp(EPOCH_US // 10**6, UTC).astimezone(timezone(timedelta(hours=8)))
_LOCAL_TIME = f"{_STARTED:%Y-%m-%d %H:%M:%S.%f}"
_PAUSE_TICKS = 400 * TICKS_PER_MS  # between two models


def write_job(
    folder: Path,
    timelines: Sequence[Timeline],
    *,
    seed: int = 0,
    side_models: bool = True,
    step_time: bool = False,
    exports: bool = False,
    sqlite: bool = True,
) -> Path:
    """One process with a device per timeline, which is model 2. Returns its PROF_* folder.

    `side_models` adds a set-up graph (1), an evaluation with gaps (3) and a graph that msprof
    drops (7). `step_time` marks the training steps again, as a framework would. `exports`
    without `sqlite` is what `--clear=on` leaves.
    """
    rng = np.random.default_rng(seed)
    devices = [_job_graphs(timeline, rng, side_models, step_time) for timeline in timelines]
    process = _write_process(folder, rng, dict(enumerate(devices)), "node0", -1, sqlite)
    if exports:
        write_exports(process / "mindstudio_profiler_output", devices, _PROCESS_ID)
    return process


def write_cluster(
    folder: Path,
    timelines: Sequence[Timeline],
    *,
    mode: Literal["data", "model", "pipeline"] = "data",
    stages: int = 1,
    ranks_per_host: int = 8,
    imported: bool = True,
    seed: int = 0,
) -> None:
    """A process per timeline, which is model 2. `imported` adds the cluster databases."""
    if (mode == "pipeline") != (stages > 1):
        raise ValueError("pipeline mode, and no other, has several stages")
    rng = np.random.default_rng(seed)
    ranks: dict[str, Block] = {}
    steps: dict[str, list[Block]] = {}
    parallel, strategies = [], []
    for rank, timeline in enumerate(timelines):
        host, device = divmod(rank, ranks_per_host)
        set_up = replace(_set_up_graph(rng), listed=False)
        graphs = [set_up, training_graph(2, timeline, BOOT_TICK + 2 * _PAUSE_TICKS)]
        process = _write_process(folder, rng, {device: graphs}, f"node{host}", rank, True)
        place = Placement(rank, len(timelines), mode, stages)
        graph_files.write_parallel_database(process / f"device_{device}/sqlite", graphs[1], place)
        ranks[str(rank)] = {
            "job_info": "NA",
            "device_id": device,
            "collection_time": _LOCAL_TIME,
            "rank_id": rank,
            "dir_name": f"{process.name}/device_{device}",
        }
        steps[f"ClusterStepTrace_{rank}"] = [graph_files.cluster_steps(device, g) for g in graphs]
        parallel.append(graph_files.cluster_parallel_steps(device, graphs[1], place))
        strategies.append(place.strategy())
    if imported:
        in_text_order = [ranks[rank] for rank in sorted(ranks)]
        write_database(folder / "sqlite/cluster_rank.db", {"ClusterRank": in_text_order})
        write_database(folder / "sqlite/cluster_step_trace.db", steps)
        tables = {f"Cluster{mode.title()}Parallel": parallel, "ClusterParallelStrategy": strategies}
        write_database(folder / "sqlite/cluster_parallel.db", tables)


def _set_up_graph(rng: np.random.Generator) -> Graph:
    start = np.array([BOOT_TICK + _PAUSE_TICKS])
    return plain_graph(1, start, start + ticks(jittered(rng, 1.2, 1, 0.05)))


def _job_graphs(
    timeline: Timeline, rng: np.random.Generator, side_models: bool, step_time: bool
) -> list[Graph]:
    training = training_graph(2, timeline, BOOT_TICK + 2 * _PAUSE_TICKS)
    graphs = [training]
    if side_models:
        compute_ms = jittered(rng, float(np.median(timeline.compute_ms)) / 3, 12, 0.02)
        gap_ms = np.where(np.arange(12) == 7, 6 * compute_ms, 0.3)
        (evaluating,) = simulate(compute_ms / 2, compute_ms, workers=4, gap_ms=gap_ms)
        evaluation = training_graph(3, evaluating, int(training.end[-1]) + _PAUSE_TICKS)
        start = evaluation.end[-1] + _PAUSE_TICKS + np.arange(6) * 3 * TICKS_PER_MS
        dropped = plain_graph(7, start, start + ticks(jittered(rng, 2.4, 6, 0.03)), listed=False)
        graphs = [_set_up_graph(rng), training, evaluation, dropped]
    if step_time:
        graphs.append(plain_graph(NO_MODEL, training.start, training.end))
    return graphs


def _write_process(
    root: Path,
    rng: np.random.Generator,
    devices: dict[int, list[Graph]],
    host: str,
    rank: int,
    sqlite: bool,
) -> Path:
    letters = "".join(rng.choice(list(string.ascii_uppercase), 16))
    process = root / f"PROF_000001_{_STARTED:%Y%m%d%H%M%S}000_{letters}"
    _write_facts(process / "host", None, host, rank)
    for device, graphs in devices.items():
        _write_facts(process / f"device_{device}", device, host, rank)
        if sqlite:
            graph_files.write_device_databases(process / f"device_{device}/sqlite", device, graphs)
    if sqlite:
        models = {graph.model for graphs in devices.values() for graph in graphs if graph.listed}
        tasks = {"model_id": sorted(models - {NO_MODEL}), "op_name": "Default/MatMul-op1"}
        write_database(process / "host/sqlite/ge_info.db", {"TaskInfo": [tasks]})
    return process


def _write_facts(folder: Path, device: int | None, host: str, rank: int) -> None:
    """The small files of a device's folder, or with None of the host's."""
    chips = [] if device is None else [{"id": device, "hwts_frequency": str(MEGAHERTZ)}]
    info = {
        "jobInfo": "NA",
        "hostname": host,
        "devices": "" if device is None else str(device),
        "DeviceInfo": chips,
        "platform_version": "1",
        "pid": str(_PROCESS_ID),
        "rank_id": rank,
    }
    start = {
        "collectionDateBegin": _LOCAL_TIME,
        "collectionTimeBegin": str(EPOCH_US),
        "clockMonotonicRaw": str(MONOTONIC_US * 1000),
    }
    texts = {"info.json": json.dumps(info), "start_info": json.dumps(start)}
    if device is not None:
        clocks = f"clock_monotonic_raw: {MONOTONIC_US * 1000}\ncntvct: {BOOT_TICK}\n"
        texts |= {"dev_start.log": clocks, "host_start.log": f"[Device{device}]\n{clocks}"}
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / (name if device is None else f"{name}.{device}")).write_text(text, "utf-8")
