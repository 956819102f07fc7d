"""Blocks, encodings, damage and limits."""

import contextlib
import gzip
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from profiling.demo.kineto import Capture, write_traces
from profiling.demo.simulation import jittered, simulate
from profiling.errors import ProfileError
from profiling.readers.intervals import Collector, merged
from profiling.readers.kineto import decoding, stream
from tests.readers.traces import document, kernel, loop, read_events, read_run, span, values, write

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
EVENTS = [*loop(), *(kernel("gemm", 100 * n + 30, 60, note="NOTE") for n in range(5))]
CLEAN = document(EVENTS)


@contextlib.contextmanager
def block_size(size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "BLOCK_BYTES", size)
        yield


def same_as_clean(folder, content):
    clean, _ = read_events(folder, CLEAN)
    for size in (37, 2**20):
        with block_size(size):
            device, notices = read_events(folder, content)
        assert_frame_equal(device.iterations, clean.iterations)
    return notices


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(EVENTS).encode(),
        document(EVENTS[::-1]),
        json.dumps({"traceEvents": EVENTS}, sort_keys=True, separators=(",", ":")).encode(),
        json.dumps(json.loads(CLEAN), indent="\t").replace("\n", "\r\n").encode(),
        json.dumps({"traceEvents": EVENTS, "own": [{"name": 1}, {"name": 2}]}).encode(),
        CLEAN.replace(b'"NOTE"', b'[{"name": 1}, {"ph": "X"}], "end": "}, {\\"ph\\": ]}"'),
        CLEAN.replace(b'"kernel"', b'"Kernel"').replace(b'"tid": 7', b'"tid": "7"', 2),
        *(CLEAN.decode().encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be")),
    ],
    ids=range(10),
)
def test_every_layout_and_encoding_gives_the_same_tables(tmp_path, content):
    assert same_as_clean(tmp_path, content) == ()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"aten::addmm", rb"C:\Users\x\train.py(3): main"),
        (b"aten::addmm", b"bad \xff\x01 bytes"),
        (b"gemm", b'say "hi"'),
        (b"gemm", b'one " quote'),
        (b"gemm", b"two\nlines"),
        (b'"NOTE"', b"N/A"),
        (b'"NOTE"', b"NaN"),
    ],
)
def test_broken_names_and_arguments_give_the_same_timings_and_one_notice(tmp_path, old, new):
    notices = same_as_clean(tmp_path, CLEAN.replace(old, new))
    assert notices == ("trace.json: mended 5 events with invalid JSON.",)


def test_a_folders_own_script_survives_bad_bytes_in_its_trace(tmp_path):
    write(tmp_path / "训练 数据" / "run é" / "t.json", CLEAN.replace(b"gemm", b"\xff\x01"))
    assert read_run(tmp_path).name == "训练 数据/run é"


def test_a_missing_closing_bracket_loses_no_event(tmp_path):
    (notice,) = same_as_clean(tmp_path, json.dumps(EVENTS).encode()[:-1])
    assert "cut off" in notice


def test_events_beyond_mending_are_counted(tmp_path):
    absurd = [span("aten::mm", 1e17, 1), span("aten::mm", 0, -1), span("x", 0, 1) | {"ts": "soon"}]
    content = document([*absurd, {"ph": "X", "ts": [1]}, *EVENTS])
    assert same_as_clean(tmp_path, content) == ("trace.json: skipped 4 damaged events.",)


def test_steps_that_lost_their_kernels_are_not_called_idle(tmp_path):
    device, notices = read_events(tmp_path, CLEAN[:-350])
    assert not {"idle_ms", "exposed_wait_ms"} & set(device.iterations)
    assert values(device, "compute_ms") == pytest.approx(
        [60, 60, np.nan, np.nan, np.nan], nan_ok=True
    )
    assert "lost their kernels" in notices[1]


@pytest.mark.parametrize(
    ("note", "message"),
    [(b"[" * 200_000, "nested more than 256"), (b'"' + b"x" * 2**22, "longer than 1 MiB")],
    ids=["nesting", "event"],
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, note, message):
    monkeypatch.setattr(decoding, "MAX_TRACE_EVENT_BYTES", 2**20)
    with pytest.raises(ProfileError, match=message):
        read_events(tmp_path, CLEAN.replace(b'"NOTE"', note, 1))


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(ProfileError, match="unpacks to more than"):
        read_run(write(tmp_path / "trace.json.gz", CLEAN.replace(b"[", b"[" + b" " * 2**21, 1)))


