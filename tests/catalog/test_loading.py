import errno
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

from profiling import find_runs, open_run
from profiling.catalog import loading, parquet
from profiling.model import TABLES, Device, Facts
from profiling.notices import Notice
from profiling.readers import mindspore
from profiling.readers.contract import Reading, ReadOptions
from tests.catalog.profiles import assert_same_devices, write_run
from tests.support import ROOT

KEY = "0" * 32


def entries(cache):
    return sorted(cache.glob("tables/*"))


def test_a_second_opening_gives_the_same_run_without_reading(tmp_path, reads):
    write_run(tmp_path, ranks=2)
    with (tmp_path / "profiler/device_queue_profiling_0.txt").open("a") as trace:
        trace.write("not a row\n")
    first = open_run(tmp_path)
    assert first.notices and len(reads) == 2
    second = open_run(tmp_path)
    assert len(reads) == 2
    assert second.notices == first.notices
    assert_same_devices(first.devices, second.devices)


@pytest.mark.parametrize("device_count", [1, 3])
def test_every_table_and_kind_of_column_survives(device_count):
    steps = pd.DataFrame(
        {
            "iteration": [2**52 + 1, 2, 3],
            "wait_ms": [0.1, np.nan, np.inf],
            "epoch_start": [True, False, True],
            "model": pd.array([2**62 + 1, None, 3], dtype="Int64"),
            "fetch_count": np.array([1, 2, 3], dtype=np.int64),
        }
    )
    operators = pd.DataFrame({"name": ["映射", None], "inputs": [[1, 2], []], "levels": [[], []]})
    devices = (
        Device(
            id=0,
            facts=Facts(rank=np.int64(0), dropped_models=(3, 4), host="é", host_cpu_share=0.5),
            iterations=steps,
            operators=operators,
        ),
        Device(id=4, **dict.fromkeys(TABLES, steps[["wait_ms"]])),
        Device(id=5),
    )[:device_count]
    loading._cache_reading(KEY, Reading(devices, (Notice("cut_off", "a notice"),), operators))
    cached = loading._cached_reading(KEY)
    assert [(notice, notice.code) for notice in cached.notices] == [("a notice", "cut_off")]
    pd.testing.assert_frame_equal(cached.evidence, operators)
    assert_same_devices(devices, cached.devices)


def test_changing_a_returned_table_changes_no_cache(tmp_path):
    write_run(tmp_path)
    waits = open_run(tmp_path).devices[0].fetches["wait_ms"].tolist()
    for _ in range(2):
        run = open_run(tmp_path)
        device = run.devices[0]
        assert device.fetches["wait_ms"].tolist() == waits
        assert -1 not in device.operators["inputs"][0]
        device.fetches.loc[:, "wait_ms"] = -1.0
        run.tables["fetches"].loc[0, "wait_ms"] = -2.0
        device.operators["inputs"][0].append(-1)


def test_an_entry_that_is_written_aside_misses_later_edits_and_is_waited_for(
    tmp_path, cache, reads, monkeypatch
):
    edited, write_table = threading.Event(), parquet._write_table

    def after_the_edits(table, path):
        assert edited.wait(60)
        write_table(table, path)

    monkeypatch.setattr(parquet, "_WRITTEN_ASIDE_FROM_BYTES", 0)
    monkeypatch.setattr(parquet, "_write_table", after_the_edits)
    run = open_run(write_run(tmp_path))
    waits = run.tables["fetches"]["wait_ms"].tolist()
    assert not list(cache.glob("tables/*/about"))
    run.tables["fetches"].loc[0, "wait_ms"] = -2.0
    run.tables["iterations"].loc[0, "wait_ms"] = -2.0
    run.devices[0].operators["inputs"][0].append(-1)
    edited.set()
    device = open_run(tmp_path).devices[0]
    assert len(reads) == 1
    assert device.fetches["wait_ms"].tolist() == waits
    assert -1 not in device.operators["inputs"][0]


