"""Whatever goes wrong, training gets its batches."""

import signal

import pytest

from tests.recorder.scripts import finish, only_device, runs, start, train

# Every write waits until `disk` is set.
HUNG_DISK = """
        import threading
        disk, plain_write = threading.Event(), os.write
        os.write = lambda *arguments: disk.wait() and plain_write(*arguments)
"""


def test_a_full_disk_gives_one_warning_and_leaves_whole_lines(tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        total = 0
        for loader in [DataLoader(range(100)), DataLoader(range(100))] * 2:
            total += sum(record(loader, folder))
            flush()
        print(total)
        """
    output, warnings = finish(start(tmp_path, code))

    assert output == "19800\n"
    assert len(warnings) == 1
    assert "has stopped (File too large)" in warnings[0]
    assert [(len(r.devices[0].fetches), r.notices) for r in runs(tmp_path).values()] == [
        (40, ())
    ] * 2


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
    assert only_device(tmp_path).batches["level"].isna().tolist() == [True] * 4


def test_a_hung_disk_blocks_neither_a_step_nor_the_exit(tmp_path):
    code = f"""{HUNG_DISK}
        session.EXIT_WAIT_S = 0.1
        print(sum(sum(record(range(100), folder)) for epoch in range(3)))
        """
    output, warnings = finish(start(tmp_path, code))

    assert (output, len(warnings)) == ("14850\n", 1)
    assert "the disk does not answer" in warnings[0]


def test_memory_is_bounded_and_the_dropped_steps_are_told(tmp_path):
    code = f"""{HUNG_DISK}
        from profiling.recorder import timing
        timing.MAX_WAITING_FIELDS = 3 * 100
        for batch in record(range(5020), folder):
            if batch == 4999:
                time.sleep(0.2)
                disk.set()
                flush()
        """
    train(tmp_path, code)

    (run,) = runs(tmp_path).values()
    steps = run.devices[0].iterations
    assert steps["iteration"].tolist() == [*range(1, 101), *range(5001, 5021)]
    assert "dropped 4,900 steps" in run.notices[0]
    hole_ms = steps["start_ms"][100] - steps["start_ms"][99]
    assert steps["duration_ms"][99] + steps["gap_ms"][100] < 100 < hole_ms


def test_events_are_bounded_too(tmp_path):
    code = f"""{HUNG_DISK}
        from profiling.recorder import recording
        import gc
        gc.disable()
        recording.MAX_WAITING_EVENTS = 10
        loader = record("ab", folder)
        for epoch in range(20):
            list(loader)
        disk.set()
        """
    train(tmp_path, code)

    (run,) = runs(tmp_path).values()
    assert "dropped 30 epoch or garbage-collection events" in run.notices[0]


def test_a_script_that_makes_loaders_without_end_is_recorded_up_to_a_limit(tmp_path):
    code = "session.MAX_LOADERS = 3\nprint(sum(sum(record([1, 2], folder)) for _ in range(9)))"
    output, warnings = finish(start(tmp_path, code))

    assert (output, len(warnings), len(runs(tmp_path))) == ("27\n", 1, 3)


def test_a_killed_job_keeps_all_but_its_last_second(tmp_path):
    code = """
        for batch in record(range(100), folder):
            if batch == 49:
                time.sleep(1)
                os.kill(os.getpid(), 9)
        """
    process = start(tmp_path, code)
    process.communicate(timeout=60)

    assert process.returncode == -signal.SIGKILL
    assert len(only_device(tmp_path).fetches) == 50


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