def test_a_file_that_is_packed_too_well_is_refused_early(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "COMPRESSION_CHECKED_FROM_BYTES", 2**20)
    packed = gzip.compress(CLEAN.replace(b"[", b"[" + b" " * 2**23, 1))
    with pytest.raises(ProfileError, match="times its size"):
        read_run(write(tmp_path / "trace.json", packed))


def test_a_padded_trace_gives_the_same_figures_with_progress_in_bounded_memory(tmp_path):
    timelines = simulate(np.full(20, 40.0), np.full(20, 60.0), workers=0)
    write_traces(tmp_path / "plain", timelines)
    (padded,) = write_traces(tmp_path / "padded", timelines, Capture(size_bytes=8_000_000))
    plain, shares = read_run(tmp_path / "plain"), []
    with block_size(2**14):
        tracemalloc.start()
        run = read_run(padded, on_progress=shares.append)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_frame_equal(run.devices[0].iterations, plain.devices[0].iterations)
    assert padded.stat().st_size == pytest.approx(8_000_000, rel=0.05)
    assert peak < 4_000_000
    assert len(shares) > 100 and shares == sorted(shares) and shares[-1] == 1


@seeded
@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 2), st.integers(1, 6)),
    workers=st.sampled_from([0, 2]),
    flags=st.fixed_dictionaries(
        dict.fromkeys(["gpu", "pinned", "old_categories", "compressed"], st.booleans())
    ),
    size=st.integers(2000, 20_000),
)
def test_what_is_written_is_read_back(tmp_path_factory, seed, shape, workers, flags, size):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("run")
    load_ms, compute_ms = jittered(rng, 30, shape, 0.5), jittered(rng, 20, shape, 0.1)
    timelines = simulate(load_ms, compute_ms, workers=workers, collective_ms=2)
    write_traces(folder, timelines, Capture(copy_ms=1, **flags), seed=seed)
    with block_size(size):
        run = read_run(folder)
    assert run.notices == ()
    for device, timeline in zip(run.devices, timelines, strict=True):
        wanted = {name: getattr(timeline, name) for name in ("duration_ms", "communication_ms")}
        wanted |= dict.fromkeys(["wait_ms"], timeline.wait_ms)
        if flags["gpu"]:
            wanted |= dict.fromkeys(["idle_ms", "exposed_wait_ms"], timeline.wait_ms)
            wanted["compute_ms"] = timeline.compute_ms - 1
            assert device.facts.pinned_memory == flags["pinned"]
        for name, times_ms in wanted.items():
            assert values(device, name) == pytest.approx(times_ms, abs=0.002)
        assert device.facts.uses_worker_processes == bool(workers)


@seeded
@given(length=st.integers(0, len(CLEAN) - 1), size=st.integers(16, 4000))
def test_any_cut_gives_a_notice_and_only_true_waits(tmp_path_factory, length, size):
    path = write(tmp_path_factory.mktemp("run") / "w.1.pt.trace.json", CLEAN[:length])
    try:
        with block_size(size):
            run = read_run(path)
    except ProfileError as error:
        assert path.name in str(error) and length < 200
        return
    assert "cut off" in run.notices[0]
    assert set(run.devices[0].iterations.filter(["wait_ms"]).dropna().values.flat) <= {40}


@settings(seeded, max_examples=50)
@given(at=st.integers(0, len(CLEAN)), removed=st.integers(0, 300), added=st.binary(max_size=4))
def test_invalid_json_never_passes_in_silence(tmp_path_factory, at, removed, added):
    content = CLEAN[:at] + added + CLEAN[at + removed :]
    path = write(tmp_path_factory.mktemp("run") / "w.1.pt.trace.json", content)
    try:
        run = read_run(path)
    except ProfileError as error:
        assert path.name in str(error)
        return
    try:
        json.loads(content.decode("latin-1"))
    except ValueError:
        assert run.notices or values(run.devices[0], "exposed_wait_ms") == [30] * 5


@seeded
@given(st.lists(st.tuples(st.integers(-20, 40), st.integers(0, 9))), st.integers(-30, 50))
def test_overlap_agrees_with_counting_ticks(pairs, start):
    starts, lengths = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    ticks = {tick for at, length in pairs for tick in range(at, at + length)}
    found = merged(starts, starts + lengths).overlap_ns(np.array([start]), np.array([start + 15]))
    assert found.tolist() == [len(ticks & set(range(start, start + 15)))]


def test_a_bounded_union_keeps_its_long_gaps():
    collector = Collector(most=100)
    for burst in range(20):
        starts = 10_000 * burst + 10 * np.arange(60)
        collector.add(starts, starts + 9)
    found, pauses = collector.result(), 10_000 * np.arange(20) + 1000
    assert len(found) <= 100
    assert not found.overlap_ns(pauses, pauses + 9000).any()