def test_a_process_does_not_end_before_its_entry_is_written(tmp_path, cache):
    script = f"""
import threading
from profiling import open_run
from profiling.catalog import parquet

write_table, parquet._WRITTEN_ASIDE_FROM_BYTES = parquet._write_table, 0
parquet._write_table = lambda *given: (threading.main_thread().join(), write_table(*given))
open_run({str(write_run(tmp_path))!r})
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=120)
    (entry,) = entries(cache)
    assert parquet.read_entry(entry.name) is not None


def test_a_run_is_one_file_per_table_however_many_ranks_it_has(tmp_path, cache):
    run = open_run(write_run(tmp_path, ranks=5))
    (entry,) = entries(cache)
    assert {file.stem for file in entry.glob("*.parquet")} == set(run.tables)
    assert len(pd.read_parquet(entry / "fetches.parquet")) == 5 * 20


def test_edited_notes_are_seen_without_reading_the_profile_again(tmp_path, reads):
    (write_run(tmp_path) / "run.json").write_text('{"owner": "Ana",}')
    for _ in range(2):
        (notice,) = open_run(tmp_path).notices
        assert notice.code == "bad_notes" and notice.startswith("run.json")
    (tmp_path / "run.json").write_text('{"owner": "Ana"}')
    run = open_run(tmp_path)
    assert (run.notes.owner, run.notices, len(reads)) == ("Ana", (), 1)


def test_of_large_parts_only_the_changed_one_is_read_again(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(loading, "_LARGE_PART_BYTES", 0)
    open_run(write_run(tmp_path, ranks=2))
    run = open_run(write_run(tmp_path, ranks=1, steps=30))
    assert [len(device.fetches) for device in run.devices] == [30, 20]
    assert [part.device_id for part in reads[2:]] == [0]


def test_a_rewrite_with_the_same_size_and_time_is_seen(tmp_path, reads):
    open_run(write_run(tmp_path))
    trace = tmp_path / "profiler/device_queue_profiling_0.txt"
    before = trace.stat()
    while trace.stat().st_ctime_ns == before.st_ctime_ns:
        trace.write_bytes(trace.read_bytes().replace(b"1 4 ", b"1 5 "))
        os.utime(trace, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert open_run(tmp_path).devices[0].batches["capacity"].max() == 5


def test_a_new_reader_version_or_fetch_label_reads_again(tmp_path, reads, monkeypatch):
    open_run(write_run(tmp_path))
    open_run(tmp_path, fetch_label="load")
    monkeypatch.setattr(mindspore, "VERSION", mindspore.VERSION + 1)
    open_run(tmp_path)
    assert len(reads) == 3


@pytest.mark.parametrize("kept_share", [0, 0.5])
@pytest.mark.parametrize("name", ["about", "fetches.parquet"])
def test_a_cut_entry_is_rebuilt(tmp_path, cache, reads, kept_share, name):
    first = open_run(write_run(tmp_path))
    (entry,) = cache.glob(f"tables/*/{name}")
    os.truncate(entry, int(entry.stat().st_size * kept_share))
    assert_same_devices(first.devices, open_run(tmp_path).devices)
    open_run(tmp_path)
    assert len(reads) == 2


def test_a_flipped_bit_never_changes_a_result(tmp_path, cache):
    devices = open_run(write_run(tmp_path)).devices
    (entry,) = cache.glob("tables/*/iterations.parquet")
    whole = entry.read_bytes()
    refused = 0
    for position in range(0, len(whole), len(whole) // 50):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        entry.write_bytes(damaged)
        if (reading := loading._cached_reading(entry.parent.name)) is None:
            refused += 1
        else:
            assert_same_devices(devices, reading.devices)
    assert refused > 10


def test_what_could_not_be_read_is_tried_again(tmp_path, reads, monkeypatch):
    write_run(tmp_path, ranks=2)
    read_part = mindspore.read_part

    def failing(part, options):
        if part.device_id == 1:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return read_part(part, options)

    with monkeypatch.context() as patch:
        patch.setattr(mindspore, "read_part", failing)
        assert len(open_run(tmp_path).devices) == 1
        assert len(open_run(tmp_path).devices) == 1
        assert sorted(part.device_id for part in reads) == [0, 1, 1]
    assert len(open_run(tmp_path).devices) == 2


@pytest.mark.parametrize("dies", [False, True])
def test_a_helper_process_reads_what_this_one_would_or_its_death_is_a_notice(
    tmp_path, monkeypatch, dies
):
    (source,) = find_runs(write_run(tmp_path, ranks=3))
    expected = [loading.read_guarded(part, ReadOptions()) for part in source.parts]
    start_process, read_part, helped = loading._reader_process, loading.read_part, threading.Event()

    def observed_process():
        process = start_process()
        submit = process.submit

        def observed(work, parts, options):
            if parts:
                helped.set()
            return submit(os._exit, 9) if parts and dies else submit(work, parts, options)

        process.submit = observed
        return process

    def after_the_helper(part, options):
        assert helped.wait(120)
        return read_part(part, options)

    monkeypatch.setattr(loading, "_reader_process", observed_process)
    monkeypatch.setattr(loading, "read_part", after_the_helper)
    monkeypatch.setattr(loading, "worker_count", lambda: 2)
    monkeypatch.setattr(loading, "_WORTH_A_PROCESS_BYTES", 0)
    shares = []
    options = ReadOptions(on_progress=shares.append)
    readings = loading.read_parts(source.parts, options, cached=False)
    lost = [reading.notices[0] for reading in readings if not reading.devices]
    assert len(lost) == dies and all("lack of memory" in notice for notice in lost)
    for reading, own in zip(readings, expected, strict=True):
        if reading.devices:
            assert_same_devices(reading.devices, own.devices)
    assert dies or max(shares) == pytest.approx(1)
