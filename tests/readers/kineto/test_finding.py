"""Which files are traces, and which device and run each belongs to."""

import gzip
import json

import pytest

from profiling.readers.discovery import discover
from tests.readers.traces import BACKWARD, document, kernel, loop, operator, read_run, values, write


def identities(run):
    return [(device.id, device.facts.rank) for device in run.devices]


@pytest.mark.parametrize(
    "names",
    [
        ("a.json", "b.json"),
        ("trace1.json", "trace2.json"),
        ("host_11.5.pt.trace.json", "host_12.5.pt.trace.json"),
        ("worker3_11.5.pt.trace.json", "worker3_12.5.pt.trace.json"),
    ],
)
def test_two_traces_without_ranks_are_both_kept(tmp_path, names):
    for name in names:
        write(tmp_path / name, loop())
    assert identities(read_run(tmp_path)) == [(0, None), (1, None)]


def test_ranks_come_from_the_head_the_tail_or_the_name(tmp_path):
    late = json.dumps({"traceEvents": loop(400), "distributedInfo": {"rank": 2}}).encode()
    write(tmp_path / "rank9.json", loop(), rank=0)
    write(tmp_path / "late.json", late)
    write(tmp_path / "late.json.gz", late.replace(b'"rank": 2', b'"rank": 5'))
    write(tmp_path / "job-rank_3", loop())
    write(tmp_path / "nameless.json", loop())
    (source,), _ = discover(tmp_path)
    assert sorted(part.device_id for part in source.parts) == [0, 1, 2, 3, 5]
    assert identities(read_run(tmp_path)) == [(0, 0), (1, None), (2, 2), (3, 3), (5, 5)]


def test_an_absent_rank_is_named(tmp_path):
    for rank in (0, 1, 3):
        write(tmp_path / f"h_{rank}.1.pt.trace.json", loop(), rank=rank)
    assert "rank 2 is absent" in read_run(tmp_path).notices[0]


@pytest.mark.parametrize(
    ("names", "rank"),
    [
        (("h[0].x_1.900.pt.trace.json", "h[0].x_1.1000.pt.trace.json.gz"), 0),
        (("h_1.900.pt.trace.json", "h_1.1000.pt.trace.json"), None),
        (("worker0_step_4.900.pt.trace.json", "worker0_step_9.1000.pt.trace.json"), 0),
        (("trace_9.json", "trace_10.json"), None),
        (("z.json", "a.json"), 0),
    ],
)
def test_neither_cycle_replaces_the_other(tmp_path, names, rank):
    for name, first in zip(names, (1, 8), strict=True):
        write(tmp_path / name, loop(2, first), rank=rank)
    (device,) = read_run(tmp_path).devices
    assert values(device, "iteration") == [1, 2, 8, 9]
    assert values(device, "start_ms") == [0, 100, 200, 300]


def test_numbered_cycles_are_joined_although_their_step_marks_come_late(tmp_path):
    for first in (1, 8):
        backward = [operator(BACKWARD, 100 * first - 10, 1, tid=8)] * 1000
        write(tmp_path / f"trace_{first}.json", backward + loop(2, first))
    (device,) = read_run(tmp_path).devices
    assert values(device, "iteration") == [1, 2, 8, 9]


def test_cycles_are_joined_whichever_kind_of_event_comes_first(tmp_path):
    write(tmp_path / "w.1.pt.trace.json", [kernel("gemm", 50, 9), *loop(2)], rank=0)
    write(tmp_path / "w.2.pt.trace.json", [*loop(2, 8), kernel("gemm", 750, 9)], rank=0)
    (device,) = read_run(tmp_path).devices
    assert values(device, "iteration") == [1, 2, 8, 9]


def test_the_same_rank_from_another_process_is_another_run(tmp_path):
    write(tmp_path / "worker0.1.pt.trace.json", loop(pid=7), rank=0)
    write(tmp_path / "worker0.2.pt.trace.json", loop(pid=8), rank=0)
    assert len(discover(tmp_path)[0]) == 2


def test_an_empty_and_a_halved_export_are_named_and_the_good_ranks_load(tmp_path):
    for rank in (0, 1):
        write(tmp_path / f"r{rank}.json.gz", loop(), rank=rank)
    (tmp_path / "r2.json.gz").touch()
    packed = gzip.compress(document(loop(200), rank=3))
    (tmp_path / "r3.json.gz").write_bytes(packed[: len(packed) // 2])
    (tmp_path / "r4.json.gz").write_bytes(packed[:30])
    run = read_run(tmp_path)
    assert [device.id for device in run.devices] == [0, 1, 3]
    assert 0 < len(run.device(3).iterations) < 200
    notices = " ".join(run.notices)
    assert "r2.json.gz: the file is empty" in notices
    assert "r3.json.gz: its gzip stream is cut off" in notices
    assert "r4.json.gz: its gzip stream is cut off" in notices


def test_a_lightning_log_opens_by_folder_parent_or_file(tmp_path):
    folder = tmp_path / "lightning_logs" / "version_0"
    trace = write(folder / "fit-[Strategy]Single.training_step.17.pt.trace.json", loop())
    write(folder / "events.out.tfevents.1.host.2.0", b"\x18\0\0\0")
    write(folder / "hparams.yaml", b"{}\n")
    for path in (folder, folder.parent, trace):
        run = read_run(path)
        assert values(run.devices[0], "wait_ms") == [40] * 5 and run.notices == ()


def test_other_files_are_no_traces_and_plain_ones_are_not_opened(tmp_path):
    for name in ("model.pt", "cat.JPG", "export.json.tmp", "PROF_1/output/msprof.json"):
        write(tmp_path / name, loop())
    others = {
        "trace_config.json": b'{"schemaVersion": 1, "lr": 3}',
        "graph.json": b'{"schema": "1.0", "nodes": []}',
        "labels.json": b"[1, 2]",
        "timeline.json": b'[{"ph": "X", "name": "Default/Conv2D-op1", "ts": 1, "dur": 1}]',
        "empty.json": b"",
    }
    for name, content in others.items():
        write(tmp_path / name, content)
    probes = {}
    assert discover(tmp_path, probes=probes)[0] == []
    assert len(json.loads(json.dumps(probes))) >= len(others)
    assert not [key for key in probes if key.endswith((".pt", ".JPG", ".tmp"))]


@pytest.mark.parametrize("pid", [7, 8])
def test_a_later_trace_without_a_rank_is_another_run(tmp_path, pid):
    write(tmp_path / "before.json", loop(pid=7))
    write(tmp_path / "after.json", loop(first=50, pid=pid))
    assert [source.name for source in discover(tmp_path)[0]] == ["after.json", "before.json"]
