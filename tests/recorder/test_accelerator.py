"""With a pretended GPU, whose clock and progress the tests set."""

import json
import sys
from types import SimpleNamespace

import pytest

from profiling.recorder import files
from profiling.recorder.accelerator import MAX_PENDING_FETCHES, TimingEvents, accelerator_facts


@pytest.fixture
def gpu(monkeypatch):
    class Event:  # it has no `synchronize`
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at_ms = gpu.reaches_at_ms
            gpu.recorded += 1

        def query(self):
            return self.at_ms <= gpu.done_until_ms

        def elapsed_time(self, later):
            assert self.query() and later.query()
            return later.at_ms - self.at_ms

    gpu = SimpleNamespace(_initialized=True, Event=Event, recorded=0, done_until_ms=0)
    gpu.is_current_stream_capturing = lambda: False
    monkeypatch.setitem(sys.modules, "torch.cuda", gpu)
    monkeypatch.setattr(files, "_warned", set())
    return gpu


@pytest.fixture
def events():
    return TimingEvents(files.Journal(0, print))


def step(gpu, events, start_us, update_ms, before_ms, after_ms):
    gpu.reaches_at_ms = update_ms
    events.after_update()
    gpu.reaches_at_ms = before_ms
    events.before_fetch()
    gpu.reaches_at_ms = after_ms
    events.after_fetch(start_us)
    return [row for line in events._rows.take().splitlines() for row in json.loads(line)["rows"]]


def test_events_are_read_once_they_have_finished(gpu, events):
    assert step(gpu, events, 7, 10, 12, 42) == []
    gpu.done_until_ms = 42

    assert step(gpu, events, 8, 90, 90, 90) == [[7, 30_000, 2000]]
    assert accelerator_facts("PyTorch") == {"accelerator": "GPU", "runs_ahead": True}


def test_nothing_is_done_during_graph_capture_or_before_the_job_uses_the_gpu(gpu, events):
    gpu.is_current_stream_capturing = lambda: True
    step(gpu, events, 7, 0, 0, 0)
    gpu.is_current_stream_capturing, gpu._initialized = lambda: False, False
    step(gpu, events, 8, 0, 0, 0)

    assert gpu.recorded == 0


def test_a_stuck_gpu_does_not_pile_up_events(gpu, events):
    for start_us in range(2 * MAX_PENDING_FETCHES):
        step(gpu, events, start_us, 1, 1, 1)

    assert len(events._pending) == MAX_PENDING_FETCHES


def test_a_failing_event_gives_one_warning(gpu, events, caplog):
    gpu.Event = None

    assert step(gpu, events, 7, 0, 0, 0) == step(gpu, events, 8, 0, 0, 0) == []
    assert len(caplog.records) == 1
