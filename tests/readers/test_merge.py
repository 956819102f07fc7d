import re
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from profiling import find_runs, open_run
from profiling.demo import mindspore, msprof
from profiling.demo.kineto import Capture, write_traces
from profiling.model import Device
from profiling.notices import Notice
from profiling.readers.contract import Part, Reading
from profiling.readers.discovery import RunSource
from profiling.readers.merge import merge_readings
from profiling.readers.registry import READERS
from profiling.readers.tree import File
from tests.catalog.profiles import timelines


def test_profiler_cycles_are_one_run(tmp_path):
    write_traces(tmp_path, timelines(steps=6))
    write_traces(tmp_path, timelines(steps=6, seed=1), Capture(first_step=50))
    assert len(open_run(tmp_path).devices[0].iterations) == 12


def test_msprofs_waits_are_judged_by_mindspores_device_queue(tmp_path):
    (timeline,) = timelines(steps=60)
    mindspore.write_sink_mode(tmp_path / "profiler", timeline, slow_transfer=True)
    process = msprof.write_job(tmp_path / "profiler", [timeline], side_models=False)
    (process / "device_0/sqlite/data_preprocess.db").unlink()
    steps = open_run(tmp_path).devices[0].iterations
    assert "model" in steps
    assert steps["transfer_wait_ms"].sum() > 0.9 * steps["wait_ms"].sum()


def merged(*devices, reader="kineto"):
    """From one part per device, in this order."""
    parts = [
        Part(reader=reader, files=(File(Path(f"run/{place}"), 1, 1),), started=place)
        for place in range(len(devices))
    ]
    source = RunSource(name="run", path=Path("run"), parts=tuple(parts))
    return merge_readings(source, [Reading((device,)) for device in devices])


def cycle(first_step, function):
    steps = [first_step, first_step + 1]
    return Device(
        id=0,
        iterations=pd.DataFrame(
            {"iteration": steps, "start_ms": [0.0, 10], "duration_ms": 10.0, "tail_ms": [0.0, 5]}
        ),
        fetches=pd.DataFrame({"iteration": steps, "start_ms": [0.0, 10], "wait_ms": 1.0}),
        frames=pd.DataFrame({"id": [0, 1], "parent": [-1, 0], "function": ["main", function]}),
        stacks=pd.DataFrame({"iteration": steps, "frame": 1, "time_ms": 3.0}),
        idle_calls=pd.DataFrame({"name": ["sync", function], "idle_ms": [2.0, 1.0]}),
        loaders=pd.DataFrame({"id": [0], "name": ["train"]}),
    )


def test_cycles_follow_each_other_in_every_table():
    (device,) = merged(cycle(1, "read"), cycle(11, "decode")).devices
    assert device.iterations["start_ms"].tolist() == [0, 10, 25, 35]
    assert device.fetches["start_ms"].tolist() == [0, 10, 25, 35]
    functions = device.frames.set_index("id")["function"]
    assert functions[device.stacks["frame"]].tolist() == ["read", "read", "decode", "decode"]
    assert device.frames["parent"].tolist() == [-1, 0, -1, 2]
    assert dict(device.idle_calls.to_numpy()) == {"sync": 4, "read": 1, "decode": 1}
    assert len(device.loaders) == 1


def test_a_copy_is_counted_once():
    run = merged(cycle(1, "read"), cycle(1, "read"))
    assert len(run.tables["iterations"]) == 2
    assert [notice.code for notice in run.notices] == ["duplicate"]


def test_a_reader_sees_all_its_readings_before_the_merge(monkeypatch):
    def reconcile(readings):
        return [
            Reading(own.devices, (Notice("inferred", f"of {len(readings)}"),)) for own in readings
        ]

    monkeypatch.setitem(READERS, "other", SimpleNamespace(reconcile=reconcile))
    assert merged(Device(id=0), Device(id=1), reader="other").notices == ("of 2",)


def test_a_profiler_that_one_process_starts_again_gives_more_steps_and_no_other_device(tmp_path):
    (first,) = write_traces(tmp_path, timelines(steps=4))
    first.rename(first.with_name(re.sub(r"\.[0-9]+\.", ".1.", first.name)))
    write_traces(tmp_path, timelines(steps=4, seed=1))
    run = open_run(tmp_path)
    assert [device.iterations["iteration"].tolist() for device in run.devices] == [[*range(1, 9)]]
    assert [notice.code for notice in run.notices] == ["inferred"]


def test_before_and_after_are_never_blended_though_one_process_wrote_both(tmp_path):
    for seed, name in enumerate(("before.json", "after.json")):
        *_, trace = write_traces(tmp_path / ".draft", timelines(2, steps=4, seed=seed))
        trace.rename(tmp_path / name)
    devices = [device for source in find_runs(tmp_path) for device in open_run(source).devices]
    assert [len(device.iterations) for device in devices] == [4, 4]
