"""Whatever goes wrong, training gets its batches."""

import signal
import time

import pytest

from profiling.readers.recording import stops
from profiling.recorder.files import FAILED
from tests.recorder.scripts import Written, finish, only_device, runs, start, train

# Every write waits until `disk` is set.
HUNG_DISK = """
        import threading
        recording.OPEN_WAIT_S = 0.1
        disk, plain_write = threading.Event(), os.write
        os.write = lambda *arguments: disk.wait() and plain_write(*arguments)
"""


def test_a_full_disk_gives_one_warning_and_leaves_whole_lines_and_a_mark(tmp_path):
    code = """
        import resource
        sys.dont_write_bytecode = True  # the limit would cut that short too
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        total = 0
        for loader in [DataLoader(range(100)), DataLoader(range(100))] * 4:
            total += sum(record(loader, folder))
            flush()
        print(total)
        """
    output, warnings = finish(start(tmp_path, code))

    assert (output, len(warnings)) == ("39600\n", 1)
    assert "has stopped (File too large)" in warnings[0]
    written = Written(tmp_path)
    assert 100 <= len(written.rows("fetches")) < 800
    assert written.events("end") == []
    assert written.path.with_name(".rank-0.stopped").exists()


@pytest.mark.parametrize(
    "broken", ["batches.shape_of", "stack_tree.StackTree.node_of", "system.memory_bytes"]
)
def test_a_fault_on_any_of_our_threads_stops_the_recording_with_one_warning(tmp_path, broken):
    code = f"""
        from profiling.recorder import batches, stack_tree, system
        numbers = iter(record(range(100), folder))
        {broken} = None
        total = next(numbers)
        while not files._warned:
            time.sleep(0.01)
        print(total + sum(numbers))
        flush()
        """
    output, warnings = finish(start(tmp_path, code))

    assert (output, len(warnings)) == ("4950\n", 1)
    assert Written(tmp_path).lines[-1]["reason"] == "fault"


def test_a_folder_that_cannot_be_made_gives_one_warning(tmp_path):
    (tmp_path / "out").write_text("a file")

    output, warnings = finish(
        start(tmp_path, "print(*record('ab', folder), *record('cd', folder))")
    )

    assert (output, len(warnings)) == ("a b c d\n", 1)
    assert (tmp_path / "out").read_text() == "a file"


@pytest.mark.parametrize(
    "change",
    [
        "del Queue.qsize",
        "Queue.qsize = lambda self: None",
        "_BaseDataLoaderIter._task_info = property(lambda self: [], lambda self, value: None)",
    ],
)
def test_a_changed_private_attribute_makes_the_level_unknown(tmp_path, change):
    code = f"{change}\nloader = record(DataLoader('ab'), folder)\nprint(*loader, *loader)"
    output, warnings = finish(start(tmp_path, code))

    assert (output, len(warnings)) == ("a b a b\n", 1)
    assert [row[4] for row in Written(tmp_path).rows("fetches")] == [-1] * 4


def test_a_hung_disk_blocks_neither_a_step_nor_the_exit(tmp_path):
    code = f"""{HUNG_DISK}
        recording.EXIT_WAIT_S = 0.1
        print(sum(sum(record(range(100), folder)) for epoch in range(3)))
        """
    output, warnings = finish(start(tmp_path, code))

    assert (output, len(warnings)) == ("14850\n", 1)
    assert "the disk does not answer" in warnings[0]


def test_memory_is_bounded_and_what_was_dropped_is_told(tmp_path):
    code = f"""{HUNG_DISK}
        from profiling.recorder import journal
        journal.MAX_WAITING_FIELDS, journal.MAX_WAITING_EVENTS = 10 * 100, 10
        loader = record(range(250), folder)
        for epoch in range(20):
            list(loader)
        disk.set()
        """
    train(tmp_path, code)

    written = Written(tmp_path)
    assert len(written.rows("fetches")) == 100
    assert len(written.events("epoch_start")) <= 5
    assert sum(line["count"] for line in written.events("dropped")) >= 4900 + 30
    (run,) = runs(tmp_path).values()
    assert "lost_events" in {notice.code for notice in run.notices}


