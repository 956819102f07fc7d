"""torch_npu, MindSpore and msprof-analyze exports, on files made here."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiling.errors import ProfileError
from profiling.readers.discovery import discover
from profiling.readers.timeline import paging
from tests.readers.traces import EPOCH_US, FETCH, loop, read_run, values, write

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=15)
TIMES = "Computing,Communication(Not Overlapped),Free,Bubble"
COLUMNS = "computing, communication_not_overlapped, free, bubble"


def capture(root, rank=0, name=None):
    folder = root / (name or f"host_{rank}_20250101000000_ascend_pt")
    write(folder / ("profiler_info.json" if rank is None else f"profiler_info_{rank}.json"), b"{}")
    (folder / "ASCEND_PROFILER_OUTPUT").mkdir()
    return folder / "ASCEND_PROFILER_OUTPUT"


def write_csv(path, header, rows):
    write(path, "".join(f"{','.join(map(str, row))}\n" for row in [[header], *rows]).encode())


def write_step_times(output, *rows):
    write_csv(output / "step_trace_time.csv", f"Step,{TIMES}", rows)


def write_database(path, tables):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        for declaration, rows in tables.items():
            connection.execute(f"CREATE TABLE {declaration}")
            slots = ",".join("?" * len(rows[0]))
            connection.executemany(f"INSERT INTO {declaration} VALUES ({slots})", rows)


def ns(*times_ms):
    return tuple(EPOCH_US * 1000 + time_ms * 10**6 + 1 for time_ms in times_ms)


PROFILER_TABLES = {
    "STRING_IDS (id, value)": [(1, FETCH), (2, "aten::mm")],
    "STEP_TIME (id, startNs, endNs)": [(3, *ns(0, 100)), (4, *ns(100, 200))],
    "PYTORCH_API (startNs, endNs, globalTid, name, type)": [
        (*map(str, ns(0, 30)), 2**53 + 1, 1, 50001),
        (*map(str, ns(100, 120)), 2**53 + 1, 1, 50001),
        (*map(str, ns(130, 190)), 2**53 + 1, 1, 50003),
        (None, "x", None, None, 50001),
    ],
    "TASK (startNs, endNs, globalTaskId)": [(*ns(40, 110), 1), (*ns(110, 200), 2)],
    "COMPUTE_TASK_INFO (globalTaskId)": [(1,)],
    "COMMUNICATION_OP (startNs, endNs)": [ns(150, 170)],
    "HOST_INFO (hostName)": [("node3",)],
}


def test_the_host_step_is_the_duration_and_idle_is_the_rest(tmp_path):
    output = capture(tmp_path, rank=5)
    write(output / "trace_view.json", json.dumps(loop(2, cat="cpu_op")).encode())
    write_step_times(output, (1, 30e3, 20e3, 5e3, 8e3), (2, 35e3, 10e3, 5e3, 12e3))
    (source,), _ = discover(tmp_path)
    assert [part.reader for part in source.parts] == ["torch_npu"]
    (device,) = read_run(tmp_path).devices
    assert (device.id, device.facts.rank, device.facts.accelerator) == (5, 5, "NPU")
    assert values(device, "wait_ms") == [40, 40]
    assert values(device, "idle_ms") == [50, 55]
    assert values(device, "receive_ms") == [8, 10]


def test_a_lone_timeline_is_an_ordinary_trace(tmp_path):
    write(tmp_path / "trace_view.json", json.dumps(loop(cat="cpu_op")).encode())
    assert discover(tmp_path)[0][0].formats == ("PyTorch trace",)


def test_the_database_export_is_read_page_by_page(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "_ROWS_AT_ONCE", 1)
    output = capture(tmp_path)
    write_database(output / "ascend_pytorch_profiler_0.db", PROFILER_TABLES)
    # Step 3 launched more than it can hold, so the timeline's own figures stand.
    rows = [("3", 150e3, 0, 0, 0), ("4", 11e3, 20e3, 0, 0)]
    write_database(output / "analysis.db", {f"StepTraceTime (step, {COLUMNS})": rows})
    (device,) = read_run(tmp_path).devices
    assert values(device, "iteration") == [3, 4]
    assert values(device, "wait_ms") == [30, 20]
    assert values(device, "exposed_wait_ms") == [30, 10]
    assert values(device, "compute_ms") == [60, 11]
    assert values(device, "idle_ms") == [40, 69]
    assert device.facts.host == "node3"


def test_a_damaged_file_hides_no_good_one(tmp_path):
    output = capture(tmp_path)
    write(output / "ascend_pytorch_profiler_0.db", b"no database" * 99)
    write(output / "trace_view.json", b"")
    write(output.parent / "profiler_metadata.json", b"{")
    write_step_times(output, (1, 1e3, 2e3, 3e3, 0))
    run = read_run(tmp_path)
    assert values(run.devices[0], "duration_ms") == [6]
    assert "record()" in run.devices[0].facts.wait_unknown_because
    assert len(run.notices) == 3


def test_a_mindspore_capture_without_steps_is_one_step(tmp_path):
    output = capture(tmp_path, name="host_1_20250101000000_ascend_ms")
    write(output / "trace_view.json", json.dumps(loop(marks=False, fetch=None)).encode())
    rows = [(None, 1e3, 2e3, 3e3, 0)]
    write_database(output / "communication_analyzer.db", {f"StepTraceTime (step, {COLUMNS})": rows})
    run = read_run(tmp_path)
    assert (run.devices[0].facts.framework, run.devices[0].facts.steps_inferred) == (
        "MindSpore",
        True,
    )
    (notice,) = run.notices
    assert "counts as one" in notice and "prof.step()" in notice


def test_cycles_join_and_workers_without_ranks_stay_apart(tmp_path):
    for worker, time, step in (("a_1", 1, 2), ("a_1", 2, 7), ("a_2", 1, 2)):
        output = capture(tmp_path, None, f"{worker}_2025010100000{time}_ascend_pt")
        write_step_times(output, (step, 1, 1, 1, 0))
    assert [values(device, "iteration") for device in read_run(tmp_path).devices] == [[2, 7], [2]]


@pytest.mark.parametrize(
    ("groups", "stage"), [({}, 1), ({"g": {"group_name": "pp", "global_ranks": [2, 3]}}, 0)]
)
def test_the_stage_comes_from_the_groups_or_the_sizes(tmp_path, groups, stage):
    output = capture(tmp_path, rank=2)
    write_step_times(output, (1, 1, 1, 1, 0))
    sizes = {"pipeline_model_parallel_size": 2, "world_size": 4}
    metadata = {"distributed_args": sizes, "parallel_group_info": groups}
    write(output.parent / "profiler_metadata.json", json.dumps(metadata).encode())
    facts = read_run(tmp_path).devices[0].facts
    assert (facts.stage, facts.world_size, facts.parallel_mode) == (stage, 4, "pipeline")


@seeded
@given(
    times=st.lists(st.tuples(*[st.integers(1, 10**7)] * 3), min_size=8, max_size=8),
    order=st.permutations(range(10)),
    as_database=st.booleans(),
)
def test_a_cluster_table_is_read_back_in_any_row_order(tmp_path_factory, times, order, as_database):
    output = tmp_path_factory.mktemp("run") / "cluster_analysis_output"
    rows = [(str(9 + n // 4), "rank", str(n % 4), *row, 0, 0) for n, row in enumerate(times)]
    rows += [("9", "stage", members, 1, 1, 1, 0, 0) for members in ("(2, 3)", "(0, 1)")]
    rows = [rows[index] for index in order]
    if as_database:
        table = f'ClusterStepTraceTime (step, type, "index", {COLUMNS}, pp_index)'
        write_database(output / "cluster_analysis.db", {table: rows})
    else:
        rows = [(*row[:2], f'"{row[2]}"', *row[3:]) for row in rows]
        write_csv(output / "cluster_step_trace_time.csv", f"Step,Type,Index,{TIMES},PP Index", rows)
    run = read_run(output.parent)
    assert [device.facts.stage for device in run.devices] == [0, 0, 1, 1]
    for device in run.devices:
        own = times[device.id :: 4]
        assert values(device, "iteration") == [9, 10]
        assert values(device, "compute_ms") == [row[0] / 1000 for row in own]
        assert values(device, "duration_ms") == pytest.approx([sum(row) / 1000 for row in own])


@settings(seeded, max_examples=30)
@given(page=st.integers(0, 7), offset=st.integers(-250, 20), junk=st.binary(max_size=6))
def test_a_corrupt_database_gives_steps_or_a_clear_error(tmp_path_factory, page, offset, junk):
    path = capture(tmp_path_factory.mktemp("run")) / "ascend_pytorch_profiler_0.db"
    write_database(path, PROFILER_TABLES)
    data, at = path.read_bytes(), 4096 * (page + 1) + offset
    path.write_bytes(data[:at] + junk + data[at + len(junk) :] if junk else data[:at])
    try:
        assert len(read_run(path).devices[0].iterations) > 0
    except ProfileError as error:
        assert path.name in str(error)


def test_of_two_npus_in_one_table_the_busy_one_is_shown(tmp_path):
    rows = [(npu, step, 1e3 + 90e3 * (npu == 3), 0, 9e3, 0) for npu in (0, 3) for step in (1, 2)]
    write_csv(capture(tmp_path) / "step_trace_time.csv", f"Device_id,Step,{TIMES}", rows)
    run = read_run(tmp_path)
    assert values(run.devices[0], "compute_ms") == [91, 91]
    assert [notice.code for notice in run.notices] == ["ignored"]


def test_mindspores_step_0_alone_is_the_whole_capture(tmp_path):
    write_step_times(capture(tmp_path, name="host_1_20250101000000_ascend_ms"), (0, 1, 1, 1, 0))
    assert read_run(tmp_path).devices[0].facts.steps_inferred


MSTX = "MSTX_EVENTS (startNs, endNs, globalTid, message)"
FETCH_RANGES = [(*ns(at, at + 30), 9, 1) for at in (0, 100, 200)]
GET_NEXT_TASKS = [(*ns(at, at + 30), 2) for at in (0, 100, 200)]


@pytest.mark.parametrize(
    ("tables", "tasks"),
    [
        ({MSTX: FETCH_RANGES}, []),
        ({MSTX: FETCH_RANGES + [(*ns(100 * n, 100 * n + 100), 9, 10 + n) for n in range(3)]}, []),
        (
            {
                "STEP_TIME (id, startNs, endNs)": [
                    (n, *ns(100 * n, 100 * n + 100)) for n in range(3)
                ],
                MSTX: FETCH_RANGES,
            },
            [],
        ),
        ({}, GET_NEXT_TASKS),
    ],
    ids=["fetch ranges", "step ranges", "step table", "sink mode"],
)
def test_mindspores_database_yields_its_steps(tmp_path, tables, tasks):
    strings = [
        (1, "dataloader"),
        (2, "GetNext"),
        (3, "MatMul"),
        *((10 + n, f"step {n}") for n in range(3)),
    ]
    tables = tables | {
        "STRING_IDS (id, value)": strings,
        "TASK (startNs, endNs, globalTaskId)": tasks
        + [(*ns(at + 30, at + 100), 3) for at in (0, 100, 200)],
        "COMPUTE_TASK_INFO (globalTaskId, opType)": [(2, 2), (3, 3)],
    }
    output = capture(tmp_path, name="host_1_20250101000000_ascend_ms")
    write_database(output / "ascend_mindspore_profiler_0.db", tables)
    (device,) = read_run(tmp_path).devices
    assert values(device, "duration_ms") == [100] * 3
    assert values(device, "exposed_wait_ms") == [30] * 3