def test_a_job_that_has_used_up_its_descriptors_is_recorded_to_its_error(tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        list(record(iter(lambda: os.open(os.devnull, os.O_RDONLY), None), folder))
        """
    start(tmp_path, code).communicate(timeout=60)

    written = Written(tmp_path)
    assert written.log.end.error_message.startswith("[Errno 24] Too many open files")
    assert written.rows("fetches")[-1][6] == FAILED


def test_workers_that_start_before_the_folder_is_there_are_recorded(tmp_path):
    code = """
        import multiprocessing, tempfile, threading, warnings
        from profiling.recorder import job
        warnings.simplefilter("ignore", DeprecationWarning)
        recording.OPEN_WAIT_S, tempfile.tempdir = 0, os.path.dirname(folder)
        disk, plain_claim = threading.Event(), job.claim_start
        job.claim_start = lambda *arguments: disk.wait() and plain_claim(*arguments)
        def decode():
            time.sleep(0.5)
        def get_batch():
            worker = multiprocessing.get_context("fork").Process(target=decode)
            worker.start()
            worker.join()
        record(get_batch, folder)()
        disk.set()
        """
    train(tmp_path, code)

    written = Written(tmp_path)
    assert written.sampled("worker_samples")["decode", 0] > 0
    assert written.worker_time(0, 0)["busy_us"] > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "train.py"]


def test_past_the_limit_of_frames_a_sample_still_has_its_own_line(tmp_path):
    code = """
        from profiling.recorder import stack_tree
        stack_tree.MAX_FRAMES = 5
        def descend(depth, last):
            return descend(depth - 1, last) if depth else last()
        def first(): time.sleep(0.3)
        def second(): time.sleep(0.3)
        record(descend, folder)(20, first)
        record(descend, folder)(30, second)
        print(session.STATE.current.tree._nodes < 50)
        """
    assert train(tmp_path, code) == "True\n"

    (one, _), (other, _) = Written(tmp_path).sampled().most_common(2)
    assert {one, other} == {("first", "loader"), ("second", "loader")}


def test_a_script_that_makes_loaders_without_end_is_recorded_up_to_a_limit(tmp_path):
    code = """
        from profiling.recorder import loaders
        loaders.MAX_LOADERS = 3
        print(sum(map(sum, [record([1, 2], folder) for _ in range(9)])))
        """
    output, warnings = finish(start(tmp_path, code))

    assert (output, len(warnings), len(Written(tmp_path).loaders)) == ("27\n", 1, 3)


def test_steps_and_a_hang_reach_the_disk_while_the_job_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(stops, "_HANG_S", 1)
    code = """
        def batches():
            yield from range(50)
            time.sleep(600)
        list(record(batches(), folder))
        """
    process = start(tmp_path, code)
    deadline = time.monotonic() + 60
    while not any(b'"waiting"' in path.read_bytes() for path in tmp_path.glob("out/*/*.jsonl")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    process.kill()
    process.communicate(timeout=60)

    assert process.returncode == -signal.SIGKILL
    device = only_device(tmp_path)
    assert len(device.fetches) == 50
    assert device.stops[["kind", "function"]].values.tolist() == [["hang", "batches"]]


def test_setting_the_clock_distorts_nothing(tmp_path):
    code = """
        def batches():
            for hours in (-1, 5, -9):
                seconds = time.time() + 3600 * hours
                time.time, time.time_ns = lambda: seconds, lambda: int(seconds * 1e9)
                yield hours
        list(record(batches(), folder))
        """
    train(tmp_path, code)

    steps = only_device(tmp_path).iterations
    assert len(steps) == 3
    assert steps[["start_ms", "wait_ms", "duration_ms"]].stack().between(0, 60_000).all()
